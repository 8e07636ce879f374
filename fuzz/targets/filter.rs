//! The filter language, and that the store's plans and index find what the evaluator finds.
#![no_main]

use std::collections::BTreeSet;
use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use spanwire_collector::repository::Search;
use spanwire_collector::{Filter, Repository, SqliteStore, StoreOptions};
use spanwire_fuzz::{spans, within_memory};
use spanwire_trace::Span;
use tempfile::TempDir;

static STORE: LazyLock<(SqliteStore, Vec<Span>, TempDir)> = LazyLock::new(|| {
    let (dir, spans) = (tempfile::tempdir().unwrap(), spans::varied());
    let store = SqliteStore::open(dir.path(), StoreOptions::default()).unwrap();
    store.write(&spans).and_then(|_| store.maintain()).unwrap();
    (store, spans, dir)
});

fuzz_target!(|text: &str| {
    let (store, spans, _) = &*STORE;
    let patterns = text.matches('~').count().min(16);
    let limit = 128 * text.len() + 4096 + patterns * (8 << 20);
    let filter = match within_memory(limit, || text.parse::<Filter>()) {
        Ok(filter) => filter,
        Err(error) => {
            assert!(error.at.start <= error.at.end && error.at.end <= text.chars().count());
            let shown = error.to_string();
            assert_eq!(shown.matches(char::is_control).collect::<String>(), "\n\n", "{shown:?}");
            return;
        }
    };
    if let Ok(negated) = format!("not ({text})").parse::<Filter>() {
        assert_eq!(negated, !filter.clone());
    }
    let matching = spans.iter().filter(|span| filter.matches(span));
    let expected: BTreeSet<_> = matching.map(|span| span.trace_id).collect();
    let page = store.search(&Search { selection: filter.into(), ..Search::default() }).unwrap();
    assert_eq!(page.traces.iter().map(|trace| trace.trace_id).collect::<BTreeSet<_>>(), expected);
});
