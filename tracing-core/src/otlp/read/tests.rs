//! Both readers against the same spans. Protobuf is written by OpenTelemetry's generated code.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::*;
use crate::otlp::write_json;
use crate::{Span, SpanId, SpanKind, Value};

type Outcome = Result<(Vec<Span>, Rejected), ReadError>;

fn from_json(json: &str) -> Outcome {
    let mut spans = Vec::new();
    read_json(json.as_bytes(), |span| spans.push(span)).map(|rejected| (spans, rejected))
}

fn from_protobuf(bytes: &[u8]) -> Outcome {
    let mut spans = Vec::new();
    read_protobuf(bytes, |span| spans.push(span)).map(|rejected| (spans, rejected))
}

fn protobuf(json: &serde_json::Value) -> Vec<u8> {
    serde_json::from_value::<ExportTraceServiceRequest>(json.clone()).unwrap().encode_to_vec()
}

/// What both readers make of a request.
fn read(request: &serde_json::Value) -> Outcome {
    let outcome = from_json(&request.to_string());
    assert_eq!(outcome, from_protobuf(&protobuf(request)));
    outcome
}

/// A request whose spans have valid IDs unless they bring their own.
fn request(mut spans: serde_json::Value) -> serde_json::Value {
    for span in spans.as_array_mut().unwrap().iter_mut().filter_map(|span| span.as_object_mut()) {
        span.entry("traceId").or_insert("0000000000000000000000000000000a".into());
        span.entry("spanId").or_insert("0000000000000001".into());
    }
    json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})
}

fn with_value(value: serde_json::Value) -> serde_json::Value {
    request(json!([{"attributes": [{"key": "k", "value": value}]}]))
}

fn everything() -> serde_json::Value {
    let kv = json!([{"key": "k", "value": {"stringValue": "vé"}}]);
    let values = json!([
        {"boolValue": false}, {"intValue": "-9223372036854775808"}, {"doubleValue": 0.1},
        {"stringValue": ""}, {"bytesValue": "/w=="}, {"kvlistValue": {"values": kv}},
    ]);
    json!({"resourceSpans": [{
        "resource": {"attributes": kv, "droppedAttributesCount": 6},
        "schemaUrl": "r",
        "scopeSpans": [{
            "scope": {"name": "lib", "version": "1", "attributes": kv, "droppedAttributesCount": 7},
            "schemaUrl": "s",
            "spans": [{
                "traceId": "f000000000000000000000000000000a", "spanId": "0000000000000001",
                "parentSpanId": "0000000000000002", "traceState": "ot=th:f,a=b", "flags": 257,
                "name": "work", "kind": 3, "startTimeUnixNano": "10", "endTimeUnixNano": "15",
                "attributes": [{"key": "all", "value": {"arrayValue": {"values": values}}}],
                "droppedAttributesCount": 3,
                "events": [{"timeUnixNano": "12", "name": "e", "attributes": kv, "droppedAttributesCount": 1}],
                "droppedEventsCount": 4,
                "links": [{
                    "traceId": "0000000000000000000000000000000b", "spanId": "0000000000000003",
                    "traceState": "c=d", "flags": 1, "attributes": kv, "droppedAttributesCount": 2,
                }],
                "droppedLinksCount": 5,
                "status": {"code": 2, "message": "no"},
            }],
        }],
    }]})
}

#[test]
fn every_field_is_read_and_written_back() {
    let (spans, rejected) = read(&everything()).unwrap();
    assert_eq!((spans[0].weight, rejected), (16.0, Rejected::default()));
    let mut written = Vec::new();
    write_json(&spans, &mut written).unwrap();
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&written).unwrap(), everything());
}

#[test]
fn every_field_is_written_as_protobuf_as_generated_code_has_it() {
    let written = crate::otlp::to_protobuf(&read(&everything()).unwrap().0);
    let decode = |bytes: &[u8]| ExportTraceServiceRequest::decode(bytes).unwrap();
    assert_eq!(decode(&written), decode(&protobuf(&everything())));
}

#[test]
fn a_span_without_valid_ids_costs_only_itself() {
    let (spans, rejected) = read(&request(json!([
        {"name": "good", "parentSpanId": "0000000000000000"},
        {"name": "zero", "traceId": "00000000000000000000000000000000"},
        {"spanId": ""},
        {"parentSpanId": "010000000000000000"},
        {"traceId": "00000000000000AB", "links": [{"traceId": "", "spanId": ""}]},
    ])))
    .unwrap();
    let kept: Vec<_> =
        spans.iter().map(|s| (s.trace_id.get(), s.parent_id, s.dropped_links)).collect();
    assert_eq!(kept, [(0xa, None, 0), (0xab, None, 1)]);
    let reason = "span \"zero\": its trace ID is not 16 bytes, or is all zero".into();
    assert_eq!(rejected, Rejected { spans: 3, reason });
}

#[test]
fn a_span_that_lacks_an_end_or_runs_backwards_takes_no_time() {
    const NOW: u64 = 1_800_000_000_000_000_000;
    for (start, end, expected) in
        [(NOW, 0, (NOW, 0)), (NOW, NOW - 1, (NOW, 0)), (0, NOW, (NOW, 0)), (0, 100, (0, 100))]
    {
        let times =
            json!({"startTimeUnixNano": start.to_string(), "endTimeUnixNano": end.to_string()});
        let (spans, _) = read(&request(json!([times]))).unwrap();
        assert_eq!((spans[0].start, spans[0].duration), expected);
    }
}

#[test]
fn json_values_are_read_exactly_in_every_spelling() {
    for (json, expected) in [
        (json!(null), "Empty"),
        (json!({}), "Empty"),
        (json!({"futureValue": [1]}), "Empty"),
        (json!({"stringValue": null}), "Empty"),
        (json!({"intValue": i64::MAX}), "Int(9223372036854775807)"),
        (json!({"intValue": "9223372036854775807"}), "Int(9223372036854775807)"),
        (json!({"int_value": 1e3}), "Int(1000)"),
        (json!({"doubleValue": 2}), "Float(2.0)"),
        (json!({"doubleValue": 0.000_123_456_789_012_345_67}), "Float(0.00012345678901234567)"),
        (json!({"doubleValue": "NaN"}), "Float(NaN)"),
        (json!({"doubleValue": "-Infinity"}), "Float(-inf)"),
        (json!({"bytesValue": "_w"}), "Bytes([255])"),
        (json!({"arrayValue": {"values": [null]}}), "Array([Empty])"),
    ] {
        let (spans, _) = from_json(&with_value(json).to_string()).unwrap();
        assert_eq!(format!("{:?}", spans[0].attributes[0].1), expected);
    }
}

#[test]
fn json_as_protobuf_libraries_write_it_is_read() {
    let span = json!({
        "spanId": "AAAAAAAAAP8=", "kind": "SPAN_KIND_SERVER", "start_time_unix_nano": 7,
        "status": {"code": "STATUS_CODE_ERROR"}, "events": null, "unknown": {"a": [1]},
    });
    let (spans, _) = from_json(&format!("\u{feff}{}", request(json!([span])))).unwrap();
    let Span { span_id, kind, start, .. } = spans[0];
    assert_eq!((Some(span_id), kind, start), (SpanId::new(255), SpanKind::Server, 7));
    assert!(spans[0].failed());
}

#[test]
fn json_errors_give_the_place() {
    let error = |json: &str| from_json(json).unwrap_err().to_string();
    assert_eq!(error("{"), "not OTLP JSON: EOF while parsing an object at line 1 column 1");
    assert_eq!(error("[]"), "not OTLP JSON: expected an object with `resourceSpans`, not a list");
    let too_big = with_value(json!({"intValue": "9223372036854775808"})).to_string();
    assert!(error(&too_big).contains("in range, not \"9223372036854775808\" at line 1"));
}

#[test]
fn a_span_past_a_limit_costs_only_itself() {
    let refusal = |field: &str, value: serde_json::Value| {
        let (spans, rejected) = read(&request(json!([{"name": "big", field: value}, {}]))).unwrap();
        assert_eq!(spans.len() as u64 + rejected.spans, 2);
        rejected.reason
    };
    let nested = |depth| {
        let wrap = |value, _| json!({"kvlistValue": {"values": [{"key": "k", "value": value}]}});
        let value = (0..depth).fold(json!({"boolValue": true}), wrap);
        refusal("attributes", json!([{"key": "k", "value": value}]))
    };
    let events = |count| refusal("events", vec![json!({}); count].into());
    assert_eq!([nested(MAX_DEPTH), events(MAX_PARTS)], ["", ""]);
    assert_eq!(
        [nested(MAX_DEPTH + 1), events(MAX_PARTS + 1)],
        [ReadError::TooDeep, ReadError::TooManyParts].map(|why| format!("span \"big\": {why}"))
    );
}

#[test]
fn text_that_was_cut_inside_a_character_is_kept() {
    let mut bytes = protobuf(&with_value(json!({"stringValue": "ab~"})));
    *bytes.iter_mut().rfind(|byte| **byte == b'~').unwrap() = 0xc3;
    assert_eq!(
        from_protobuf(&bytes).unwrap().0[0].attributes[0].1,
        Value::Str("ab\u{fffd}".into())
    );
    let json = with_value(json!({"stringValue": "😀~"})).to_string().replace('~', r"\ud83d");
    assert_eq!(
        from_json(&json).unwrap().0[0].attributes[0].1,
        Value::Str("😀\u{fffd}\u{fffd}\u{fffd}".into())
    );
}

#[test]
fn whatever_generated_code_reads_is_read_alike() {
    let (sound, mut random) = (protobuf(&everything()), SmallRng::seed_from_u64(1));
    let mut compared = 0;
    for _ in 0..5000 {
        let mut bytes = sound.clone();
        let at = random.random_range(0..bytes.len());
        bytes[at] = random.random_range(0..128);
        if let (Ok(ours), Ok(theirs)) =
            (from_protobuf(&bytes), ExportTraceServiceRequest::decode(&*bytes))
        {
            let again = from_protobuf(&theirs.encode_to_vec()).unwrap();
            assert_eq!(format!("{ours:?}"), format!("{again:?}"), "byte {at} is {}", bytes[at]);
            compared += 1;
        }
    }
    assert!(compared > 1000, "{compared}");
    assert!((1..sound.len()).all(|len| from_protobuf(&sound[..len]).is_err()));
}
