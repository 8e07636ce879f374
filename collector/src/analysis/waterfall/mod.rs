//! A trace as the rows of a waterfall.

mod tables;

use std::collections::BTreeMap;

use serde::Serialize;
use spanwire_trace::{Span, SpanStatus, Trace, TraceId};

use self::tables::{Interner, MAX_TEXT, Tables};
use super::figures::{Time, is_default};
use super::text::{brief, cut};
use super::{Call, critical_path, place};
use crate::Adjusted;

/// A file's traces are listed up to this many.
const MAX_LISTED: usize = 1000;

/// Everything that a page needs to draw one trace.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Waterfall {
    trace_id: Option<String>,
    start: Time,
    duration: u64,
    spans: usize,
    errors: usize,
    weight: f32,
    sentence: String,
    #[serde(flatten)]
    tables: Tables,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    traces: Vec<Listed>,
    rows: Vec<Row>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    trace_id: String,
    service: String,
    name: String,
    spans: usize,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    depth: usize,
    service: usize,
    name: usize,
    start: u64,
    duration: u64,
    #[serde(skip_serializing_if = "is_default")]
    network: u64,
    #[serde(skip_serializing_if = "is_default")]
    wait: u64,
    #[serde(skip_serializing_if = "is_default")]
    server: u64,
    #[serde(skip_serializing_if = "is_default")]
    attempt: i64,
    #[serde(skip_serializing_if = "is_default")]
    hedge: bool,
    #[serde(skip_serializing_if = "is_default")]
    failed: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    critical: Vec<u64>,
    #[serde(skip_serializing_if = "is_default")]
    on_path: bool,
    spans: Vec<SpanView>,
}

#[derive(Debug, Serialize)]
struct SpanView {
    id: String,
    kind: &'static str,
    process: usize,
    start: u64,
    duration: u64,
    attributes: Vec<usize>,
    #[serde(skip_serializing_if = "is_default")]
    shift: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    dropped: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    events: Vec<EventView>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    links: Vec<LinkView>,
}

#[derive(Debug, Serialize)]
struct EventView {
    time: u64,
    name: String,
    attributes: Vec<usize>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct LinkView {
    trace_id: String,
    span_id: String,
    attributes: Vec<usize>,
}

impl Waterfall {
    /// The waterfall of a trace whose times are as recorded.
    pub(crate) fn new(trace: Trace) -> Self {
        let Adjusted { trace, shifts } = &Adjusted::new(trace);
        let (origin, path) = (trace.start(), critical_path(trace));
        let mut interner = Interner::default();
        // For each span: its row, and its place among that row's spans.
        let mut homes = vec![(0, 0); trace.spans().len()];
        let mut rows = Vec::new();
        for (depth, call) in trace.roots().iter().flat_map(|&root| Call::new(trace, root).walk()) {
            let view = |(end, index): (usize, usize)| {
                homes[index] = (rows.len(), end);
                SpanView::new(&trace[index], origin, shifts[index], &mut interner)
            };
            let spans = call.indices().enumerate().map(view).collect();
            rows.push(Row {
                depth,
                service: interner.service(call.service()),
                name: interner.name(call.short_name()),
                start: call.span().start - origin,
                duration: call.span().duration,
                network: call.network().unwrap_or(0),
                wait: call.wait().unwrap_or(0),
                server: call.server().unwrap_or(0),
                attempt: call.attempt_number().unwrap_or(0),
                hedge: call.is_hedge(),
                failed: call.failed(),
                critical: Vec::new(),
                on_path: false,
                spans,
            });
        }
        for &(index, warning) in trace.warnings() {
            let (row, end) = homes[index];
            rows[row].spans[end].warnings.push(warning.to_string());
        }
        let mut marked = vec![false; homes.len()];
        for section in &path {
            let critical = &mut rows[homes[section.span].0].critical;
            match critical.last_mut() {
                Some(end) if *end == section.start - origin => *end = section.end - origin,
                _ => critical.extend([section.start - origin, section.end - origin]),
            }
            let mut next = Some(section.span);
            while let Some(index) = next.filter(|&index| !marked[index]) {
                (marked[index], rows[homes[index].0].on_path) = (true, true);
                next = trace.parent(index);
            }
        }
        Waterfall {
            trace_id: trace.spans().first().map(|span| span.trace_id.to_string()),
            start: Time(origin),
            duration: trace.duration(),
            spans: trace.spans().len(),
            errors: trace.spans().iter().filter(|span| span.failed()).count(),
            weight: trace.spans().iter().map(|span| span.weight).fold(0.0, f32::max),
            sentence: place::sentence(trace, &path),
            tables: interner.tables,
            traces: Vec::new(),
            rows,
        }
    }

    /// The waterfall of the `wanted` trace among a file's spans, or else of the first, with a list
    /// of them all. `None` if there is no such trace.
    pub(crate) fn of_file(spans: Vec<Span>, wanted: Option<TraceId>) -> Option<Self> {
        let wanted = wanted.or(spans.first().map(|span| span.trace_id))?;
        let mut traces = BTreeMap::<_, Vec<Span>>::new();
        spans.into_iter().for_each(|span| traces.entry(span.trace_id).or_default().push(span));
        let listed = |spans: &Vec<Span>| {
            let root = spans.iter().min_by_key(|span| (span.parent_id.is_some(), span.start))?;
            Some(Listed {
                trace_id: root.trace_id.to_string(),
                service: brief(root.service()).into(),
                name: brief(&root.name).into(),
                spans: spans.len(),
            })
        };
        let list = traces.values().take(MAX_LISTED).filter_map(listed).collect();
        Some(Waterfall { traces: list, ..Waterfall::new(Trace::new(traces.remove(&wanted)?)) })
    }
}

impl SpanView {
    fn new<'t>(span: &'t Span, origin: u64, shift: i64, interner: &mut Interner<'t>) -> Self {
        let events = span.events.iter().map(|event| EventView {
            time: event.time.saturating_sub(origin),
            name: cut(&event.name, MAX_TEXT).into(),
            attributes: interner.attributes(&event.attributes),
        });
        let events = events.collect();
        let links = span.links.iter().map(|link| LinkView {
            trace_id: link.trace_id.to_string(),
            span_id: link.span_id.to_string(),
            attributes: interner.attributes(&link.attributes),
        });
        let links = links.collect();
        let dropped = [span.dropped_attributes, span.dropped_events, span.dropped_links];
        SpanView {
            id: span.span_id.to_string(),
            kind: span.kind.as_str(),
            process: interner.process(&span.resource),
            start: span.start - origin,
            duration: span.duration,
            attributes: interner.attributes(&span.attributes),
            shift,
            error: match &span.status {
                SpanStatus::Error(why) => Some(cut(why, MAX_TEXT).into()),
                _ => None,
            },
            warnings: Vec::new(),
            dropped: dropped.into_iter().map(u64::from).sum(),
            events,
            links,
        }
    }
}
