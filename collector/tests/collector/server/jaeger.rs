//! Jaeger's query API, as Grafana calls it and as Jaeger's own fixtures expect it.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};
use spanwire_collector::api::parse_time;
use spanwire_trace::{Event, Span, SpanStatus, Value};

use super::{Collector, ORIGIN, answer, column, skewed_call, span};
use crate::import::{read, read_shared, shared, shared_files};

fn found(collector: &Collector, path: &str, parameters: &[(&str, &str)]) -> Json {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
    collector.get(&format!("{path}?{query}"))
}

#[test]
fn an_empty_store_gives_empty_lists() {
    let collector = Collector::start();
    let empty = json!({"data": [], "total": 0, "limit": 0, "offset": 0, "errors": null});
    for path in ["services", "services/a/operations", "traces?service=a", "dependencies"] {
        assert_eq!(collector.get(&format!("/api/{path}")), empty, "{path}");
    }
    let message = "trace 00000000000000000000000000000001 is not stored";
    let (status, body) = answer(collector.request("/api/traces/1"));
    assert_eq!((status, &body["errors"]), (404, &json!([{"code": 404, "msg": message}])));
    let error = json!({"error": {"httpCode": 404, "message": message}});
    assert_eq!(answer(collector.request("/api/v3/traces/1")), (404, error));
}

#[test]
fn a_service_may_have_slashes_in_its_name() {
    let collector = Collector::holding(&[span(1, 1, "team/a b", (0, 1))]);
    for name in ["team/a b", "team%2Fa%20b"] {
        assert_eq!(
            collector.get(&format!("/api/services/{name}/operations"))["data"],
            json!(["work"])
        );
    }
}

#[test]
fn skew_is_corrected_with_a_warning_and_time_hints_are_ignored() {
    let collector = Collector::holding(&skewed_call());
    let bank = |query: &str| {
        let reply = collector.get(&format!("/api/traces/1?{query}"));
        let spans = reply["data"][0]["spans"].as_array().unwrap();
        let bank = spans.iter().find(|span| span["spanID"] == "0000000000000002").unwrap();
        (bank["startTime"].as_u64().unwrap() - ORIGIN / 1000, bank["warnings"].clone())
    };
    let warning = json!(["shifted by +510 ms to correct for clock skew"]);
    assert_eq!(bank("start=1800000000000&end=1800000009000"), (1_010_000, warning));
    for raw in ["raw=true", "raw=1", "raw=True"] {
        assert_eq!(bank(raw), (500_000, json!(null)));
    }
}

#[test]
fn a_search_takes_grafanas_parameters() {
    let failed =
        Span { status: SpanStatus::Error("no".into()), ..span(2, 1, "shop", (2000, 3200)) };
    let tagged =
        Span { attributes: vec![("n".into(), Value::Int(7))], ..span(3, 1, "shop", (3000, 3001)) };
    let collector = Collector::holding(&[&skewed_call()[..], &[failed, tagged]].concat());
    for (parameters, expected) in [
        (&[("service", "shop"), ("operation", ""), ("tags", ""), ("limit", "")][..], "321"),
        (&[("service", "shop"), ("limit", "2")], "32"),
        (&[("operation", "rest")], ""),
        (&[("tags", r#"{"error":"true"}"#)], "2"),
        (&[("tags", r#"{"n":7,"host.name":"shop-1"}"#)], "3"),
        (&[("tags", r#"{"n":"7"}"#), ("tags", r#"{"host.name":"shop-1"}"#)], "3"),
        (&[("minDuration", "0"), ("maxDuration", "1000µs")], "3"),
        (&[("minDuration", "0m1.2s")], "2"),
        (&[("tag", "span.kind:server")], "1"),
        (&[("minDuration", "1.2s")], "2"),
        (&[("maxDuration", "1000us")], "3"),
        (&[("start", "1800000002000000"), ("end", "1800000002000000")], "2"),
        (&[("traceID", "1"), ("traceID", "9"), ("traceID", "3")], "13"),
    ] {
        let ids = column(&found(&collector, "/api/traces", parameters)["data"], "traceID");
        let digits = ids.as_array().unwrap().iter().map(|id| &id.as_str().unwrap()[31..]);
        assert_eq!(digits.collect::<String>(), expected, "{parameters:?}");
    }
    for bad in ["minDuration=5", "minDuration=2s&maxDuration=1s"] {
        assert_eq!(answer(collector.request(&format!("/api/traces?{bad}"))).0, 400);
    }
    assert_eq!(
        collector.get("/api/traces?traceID=1&traceID=9")["errors"],
        json!([{"msg": "trace not found", "traceID": format!("{:032}", 9)}])
    );
}

#[test]
fn values_stay_exact_and_a_reply_imports_as_what_was_stored() {
    let values = [
        Value::Int(i64::MAX),
        Value::Str("123456789012345678901234567890".into()),
        Value::Float(f64::NAN),
        Value::Float(f64::NEG_INFINITY),
        Value::Float(2.0),
        Value::Bytes(vec![255]),
        Value::Bool(true),
    ];
    let attributes: Vec<_> = values.map(|value| ("k".into(), value)).into();
    let event = Event {
        time: ORIGIN,
        name: "e".into(),
        attributes: attributes.clone(),
        dropped_attributes: 0,
    };
    let status = SpanStatus::Error("no".into());
    let stored = Span { attributes, events: vec![event], status, ..skewed_call()[1].clone() };
    let reply = Collector::holding(std::slice::from_ref(&stored)).get("/api/traces/1");
    assert_eq!(
        column(&reply["data"][0]["spans"][0]["logs"][0]["fields"], "value"),
        json!([
            "e",
            "9223372036854775807",
            "123456789012345678901234567890",
            "NaN",
            "-Infinity",
            2.0,
            "/w==",
            true
        ])
    );
    assert_eq!(format!("{:?}", read(reply.to_string()).unwrap()), format!("{:?}", [stored]));
}

#[test]
fn dependencies_come_from_the_rollups() {
    let collector = Collector::holding(&skewed_call());
    let edges = |end: &str| {
        found(&collector, "/api/dependencies", &[("endTs", end), ("lookback", "60000")])["data"]
            .take()
    };
    assert_eq!(
        edges("1800000030000"),
        json!([{"parent": "shop", "child": "bank", "callCount": 1}])
    );
    assert_eq!(edges("1800000600000"), json!([]));
}

#[test]
fn version_3_speaks_otlp() {
    let collector = Collector::holding(&skewed_call());
    assert_eq!(collector.get("/api/v3/services"), json!({"services": ["bank", "shop"]}));
    let operations = json!({"operations": [{"name": "work", "spanKind": "server"}]});
    assert_eq!(collector.get("/api/v3/operations?service=bank"), operations);
    assert_eq!(collector.get("/api/v3/operations?span_kind=server"), operations);
    let trace = json!({"result": collector.get("/api/v1/traces/1")});
    assert_eq!(collector.get("/api/v3/traces/1"), trace);
    let query = [("query.service_name", "bank"), ("query.startTimeMin", "2027-01-15T08:00:00Z")];
    assert_eq!(found(&collector, "/api/v3/traces", &query), trace);
    let unescaped = "/api/v3/traces?query.start_time_min=2027-01-15T10:00:00.5+02:00";
    assert_eq!(collector.get(unescaped), trace);
    assert_eq!(answer(collector.request("/api/v3/traces?query.duration_min=1s")).0, 404);
}

fn fixture(path: &str) -> Json {
    serde_json::from_slice(&std::fs::read(shared(path)).unwrap()).unwrap()
}

#[test]
#[ignore = "needs ../shared"]
fn jaegers_25_fixture_queries_give_their_expected_traces() {
    let queries = fixture("jaeger/storage-integration/queries.json");
    let queries = queries.as_array().unwrap();
    let spans_of = |name: &Json| {
        read_shared(&format!("jaeger/storage-integration/traces/{}.json", name.as_str().unwrap()))
    };
    let collector = Collector::start();
    for file in shared_files("jaeger/storage-integration/traces") {
        // These four belong to queries for Elasticsearch, which reuse the others' service names.
        if !file.contains("tags_escaped") && !file.contains("tags_wildcard") {
            let body = std::fs::read(shared(&file)).unwrap();
            assert_eq!(
                answer(collector.post("/v1/traces", "application/json", body)),
                (200, json!({}))
            );
        }
    }
    for case in queries {
        let query = &case["Query"];
        let text = |key: &str| query[key].as_str().unwrap();
        let micros = |key| (parse_time(text(key)).unwrap() / 1000).to_string();
        let tags = if query["Tags"].is_null() { String::new() } else { query["Tags"].to_string() };
        let parameters = [
            ("service", text("ServiceName")),
            ("operation", text("OperationName")),
            ("tags", &tags),
            ("start", &micros("StartTimeMin")),
            ("end", &micros("StartTimeMax")),
            ("minDuration", &format!("{}ns", query["DurationMin"])),
            ("maxDuration", &format!("{}ns", query["DurationMax"])),
            ("limit", &query["NumTraces"].to_string()),
        ];
        let ids = |spans: Vec<Span>| spans.into_iter().map(|span| (span.trace_id, span.span_id));
        let reply = found(&collector, "/api/traces", &parameters).to_string();
        let expected =
            case["ExpectedFixtures"].as_array().unwrap().iter().map(spans_of).flat_map(ids);
        let found: BTreeSet<_> = ids(read(reply).unwrap()).collect();
        assert_eq!(found, expected.collect(), "{}", case["Caption"]);
    }
    assert_eq!(queries.len(), 25);
}

#[test]
#[ignore = "needs ../shared"]
fn a_trace_is_written_as_jaeger_writes_it() {
    let spans = read_shared("jaeger/otlp2jaeger/otlp2jaeger-in.json");
    let mut expected = fixture("jaeger/otlp2jaeger/otlp2jaeger-out.json");
    // The fixture has one span twice, which is stored once, and leaves out Jaeger's adjusters.
    expected["data"][0]["spans"].as_array_mut().unwrap().dedup();
    expected["data"][0]["spans"][0]["warnings"] = json!(["its parent 909541b92cf05311 is missing"]);
    let path = format!("/api/traces/{}", spans[0].trace_id);
    assert_eq!(Collector::holding(&spans).get(&path), expected);

    let snapshot = fixture("jaeger/apiv3-snapshots/GetTrace.json");
    let mut reply =
        Collector::holding(&read(snapshot.to_string()).unwrap()).get("/api/v3/traces/1");
    let span = reply.pointer_mut("/result/resourceSpans/0/scopeSpans/0/spans/0").unwrap();
    span.as_object_mut().unwrap().retain(|_, value| value != "0");
    assert_eq!(reply, snapshot);
}
