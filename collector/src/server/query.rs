//! spanwire's own API, under `/api/v1`.

use std::io;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use serde_json::json;
use spanwire_trace::{Trace, TraceId, Value, otlp};
use tokio::sync::mpsc;

use super::failure::Failure;
use super::params::{Params, Segment};
use super::state::Collector;
use crate::api::{self, SearchReply};
use crate::repository::{Order, RollupQuery, Search, Selection, Series, Stats, TimeRange};
use crate::{Adjusted, Repository};

/// On a span whose times were corrected for skew, the nanoseconds that were added.
const SHIFT: &str = "spanwire.clock_shift_ns";
const EXPORT_CHUNK: usize = 64 << 10;

pub(super) type Shared = State<Arc<Collector>>;
pub(super) type Reply = Result<Response, Failure>;

pub(super) fn routes() -> Router<Arc<Collector>> {
    Router::new()
        .route("/traces/{id}", get(trace))
        .route("/search", get(search))
        .route("/export", get(export))
        .route("/rollups/methods", get(methods))
        .route("/rollups/calls", get(calls))
        .route("/services", get(services))
        .route("/operations", get(operations))
        .route("/hosts", get(hosts))
}

/// A stored trace, corrected for skew unless it is wanted `raw`.
pub(super) fn load(from: &dyn Repository, id: TraceId, raw: bool) -> Result<Adjusted, Failure> {
    let missing = || Failure::new(StatusCode::NOT_FOUND, format!("trace {id} is not stored"));
    let trace = from.trace(id)?.ok_or_else(missing)?;
    let unshifted = |trace: Trace| Adjusted { shifts: vec![0; trace.spans().len()], trace };
    Ok(if raw { unshifted(trace) } else { Adjusted::new(trace) })
}

/// Traces as one OTLP JSON document between `before` and `after`, with the shifted spans marked.
pub(super) fn otlp_json(before: &str, traces: Vec<Adjusted>, after: &str) -> Reply {
    let mut spans = Vec::new();
    for Adjusted { trace, shifts } in traces {
        for (mut span, shift) in trace.into_spans().into_iter().zip(shifts) {
            span.attributes.extend((shift != 0).then(|| (SHIFT.into(), Value::Int(shift))));
            spans.push(span);
        }
    }
    let mut body = Vec::from(before);
    otlp::write_json(&spans, &mut body).map_err(Failure::internal)?;
    body.extend(after.bytes());
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

pub(super) fn reply(body: impl Serialize) -> Reply {
    Ok(Json(body).into_response())
}

async fn trace(
    State(collector): Shared,
    Segment(id): Segment<TraceId>,
    mut params: Params,
) -> Reply {
    let raw = params.flag("raw")?;
    params.finish()?;
    collector.read(move |repository| otlp_json("", vec![load(repository, id, raw)?], "\n")).await
}

async fn search(State(collector): Shared, mut params: Params) -> Reply {
    let order = params.parse_with("order", |order| match order {
        "newest" => Ok(Order::Newest),
        "slowest" => Ok(Order::Slowest),
        _ => Err("expected newest or slowest"),
    });
    let search = Search {
        order: order?.unwrap_or_default(),
        limit: params.parse("limit")?.unwrap_or(Search::default().limit),
        after: params.parse("after")?,
        selection: selection(params)?,
    };
    collector.read(move |repository| reply(SearchReply::from(repository.search(&search)?))).await
}

/// A failure after the first line breaks the connection, so that no client takes a part for all.
async fn export(State(collector): Shared, params: Params) -> Reply {
    let (selection, turn) = (selection(params)?, collector.exports.turn().await?);
    let (sender, mut chunks) = mpsc::channel::<Result<Bytes, Failure>>(2);
    tokio::task::spawn_blocking(move || {
        let (_turn, mut chunk) = (turn, Vec::new());
        let sent = (|| {
            for trace in collector.repository.traces(&selection)? {
                api::write_line(&trace?, &mut chunk).map_err(Failure::internal)?;
                if chunk.len() >= EXPORT_CHUNK {
                    let full = std::mem::take(&mut chunk).into();
                    sender.blocking_send(Ok(full)).map_err(Failure::internal)?;
                }
            }
            Ok(())
        })();
        let _ = sender.blocking_send(sent.map(|()| chunk.into()));
    });
    let mut first = chunks.recv().await.transpose()?;
    let body = futures_util::stream::poll_fn(move |context| match first.take() {
        Some(chunk) => Some(Ok(chunk)).into(),
        None => chunks.poll_recv(context).map_err(|failure| io::Error::other(failure.message)),
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(body)).into_response())
}

async fn methods(State(collector): Shared, params: Params) -> Reply {
    let query = rollup_query(params)?;
    let methods = move |repository: &dyn Repository| {
        let all = repository.methods(&query)?.into_iter().map(|series| {
            let key = &series.key;
            let key = json!({"service": key.service, "name": key.name, "kind": key.kind.as_str()});
            with_points(key, &series, &query)
        });
        reply(json!({"methods": all.collect::<Vec<_>>()}))
    };
    collector.read(methods).await
}

async fn calls(State(collector): Shared, params: Params) -> Reply {
    let query = rollup_query(params)?;
    let calls = move |repository: &dyn Repository| {
        let all = repository.calls(&query)?.into_iter().map(|series| {
            let key = &series.key;
            let key = json!({
                "caller": key.caller, "callee": key.callee, "name": key.name,
                "encrypted": key.encrypted,
            });
            with_points(key, &series, &query)
        });
        reply(json!({"calls": all.collect::<Vec<_>>()}))
    };
    collector.read(calls).await
}

async fn services(State(collector): Shared, params: Params) -> Reply {
    params.finish()?;
    collector.read(|repository| reply(json!({"services": repository.services()?}))).await
}

async fn operations(State(collector): Shared, mut params: Params) -> Reply {
    let service = params.text("service");
    params.finish()?;
    let all = collector.read(move |from| Ok(from.operations(service.as_deref())?)).await?;
    let all = all.iter().map(|it| json!({"name": it.name, "kind": it.kind.as_str()}));
    reply(json!({"operations": all.collect::<Vec<_>>()}))
}

async fn hosts(State(collector): Shared, mut params: Params) -> Reply {
    let service = params.text("service");
    params.finish()?;
    collector.read(move |from| reply(json!({"hosts": from.hosts(service.as_deref())?}))).await
}

/// The last of a route's parameters.
fn selection(mut params: Params) -> Result<Selection, Failure> {
    let filter = params.text("filter").unwrap_or_default().parse()?;
    let range = range(&mut params)?;
    params.finish().map(|()| Selection { filter, range })
}

fn rollup_query(mut params: Params) -> Result<RollupQuery, Failure> {
    let step = params.parse_with("step", |text| {
        let seconds = humantime::parse_duration(text).ok().map(|step| step.as_secs());
        let whole = seconds.filter(|&seconds| seconds > 0 && seconds % 60 == 0);
        let minutes = whole.and_then(|seconds| u32::try_from(seconds / 60).ok());
        minutes.ok_or("expected whole minutes, such as 1m or 6h")
    });
    let (range, service) = (range(&mut params)?, params.text("service"));
    let query = RollupQuery { range, step_minutes: step?.unwrap_or(0), service };
    params.finish().map(|()| query)
}

fn range(params: &mut Params) -> Result<TimeRange, Failure> {
    Ok(TimeRange {
        start: params.parse_with("start", api::parse_time)?.unwrap_or(TimeRange::ALL.start),
        end: params.parse_with("end", api::parse_time)?.unwrap_or(TimeRange::ALL.end),
    })
}

fn with_points<K>(
    mut key: serde_json::Value,
    series: &Series<K>,
    query: &RollupQuery,
) -> serde_json::Value {
    key["total"] = stats(&series.total());
    if query.step_minutes > 0 {
        let points = series.points.iter().map(|point| {
            let mut json = stats(&point.stats);
            json["time"] = point.time.to_string().into();
            json
        });
        key["points"] = points.collect();
    }
    key
}

fn stats(stats: &Stats) -> serde_json::Value {
    let [p50, p90, p95, p99] = [0.5, 0.9, 0.95, 0.99].map(|share| stats.quantile(share));
    json!({
        "count": stats.count(), "errors": stats.errors(), "totalDuration": stats.total_duration(),
        "p50": p50, "p90": p90, "p95": p95, "p99": p99,
    })
}
