//! Span logs and stores that were written by earlier releases. None of them may ever change.

use std::fmt::Write;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use spanwire_collector::repository::{RollupQuery, Search, Selection, Series, Written};
use spanwire_collector::{Filter, Repository, SqliteStore, StoreOptions};
use spanwire_trace::log::{self, DecodeError, Entry, Summary};
use spanwire_trace::{Attributes, Span, otlp};
use tempfile::TempDir;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// The folders of every version, from 1.
fn versions(kind: &str) -> Vec<PathBuf> {
    let folders = (1..).map(|version| Path::new(FIXTURES).join(format!("{kind}-{version}")));
    folders.take_while(|folder| folder.exists()).collect()
}

#[test]
fn the_present_formats_have_fixtures() {
    let reads = format!("this release reads format {};", versions("log").len());
    assert!(DecodeError::Newer(0).to_string().contains(&reads), "see docs/testing.md");
    let folder = TempDir::new().unwrap();
    drop(SqliteStore::open(folder.path(), StoreOptions::default()).unwrap());
    let db = rusqlite::Connection::open(folder.path().join("traces.sqlite")).unwrap();
    let version = db.pragma_query_value(None, "user_version", |row| row.get::<_, usize>(0));
    assert_eq!(version.unwrap(), versions("store").len(), "see docs/testing.md");
}

#[test]
fn every_log_reads_as_it_did() {
    for folder in versions("log") {
        let mut text = String::new();
        for entry in log::files(&folder).unwrap()[0].blocks_from(0).unwrap() {
            let Entry::Block(block) = entry.unwrap() else { panic!("it is damaged") };
            let Summary { writer, spans_before, dropped_before, start, end, .. } =
                block.summary().unwrap();
            let summary = (writer, spans_before, dropped_before, start, end);
            writeln!(text, "block {summary:?}").unwrap();
            text.extend(block.spans().unwrap().iter().map(describe));
        }
        assert_contents(&folder, &text);
    }
}

#[test]
fn every_store_answers_as_it_did_and_takes_new_spans() {
    for folder in versions("store") {
        let copy = TempDir::new().unwrap();
        let mut packed = GzDecoder::new(File::open(folder.join("traces.sqlite.gz")).unwrap());
        let file = File::create(copy.path().join("traces.sqlite"));
        std::io::copy(&mut packed, &mut file.unwrap()).unwrap();
        let store = SqliteStore::open(copy.path(), StoreOptions::default()).unwrap();
        assert_contents(&folder, &answers(&store));
        store.maintain().unwrap();
        assert_contents(&folder, &answers(&store));

        let mut spans = all_spans(&store);
        let duplicates = spans.len() as u64;
        spans.push(Span { name: "new".into(), ..spans[0].clone() });
        assert_eq!(store.write(&spans).unwrap(), Written { stored: 1, duplicates });
    }
}

#[test]
fn the_first_store_has_the_spans_that_it_was_given() {
    let contents = |folder: &Path| fs::read_to_string(folder.join("contents.txt")).unwrap();
    let (stored, json) = (contents(&versions("store")[0]), format!("{FIXTURES}/every-field.json"));
    let check = |span| assert!(stored.contains(&describe(&span)), "{span:?}");
    otlp::read_json(&fs::read(json).unwrap(), check).unwrap();
    let logged = contents(&versions("log")[0]);
    assert!(logged.lines().all(|line| line.starts_with("block") || stored.contains(line)));
}

/// A new fixture's contents are written for review, and the test fails that once.
fn assert_contents(folder: &Path, text: &str) {
    let path = folder.join("contents.txt");
    let Ok(expected) = fs::read_to_string(&path) else {
        fs::write(&path, text).unwrap();
        panic!("wrote {}; read it, and commit it if it is right", path.display());
    };
    assert_eq!(Vec::from_iter(text.lines()), Vec::from_iter(expected.lines()), "{path:?}");
}

fn all_spans(store: &SqliteStore) -> Vec<Span> {
    let traces = store.traces(&Selection::default()).unwrap();
    let mut spans = Vec::from_iter(traces.flat_map(|trace| trace.unwrap().into_spans()));
    spans.sort_by_key(|span| (span.trace_id, span.span_id));
    spans
}

/// What every table of the store holds, as the API shows it.
fn answers(store: &SqliteStore) -> String {
    let mut text = String::from_iter(all_spans(store).iter().map(describe));
    let mut line = |line: String| writeln!(text, "{line}").unwrap();
    line(format!("id {}", store.id().unwrap()));
    line(format!("on {:?} run {:?}", store.hosts(None).unwrap(), store.services().unwrap()));
    for operation in store.operations(None).unwrap() {
        line(format!("operation {:?} {}", operation.name, operation.kind.as_str()));
    }
    for filter in ["trace=2", "count=7", "zones=a", "nested=a", "tries=2", "duration>5ms"] {
        let selection = filter.parse::<Filter>().unwrap().into();
        let found = store.search(&Search { selection, ..Search::default() }).unwrap().traces;
        let mut ids = Vec::from_iter(found.iter().map(|trace| trace.trace_id.to_string()));
        ids.sort();
        line(format!("search {filter}: {ids:?}"));
    }
    let minutes = RollupQuery { step_minutes: 1, ..RollupQuery::default() };
    for series in store.methods(&minutes).unwrap() {
        let key = &series.key;
        line(format!("method {:?} {}", (&key.service, &key.name, key.kind as u8), points(&series)));
    }
    for series in store.calls(&minutes).unwrap() {
        let key = &series.key;
        let key = (&key.caller, &key.callee, &key.name, key.encrypted);
        line(format!("call {key:?} {}", points(&series)));
    }
    for note in store.notes("t", 0, 10).unwrap() {
        line(format!("note {:?}", (note.time, note.text, note.expires)));
    }
    text
}

fn points<K>(series: &Series<K>) -> String {
    let points = series.points.iter().map(|point| {
        let stats = &point.stats;
        (point.time, stats.errors(), stats.total_duration(), Vec::from_iter(stats.buckets()))
    });
    format!("{:?}", Vec::from_iter(points))
}

/// Every field, in a layout of its own, so that a field added to `Span` changes no fixture.
fn describe(span: &Span) -> String {
    let Span { trace_id, span_id, name, start, duration, weight, flags, resource, scope, .. } =
        span;
    let (parent, kind) = (span.parent_id.map(|id| id.to_string()), span.kind.as_str());
    let mut text = format!("span {trace_id} {span_id} {parent:?} {kind} {name:?}\n");
    let mut line = |what: String, attributes: &Attributes, dropped: u32| {
        writeln!(text, "  {what} {attributes:?} dropped {dropped}").unwrap();
    };
    let own = (flags, &span.trace_state, &span.status, span.dropped_events, span.dropped_links);
    let own = format!("at {start} for {duration} weight {weight} {own:?}");
    line(own, &span.attributes, span.dropped_attributes);
    for event in &span.events {
        let what = format!("event {} {:?}", event.time, event.name);
        line(what, &event.attributes, event.dropped_attributes);
    }
    for link in &span.links {
        let (flags, state) = (link.flags, &link.trace_state);
        let what = format!("link {} {} {flags} {state:?}", link.trace_id, link.span_id);
        line(what, &link.attributes, link.dropped_attributes);
    }
    let what = format!("resource {:?}", resource.schema_url);
    line(what, &resource.attributes, resource.dropped_attributes);
    let what = format!("scope {:?}", (&scope.name, &scope.version, &scope.schema_url));
    line(what, &scope.attributes, scope.dropped_attributes);
    text
}
