//! Contexts written to W3C headers and read from them.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use spanwire_trace::{Context, TestRecorder, span, w3c};

use crate::{METHOD, header};

const TRACE: &str = "fedcba98765432100123456789abcdef";

fn parent(flags: &str) -> String {
    format!("00-{TRACE}-0000000000000007-{flags}")
}

fn written(context: &Context) -> Vec<(&'static str, String)> {
    let mut headers = Vec::new();
    w3c::inject(context, |name, value| headers.push((name, value.to_owned())));
    headers
}

fn passed_on(headers: &[(&str, &str)]) -> String {
    let headers = written(&w3c::extract(headers.iter().copied()));
    let lines: Vec<_> = headers.iter().map(|(name, value)| format!("{name}: {value}")).collect();
    lines.join("\n").replace(&parent(""), "..")
}

#[test]
fn the_known_flags_are_passed_on_and_the_rest_are_cleared() {
    let _spans = TestRecorder::start();
    for (sent, passed) in [("00", "00"), ("01", "01"), ("02", "02"), ("03", "03"), ("fd", "01")] {
        let got = passed_on(&[("TraceParent", &parent(sent))]);
        assert_eq!(got, format!("traceparent: ..{passed}"));
    }
}

#[test]
fn a_malformed_traceparent_starts_a_new_trace_and_its_state_is_dropped() {
    let _spans = TestRecorder::start();
    let good = parent("01");
    for bad in ["", "é", &good.to_uppercase(), &good.replace("-f", "-+"), &format!("{good},{good}")]
    {
        let context = w3c::extract([("traceparent", bad), ("tracestate", "a=b")]);
        let inside = context.scope(|| span("next").context());
        assert_ne!(inside.trace_id().unwrap().to_string(), TRACE);
        assert_eq!(inside.trace_state(), "");
    }
}

#[test]
fn the_weight_travels_as_a_threshold_beside_other_vendors_state() {
    let _spans = TestRecorder::start();
    for (weight, state) in
        [(1.0, "a=b"), (2.0, "ot=th:8;rv:a3456789abcdef,a=b"), (0.0, "spanwire=w:0,a=b")]
    {
        let context = Context::none().remote(Some(header(1, weight)), METHOD);
        let headers = written(&context.with_trace_state("a=b"));
        assert_eq!(headers, [("traceparent", parent("01")), ("tracestate", state.into())]);
        assert_eq!(w3c::extract(headers).header(), Some(header(1, weight)));
    }
}

#[test]
fn an_unsampled_trace_states_no_threshold() {
    let _spans = TestRecorder::start();
    let state = [("tracestate", "a=b"), ("tracestate", "ot=th:8;rv:90000000000000")];
    assert_eq!(
        passed_on(&[("traceparent", &parent("00")), state[0], state[1]]),
        "traceparent: ..00\ntracestate: ot=rv:90000000000000,a=b"
    );
}

#[test]
fn baggage_needs_no_trace_and_a_bad_item_costs_only_itself() {
    let headers = [
        ("baggage", "user = Am%C3%A9lie; ttl = 5;é;own, bad key=1,none"),
        ("Baggage", "sum=1=1,x=%ff"),
    ];
    let context = w3c::extract(headers);
    let items: Vec<_> = context.baggage_items().collect();
    assert_eq!(items, [("user", "Amélie"), ("sum", "1=1"), ("x", "\u{fffd}")]);
    assert_eq!(passed_on(&headers), "baggage: user=Am%C3%A9lie;ttl=5;own,sum=1=1,x=%EF%BF%BD");
}

#[test]
fn baggage_past_the_limits_is_left_behind() {
    let many: Vec<_> = (0..100).map(|n| format!("k{n}=v")).collect();
    let header = format!("baggage: {}", many[..64].join(","));
    assert_eq!(passed_on(&[("baggage", &many.join(","))]), header);

    let swells = Context::none().with_baggage("a", &" ".repeat(3000)).unwrap();
    assert_eq!(written(&swells.with_baggage("b", "1").unwrap()), [("baggage", "b=1".into())]);
}

#[test]
fn any_text_survives_as_baggage_and_any_state_leaves_as_a_safe_header() {
    let _spans = TestRecorder::start();
    let alphabet: Vec<char> = "ab1 \t\r\n\0%+,,;==\"\\é😀".chars().collect();
    let mut rng = SmallRng::seed_from_u64(7);
    for _ in 0..2000 {
        let length = rng.random_range(0..20);
        let text: String =
            (0..length).map(|_| alphabet[rng.random_range(..alphabet.len())]).collect();
        let context = Context::none().remote(Some(header(1, 1.0)), METHOD).with_trace_state(&text);
        let context = context.with_baggage("k", &text).unwrap();
        let headers = written(&context);
        let printable = |value: &str| value.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        assert!(headers.iter().all(|(_, value)| printable(value)), "{headers:?}");
        let back = w3c::extract(headers);
        assert_eq!((back.baggage("k"), back.trace_state()), (Some(&*text), context.trace_state()));
    }
}

#[test]
#[ignore = "needs ../shared/data/w3c-trace-context"]
fn the_standards_traceparent_verdicts_hold() {
    let _spans = TestRecorder::start();
    let path = "/../../shared/data/w3c-trace-context/test_data.json";
    let text = std::fs::read_to_string(format!("{}{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let cases: Vec<serde_json::Value> = serde_json::from_str(&text).unwrap();
    assert_eq!(cases.len(), 82);
    for case in cases {
        let headers: Vec<(String, String)> =
            serde_json::from_value(case["headers"].clone()).unwrap();
        let continued = w3c::extract(headers).trace_id().map(|id| id.to_string());
        let valid = case["is_traceparent_valid"].as_bool().unwrap();
        assert_eq!(
            continued.as_deref(),
            valid.then_some("12345678901234567890123456789012"),
            "{case}"
        );
    }
}
