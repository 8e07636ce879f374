//! The routes of second-stage sampling: the setting for operators, and the exchange with agents.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::body::Received;
use super::failure::Failure;
use super::params::Params;
use super::state::Collector;
use crate::api;
use crate::sampling::Status;

const TEND_EVERY: Duration = Duration::from_millis(600);
/// As long as an agent that is stopped stays for the last reports.
const LAST_CALL: Duration = Duration::from_secs(4);

pub(super) async fn status(
    State(collector): State<Arc<Collector>>,
    params: Params,
) -> Result<Json<Status>, Failure> {
    params.finish()?;
    current(&collector).await.map(Json)
}

pub(super) async fn change(
    State(collector): State<Arc<Collector>>,
    params: Params,
    request: Request,
) -> Result<Json<Status>, Failure> {
    params.finish()?;
    let body = Received::from(request, &collector).await?;
    run(&collector, move |it| {
        let change = parse(&body, r#"a setting such as {"keep": "1%", "rescue": 100}"#)?;
        Ok(Json(it.board.change(&*it.repository, change, api::now())?))
    })
    .await
}

pub(super) async fn consult(
    State(collector): State<Arc<Collector>>,
    request: Request,
) -> Result<Json<Value>, Failure> {
    let body = Received::from(request, &collector).await?;
    run(&collector, move |it| {
        let report = parse(&body, "an agent's report")?;
        let orders = it.board.answer(&*it.repository, &report, api::now())?;
        Ok(Json(json!({"repository": it.repository.id()?, "orders": orders})))
    })
    .await
}

pub(super) async fn current(collector: &Arc<Collector>) -> Result<Status, Failure> {
    run(collector, |it| Ok(it.board.status(&*it.repository, api::now())?)).await
}

/// Makes sure that a task tends the gate for as long as that holds spans.
pub(super) fn tend_gate(collector: &Arc<Collector>) {
    if !collector.is_tending.swap(true, SeqCst) {
        tokio::spawn(tend(Arc::downgrade(collector)));
    }
}

/// Before a collector stops, lets the gate store the held spans whose traces have just turned out
/// to matter.
pub(super) async fn last_call(collector: &Collector) {
    let tended = async {
        while collector.is_tending.load(SeqCst) {
            tokio::time::sleep(TEND_EVERY / 10).await;
        }
    };
    let _ = tokio::time::timeout(LAST_CALL, tended).await;
}

async fn tend(collector: Weak<Collector>) {
    loop {
        tokio::time::sleep(TEND_EVERY).await;
        let Some(collector) = collector.upgrade() else { return };
        let goes_on = run(&collector, |it| {
            it.counters.written(it.gate.tend(&it.board, &*it.repository, api::now())?);
            // In this order, or a request that ends in between would leave its spans untended.
            it.is_tending.store(false, SeqCst);
            Ok(it.gate.is_busy() && !it.is_tending.swap(true, SeqCst))
        });
        // A store that fails is tried again, and the requests that meet it report that.
        if !goes_on.await.unwrap_or(true) {
            return;
        }
    }
}

async fn run<T: Send + 'static>(
    collector: &Arc<Collector>,
    work: impl FnOnce(&Collector) -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let shared = collector.clone();
    collector.sampling.run(move || work(&shared)).await
}

fn parse<T: DeserializeOwned>(body: &Received, what: &str) -> Result<T, Failure> {
    let body = body.inflated()?;
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
    serde_json::from_slice(json)
        .map_err(|error| Failure::invalid(format!("the body is not {what}: {error}")))
}
