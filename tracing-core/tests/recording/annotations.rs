//! What can be said on a span, and the caps on it.

use spanwire_trace::{
    Span, SpanStatus, TestRecorder, Value, annotate, fail, is_recording, keep, keys, link, set,
    span,
};

use crate::events;

async fn record(work: impl FnOnce()) -> Span {
    let spans = TestRecorder::start();
    span("work").scope(work);
    spans.spans().await.remove(0)
}

#[tokio::test]
async fn attributes_keep_their_types_and_the_last_value_of_a_key() {
    let span = record(|| {
        set("tier", "silver");
        set("cached", true);
        set("least", i64::MIN);
        set("most", u64::MAX);
        set("share", 0.25);
        set("tier", String::from("gold"));
    });
    let expected = [
        ("cached", Value::Bool(true)),
        ("least", Value::Int(i64::MIN)),
        ("most", Value::Str("18446744073709551615".into())),
        ("share", Value::Float(0.25)),
        ("tier", Value::Str("gold".into())),
    ];
    let span = span.await;
    assert_eq!(span.attributes, expected.map(|(key, value)| (key.into(), value)));
    assert_eq!(span.dropped_attributes, 0);
}

#[tokio::test]
async fn annotations_are_timed_within_their_span() {
    let span = record(|| ["one", "two"].into_iter().for_each(annotate)).await;
    assert_eq!(events(&span), ["one", "two"]);
    assert!([span.start, span.events[0].time, span.events[1].time, span.end()].is_sorted());
}

#[tokio::test]
async fn long_text_is_cut_between_characters_and_the_cut_is_counted() {
    let kept = "a".repeat(2047);
    let span = record(|| {
        annotate(format!("{kept}é"));
        annotate(format!("{kept}a"));
        set("text", format!("{kept}é"));
        set(&"é".repeat(200), 1);
    });
    let span = span.await;
    assert_eq!(events(&span), [kept.clone(), format!("{kept}a")]);
    assert_eq!(span.attribute("text").and_then(Value::as_str), Some(&*kept));
    assert_eq!(span.attribute(&"é".repeat(127)), Some(&Value::Int(1)));
    assert_eq!((span.dropped_events, span.dropped_attributes), (1, 2));
}

#[tokio::test]
async fn a_span_keeps_128_of_each_kind_and_counts_the_rest() {
    let span = record(|| {
        let other = span("other").context();
        for i in 0..200 {
            annotate("x");
            set(&i.to_string(), i);
            link(&other);
        }
        set("0", "replaced");
    });
    let span = span.await;
    assert_eq!([span.events.len(), span.attributes.len(), span.links.len()], [128; 3]);
    assert_eq!([span.dropped_events, span.dropped_attributes, span.dropped_links], [72; 3]);
    assert_eq!(span.attribute("0").and_then(Value::as_str), Some("replaced"));
}

#[tokio::test]
async fn a_span_that_is_full_still_takes_its_error() {
    let span = record(|| {
        (0..20).for_each(|_| annotate("x".repeat(2036)));
        fail("first");
        fail("last");
    });
    let span = span.await;
    assert_eq!((span.events.len(), span.dropped_events), (8, 12));
    assert_eq!(span.status, SpanStatus::Error("last".into()));
}

#[tokio::test]
async fn a_batch_links_the_traces_of_its_items() {
    let recorder = TestRecorder::start();
    let items = [span("a").context(), span("b").context()];
    span("batch").scope(|| items.iter().for_each(link));
    let spans = recorder.spans().await;
    let links: Vec<_> = spans[2].links.iter().map(|link| (link.trace_id, link.span_id)).collect();
    assert_eq!(links, [0, 1].map(|i| (spans[i].trace_id, spans[i].span_id)));
}

#[tokio::test]
async fn outside_any_span_nothing_is_kept() {
    let spans = TestRecorder::start();
    annotate("lost");
    fail("lost");
    assert!(!is_recording());
    assert!(span("work").scope(is_recording));
    assert_eq!(spans.tree().await, "internal work");
}

#[tokio::test]
async fn the_flag_fits_a_full_span_once() {
    let span = record(|| {
        (0..200).for_each(|n| set(&format!("key {n}"), n));
        keep();
        keep();
    });
    let span = span.await;
    assert_eq!(
        (span.attribute(keys::KEEP), span.attributes.len()),
        (Some(&Value::Bool(true)), 129)
    );
}
