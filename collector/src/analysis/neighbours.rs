//! Whose other calls a process was serving while one span ran.

use std::collections::BTreeMap;

use serde::Serialize;
use spanwire_trace::{Resource, Span, SpanId, Trace};

use super::figures::{MINUTE, SECOND, Time};
use super::sample::{self, Drawn, Sample};
use super::users::{applications, enters};
use super::{Call, text};
use crate::filter::{Comparison, Field, Filter};
use crate::repository::{Repository, Result, Selection, TimeRange};

const SAMPLE: usize = 200;
const MAX_LISTED: usize = 100;
/// Calls that began up to this long before the span are found.
const LOOKBACK: u64 = MINUTE;

/// The other traces' calls in one span's process.
#[derive(Debug, Serialize)]
pub(crate) struct Neighbours {
    service: String,
    host: Option<String>,
    filter: String,
    start: Time,
    duration: u64,
    application: String,
    sample: Sample,
    applications: Vec<Load>,
    calls: Vec<Neighbour>,
}

#[derive(Debug, Serialize)]
struct Load {
    application: String,
    calls: f64,
    time: f64,
    share: f64,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Neighbour {
    trace_id: String,
    span_id: String,
    application: String,
    name: String,
    start: i64,
    duration: u64,
    failed: bool,
}

/// The neighbours of a span, or `None` if the trace has no such span. The trace's times must be as
/// recorded, so that they are on the same clock as its neighbours'.
pub(crate) fn neighbours(
    store: &dyn Repository,
    trace: &Trace,
    id: SpanId,
) -> Result<Option<Neighbours>> {
    let Some(index) = trace.spans().iter().position(|span| span.span_id == id) else {
        return Ok(None);
    };
    let span = Call::new(trace, index).worker().unwrap_or(&trace[index]);
    let (process, filter) = process(&span.resource);
    let (mut loads, mut calls) = (BTreeMap::<String, (f64, f64)>::new(), Vec::new());
    let mut samples = Vec::new();
    for selection in bands(span, &process) {
        let drawn = sample::traces(store, &selection, SAMPLE)?;
        samples.push(drawn.sample());
        for (application, other) in served(&drawn).filter(|(_, s)| s.trace_id != span.trace_id) {
            let overlap = other.end().min(span.end()).checked_sub(other.start.max(span.start));
            let Some(overlap) = overlap else { continue };
            let weight = f64::from(other.weight) / drawn.fraction;
            if weight > 0.0 {
                let load = loads.entry(application.into()).or_default();
                *load = (load.0 + weight, load.1 + weight * overlap as f64);
            }
            let neighbour = Neighbour {
                trace_id: other.trace_id.to_string(),
                span_id: other.span_id.to_string(),
                application: application.into(),
                name: text::brief(&other.name).into(),
                start: other.start.wrapping_sub(span.start) as i64,
                duration: other.duration,
                failed: other.failed(),
            };
            calls.push((overlap, neighbour));
        }
    }
    calls.sort_by_key(|&(overlap, _)| std::cmp::Reverse(overlap));
    let mut calls: Vec<_> = calls.into_iter().take(MAX_LISTED).map(|(_, call)| call).collect();
    calls.sort_by_key(|call| call.start);
    let total = loads.values().map(|&(_, time)| time).sum::<f64>().max(1.0);
    let load =
        |(application, (calls, time))| Load { application, calls, time, share: time / total };
    let mut loads: Vec<_> = loads.into_iter().map(load).collect();
    loads.sort_by(|a, b| b.time.total_cmp(&a.time));
    Ok(Some(Neighbours {
        service: span.service().into(),
        host: span.resource.host().map(Into::into),
        filter,
        start: Time(span.start),
        duration: span.duration,
        application: applications(trace)[index].into(),
        sample: Sample::together(samples),
        applications: loads,
        calls,
    }))
}

/// Selections that together hold all that overlaps `span`. The earlier a call began, the longer it
/// must have lasted, so each step back can leave out more.
fn bands<'a>(span: &'a Span, process: &'a Filter) -> impl Iterator<Item = Selection> + 'a {
    let near = span.duration.clamp(SECOND / 1000, LOOKBACK);
    let further = |&(_, far): &(u64, u64)| (far < LOOKBACK).then(|| (far, (far * 8).min(LOOKBACK)));
    std::iter::successors(Some((0, near)), further).filter_map(move |(near, far)| {
        let end = if near == 0 { span.end() } else { span.start.checked_sub(near + 1)? };
        let lasting = Filter::compare(Field::Duration, Comparison::AtLeast, near);
        Some(Selection {
            filter: Filter::And(vec![process.clone(), lasting]),
            range: TimeRange { start: span.start.saturating_sub(far), end },
        })
    })
}

/// The calls that a sample stands for, each with its application.
pub(super) fn served(drawn: &Drawn) -> impl Iterator<Item = (&str, &Span)> {
    drawn.traces().flat_map(move |trace| {
        let spans = applications(trace).into_iter().zip(trace.spans()).enumerate();
        let spans =
            spans.filter(move |(index, (_, s))| drawn.stands_for(s) && enters(trace, *index));
        spans.map(|(_, served)| served)
    })
}

/// The filter for one process's spans, as far as its resource tells it from others, and its text.
pub(super) fn process(resource: &Resource) -> (Filter, String) {
    let known = |key: &'static str| Some((key, resource.attribute(key)?));
    let identity: Vec<_> = match known("service.instance.id") {
        Some(instance) => vec![instance],
        None => {
            ["host.name", "hostname", "ip", "process.pid"].into_iter().filter_map(known).collect()
        }
    };
    let mut all = vec![Filter::equals(Field::Service, resource.service())];
    let mut typed = text::service_filter(resource.service());
    for (key, value) in identity {
        let value = value.as_str().map_or_else(|| text::value(value), Into::into);
        typed += &format!(" and {key}={}", text::literal(&value));
        all.push(Filter::equals(Field::Attribute(key.into()), value));
    }
    (Filter::And(all), typed)
}
