//! A real collector, and its store.

use std::net::TcpListener;
use std::path::Path;

use spanwire_collector::repository::{Note, RollupQuery, Selection};
use spanwire_collector::{Repository, SqliteStore, StoreOptions, api};
use spanwire_trace::Span;

use super::host::{Host, Process};

/// An address on which a collector can come back after a crash.
pub(super) fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

/// A collector on a host of its own, so that spans reach it only through the agent.
pub(super) fn serve(host: &Host, address: &str, more: &[&str]) -> Process {
    let data = host.path("data");
    let arguments = ["serve", "--listen", address, "--data", data.to_str().unwrap()];
    listening(host.spanwire(&[&arguments, more].concat(), &[]))
}

pub(super) fn listening(mut collector: Process) -> Process {
    collector.wait_to_print("listening on");
    collector
}

/// Every stored span. The store's count and its rollups must agree with them.
pub(super) fn stored(data: &Path) -> Vec<Span> {
    let store = open(data);
    let traces = store.traces(&Selection::default()).unwrap();
    let spans: Vec<_> = traces.flat_map(|trace| trace.unwrap().into_spans()).collect();
    assert_eq!(store.usage().unwrap().spans, spans.len() as u64);
    let series = store.methods(&RollupQuery::default()).unwrap();
    let points = series.iter().flat_map(|series| &series.points);
    assert_eq!(points.map(|point| point.stats.count()).sum::<f64>(), spans.len() as f64);
    spans
}

pub(super) fn open(data: &Path) -> SqliteStore {
    SqliteStore::open(data, StoreOptions::default()).unwrap()
}

/// Sets the ratio as if that had been done a while ago, since a change takes ten seconds.
pub(super) fn keep_at_once(store: &dyn Repository, ratio: f64) {
    let setting = serde_json::json!({"keep": ratio.to_string(), "rescue": 100});
    let text = format!("1 {}", serde_json::json!({"set": {"setting": setting, "ratio": ratio}}));
    let (topic, time) = ("sampling".into(), api::now() - 20_000_000_000);
    store.post_notes(&[Note { topic, time, text, expires: Note::NEVER }]).unwrap();
}
