//! Writes traces in each format that `spanwire import` reads.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value as Json, json};
use spanwire_trace::{Attributes, Span, Value, otlp};

/// A line of OTLP JSON for each trace, as `spanwire export` writes.
pub fn otlp(path: &Path, traces: impl IntoIterator<Item = Vec<Span>>) -> Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    for spans in traces {
        otlp::write_json(&spans, &mut out)?;
        writeln!(out)?;
    }
    Ok(out.flush()?)
}

/// One document, as a search in Jaeger's API gives.
pub fn jaeger(path: &Path, traces: impl Iterator<Item = Vec<Span>>) -> Result<()> {
    let tags = |attributes: &Attributes| {
        let typed = attributes.iter().map(|(key, value)| (&**key, typed(value)));
        let tag = |(key, (kind, value))| json!({"key": key, "type": kind, "value": value});
        typed.map(tag).collect::<Json>()
    };
    let trace = |spans: Vec<Span>| {
        let mut processes = Map::new();
        let span = |span: &Span| {
            let (trace, host) = (span.trace_id.to_string(), span.resource.host().unwrap_or("p"));
            processes.entry(host).or_insert_with(
                || json!({"serviceName": span.service(), "tags": tags(&span.resource.attributes)}),
            );
            let parent = span.parent_id.map(
                |id| json!({"refType": "CHILD_OF", "traceID": trace, "spanID": id.to_string()}),
            );
            json!({
                "traceID": trace, "spanID": span.span_id.to_string(), "operationName": &*span.name,
                "references": parent.as_slice(), "startTime": span.start / 1000,
                "duration": span.duration / 1000, "tags": tags(&span.attributes), "processID": host,
            })
        };
        json!({"spans": spans.iter().map(span).collect::<Json>(), "processes": processes})
    };
    list(path, ["{\"data\":[", "]}"], traces.map(trace))
}

/// One list of spans, as Zipkin's reporters send.
pub fn zipkin(path: &Path, traces: impl Iterator<Item = Vec<Span>>) -> Result<()> {
    let span = |span: Span| {
        let tags = span.attributes.iter().map(|(key, value)| {
            let text = value.as_str().map_or_else(|| typed(value).1.to_string(), Into::into);
            (&**key, text)
        });
        json!({
            "traceId": span.trace_id.to_string(), "id": span.span_id.to_string(),
            "parentId": span.parent_id.map(|id| id.to_string()), "name": &*span.name,
            "kind": span.kind.as_str().to_uppercase(), "timestamp": span.start / 1000,
            "duration": span.duration / 1000, "localEndpoint": {"serviceName": span.service()},
            "tags": tags.collect::<Json>(),
        })
    };
    list(path, ["[", "]"], traces.flatten().map(span))
}

fn typed(value: &Value) -> (&'static str, Json) {
    match value {
        Value::Int(int) => ("int64", json!(int)),
        Value::Bool(flag) => ("bool", json!(flag)),
        other => ("string", json!(other.as_str())),
    }
}

fn list(path: &Path, ends: [&str; 2], items: impl Iterator<Item = Json>) -> Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    for (at, item) in items.enumerate() {
        write!(out, "{}", if at == 0 { ends[0] } else { "," })?;
        serde_json::to_writer(&mut out, &item)?;
    }
    write!(out, "{}", ends[1])?;
    Ok(out.flush()?)
}
