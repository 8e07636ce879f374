//! A store must answer as a plain list of its spans would.

use std::collections::BTreeMap;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use spanwire_trace::SpanKind::{Client, Server};
use spanwire_trace::{Span, Trace, TraceId, Value};

use super::Fixture;
use super::data::*;
use crate::repository::*;

pub(crate) fn random_writes_and_queries_agree_with_a_plain_list(fixture: &dyn Fixture) {
    let (random, mut spans) = (&mut Random::seed_from_u64(3), random_traces(3, 120));
    // Some traces arrive together, and the others are strewn over many writes.
    spans[300..].shuffle(random);
    let (stores, mut written) = ([fixture.open(), fixture.open()], 0);
    let mut writes = 0_usize;
    while written < spans.len() {
        let store = stores.choose(random).unwrap();
        let batch =
            written.saturating_sub(9)..spans.len().min(written + random.random_range(1..60));
        assert_eq!(
            store.write(&spans[batch.clone()]).unwrap().stored,
            (batch.end - written) as u64
        );
        written = batch.end;
        writes += 1;
        if random.random_ratio(1, 6) && writes % fixture.writes_a_check() < 2 {
            store.maintain().unwrap();
        }
        if !writes.is_multiple_of(fixture.writes_a_check()) && written < spans.len() {
            continue;
        }
        let (store, spans) = (&**stores.choose(random).unwrap(), &spans[..written]);
        check_rollups(store, spans);
        for _ in 0..4 {
            let filter = filter(random, spans, 2);
            let start = random.random_range(0..3 * MINUTE);
            let range = *[TimeRange::ALL, TimeRange { start, end: start + 2 * MINUTE }]
                .choose(random)
                .unwrap();
            let selection = Selection { filter: filter.parse().unwrap(), range };
            check_search(
                store,
                spans,
                &selection,
                *[Order::Newest, Order::Slowest].choose(random).unwrap(),
            );
            check_bulk(store, spans, &selection);
        }
    }
}

/// The store holds these spans, each once.
pub(crate) fn check_all(store: &dyn Repository, spans: &[Span]) {
    check_rollups(store, spans);
    check_search(store, spans, &Selection::default(), Order::Newest);
    check_bulk(store, spans, &Selection::default());
}

fn filter(random: &mut Random, spans: &[Span], depth: u32) -> String {
    let (n, span) = (random.random_range(0..4), spans.choose(random).unwrap());
    let order = *["=", "=", "=", "!=", "<", ">="].choose(random).unwrap();
    let key = *["a", "b", "rare", "spanwire.n", "message", "event"].choose(random).unwrap();
    let mut part = || filter(random, spans, depth.saturating_sub(1));
    if depth > 0 && n > 0 {
        return match n {
            1 => format!("({} or {})", part(), part()),
            2 => format!("({} and {})", part(), part()),
            _ => format!("not {}", part()),
        };
    }
    let n = random.random_range(0..4);
    let conditions = [
        format!("service{order}s{n}"),
        format!("host=h{n} and name{order}op{n}"),
        format!("host.name=h{n}"),
        format!("duration{order}{}ns", span.duration),
        format!("duration>{}ms", n * 400),
        format!("{key}{order}{n}"),
        format!("{key}{order}v{n}"),
        format!("{key}={}", ["true", "0.5", "1.0", "false"][n]),
        format!("{key}~[{n}5]"),
        key.into(),
        ["status=error", "kind=server", "not parent", "scope=''"][n].into(),
        format!("trace={}", span.trace_id),
        format!("(span={0} or parent={0})", span.span_id),
    ];
    conditions.choose(random).unwrap().clone()
}

fn by_trace<'a>(spans: impl IntoIterator<Item = &'a Span>) -> BTreeMap<TraceId, Vec<&'a Span>> {
    let mut traces = BTreeMap::<_, Vec<_>>::new();
    spans.into_iter().for_each(|span| traces.entry(span.trace_id).or_default().push(span));
    traces
}

pub(crate) fn check_search(
    store: &dyn Repository,
    spans: &[Span],
    selection: &Selection,
    order: Order,
) {
    let (all, selected) =
        (by_trace(spans), by_trace(spans.iter().filter(|s| selection.matches(s))));
    let key = |spans: &[&Span]| match order {
        Order::Newest => spans.iter().map(|span| span.start).min().unwrap(),
        Order::Slowest => spans.iter().map(|span| span.duration).max().unwrap(),
    };
    let mut expected: Vec<_> =
        selected.iter().map(|(id, spans)| (key(spans), *id, all[id].len())).collect();
    expected.sort_by(|a, b| b.cmp(a));
    let mut search = Search { selection: selection.clone(), order, limit: 23, after: None };
    let mut found = Vec::new();
    loop {
        let page = store.search(&search).unwrap();
        found.extend(page.traces.iter().map(
            |TraceSummary { matched, trace_id, spans, .. }| {
                (
                    if order == Order::Newest { matched.start } else { matched.duration },
                    *trace_id,
                    *spans,
                )
            },
        ));
        let Some(next) = page.next else { break };
        search.after = Some(next.to_string().parse().unwrap());
    }
    assert_eq!(found, expected, "{search:?}");
}

pub(crate) fn check_bulk(store: &dyn Repository, spans: &[Span], selection: &Selection) {
    let selected = || spans.iter().filter(|span| selection.matches(span));
    let traces = by_trace(selected());
    let mut expected: Vec<_> =
        spans.iter().filter(|s| traces.contains_key(&s.trace_id)).cloned().collect();
    let mut found: Vec<_> =
        store.traces(selection).unwrap().flat_map(|t| t.unwrap().into_spans()).collect();
    [&mut expected, &mut found].into_iter().for_each(|all| all.sort_by_key(|span| span.span_id));
    assert!(found == expected, "{selection:?}");
    assert_eq!(
        store.distribution(selection, 2 * MINUTE).unwrap(),
        points(selected()),
        "{selection:?}"
    );
}

/// In steps of two minutes.
fn points<'a>(spans: impl IntoIterator<Item = &'a Span>) -> Vec<Point> {
    let mut steps = BTreeMap::<_, Stats>::new();
    for span in spans.into_iter().filter(|span| span.weight > 0.0) {
        let stats = steps.entry(span.start - span.start % (2 * MINUTE)).or_default();
        stats.record(span.duration, span.failed(), span.weight);
    }
    steps.into_iter().map(|(time, stats)| Point { time, stats }).collect()
}

fn check_rollups(store: &dyn Repository, spans: &[Span]) {
    let all = Trace::new(spans.to_vec());
    let (mut methods, mut calls) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for (at, span) in all.spans().iter().enumerate().filter(|(_, span)| span.weight > 0.0) {
        let (callee, name) = (span.service().to_owned(), span.name.to_string());
        methods.entry((callee.clone(), name.clone(), span.kind as u8)).or_default().push(span);
        if let Some(parent) = all.parent(at).map(|parent| &all[parent])
            && (parent.service() != callee || (parent.kind, span.kind) == (Client, Server))
        {
            let encrypted = span.attributes.iter().find_map(|(key, value)| match value {
                Value::Bool(flag) if &**key == "tls.established" => Some(*flag),
                _ => None,
            });
            let call = Call { caller: parent.service().into(), callee, name, encrypted };
            calls.entry(call).or_default().push(span);
        }
    }
    let query = RollupQuery { step_minutes: 2, ..RollupQuery::default() };
    let found = store.methods(&query).unwrap().into_iter();
    let found =
        found.map(|Series { key, points }| ((key.service, key.name, key.kind as u8), points));
    assert!(found.eq(methods.into_iter().map(|(key, spans)| (key, points(spans)))));
    let calls = calls.into_iter().map(|(key, spans)| Series { key, points: points(spans) });
    assert!(store.calls(&query).unwrap().into_iter().eq(calls));
}
