//! Jaeger's query API, under `/api`, as Grafana's Jaeger data source calls it.

mod model;
mod search;
mod v3;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use serde::Serialize;
use serde_json::json;
use spanwire_trace::TraceId;

use self::model::JaegerTrace;
use self::search::{Found, TOO_MANY_SPANS};
use super::failure::Failure;
use super::params::{Params, Segment};
use super::query::{Reply, Shared, load, reply};
use super::state::Collector;
use crate::api;
use crate::repository::{RollupQuery, TimeRange};

pub(super) fn routes() -> Router<Arc<Collector>> {
    Router::new()
        .route("/services", get(services))
        .route("/services/{*rest}", get(operation_names))
        .route("/operations", get(operations))
        .route("/traces", get(traces))
        .route("/traces/{id}", get(trace))
        .route("/dependencies", get(dependencies))
        .nest("/v3", v3::routes())
}

/// What every reply is wrapped in.
#[derive(Serialize)]
struct Envelope<T> {
    data: T,
    total: usize,
    limit: usize,
    offset: usize,
    errors: Option<Vec<serde_json::Value>>,
}

fn envelope<T>(data: T, total: usize, errors: Vec<serde_json::Value>) -> Envelope<T> {
    Envelope { data, total, limit: 0, offset: 0, errors: Some(errors).filter(|it| !it.is_empty()) }
}

/// The body of a failure.
pub(super) fn refusal(code: u16, message: &str) -> serde_json::Value {
    json!(envelope((), 0, vec![json!({"code": code, "msg": message})]))
}

fn list(items: Vec<impl Serialize>) -> Reply {
    reply(envelope(&items, items.len(), vec![]))
}

async fn services(State(collector): Shared) -> Reply {
    collector.read(|repository| list(repository.services()?)).await
}

/// The service's name comes unescaped, and may hold slashes.
async fn operation_names(State(collector): Shared, Segment(rest): Segment<String>) -> Reply {
    let Some(service) = rest.strip_suffix("/operations").map(str::to_owned) else {
        return Err(Failure::new(StatusCode::NOT_FOUND, "expected /api/services/NAME/operations"));
    };
    let all = collector.read(move |from| Ok(from.operations(Some(&service))?)).await?;
    let mut names: Vec<_> = all.into_iter().map(|operation| operation.name).collect();
    names.dedup();
    list(names)
}

async fn operations(State(collector): Shared, mut params: Params) -> Reply {
    list(operations_with_kinds(&collector, params.text("service"), params.text("spanKind")).await?)
}

async fn operations_with_kinds(
    collector: &Collector,
    service: Option<String>,
    kind: Option<String>,
) -> Result<Vec<serde_json::Value>, Failure> {
    let all = collector.read(move |from| Ok(from.operations(service.as_deref())?)).await?;
    let wanted = all.iter().filter(|it| kind.as_deref().is_none_or(|k| k == it.kind.as_str()));
    Ok(wanted.map(|it| json!({"name": it.name, "spanKind": it.kind.as_str()})).collect())
}

/// `start` and `end` are only hints, which Grafana sends in the wrong unit, and are not needed.
async fn trace(
    State(collector): Shared,
    Segment(id): Segment<TraceId>,
    mut params: Params,
) -> Reply {
    let raw = params.flag("raw")?;
    collector
        .read(move |from| reply(envelope([JaegerTrace(&load(from, id, raw)?)], 0, vec![])))
        .await
}

async fn traces(State(collector): Shared, mut params: Params) -> Reply {
    let raw = params.flag("raw")?;
    let (ids, search) = (params.parse_all("traceID", str::parse)?, search::from_v1(&mut params)?);
    collector
        .read(move |repository| {
            let Found { traces, missing, is_cut } = match ids.is_empty() {
                true => Found::by_search(repository, &search, raw)?,
                false => Found::by_ids(repository, ids, raw)?,
            };
            let absent =
                |id: &TraceId| json!({"msg": "trace not found", "traceID": id.to_string()});
            let cut = is_cut.then(|| json!({"code": 206, "msg": TOO_MANY_SPANS}));
            let errors = missing.iter().map(absent).chain(cut).collect();
            reply(envelope(traces.iter().map(JaegerTrace).collect::<Vec<_>>(), 0, errors))
        })
        .await
}

async fn dependencies(State(collector): Shared, mut params: Params) -> Reply {
    const DAY_IN_MILLIS: u64 = 86_400_000;
    let nanos = |millis: u64| millis.saturating_mul(1_000_000);
    let end = params.parse("endTs")?.map_or_else(api::now, nanos);
    let start = end.saturating_sub(nanos(params.parse("lookback")?.unwrap_or(DAY_IN_MILLIS)));
    let range = TimeRange { start, end };
    let query = RollupQuery { range, step_minutes: 0, service: params.text("service") };
    let mut edges = BTreeMap::<_, f64>::new();
    for series in collector.read(move |repository| Ok(repository.calls(&query)?)).await? {
        let count = series.total().count();
        *edges.entry((series.key.caller, series.key.callee)).or_default() += count;
    }
    edges.retain(|(caller, callee), _| caller != callee);
    let edges = edges.into_iter().map(|((parent, child), count)| {
        json!({"parent": parent, "child": child, "callCount": count.round() as u64})
    });
    list(edges.collect())
}
