//! Version 3 of Jaeger's query API, whose traces are OTLP JSON.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use serde_json::json;
use spanwire_trace::TraceId;

use super::search::{self, Found, TOO_MANY_SPANS};
use crate::Adjusted;
use crate::server::failure::Failure;
use crate::server::params::{Params, Segment};
use crate::server::query::{Reply, Shared, load, otlp_json, reply};
use crate::server::state::Collector;

pub(super) fn routes() -> Router<Arc<Collector>> {
    Router::new()
        .route("/services", get(services))
        .route("/operations", get(operations))
        .route("/traces", get(traces))
        .route("/traces/{id}", get(trace))
}

async fn services(State(collector): Shared) -> Reply {
    collector.read(|repository| reply(json!({"services": repository.services()?}))).await
}

async fn operations(State(collector): Shared, params: Params) -> Reply {
    let mut params = folded(params);
    let (service, kind) = (params.text("service"), params.text("spankind"));
    reply(json!({"operations": super::operations_with_kinds(&collector, service, kind).await?}))
}

async fn trace(State(collector): Shared, Segment(id): Segment<TraceId>, params: Params) -> Reply {
    let raw = folded(params).flag("rawtraces")?;
    collector.read(move |repository| result(vec![load(repository, id, raw)?])).await
}

async fn traces(State(collector): Shared, params: Params) -> Reply {
    let mut params = folded(params);
    let raw = params.flag("query.rawtraces")?;
    let search = search::from_v3(&mut params)?;
    collector
        .read(move |repository| match Found::by_search(repository, &search, raw)? {
            Found { is_cut: true, .. } => Err(Failure::invalid(TOO_MANY_SPANS)),
            Found { traces, .. } if traces.is_empty() => {
                Err(Failure::new(StatusCode::NOT_FOUND, "no trace matches"))
            }
            Found { traces, .. } => result(traces),
        })
        .await
}

fn result(traces: Vec<Adjusted>) -> Reply {
    otlp_json("{\"result\":", traces, "}")
}

/// Names come in `snake_case` or in `camelCase`.
fn folded(mut params: Params) -> Params {
    params.rename(|name| name.replace('_', "").to_ascii_lowercase());
    params
}
