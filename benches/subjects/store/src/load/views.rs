//! Times each view of the web UI over all of a large store, and checks each answer.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use spanwire_trace::{Span, SpanId, TraceId};

use crate::Values;
use crate::data::{Data, FRONTEND, TRACE_SPANS};
use crate::ingest::{BATCH, send};
use crate::server::Server;

const TRIES: usize = 5;

pub fn measure(folder: &Path, spans: u64) -> Result<Values> {
    let (server, data) = (Server::spanwire(folder)?, Data::new(spans));
    send(&server, &data, BATCH)?;
    server.process.settle()?;
    let half = data.start + (data.end() - data.start - 30_000_000_000) / 2;
    let from = |start: u64, pairs: &[(&'static str, &str)]| {
        let range = [("start", start.to_string()), ("end", data.end().to_string())];
        pairs.iter().map(|&(name, value)| (name, value.into())).chain(range).collect::<Vec<_>>()
    };
    let all = |pairs: &[(&'static str, &str)]| from(data.start, pairs);
    let time = |path: &str, query: Vec<_>, check: &dyn Fn(&Value) -> bool| {
        slowest(&server, path, &query, check)
    };
    let near = |count: &Value, truth: u64| {
        count.as_f64().is_some_and(|n| (n / truth as f64 - 1.0).abs() < 0.1)
    };
    let length = |list: &Value| list.as_array().map_or(0, Vec::len);
    let front = &*format!("service={FRONTEND} and kind=server");
    let why = |query| time("why", query, &|why| why["verdict"] != "tooFew");
    let root = data.trace(data.traces / 2).pop().context("no root")?.1;
    let neighbours = format!("traces/{}/spans/{}/neighbours", root.trace_id, root.span_id);

    let mut values = vec![
        ("overview_ms", time("overview", all(&[]), &|it| length(&it["services"]) == 8)?),
        ("map_ms", time("map", all(&[]), &|it| length(&it["nodes"]) == 8)?),
        // The rollups cannot answer for an attribute, and no index rules out a block for this one.
        (
            "histogram_ms",
            time("histogram", all(&[("filter", "user.id>=0")]), &|it| {
                near(&it["figures"]["count"], data.traces)
            })?,
        ),
        (
            "complete_ms",
            time("complete", vec![("filter", "product.id=S".into())], &|it| {
                length(&it["suggestions"]) > 0
            })?,
        ),
        (
            "patterns_ms",
            time("patterns", all(&[("filter", front)]), &|it| length(&it["patterns"]) > 0)?,
        ),
        ("why_slow_ms", why(all(&[("filter", front)]))?),
        ("why_failed_ms", why(all(&[("filter", "service=stock"), ("compare", "failed")]))?),
        ("why_ranges_ms", why(from(half, &[("filter", front), ("compare", "ranges")]))?),
        (
            "users_ms",
            time("users", all(&[("service", FRONTEND)]), &|it| {
                near(&it["applications"][0]["calls"], data.traces)
            })?,
        ),
        ("neighbours_ms", time(&neighbours, Vec::new(), &|it| length(&it["calls"]) > 0)?),
        ("live_ms", time("live", Vec::new(), &|it| length(&it["traces"]) == 50)?),
    ];
    for (unit, spans) in [("waterfall_10k_ms", 10_000), ("waterfall_100k_ms", 100_000)] {
        let (id, spans) = post_large(&server, &data, spans)?;
        let path = format!("traces/{id}/waterfall");
        values.push((unit, time(&path, Vec::new(), &|it| it["spans"] == spans)?));
    }
    Ok(values)
}

/// The milliseconds until the last byte of the slowest reply, the first included.
fn slowest(
    server: &Server,
    path: &str,
    query: &[(&str, String)],
    check: &dyn Fn(&Value) -> bool,
) -> Result<f64> {
    (0..TRIES).try_fold(0.0, |slowest: f64, _| {
        let start = Instant::now();
        let body = server.get(&format!("/api/v1/{path}"), query).context(path.to_owned())?;
        let millis = start.elapsed().as_secs_f64() * 1e3;
        let shown = String::from_utf8_lossy(&body[..body.len().min(2000)]);
        ensure!(check(&serde_json::from_slice(&body)?), "{path} {query:?} answered {shown}");
        Ok(slowest.max(millis))
    })
}

/// Posts one trace made of many under the first one's root, and gives its ID and number of spans.
fn post_large(server: &Server, data: &Data, at_least: u64) -> Result<(TraceId, usize)> {
    let trace_id = TraceId::new(at_least.into()).context("no spans")?;
    let (mut spans, mut top) = (Vec::new(), None::<SpanId>);
    for number in 0..at_least.div_ceil(TRACE_SPANS) {
        for (_, span) in data.trace(number).into_iter().rev() {
            let parent_id = span.parent_id.or(top);
            top.get_or_insert(span.span_id);
            spans.push(Span { trace_id, parent_id, ..span });
        }
    }
    spans.sort_by_key(|span| std::sync::Arc::as_ptr(&span.resource));
    spans.chunks(BATCH).try_for_each(|batch| server.post(&server.encode(batch)))?;
    server.process.settle()?;
    Ok((trace_id, spans.len()))
}
