//! Inserts, repeats that reach the table, and retention.

use std::thread;
use std::time::Duration;

use spanwire_trace::Span;

use super::servers::Place;
use crate::clickhouse::schema::EXPIRING;
use crate::repository::suite::data::*;
use crate::repository::suite::model::check_all;
use crate::repository::{Note, RollupQuery};
use crate::{ClickHouseOptions, ClickHouseStore, Repository, StoreError, StoreOptions};

const PARTS: &str = "FROM system.parts WHERE database = currentDatabase() AND active";

pub(super) fn many_small_writes_make_few_inserts(place: &Place) {
    let (store, start) = (place.store(), std::sync::Barrier::new(200));
    thread::scope(|threads| {
        for n in 1..=200 {
            let (store, start) = (&store, &start);
            threads.spawn(move || {
                start.wait();
                assert_eq!(store.write(&[span("a/x", [n, 1, 0], [n, n])]).unwrap().stored, 1);
            });
        }
    });
    assert_eq!(place.sum("SELECT count() FROM spans"), 200);
    let inserts = place.sum(&format!("SELECT max(max_block_number) {PARTS} AND table = 'spans'"));
    assert!(inserts <= 40, "{inserts}");
}

pub(super) fn absurd_times_make_no_partitions(place: &Place) {
    let at = |n: u64| {
        let start = [u64::MAX - n % 3, n * (u64::MAX / 500)][n as usize % 2];
        [span("a/x", [n, n, 0], [start, start]), span("b/y", [n, !n, n], [start, start])]
    };
    let (store, spans): (_, Vec<_>) = (place.store(), (1..=500).flat_map(at).collect());
    store.write(&spans).unwrap();
    store.maintain().unwrap();
    assert_eq!(
        place.sum(&format!("SELECT uniq(partition) {PARTS} AND table IN ('spans', 'rollups')")),
        place.urls.len() as u64
    );
    check_all(&store, &spans);
}

/// Copies a table's rows into the partition that ended this many days earlier.
fn copy_back(place: &Place, table: &str, days: u32) {
    let columns = place.rows(&format!("DESCRIBE {table}"));
    let columns = columns[..columns.len() / place.urls.len()].iter().skip(1);
    let columns: Vec<_> = columns.map(|row| row.split('\t').next().unwrap()).collect();
    let (columns, seconds) = (columns.join(", "), days * 86_400);
    place.execute(&format!(
        "INSERT INTO {table} SELECT arrived - {seconds}, {columns} FROM {table}"
    ));
}

pub(super) fn rows_that_are_stored_twice_count_once(place: &Place) {
    let (store, spans) = (place.store(), random_traces(6, 40));
    store.write(&spans).unwrap();
    // As when collectors race: in one partition, and across midnight, which no merge repairs.
    copy_back(place, "spans", 0);
    copy_back(place, "spans", 1);
    assert!(place.sum("SELECT count() FROM spans") >= 2 * spans.len() as u64);
    check_all(&store, &spans);
    store.maintain().unwrap();
    check_all(&store, &spans);
}

pub(super) fn a_write_that_fails_at_any_table_is_completed_by_its_resend(place: &Place) {
    let (store, mut spans) = (place.store(), Vec::new());
    for (seed, table) in (7..).zip(["origins", "names", "traces", "spans", "minutes"]) {
        let mut new = random_traces(seed, 8);
        new.extend(
            (1..9)
                .map(|n| span(&format!("{table}/x"), [100 * seed + n, 100 * seed + n, 0], [n, n])),
        );
        place.execute(&format!("RENAME TABLE {table} TO away"));
        std::assert_matches!(store.write(&new), Err(StoreError::Unavailable(_)), "{table}");
        place.execute(&format!("RENAME TABLE away TO {table}"));
        store.maintain().unwrap();
        store.write(&new).unwrap();
        spans.extend(new);
        check_all(&store, &spans);
        assert!(store.services().unwrap().contains(&table.into()));
    }
}

pub(super) fn whole_periods_expire_by_age_and_by_size(place: &Place) {
    let store = place.store();
    let write = |service: &str, first: u64| {
        let spans = (first..first + 20).map(|n| span(&format!("{service}/x"), [n, 1, 0], [n, n]));
        place.store().write(&spans.collect::<Vec<Span>>()).unwrap();
    };
    // Each service's spans have one minute, and arrived 13, 7 and 0 days ago.
    for (service, first, days) in [("a", 100, 6), ("b", 200, 7)] {
        write(service, first);
        store.maintain().unwrap();
        for table in EXPIRING {
            let ends = format!("SELECT DISTINCT partition {PARTS} AND table = '{table}'");
            let before = place.rows(&ends);
            copy_back(place, table, days);
            before.iter().for_each(|end| {
                place.execute(&format!("ALTER TABLE {table} DROP PARTITION {end}"))
            });
        }
    }
    write("c", 300);
    let note =
        |text: &str, expires| Note { topic: "t".into(), time: 0, text: text.into(), expires };
    store.post_notes(&[note("gone", 1), note("kept", Note::NEVER)]).unwrap();

    let after = |limits| {
        drop(ClickHouseStore::open(&ClickHouseOptions { limits, ..place.options() }).unwrap());
        // The limits are saved, so they hold for every collector.
        store.maintain().unwrap();
        let methods = store.methods(&RollupQuery::default()).unwrap();
        let counted: String = methods.into_iter().map(|series| series.key.service).collect();
        assert_eq!(store.services().unwrap().concat(), counted);
        (counted, store.usage().unwrap().spans, store.trace(id(100)).unwrap().is_some())
    };
    assert_eq!(after(StoreOptions::default()), ("abc".into(), 60, true));
    let max_age = Some(Duration::from_secs(10 * 86_400));
    assert_eq!(after(StoreOptions { max_age, max_bytes: None }), ("bc".into(), 40, false));
    assert_eq!(after(StoreOptions { max_age: None, max_bytes: Some(1) }), ("c".into(), 20, false));
    assert_eq!(place.rows("SELECT text FROM notes"), ["kept"]);
}
