//! The collector's own state: `/metrics` for Prometheus, and `/health`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use spanwire::metrics::Format;

use super::failure::Failure;
use super::sampling;
use super::state::Collector;
use crate::StoreError;
use crate::repository::{Usage, Written};
use crate::sampling::{Reason, Status};

/// A collector that is taken for ill gets no more writes, so only time can clear its name.
const ILL_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Counters {
    stored: AtomicU64,
    duplicates: AtomicU64,
    rejected: AtomicU64,
    refusals: Mutex<BTreeMap<u16, u64>>,
    /// When a write last failed, if none has worked since.
    write_failed: Mutex<Option<Instant>>,
}

impl Counters {
    /// Takes note of how a write ended.
    pub(super) fn wrote(&self, result: Result<Written, StoreError>) -> Result<(), StoreError> {
        let failed = !matches!(result, Ok(_) | Err(StoreError::Invalid(_)));
        *self.write_failed.lock().unwrap_or_else(PoisonError::into_inner) =
            failed.then(Instant::now);
        result.map(|written| self.written(written))
    }

    pub(super) fn written(&self, written: Written) {
        self.stored.fetch_add(written.stored, Relaxed);
        self.duplicates.fetch_add(written.duplicates, Relaxed);
    }

    pub(super) fn rejected(&self, spans: u64) {
        self.rejected.fetch_add(spans, Relaxed);
    }

    pub(super) fn refused(&self, status: StatusCode) {
        let mut refusals = self.refusals.lock().unwrap_or_else(PoisonError::into_inner);
        *refusals.entry(status.as_u16()).or_default() += 1;
    }
}

pub(super) async fn page(State(collector): State<Arc<Collector>>) -> Response {
    // The counters matter most when the store is down.
    let (usage, counters) = (usage(&collector).await, &collector.counters);
    let (status, mut page) = (sampling::current(&collector).await, String::new());
    let mut family = |name: &str, help, samples: Vec<(String, u64)>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(page, "# HELP spanwire_{name} {help}\n# TYPE spanwire_{name} {kind}");
        for (labels, value) in samples {
            let _ = writeln!(page, "spanwire_{name}{labels} {value}");
        }
    };
    let Counters { stored, duplicates, rejected, refusals, .. } = counters;
    let labelled = |(outcome, count)| (format!("{{outcome=\"{outcome}\"}}"), count);
    let received = [("stored", stored), ("duplicate", duplicates), ("rejected", rejected)];
    let received = received.map(|(outcome, count)| labelled((outcome, count.load(Relaxed))));
    family("collector_spans_total", "Spans received over the network.", received.into());
    let logged = collector.agent.iter().flat_map(|agent| agent.totals().named()).map(labelled);
    family("agent_spans_total", "Spans in this host's logs.", logged.collect());
    let refusals = refusals.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let refusals = refusals.into_iter().map(|(code, n)| (format!("{{code=\"{code}\"}}"), n));
    family("collector_refusals_total", "Requests that were refused.", refusals.collect());
    let of_store =
        |value: fn(&Usage) -> u64| usage.iter().map(|u| (String::new(), value(u))).collect();
    family("store_spans", "Spans in the store.", of_store(|usage| usage.spans));
    family("store_bytes", "The store's size on disk.", of_store(|usage| usage.bytes));
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks() as u64;
    family("collector_tasks", "Tasks of its async runtime.", vec![(String::new(), tasks)]);
    if let Ok(Status { ratio, from: Some(_), .. }) = status {
        let total = collector.board.total();
        let spans = [
            ("sampled", total.sampled_spans),
            ("skipped", total.skipped_spans),
            ("rescued", total.rescued_spans),
        ];
        family("sampling_spans_total", "The fleet's spans.", spans.map(labelled).into());
        let outcomes = [("rescued", &total.rescued), ("missed", &total.missed)];
        let traces = outcomes.into_iter().flat_map(|(outcome, counts)| {
            Reason::ALL.map(|(reason, name)| {
                let labels = format!("{{outcome=\"{outcome}\",reason=\"{name}\"}}");
                (labels, counts.get(&reason).copied().unwrap_or(0))
            })
        });
        family("sampling_traces_total", "The fleet's traces that matter.", traces.collect());
        let lost = vec![(String::new(), total.lost)];
        family("sampling_lost_total", "Parts of wanted traces that were gone from a log.", lost);
        let late = vec![(String::new(), total.late)];
        family("sampling_late_total", "Traces wanted too late to be surely whole.", late);
        let name = "spanwire_sampling_ratio";
        let _ = writeln!(
            page,
            "# HELP {name} The sample's share.\n# TYPE {name} gauge\n{name} {ratio}"
        );
    }
    ([(header::CONTENT_TYPE, Format::Prometheus.content_type())], page).into_response()
}

pub(super) async fn health(State(collector): State<Arc<Collector>>) -> Result<Response, Failure> {
    // The cause may name paths, and this route needs no token.
    let down = |_| Failure::new(StatusCode::SERVICE_UNAVAILABLE, "the store does not answer");
    usage(&collector).await.map_err(down)?;
    let failed = *collector.counters.write_failed.lock().unwrap_or_else(PoisonError::into_inner);
    if failed.is_some_and(|at| at.elapsed() < ILL_FOR) {
        return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, "the store takes no writes"));
    }
    Ok(Json(json!({"status": "ok"})).into_response())
}

/// It takes no turn among the queries: a collector that is busy with them is not ill.
async fn usage(collector: &Collector) -> Result<Usage, Failure> {
    let repository = collector.repository.clone();
    collector.probes.run(move || Ok(repository.usage()?)).await
}
