//! What is written is kept: exactly, and once.

use spanwire_trace::{Span, SpanStatus, TraceWarning, Value, otlp};

use super::data::*;
use super::{Fixture, find, fresh_and_tidied};
use crate::repository::*;

fn everything(store: &dyn Repository) -> Vec<String> {
    let traces = store.traces(&Selection::default()).unwrap();
    described(&traces.flat_map(|trace| trace.unwrap().into_spans()).collect::<Vec<_>>())
}

pub(crate) fn an_empty_store_answers_with_nothing(fixture: &dyn Fixture) {
    let store = fixture.open();
    assert_eq!(store.write(&[]), Ok(Written::default()));
    fresh_and_tidied(&*store, || {
        assert!(store.trace(id(1)).unwrap().is_none());
        assert_eq!(store.search(&Search::default()), Ok(Page::default()));
        assert_eq!(everything(&*store), [""; 0]);
        assert_eq!(store.calls(&RollupQuery::default()), Ok(vec![]));
        assert_eq!(store.services(), Ok(vec![]));
        assert_eq!(store.usage().unwrap().spans, 0);
    });
    let too_many = Search { limit: Search::MAX_LIMIT + 1, ..Search::default() };
    std::assert_matches!(store.search(&too_many), Err(StoreError::Invalid(_)));
}

pub(crate) fn all_of_a_span_is_kept_exactly(fixture: &dyn Fixture) {
    let long = attributes([("sql", text(&"select ".repeat(150_000)))]);
    let spans = [
        full_span(),
        Span { status: SpanStatus::Ok, attributes: long, ..span("a/", [1, 1, 0], [0, 0]) },
        Span { duration: u64::MAX, ..span("a/late", [1, 2, 1], [u64::MAX, u64::MAX]) },
    ];
    let store = fixture.open();
    assert_eq!(store.write(&spans), Ok(Written { stored: 3, duplicates: 0 }));
    fresh_and_tidied(&*store, || {
        let other = fixture.open();
        assert_eq!(everything(&*other), described(&spans));
        assert_eq!(
            described(other.trace(id(u128::MAX)).unwrap().unwrap().spans()),
            described(&spans[..1])
        );
        assert_eq!(find(&*other, "").len(), 2);
        assert_eq!(other.methods(&RollupQuery::default()).unwrap().len(), 3);
        assert_eq!(other.write(&spans), Ok(Written { stored: 0, duplicates: 3 }));
    });
}

pub(crate) fn a_span_counts_once_however_it_is_resent(fixture: &dyn Fixture) {
    let (spans, query) = (random_traces(1, 40), RollupQuery::default());
    let count = spans.len() as u64;
    let store = fixture.open();
    assert_eq!(
        store.write(&[&spans[..], &spans[..9]].concat()),
        Ok(Written { stored: count, duplicates: 9 })
    );
    let rollups = (store.methods(&query), store.calls(&query));
    let resend = |store: &dyn Repository| {
        let filtered: Vec<_> = spans.iter().rev().step_by(3).cloned().collect();
        for batch in spans.chunks(70).chain([&spans[..], &filtered]) {
            assert_eq!(
                store.write(batch),
                Ok(Written { stored: 0, duplicates: batch.len() as u64 })
            );
        }
        assert_eq!((store.methods(&query), store.calls(&query)), rollups);
        assert_eq!((everything(store), store.usage().unwrap().spans), (described(&spans), count));
    };
    fresh_and_tidied(&*store, || resend(&*store));
    drop(store);
    resend(&*fixture.open());
}

/// As when a store is moved by an export, and agents also send their logs to the new one.
pub(crate) fn a_weighted_span_counts_once_when_it_comes_again_as_otlp(fixture: &dyn Fixture) {
    let cases = [(0.0, ""), (3.7, ""), (100.0, "a=b"), (64.0, "ot=th:f")].into_iter().zip(1..);
    let spans = Vec::from_iter(cases.map(|((weight, state), trace)| Span {
        weight,
        trace_state: state.into(),
        dropped_events: 1,
        attributes: attributes([("n", text("1"))]),
        ..span("a/x", [trace, 1, 0], [5, 9])
    }));
    let mut exported = Vec::new();
    otlp::read_protobuf(&otlp::to_protobuf(&spans), |span| exported.push(span)).unwrap();
    let store = fixture.open();
    store.write(&spans).unwrap();
    fresh_and_tidied(&*store, || {
        assert_eq!(store.write(&exported), Ok(Written { stored: 0, duplicates: 4 }));
        assert_eq!(everything(&*store), described(&spans));
    });
}

pub(crate) fn different_spans_that_share_an_id_are_all_kept(fixture: &dyn Fixture) {
    let first =
        Span { attributes: attributes([("n", Value::Int(1))]), ..span("a/x", [1, 1, 0], [5, 9]) };
    let others = [
        Span { attributes: attributes([("n", Value::Int(2))]), ..first.clone() },
        Span { attributes: attributes([("n", text("1"))]), ..first.clone() },
        Span { attributes: attributes([("n", text("2"))]), ..first.clone() },
        Span { name: "y".into(), ..first.clone() },
        Span { start: 6, ..first.clone() },
        Span { resource: span("b/x", [1, 1, 0], [0, 0]).resource, ..first.clone() },
    ];
    let store = fixture.open();
    store.write(std::slice::from_ref(&first)).unwrap();
    for (at, other) in others.iter().enumerate() {
        let written = store.write(&[other.clone(), first.clone()]);
        assert_eq!(written, Ok(Written { stored: 1, duplicates: 1 }), "{other:?}");
        if at % 2 == 0 {
            store.maintain().unwrap();
        }
    }
    let trace = store.trace(id(1)).unwrap().unwrap();
    assert_eq!(described(trace.spans()), described(others.iter().chain([&first])));
    let warnings: Vec<_> = trace.warnings().iter().map(|&(_, why)| why).collect();
    assert_eq!(warnings, [TraceWarning::DuplicateId(first.span_id); 6]);
}

pub(crate) fn log_blocks_are_stored_as_the_spans_that_they_hold(fixture: &dyn Fixture) {
    let blocks = [log_block(1, 1, true), log_block(1, 2, true)];
    let spans: Vec<_> = blocks.iter().flat_map(|block| block.spans().unwrap()).collect();
    let store = fixture.open();
    assert_eq!(store.write_blocks(&blocks), Ok(Written { stored: 4, duplicates: 0 }));
    fresh_and_tidied(&*store, || {
        assert_eq!(everything(&*store), described(&spans));
        assert_eq!(store.write_blocks(&blocks[1..]), Ok(Written { stored: 0, duplicates: 2 }));
        assert_eq!(store.write(&spans), Ok(Written { stored: 0, duplicates: 4 }));
    });
}

pub(crate) fn a_block_that_cannot_be_decoded_stores_nothing(fixture: &dyn Fixture) {
    let store = fixture.open();
    for (bad, cause) in [(log_block(2, 2, true), "upgrade"), (log_block(1, 2, false), "malformed")]
    {
        let refused = store.write_blocks(&[log_block(1, 1, true), bad]);
        assert!(
            matches!(&refused, Err(StoreError::Invalid(why)) if why.contains(cause)),
            "{refused:?}"
        );
    }
    assert_eq!(store.usage().unwrap().spans, 0);
}

pub(crate) fn two_writers_at_once_lose_and_repeat_nothing(fixture: &dyn Fixture) {
    let spans = random_traces(2, 60);
    let write = |batch_size| {
        let store = fixture.open();
        let stored = |batch: &[Span]| {
            let written = store.write(batch).unwrap();
            assert!(store.trace(batch[0].trace_id).unwrap().is_some());
            written.stored
        };
        spans.chunks(batch_size).map(stored).sum::<u64>()
    };
    let stored = std::thread::scope(|threads| {
        [17, 40].map(|size| threads.spawn(move || write(size))).map(|thread| thread.join().unwrap())
    });
    let (stored, count) = (stored[0] + stored[1], spans.len() as u64);
    assert!(stored == count || stored > count && !fixture.takes_turns(), "{stored} of {count}");
    assert_eq!(everything(&*fixture.open()), described(&spans));
}

pub(crate) fn a_resend_that_races_the_first_copy_counts_once(fixture: &dyn Fixture) {
    let (spans, start) = (random_traces(4, 30), std::sync::Barrier::new(3));
    let reversed: Vec<_> = spans.iter().rev().cloned().collect();
    let (count, start) = (spans.len(), &start);
    std::thread::scope(|threads| {
        for (spans, size) in [(&spans, count), (&spans, count / 2), (&reversed, count / 3)] {
            let store = fixture.open();
            threads.spawn(move || {
                start.wait();
                spans.chunks(size).for_each(|batch| _ = store.write(batch).unwrap());
            });
        }
    });
    let store = fixture.open();
    fresh_and_tidied(&*store, || super::model::check_all(&*store, &spans));
    assert_eq!(store.usage().unwrap().spans, count as u64);
}

pub(crate) fn deep_and_huge_traces_are_kept_whole(fixture: &dyn Fixture) {
    let ends = [span("a@1/step", [1, 1, 0], [0, 0]), span("b@2/step", [1, 1, 0], [0, 0])];
    let link = |trace, own: u64, parent| Span {
        trace_id: id(trace),
        span_id: own.to_string().parse().unwrap(),
        parent_id: format!("{parent}").parse().ok(),
        start: own,
        ..ends[own as usize % 2].clone()
    };
    let chain = (1..=10_000).map(|own| link(1, own, own - 1));
    let fan = (1..=100_000).map(|own| link(2, own, u64::from(own > 1)));
    let store = fixture.open();
    store.write(&chain.chain(fan).collect::<Vec<_>>()).unwrap();
    store.maintain().unwrap();
    let found: Vec<_> = find(&*store, "").iter().map(|t| (t.spans, t.services.len())).collect();
    assert_eq!(found, [(100_000, 2), (10_000, 2)]);
    let depth = |trace: spanwire_trace::Trace| trace.walk().map(|(depth, _)| depth).max();
    assert_eq!(depth(store.trace(id(1)).unwrap().unwrap()), Some(9_999));
    let mut sizes: Vec<_> =
        store.traces(&Selection::default()).unwrap().map(|t| t.unwrap().spans().len()).collect();
    sizes.sort();
    assert_eq!(sizes, [10_000, 100_000]);
    let calls = store.calls(&RollupQuery::default()).unwrap();
    assert_eq!(calls.iter().map(|call| call.total().count()).sum::<f64>(), 9_999.0 + 50_000.0);
}
