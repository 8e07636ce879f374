//! The setting's API, and what it does to spans that arrive as OTLP.

use std::time::{Duration, Instant};

use serde_json::json;
use spanwire_collector::api;
use spanwire_collector::server::Server;
use spanwire_trace::{Span, SpanStatus, TraceId};

use super::{Collector, Json, answer, otlp_json, span};

const PATH: &str = "/api/v1/sampling";

fn put(collector: &Collector, body: &str) -> (u16, Json) {
    let url = format!("http://{}{PATH}", collector.address);
    answer(collector.client.put(url).body(body.to_owned()))
}

#[test]
fn a_change_is_announced_and_leaves_the_rest_as_it_was() {
    let collector = Collector::start();
    let recent = json!({
        "sampledSpans": 0, "skippedSpans": 0, "rescuedSpans": 0, "rescued": {}, "missed": {},
        "lost": 0, "late": 0,
    });
    let at_first =
        json!({"keep": "all", "rescue": 100, "from": null, "ratio": 1.0, "recent": recent});
    assert_eq!(collector.get(PATH), at_first);
    assert_eq!(put(&collector, r#"{"keep": "all"}"#), (200, at_first));

    assert_eq!(put(&collector, "\u{feff}{\"keep\": \"1%\"}\r\n").0, 200);
    let (_, status) = put(&collector, r#"{"rescue": 7}"#);
    assert_eq!(json!([status["keep"], status["rescue"], status["ratio"]]), json!(["0.01", 7, 1.0]));
    assert!(api::parse_time(status["from"].as_str().unwrap()).unwrap() > api::now());
    assert_eq!(collector.get(PATH), status);
}

#[test]
fn a_bad_change_is_refused_and_one_without_the_token_too() {
    let collector = Collector::start();
    for (body, expected) in [
        (r#"{"keep": "0"}"#, "a ratio from 0.000001 to 1"),
        (r#"{"ratio": "1%"}"#, "unknown field `ratio`"),
        (r#"{"rescue": 5001}"#, "at most 5000 traces a second"),
        ("", "not a setting such as"),
    ] {
        let (status, reply) = put(&collector, body);
        assert!(status == 400 && reply["message"].as_str().unwrap().contains(expected), "{reply}");
    }
    assert_eq!(collector.get(PATH)["from"], Json::Null);

    let guarded = Collector::with(|store| Server::new(store).token("secret".parse().unwrap()));
    assert_eq!(put(&guarded, r#"{"keep": "1%"}"#).0, 401);
    assert_eq!(answer(guarded.post("/v1/sampling", "application/json", "{}")).0, 401);
}

#[test]
fn otlp_is_thinned_and_a_trace_that_fails_later_is_stored_whole() {
    let collector = Collector::start();
    assert_eq!(put(&collector, r#"{"keep": "1/4"}"#).0, 200);
    // The ratio goes by a span's own time, so these need not wait for the change.
    let start = api::now() + 60_000_000_000;
    let part = |trace, id| Span { start, ..span(trace, id, "shop", (0, 1)) };
    let send = |spans: &[Span]| {
        assert_eq!(
            answer(collector.post("/v1/traces", "application/json", otlp_json(spans))).0,
            200
        );
    };
    let weights = |trace| {
        let spans = collector.store.trace(TraceId::new(trace).unwrap()).unwrap();
        spans.iter().flat_map(|it| it.spans()).map(|span| span.weight).collect::<Vec<_>>()
    };
    send(&(1..=400).map(|trace| part(trace, 1)).collect::<Vec<_>>());
    let (sampled, skipped): (Vec<_>, Vec<_>) = (1..=400).partition(|&it| weights(it) == [4.0]);
    assert!((75..=125).contains(&sampled.len()) && collector.spans() == sampled.len() as u64);

    let status = SpanStatus::Error("declined".into());
    send(&[sampled[0], skipped[0]].map(|trace| Span { status: status.clone(), ..part(trace, 2) }));
    let metrics = || collector.request("/metrics").send().unwrap().text().unwrap();
    let began = Instant::now();
    while !metrics().contains("spanwire_sampling_spans_total{outcome=\"rescued\"} 2\n") {
        assert!(began.elapsed() < Duration::from_secs(40), "{}", metrics());
        std::thread::sleep(Duration::from_millis(50));
    }
    assert_eq!([weights(sampled[0]), weights(skipped[0])], [[4.0; 2], [0.0; 2]]);
    assert!(metrics().contains("traces_total{outcome=\"rescued\",reason=\"failed\"} 1\n"));
}

#[test]
fn what_is_known_to_matter_is_stored_before_the_reply_and_within_the_cap() {
    let collector = Collector::start();
    assert_eq!(put(&collector, r#"{"keep": "1/1000000", "rescue": 1}"#).0, 200);
    let start = api::now() + 60_000_000_000;
    let part = |trace, id| Span { start, ..span(trace, id, "shop", (0, 1)) };
    let failed = |trace| Span { status: SpanStatus::Error("declined".into()), ..part(trace, 2) };
    let stored_after = |spans: &[Span]| {
        assert_eq!(
            answer(collector.post("/v1/traces", "application/json", otlp_json(spans))).0,
            200
        );
        collector.spans()
    };
    assert_eq!(stored_after(&[part(1, 1), part(2, 1)]), 0);
    assert_eq!(stored_after(&[failed(1)]), 2);
    assert_eq!(stored_after(&[part(1, 3)]), 3);
    // Nine tenths of a minute's worth, and this trace's three spans.
    let flood = stored_after(&(100..1100).map(failed).collect::<Vec<_>>());
    assert!((56..=57).contains(&flood), "{flood}");
}

#[test]
fn a_collector_that_is_stopped_first_stores_what_another_has_just_come_to_want() {
    let mut collector = Collector::start();
    let other = Collector::with(|_| Server::new(collector.store.clone()));
    assert_eq!(put(&other, r#"{"keep": "1/1000000"}"#).0, 200);
    let (start, status) = (api::now() + 60_000_000_000, SpanStatus::Error("declined".into()));
    let held = Span { start, ..span(1, 1, "shop", (0, 1)) };
    let failed = Span { start, status, ..span(1, 2, "shop", (0, 1)) };
    for (to, span) in [(&collector, held), (&other, failed)] {
        assert_eq!(answer(to.post("/v1/traces", "application/json", otlp_json(&[span]))).0, 200);
    }
    collector.stop.take();
    let began = Instant::now();
    while collector.spans() < 2 {
        assert!(began.elapsed() < Duration::from_secs(20), "the held span was lost");
        std::thread::sleep(Duration::from_millis(50));
    }
}
