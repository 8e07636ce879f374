//! `spanwire import`, `search` and `export`, with no server.

use std::fs::File;
use std::io::Write;

use expect_test::expect;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::host::{Host, Outcome};

/// Two traces from 2017, in Zipkin's format.
const TRACES: &str = r#"[
  {"traceId": "a", "id": "1", "name": "buy", "timestamp": 1500000000000000, "duration": 900000,
   "localEndpoint": {"serviceName": "shop"}, "tags": {"region": "eu", "odd": "\u007f\u001b[2J"}},
  {"traceId": "a", "id": "2", "parentId": "1", "name": "pay", "timestamp": 1500000000100000,
   "duration": 700000, "localEndpoint": {"serviceName": "bank"}, "tags": {"error": "declined"}},
  {"traceId": "b", "id": "1", "name": "look\u001b[2J", "timestamp": 1500000060000000,
   "duration": 1500, "localEndpoint": {"serviceName": "shop"}}
]"#;

pub(crate) fn host_with_traces() -> Host {
    let host = Host::new();
    host.write("traces.json", TRACES);
    assert_eq!(host.run(&["import", "traces.json"]).text(), "imported 3 spans\n");
    host
}

#[test]
fn a_search_lists_traces_and_the_span_that_matched() {
    let host = host_with_traces();
    expect![[r#"
        trace                             began                 duration   spans  failed  root
        0000000000000000000000000000000b  2017-07-14T02:41:00Z   1.50 ms       1          shop look\u{1b}[2J
        0000000000000000000000000000000a  2017-07-14T02:40:00Z    900 ms       2       1  shop buy
    "#]].assert_eq(&host.run(&["search"]).text());
    expect![[r#"
        trace                             began                 duration   spans  failed  root
        0000000000000000000000000000000a  2017-07-14T02:40:00Z    900 ms       2       1  shop buy › bank pay (700 ms)
    "#]]
        .assert_eq(&host.run(&["search", "status=error", "and", "duration>500ms"]).text());
    let none = host.run(&["search", "--no-logs", "--since", "1h"]);
    assert_eq!(none, Outcome { code: Some(0), ..Outcome::failure("no trace in DIR/data matches") });
}

#[test]
fn reading_an_imported_folder_adds_this_hosts_traces_only_when_asked() {
    let host = Host::with(&["own"]);
    host.write("traces.json", TRACES);
    host.run(&["import", "--data", "incident", "traces.json"]).text();
    let has_own = |arguments: &[&str]| {
        host.run(&[&["search"], arguments].concat()).text().contains("app own")
    };
    assert!(!has_own(&["--data", "incident"]));
    assert!(has_own(&["--data", "incident", "--logs", "logs"]));
    assert!(has_own(&["--data", "new"]));
}

#[test]
fn a_range_that_ends_before_it_starts_is_a_bad_argument() {
    let outcome = Host::new().run(&["search", "--since", "1h", "--until", "2h"]);
    assert_eq!(outcome.code, Some(2));
    assert!(outcome.err.contains("--since is later than --until"), "{outcome:?}");
}

#[test]
fn a_search_goes_on_where_it_says() {
    let host = host_with_traces();
    let first = host.run(&["search", "--slowest", "-n", "1"]);
    assert!(first.out.ends_with("shop buy\n"), "{first:?}");
    let cursor = first.err.trim().strip_prefix("spanwire: for more, add --after ").unwrap();
    let rest = host.run(&["search", "--slowest", "--json", "--after", cursor]).text();
    let rest: serde_json::Value = serde_json::from_str(&rest).unwrap();
    assert_eq!(rest["traces"][0]["traceId"], "0000000000000000000000000000000b");
    assert!(rest["traces"][1].is_null() && rest["next"].is_null());
}

#[test]
fn a_mistake_in_a_filter_is_pointed_at() {
    let outcome = Host::new().run(&["search", "service=shop and duration>5"]);
    assert_eq!(outcome.code, Some(2));
    expect![[r#"
        error: expected a duration with its unit, such as 500ms or 1.5s
          service=shop and duration>5
                                    ^
    "#]]
    .assert_eq(&outcome.err);
}

#[test]
fn an_export_imports_as_the_same_traces() {
    let (host, other) = (host_with_traces(), Host::new());
    let sorted = |host: &Host| {
        let mut lines: Vec<_> = host.run(&["export"]).text().lines().map(String::from).collect();
        lines.sort();
        lines
    };
    let lines = sorted(&host);
    assert!(lines.len() == 2 && lines[0].contains('\u{7f}'), "{lines:?}");
    host.write("export.jsonl", lines.join("\n"));
    assert_eq!(
        host.run(&["import", "export.jsonl"]).text(),
        "imported 0 spans; 3 already stored\n"
    );

    let input = File::open(host.path("export.jsonl")).unwrap();
    assert_eq!(
        other.outcome(other.command(&["import", "-"]).stdin(input)).text(),
        "imported 3 spans\n"
    );
    assert_eq!(sorted(&other), lines);
    assert_eq!(host.run(&["export", "region=eu"]).text(), lines[0].clone() + "\n");
}

#[test]
fn an_import_goes_on_past_bad_files_and_names_each() {
    let host = Host::new();
    host.write("empty.json", "");
    host.write("cut.json", &TRACES[..TRACES.len() - 10]);
    host.write(
        "ids.json",
        r#"[{"traceId": "0", "id": "1", "name": "x"}, {"traceId": "c", "id": "1"}]"#,
    );
    let outcome = host.run(&["import", "empty.json", "cut.json", "ids.json"]);
    assert_eq!((outcome.code, &*outcome.out), (Some(1), "imported 3 spans\n"));
    expect![[r#"
        spanwire: empty.json: it holds no spans
        spanwire: cut.json: it is not valid JSON: EOF while parsing a value at line 7 column 54
        spanwire: ids.json: left out 1 span, first span "x": "0" is not a trace ID: expected up to 32 hex digits, not all zero
        spanwire: 3 of 3 files could not be imported whole
    "#]].assert_eq(&outcome.err);
}

#[test]
fn gzip_is_read_unless_it_is_cut_short_or_swells_and_other_packers_are_named() {
    let gzip = |text: &str| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).unwrap()
    };
    let (host, (first, rest)) = (Host::new(), TRACES.split_at(100));
    let whole = [gzip(first), gzip(rest)].concat();
    host.write("whole.gz", &whole);
    assert_eq!(host.run(&["import", "whole.gz"]).text(), "imported 3 spans\n");

    host.write("cut.gz", &whole[..whole.len() - 30]);
    host.write("swelling.gz", gzip(&" ".repeat(1 << 18)).repeat(80));
    host.write("traces.zip", "PK\x03\x04");
    expect![[r#"
        spanwire: cut.gz: cannot unpack its gzip: incomplete deflate stream
        spanwire: swelling.gz: it unpacks to over 250 times its size; if you trust it, gunzip it first
        spanwire: traces.zip: it is packed with zip; unpack it first
        spanwire: 3 of 3 files could not be imported whole
    "#]].assert_eq(&host.run(&["import", "cut.gz", "swelling.gz", "traces.zip"]).err);
}

#[test]
fn a_trace_from_the_future_is_not_the_last() {
    let host = host_with_traces();
    host.write("future.json", r#"[{"traceId": "f", "id": "1", "timestamp": 8000000000000000}]"#);
    host.run(&["import", "future.json"]).text();
    assert!(host.run(&["trace", "--last"]).text().contains("0000000000000000000000000000000b"));
}
