//! Stored rollups, reads of more than one window, and users' own SQL.

use spanwire_trace::{Span, SpanKind, SpanStatus, Value};

use super::servers::Place;
use crate::Repository;
use crate::clickhouse::cluster::local_nanos;
use crate::clickhouse::rollups;
use crate::repository::suite::data::*;
use crate::repository::suite::model::{check_bulk, check_search};
use crate::repository::{Order, RollupQuery, Selection};

pub(super) fn rollups_are_stored_once_their_minute_is_quiet(place: &Place) {
    let (store, query) = (place.store(), RollupQuery::default());
    let calls = |traces: std::ops::Range<u64>, start| {
        let call =
            |n| [span("a/x", [n, 1, 0], [start, start]), span("b/y", [n, 2, 1], [start, start])];
        store.write(&traces.flat_map(call).collect::<Vec<_>>()).unwrap();
    };
    let mut stale = vec![Vec::new(); place.urls.len()];
    let mut round = || {
        for (db, stale) in place.shards().iter().zip(&mut stale) {
            *stale = rollups::build(db, Some(stale)).unwrap();
        }
        place.rows("SELECT DISTINCT minute FROM rollups ORDER BY minute").concat()
    };
    calls(1..21, MINUTE);
    calls(21..41, 2 * MINUTE);
    assert_eq!(round(), "");
    calls(41..61, 2 * MINUTE);
    assert_eq!(round(), "1".repeat(place.urls.len()));
    assert_eq!(round(), "12".repeat(place.urls.len()));

    // Queries now have no need of the spans.
    place.execute("RENAME TABLE spans TO away");
    assert_eq!(store.calls(&query).unwrap()[0].total().count(), 60.0);
    assert_eq!(store.methods(&query).unwrap()[1].total().count(), 60.0);
}

pub(super) fn a_large_store_is_read_in_windows_and_sampled(place: &Place) {
    // Each trace has a span in each of three minutes, and so in several windows.
    let one = |n: u64, own: u64| {
        let start = (own - 1) * MINUTE + n * 7919 % 60_000 * 1_000_000;
        let service = if n.is_multiple_of(2500) { "rare/x" } else { "a/x" };
        span(service, [n, 3 * n + own, 0], [start, start + n % 977])
    };
    let spans: Vec<_> = (1..=50_000).flat_map(|n| [1, 2, 3].map(|own| one(n, own))).collect();
    let store = place.store();
    store.write(&spans).unwrap();
    for filter in ["service=rare", r"service~\brare\b and duration>200ns"] {
        let selection = Selection::from(filter.parse::<crate::Filter>().unwrap());
        check_search(&store, &spans, &selection, Order::Newest);
        check_search(&store, &spans, &selection, Order::Slowest);
        check_bulk(&store, &spans, &selection);
    }
    let rare =
        store.sample(&"service=rare".parse::<crate::Filter>().unwrap().into(), 30, 1000).unwrap();
    assert_eq!((rare.items.len(), rare.fraction), (20, 1.0));
    let some = store.sample(&Selection::default(), 200, 1000).unwrap();
    assert!((40_000.0..60_000.0).contains(&(some.items.len() as f64 / some.fraction)));
    let part = store.sample_distribution(&Selection::default(), MINUTE, 15_000).unwrap();
    assert!((0.09..0.11).contains(&part.fraction) && part.items.len() == 3);
    for point in part.items {
        assert!((47_000.0..53_000.0).contains(&(point.stats.count() / part.fraction)));
    }
}

pub(super) fn the_manuals_queries_run(place: &Place) {
    let start = local_nanos() - MINUTE;
    let get = |own, millis: u64, weight, user| Span {
        weight,
        kind: SpanKind::Server,
        attributes: attributes([("user.id", Value::Int(user))]),
        ..span("web@h1/get", [0xab, own, 0], [start + own, start + own + millis * 1_000_000])
    };
    let failed = Span { status: SpanStatus::Error("no stock".into()), ..get(3, 900, 1.0, 7) };
    place.store().write(&[get(1, 10, 16.0, 7), get(2, 20, 16.0, 8), failed]).unwrap();

    let manual = include_str!("../../../../docs/clickhouse.md");
    let blocks = manual.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let queries =
        blocks.flat_map(|block| block.split(';')).filter(|it| it.trim().starts_with("--"));
    let answers: Vec<_> =
        queries.map(|sql| place.rows(sql).join("\n").replace('\t', " ")).collect();
    let trace =
        "0000000000000001 web get 10\n0000000000000002 web get 20\n0000000000000003 web get 900";
    assert_eq!(answers, ["web get 33 1 900", "7 1.06\n8 0.32", "h1 no stock 1", trace]);
}

#[test]
fn usual_filters_need_no_evaluator() {
    let usual = r#"service=a and host!=b and (name~"^GET /\d+" or kind=server) and duration>1.5s
        and not (status=error or message~(?i)x or event or parent) and a=1 and b=x and c and d<z"#;
    let filter = usual.replace("(?i)x", "'(?i)x'").parse().unwrap();
    assert_eq!(crate::clickhouse::condition::compile(&filter, &["a".into()]).doubtful(), "0");
}
