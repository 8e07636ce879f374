//! OTLP/HTTP, by its specification.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use prost::Message;
use serde_json::json;
use spanwire_trace::Span;

use super::{Collector, answer, otlp_json, post_head, rest, skewed_call, span};

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/x-protobuf";
const LIMIT: usize = 16 << 20;

fn protobuf(json: &[u8]) -> Vec<u8> {
    serde_json::from_slice::<ExportTraceServiceRequest>(json).unwrap().encode_to_vec()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_encoding_stores_the_same_spans_once() {
    let (collector, [client, server]) = (Collector::start(), skewed_call());
    let json = otlp_json(&[client.clone(), server.clone()]);
    for (sent_type, body, reply_type, reply_body) in [
        (PROTOBUF, protobuf(&json), PROTOBUF, ""),
        ("Application/JSON; charset=utf-8", json, JSON, "{}"),
    ] {
        for (encoding, body) in [("gzip", gzip(&body)), ("identity", body)] {
            let request = collector.post("/v1/traces", sent_type, body);
            let reply = request.header("content-encoding", encoding).send().unwrap();
            assert_eq!(reply.headers()["content-type"], reply_type);
            assert_eq!((reply.status().as_u16(), &*reply.text().unwrap()), (200, reply_body));
        }
    }
    assert_eq!(collector.store.trace(client.trace_id).unwrap().unwrap().spans(), [server, client]);
    let metrics = collector.request("/metrics").send().unwrap().text().unwrap();
    let samples: Vec<_> = metrics.lines().filter(|line| !line.starts_with('#')).take(4).collect();
    let expected = [
        "spanwire_collector_spans_total{outcome=\"stored\"} 2",
        "spanwire_collector_spans_total{outcome=\"duplicate\"} 6",
        "spanwire_collector_spans_total{outcome=\"rejected\"} 0",
        "spanwire_store_spans 2",
    ];
    assert_eq!(samples, expected);
}

#[test]
fn a_request_larger_than_one_write_is_stored_whole() {
    let collector = Collector::start();
    let model = span(1, 1, "shop", (0, 1));
    let spans =
        (1..=9000).map(|id| Span { span_id: id.to_string().parse().unwrap(), ..model.clone() });
    let body = otlp_json(&spans.collect::<Vec<_>>());
    assert_eq!(answer(collector.post("/v1/traces", JSON, body)).0, 200);
    assert_eq!(collector.spans(), 9000);
}

#[test]
fn a_bad_span_makes_a_partial_success() {
    let collector = Collector::start();
    let json = otlp_json(&[1, 2, 0xbad].map(|trace| span(trace, 1, "shop", (0, 1))));
    let json = String::from_utf8(json).unwrap().replace("0bad", "0000");
    let reason = "span \"work\": its trace ID is not 16 bytes, or is all zero";

    let reply = collector.post("/v1/traces", PROTOBUF, protobuf(json.as_bytes())).send().unwrap();
    let partial =
        ExportTraceServiceResponse::decode(reply.bytes().unwrap()).unwrap().partial_success;
    assert_eq!(partial.map(|it| (it.rejected_spans, it.error_message)), Some((1, reason.into())));
    assert_eq!(
        answer(collector.post("/v1/traces", JSON, json)),
        (200, json!({"partialSuccess": {"rejectedSpans": "1", "errorMessage": reason}}))
    );
    assert_eq!(collector.spans(), 2);
}

#[test]
fn a_bad_request_is_told_why_in_its_own_encoding() {
    let collector = Collector::start();
    let post = |media_type, body: &str| collector.post("/v1/traces", media_type, body);
    for (request, status, message) in [
        (post(JSON, "{"), 400, "not OTLP JSON: EOF while parsing an object at line 1 column 1"),
        (post("text/plain", "{}"), 415, "OTLP needs the Content-Type application/x-protobuf or"),
        (post(JSON, "{}").header("content-encoding", "br"), 415, "Content-Encoding \"br\" is not"),
        (post(JSON, "{}").header("content-encoding", "gzip"), 400, "the body does not inflate"),
        (post(JSON, &"{\"resourceSpans\":[".repeat(9)), 400, "not OTLP JSON"),
        (collector.request("/v1/traces"), 405, "/v1/traces takes no GET"),
        (collector.post("/v1/logs", JSON, "{}"), 404, "there is nothing at /v1/logs; OTLP traces"),
        (collector.post("/v1/blocks", JSON, "junk"), 400, "byte 0 starts no whole span-log block"),
    ] {
        let (code, body) = answer(request);
        assert!(code == status && body["message"].as_str().unwrap().starts_with(message), "{body}");
    }
    let reply = post(PROTOBUF, "\n\x05").send().unwrap();
    assert_eq!(
        (reply.status().as_u16(), &reply.headers()["content-type"]),
        (400, &PROTOBUF.parse().unwrap())
    );
    assert_eq!(
        reply.text().unwrap(),
        "\x12;not an OTLP trace request in protobuf: a field is cut short"
    );
    assert_eq!(collector.spans(), 0);
}

#[test]
fn an_oversized_body_is_refused_before_it_is_sent() {
    let collector = Collector::start();
    let reply = rest(collector.open(&post_head(LIMIT + 1)));
    assert!(reply.starts_with("HTTP/1.1 413") && reply.contains("connection: close"), "{reply}");
}

#[test]
fn a_body_past_a_limit_is_refused_however_it_comes() {
    let collector = Collector::start();
    let post = |body| collector.post("/v1/traces", JSON, body);
    let unannounced = reqwest::blocking::Body::new(std::io::Cursor::new(vec![b' '; LIMIT + 1]));
    let values = "{\"arrayValue\":{\"values\":[".repeat(100_000);
    let deep = format!(r#"{{"resourceSpans":[{{"resource":{{"attributes":[{{"value":{values}"#);
    for (request, status, message) in [
        (post(Vec::new()).body(unannounced), 413, "the body is more than 16 MiB"),
        (
            post(gzip(&[b' '; 1 << 20]).repeat(1000)).header("content-encoding", "gzip"),
            413,
            "inflates",
        ),
        (post("{},".repeat(1_000_001).into()), 413, "more than a million JSON objects"),
        (post(deep.into()), 400, "recursion limit exceeded"),
    ] {
        let (code, body) = answer(request);
        assert!(code == status && body["message"].as_str().unwrap().contains(message), "{body}");
    }
}

#[test]
fn a_large_resource_cannot_be_multiplied_by_its_scopes() {
    let collector = Collector::start();
    let resource =
        json!({"attributes": [{"key": "k", "value": {"stringValue": "x".repeat(1 << 20)}}]});
    let span = json!({"traceId": "a".repeat(32), "spanId": "b".repeat(16)});
    let scopes = vec![json!({"spans": [span]}); 10_000];
    let body = json!({"resourceSpans": [{"resource": resource, "scopeSpans": scopes}]});
    let (code, body) = answer(collector.post("/v1/traces", JSON, body.to_string()));
    assert!(code == 413 && body["message"].as_str().unwrap().contains("each scope"), "{body}");
}

#[test]
fn no_blocks_tell_an_agent_that_this_is_a_collector() {
    let collector = Collector::start();
    let repository = collector.store.id().unwrap();
    assert_eq!(
        answer(collector.post("/v1/blocks", "application/octet-stream", "")),
        (
            200,
            json!({
                "spans": 0, "rejectedSpans": 0, "errorMessage": "", "repository": repository,
                "sampling": 0,
            })
        )
    );
}
