//! Files of traces, as other systems write them and as people save them.

use std::path::PathBuf;

use serde_json::{Value as Json, json};
use spanwire_collector::import::{self, ImportError};
use spanwire_collector::repository::Search;
use spanwire_collector::{Adjusted, StoreError};
use spanwire_trace::{Span, SpanKind, SpanStatus, Trace, TraceWarning, Value};

use crate::server::Collector;

pub(crate) fn shared(path: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../../shared/data", path].iter().collect()
}

/// The JSON files in a folder, as paths for `shared`.
pub(crate) fn shared_files(folder: &str) -> Vec<String> {
    let names = shared(folder).read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let paths = names.map(|name| format!("{folder}/{}", name.display()));
    paths.filter(|path| path.ends_with(".json")).collect()
}

pub(crate) fn read_shared(path: &str) -> Vec<Span> {
    read(std::fs::read(shared(path)).unwrap()).unwrap()
}

/// The spans of a file, or else why some or all were not read.
pub(crate) fn read(file: impl AsRef<[u8]>) -> Result<Vec<Span>, String> {
    let mut spans = Vec::new();
    let keep = |batch: &[Span]| {
        spans.extend_from_slice(batch);
        Ok(())
    };
    let rejected = import::read(file.as_ref(), keep).map_err(|error| error.to_string())?;
    if rejected.spans == 0 {
        Ok(spans)
    } else {
        Err(format!("{}: {}", rejected.spans, rejected.reason))
    }
}

fn outline(spans: Vec<Span>) -> String {
    let trace = Trace::new(spans);
    assert_eq!(trace.warnings(), []);
    let rows =
        trace.walk().map(|(depth, s)| format!("{}{}:{}", ">".repeat(depth), s.service(), s.name));
    rows.collect::<Vec<_>>().join(" ")
}

/// A Zipkin span of trace `a`, with `more` fields.
fn zipkin(id: &str, service: &str, name: &str, more: Json) -> Json {
    let mut span =
        json!({"traceId": "a", "id": id, "name": name, "localEndpoint": {"serviceName": service}});
    span.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    span
}

#[test]
fn formats_mix_and_a_file_reads_the_same_however_it_was_saved() {
    let otlp = json!({"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": "a", "spanId": "1", "name": "é"}]}]}]});
    let jaeger =
        json!({"data": [{"spans": [{"traceID": "A", "spanID": "2", "operationName": "j"}]}]});
    let zipkin = json!([[zipkin("3", "s", "z", json!({}))]]);
    let clean = format!("{otlp}\n{jaeger}\n{zipkin}\n");
    let spans = read(&clean).unwrap();
    assert_eq!(spans.iter().map(|span| &*span.name).collect::<Vec<_>>(), ["é", "j", "z"]);

    let saved = format!("\u{feff}\r\n{otlp:#}\r\n\r\n{{\"resourceLogs\":[]}}{jaeger}{zipkin:#}");
    let utf16: Vec<_> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!([read(saved), read(utf16)], [Ok(spans.clone()), Ok(spans)]);
}

#[test]
fn a_fault_is_named_with_its_place() {
    for (file, expected) in [
        ("{}\n{\"a\":", "it is not valid JSON: EOF while parsing a value at line 2 column 5"),
        ("{}\n\n{\"name\": 1}", "expected OTLP JSON (`resourceSpans`), Jaeger JSON"),
        (
            "[{\"binaryAnnotations\": []}]",
            "this is Zipkin v1 JSON; export it from /api/v2 at line 1",
        ),
        ("{\"spans\": [{}]}", "missing field `traceID` at line 1"),
        ("[{\"traceId\": \"x\", \"id\": \"1\"}]", "1: span \"\": \"x\" is not a trace ID"),
        (&"[".repeat(100_000), "it is not valid JSON: recursion limit exceeded"),
    ] {
        let error = read(file).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn a_large_file_is_written_as_it_is_read_and_a_failed_write_ends_it() {
    let line = |n: u32| format!("{{\"traceId\":\"{n}\",\"id\":\"1\"}}\n");
    let file: String = (1..=60_000).map(line).collect();
    let (mut unread, full) = (file.as_bytes(), StoreError::Unavailable("full".into()));
    let outcome = import::read(&mut unread, |_| Err(full.clone()));
    std::assert_matches!(outcome, Err(ImportError::Store(error)) if error == full);
    assert!(!unread.is_empty());
}

#[test]
fn a_zipkin_server_that_shares_its_clients_id_becomes_its_child() {
    let spans = json!([
        zipkin("3", "bank", "query", json!({"parentId": "2", "timestamp": 4})),
        zipkin(
            "2",
            "bank",
            "pay",
            json!({"parentId": "1", "kind": "SERVER", "shared": true, "timestamp": 3})
        ),
        zipkin("4", "shop", "encode", json!({"parentId": "2", "timestamp": 2})),
        zipkin("2", "shop", "pay", json!({"parentId": "1", "kind": "CLIENT", "timestamp": 2})),
        zipkin("1", "shop", "buy", json!({"kind": "SERVER", "shared": true, "timestamp": 1})),
    ]);
    let expected = "shop:buy >shop:pay >>shop:encode >>bank:pay >>>bank:query";
    assert_eq!(outline(read(spans.to_string()).unwrap()), expected);
}

#[test]
fn zipkins_late_data_joins_its_span_and_missing_times_are_filled_in() {
    let spans = json!([
        zipkin("1", "shop", "", json!({"tags": {"error": "timeout", "k": "v"}})),
        zipkin(
            "1",
            "shop",
            "buy",
            json!({"timestamp": 7, "remoteEndpoint": {"serviceName": "db"}})
        ),
        zipkin("2", "shop", "untimed", json!({})),
    ]);
    let [buy, untimed] = read(spans.to_string()).unwrap().try_into().unwrap();
    assert_eq!((buy.start, buy.duration, untimed.start), (7000, 0, 7000));
    assert_eq!(buy.status, SpanStatus::Error("timeout".into()));
    let values = ["k", "service.peer.name"].map(|key| buy.attribute(key).and_then(Value::as_str));
    assert_eq!(values, [Some("v"), Some("db")]);
}

#[test]
fn jaegers_references_become_a_parent_and_links() {
    let reference = |kind, trace, span| json!({"refType": kind, "traceID": trace, "spanID": span});
    let references = [
        reference("FOLLOWS_FROM", "a", "1"),
        reference("CHILD_OF", "b", "2"),
        reference("CHILD_OF", "a", "3"),
    ];
    let trace = json!({
        "processes": {"p": {"serviceName": "shop", "tags": [{"key": "hostname", "value": "h"}]}},
        "spans": [{
            "traceID": "a", "spanID": "9", "processID": "p", "references": references,
            "startTime": 1_485_467_191_639_875_u64, "duration": u64::MAX - 4,
            "tags": [{"key": "span.kind", "value": "client"}, {"key": "error", "value": true}],
        }],
    });
    let [span] = read(trace.to_string()).unwrap().try_into().unwrap();
    let links: Vec<_> = span.links.iter().map(|link| link.span_id.get()).collect();
    assert_eq!((span.parent_id.unwrap().get(), links), (3, vec![2, 1]));
    assert_eq!((span.start, span.duration), (1_485_467_191_639_875_000, 0));
    assert_eq!((span.service(), span.resource.host()), ("shop", Some("h")));
    assert_eq!((span.kind, span.failed(), span.attributes.len()), (SpanKind::Client, true, 0));
}

#[test]
#[ignore = "needs ../shared"]
fn every_public_file_imports_whole_and_stays_findable() {
    let expected = [
        ("jaeger-ui/otlp2jaeger/oltp2jaeger-multi-out.json", 4, 4),
        ("jaeger-ui/otlp2jaeger/otlp2jaeger-in-error.json", 1, 1),
        ("jaeger-ui/otlp2jaeger/otlp2jaeger-in.json", 2, 1),
        ("jaeger-ui/otlp2jaeger/otlp2jaeger-multi-in-combined.json", 4, 4),
        ("jaeger-ui/otlp2jaeger/otlp2jaeger-out.json", 2, 1),
        ("otlp-examples/trace.json", 1, 1),
        ("zipkin/messaging.json", 4, 4),
        ("zipkin/messaging2.json", 11, 11),
        ("zipkin/simple-db-p6.json", 5, 5),
        ("zipkin/skew.json", 4, 4),
        ("zipkin/smartthings-oauth-authorization.json", 175, 175),
        ("zipkin/yelp.json", 16, 16),
    ];
    let mut files = ["jaeger-ui/otlp2jaeger", "otlp-examples", "zipkin"].map(shared_files).concat();
    files.sort();
    let counts = files.iter().map(|file| {
        let (spans, collector) = (read_shared(file), Collector::start());
        collector.store.write(&spans).unwrap();
        collector.store.maintain().unwrap();
        let found = collector.store.search(&Search::default()).unwrap().traces;
        let trace = Trace::new(spans);
        let is_sound = |(_, why): &(_, _)| matches!(why, TraceWarning::MissingParent(_));
        assert!(!file.starts_with("zipkin") || trace.warnings().iter().all(is_sound), "{file}");
        (file.as_str(), trace.spans().len(), found.iter().map(|trace| trace.spans).sum())
    });
    assert_eq!(counts.collect::<Vec<_>>(), expected);
}

#[test]
#[ignore = "needs ../shared"]
fn zipkins_skewed_trace_is_put_in_order() {
    let spans = Adjusted::new(Trace::new(read_shared("zipkin/skew.json"))).trace.into_spans();
    assert_eq!(
        spans.iter().map(|span| &*span.name).collect::<Vec<_>>(),
        ["get", "post", "post", "async"]
    );
    assert_eq!(outline(spans), "servicea:get >servicea:post >>serviceb:post >>>serviceb:async");
}
