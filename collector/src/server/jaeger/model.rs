//! Writes a trace in Jaeger's JSON: times in microseconds, and kind, status and scope as tags.

use std::fmt::Display;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashMap;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value as Json;
use spanwire_trace::{Attributes, Span, SpanId, SpanKind, SpanStatus, TraceId, Value};

use crate::Adjusted;

/// JavaScript rounds whole numbers beyond this, so they are sent as text.
const MAX_EXACT: u64 = (1 << 53) - 1;

pub(super) struct JaegerTrace<'a>(pub(super) &'a Adjusted);

/// A list whose items are made as they are written.
struct Lazy<I>(I);

/// A value that is written as its text.
struct Shown<T>(T);

#[derive(serde::Serialize, PartialEq, Eq, Hash)]
struct Tag<'a> {
    key: &'a str,
    #[serde(rename = "type")]
    kind: &'static str,
    value: TagValue<'a>,
}

#[derive(serde::Serialize, PartialEq, Eq, Hash)]
#[serde(untagged)]
enum TagValue<'a> {
    Text(&'a str),
    Other(Json),
}

#[derive(serde::Serialize)]
struct Reference {
    #[serde(rename = "refType")]
    kind: &'static str,
    #[serde(rename = "traceID")]
    trace_id: Shown<TraceId>,
    #[serde(rename = "spanID")]
    span_id: Shown<SpanId>,
}

#[derive(serde::Serialize)]
struct Log<'a> {
    timestamp: u64,
    fields: Vec<Tag<'a>>,
}

#[derive(serde::Serialize, PartialEq, Eq, Hash)]
#[serde(rename_all = "camelCase")]
struct Process<'a> {
    service_name: &'a str,
    tags: Vec<Tag<'a>>,
}

/// A trace's distinct processes, each with the number in its name.
#[derive(Default)]
struct Processes<'a>(HashMap<Process<'a>, usize>);

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct JaegerSpan<'a> {
    #[serde(rename = "traceID")]
    trace_id: Shown<TraceId>,
    #[serde(rename = "spanID")]
    span_id: Shown<SpanId>,
    operation_name: &'a str,
    references: Vec<Reference>,
    start_time: u64,
    duration: u64,
    tags: Vec<Tag<'a>>,
    logs: Vec<Log<'a>>,
    #[serde(rename = "processID")]
    process_id: String,
    warnings: Option<Vec<String>>,
}

impl Serialize for JaegerTrace<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Adjusted { trace, shifts } = self.0;
        let (processes, numbers) = processes(trace.spans());
        let spans = trace.spans().iter().enumerate().map(|(index, span)| {
            let from = trace.warnings().partition_point(|&(other, _)| other < index);
            let own = trace.warnings()[from..].iter().take_while(|&&(other, _)| other == index);
            let shifted = Some(shifts[index]).filter(|&shift| shift != 0).map(|shift| {
                format!("shifted by {:+} ms to correct for clock skew", shift as f64 / 1e6)
            });
            let warnings = own.map(|(_, warning)| warning.to_string()).chain(shifted).collect();
            JaegerSpan::new(span, numbers[index], warnings)
        });
        let mut object = serializer.serialize_map(None)?;
        object
            .serialize_entry("traceID", &trace.spans().first().map(|s| s.trace_id.to_string()))?;
        object.serialize_entry("spans", &Lazy(spans))?;
        object.serialize_entry("processes", &processes)?;
        object.serialize_entry("warnings", &())?;
        object.end()
    }
}

impl<I: Iterator<Item: Serialize> + Clone> Serialize for Lazy<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

impl<T: Display> Serialize for Shown<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl Serialize for Processes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut all = Vec::from_iter(&self.0);
        all.sort_unstable_by_key(|(_, number)| **number);
        serializer.collect_map(all.iter().map(|(process, number)| (format!("p{number}"), process)))
    }
}

impl<'a> JaegerSpan<'a> {
    fn new(span: &'a Span, process: usize, warnings: Vec<String>) -> Self {
        let parent = span.parent_id.map(|id| ("CHILD_OF", span.trace_id, id));
        let links = span.links.iter().map(|link| {
            let is_parent = link.attributes.iter().any(|(key, value)| {
                &**key == "opentracing.ref_type" && value.as_str() == Some("child_of")
            });
            (if is_parent { "CHILD_OF" } else { "FOLLOWS_FROM" }, link.trace_id, link.span_id)
        });
        let references = parent.into_iter().chain(links).map(|(kind, trace, span)| Reference {
            kind,
            trace_id: Shown(trace),
            span_id: Shown(span),
        });
        let logs = span.events.iter().map(|event| {
            let fields = text("event", &event.name).into_iter().chain(tags(&event.attributes));
            Log { timestamp: event.time / 1000, fields: fields.collect() }
        });
        JaegerSpan {
            trace_id: Shown(span.trace_id),
            span_id: Shown(span.span_id),
            operation_name: &span.name,
            references: references.collect(),
            start_time: span.start / 1000,
            duration: span.duration / 1000,
            tags: span_tags(span),
            logs: logs.collect(),
            process_id: format!("p{process}"),
            warnings: Some(warnings).filter(|warnings| !warnings.is_empty()),
        }
    }
}

/// The distinct processes, and the number of each span's.
fn processes<'a>(spans: &'a [Span]) -> (Processes<'a>, Vec<usize>) {
    let (mut all, mut by_address) = (Processes::default(), HashMap::default());
    let number = |span: &'a Span| {
        *by_address.entry(Arc::as_ptr(&span.resource)).or_insert_with(|| {
            let tags = tags(&span.resource.attributes).filter(|tag| tag.key != "service.name");
            let process = Process { service_name: span.service(), tags: tags.collect() };
            let next = all.0.len() + 1;
            *all.0.entry(process).or_insert(next)
        })
    };
    let numbers = spans.iter().map(number).collect();
    (all, numbers)
}

fn span_tags(span: &Span) -> Vec<Tag<'_>> {
    let kind = if span.kind == SpanKind::Unspecified { "" } else { span.kind.as_str() };
    let (code, why) = match &span.status {
        SpanStatus::Unset => ("", ""),
        SpanStatus::Ok => ("OK", ""),
        SpanStatus::Error(why) => ("ERROR", why.as_str()),
    };
    let mut all: Vec<_> = text("otel.scope.name", &span.scope.name).into_iter().collect();
    all.extend(text("otel.scope.version", &span.scope.version));
    all.extend(tags(&span.scope.attributes).chain(tags(&span.attributes)));
    all.extend(text("span.kind", kind).into_iter().chain(text("otel.status_code", code)));
    all.extend(span.failed().then_some(Tag {
        key: "error",
        kind: "bool",
        value: TagValue::Other(true.into()),
    }));
    all.extend(text("otel.status_description", why));
    all.extend(text("w3c.tracestate", &span.trace_state));
    all
}

/// A tag, unless the text is empty.
fn text<'a>(key: &'a str, text: &'a str) -> Option<Tag<'a>> {
    (!text.is_empty()).then_some(Tag { key, kind: "string", value: TagValue::Text(text) })
}

fn tags(attributes: &Attributes) -> impl Iterator<Item = Tag<'_>> {
    attributes.iter().map(|(key, value)| {
        let (kind, value) = match value {
            Value::Empty => ("string", "".into()),
            Value::Bool(_) => ("bool", plain(value)),
            Value::Int(number) if number.unsigned_abs() > MAX_EXACT => {
                ("int64", number.to_string().into())
            }
            Value::Int(_) => ("int64", plain(value)),
            Value::Float(_) => ("float64", plain(value)),
            Value::Str(text) => return Tag { key, kind: "string", value: TagValue::Text(text) },
            Value::Bytes(_) => ("binary", plain(value)),
            Value::Array(_) | Value::Map(_) => ("string", plain(value).to_string().into()),
        };
        Tag { key, kind, value: TagValue::Other(value) }
    })
}

fn plain(value: &Value) -> Json {
    match value {
        Value::Empty => Json::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::Float(number) if number.is_finite() => (*number).into(),
        Value::Float(number) => number.to_string().replace("inf", "Infinity").into(),
        Value::Str(text) => (**text).into(),
        Value::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Value::Array(items) => items.iter().map(plain).collect(),
        Value::Map(pairs) => pairs.iter().map(|(key, value)| (&**key, plain(value))).collect(),
    }
}
