//! Where spans go, and what happens when a shard is down, mistaken or new.

use super::opening::refusal;
use super::servers::{self, Place, Servers};
use crate::clickhouse::cluster::NOTICE;
use crate::clickhouse::sql::SECOND;
use crate::repository::suite::data::*;
use crate::repository::suite::model::check_all;
use crate::repository::*;

#[test]
#[ignore = "needs clickhouse-server"]
fn a_trace_is_on_one_shard_and_the_shards_get_alike_shares() {
    let place = servers::cluster();
    let trace = |n| [span("a/x", [n, 1, 0], [0, 9]), span("b/y", [n, 2, 1], [MINUTE, MINUTE])];
    place.store().write(&(1..=1000).flat_map(trace).collect::<Vec<_>>()).unwrap();
    let counts = place.rows("SELECT uniqExact(trace_id) FROM spans");
    let counts: Vec<u64> = counts.iter().map(|count| count.parse().unwrap()).collect();
    assert!(counts[0] + counts[1] == 1000 && counts[0].abs_diff(500) < 50, "{counts:?}");
}

#[test]
#[ignore = "needs clickhouse-server"]
fn while_a_shard_is_down_nothing_is_acknowledged_or_answered() {
    let mut servers = Servers::cluster();
    let (place, spans) = (servers.place(), random_traces(8, 60));
    let (store, (early, late)) = (place.store(), spans.split_at(spans.len() / 2));
    store.write(early).unwrap();
    servers.command("kill 1");

    let (all, rollups) = (Selection::default(), RollupQuery::default());
    let failures = [
        store.write(late).err(),
        store.trace(early[0].trace_id).err(),
        store.search(&Search::default()).err(),
        store.traces(&all).err(),
        store.distribution(&all, 0).err(),
        store.sample(&all, 9, 99).err(),
        store.sample_distribution(&all, 0, 99).err(),
        store.methods(&rollups).err(),
        store.calls(&rollups).err(),
        store.services().err(),
        store.operations(None).err(),
        store.hosts(None).err(),
        store.attribute_keys("", 9).err(),
        store.attribute_values("a", "", 9).err(),
        store.usage().err(),
        Some(StoreError::Unavailable(refusal(&place.options()))),
    ];
    let down = format!("cannot reach ClickHouse at {}", place.urls[1]);
    for (at, failure) in failures.iter().enumerate() {
        let is_named =
            matches!(failure, Some(StoreError::Unavailable(why)) if why.starts_with(&down));
        assert!(is_named, "{at}: {failure:?}");
    }

    servers.command("start 1");
    assert_eq!(store.write(early).unwrap().stored, 0);
    let Written { stored, duplicates } = place.store().write(late).unwrap();
    assert!(stored > 0 && duplicates > 0, "only the shard that was up had its share");
    check_all(&store, &spans);
}

#[test]
#[ignore = "needs clickhouse-server"]
fn a_list_of_shards_that_is_not_the_stores_is_refused() {
    let (place, [empty, other]) = (servers::cluster(), [(); 2].map(|()| servers::cluster()));
    drop((place.store(), other.store()));
    let [a, b, empty, other] = [&place.urls[0], &place.urls[1], &empty.urls[1], &other.urls[1]];
    for (urls, cause) in [
        (vec![a], "shard 2 of this store's 2 has the ID".into()),
        (vec![b], format!("ClickHouse at {b} is not it")),
        (vec![b, a], format!("ClickHouse at {b} is not it")),
        (vec![a, empty], format!("ClickHouse at {empty} is not it")),
        (vec![a, other], format!("ClickHouse at {other} is not it")),
        (vec![a, b, b], format!("ClickHouse at {b} is given twice")),
    ] {
        let error = refusal(&Place { urls: urls.into_iter().cloned().collect() }.options());
        assert!(error.contains(&cause), "{error}");
    }
    drop(place.store());
}

#[test]
#[ignore = "needs clickhouse-server"]
fn a_lost_shard_is_replaced_by_giving_another_its_id() {
    let (mut place, spans) = (servers::cluster(), random_traces(9, 30));
    let mut options = place.options();
    options.limits.max_age = Some(std::time::Duration::from_secs(90 * 86_400));
    crate::ClickHouseStore::open(&options).unwrap().write(&spans).unwrap();
    let lost = place.rows("SELECT id FROM identity").remove(0);
    place.urls[0] += "_new";
    assert!(refusal(&place.options()).contains(&lost));
    let db = place.shards().remove(0);
    db.on_server().execute(&format!("CREATE DATABASE {}", db.address.database)).unwrap();
    db.execute(&format!("CREATE VIEW identity AS SELECT 1 AS version, '{lost}' AS id")).unwrap();
    let store = place.store();
    assert!(store.write(&spans).unwrap().stored > 0);
    check_all(&store, &spans);
    // At the default age, the other shard's spans would now expire 76 days early.
    assert_eq!(place.rows("SELECT value FROM settings"), ["7776000"; 2]);
}

#[test]
#[ignore = "needs clickhouse-server"]
fn a_shard_that_is_added_takes_only_later_spans() {
    let (grown, mut spans) = (servers::cluster(), random_traces(10, 30));
    let old = Place { urls: grown.urls[..1].into() }.store();
    old.write(&spans).unwrap();
    let new = grown.store();
    assert_eq!(new.write(&spans).unwrap().stored, 0);
    assert_eq!(new.id(), old.id());

    let soon = u64::from(new.cluster().now() + NOTICE + 1) * SECOND;
    let later: Vec<_> = (1..=40).map(|n| span("a/x", [n, n, 0], [soon, soon])).collect();
    new.write(&later).unwrap();
    assert_ne!(grown.rows("SELECT count() FROM spans")[1], "0");
    spans.extend(later);
    check_all(&new, &spans);

    // A collector that has not been told goes on until the new shard's time comes.
    old.maintain().unwrap();
    grown.execute("INSERT INTO shards SELECT position, id, toDateTime(1) FROM shards");
    _ = old.maintain();
    for failure in [old.write(&spans).err(), old.services().err()] {
        assert!(failure.unwrap().to_string().starts_with("the store has grown to 2 shards"));
    }
}
