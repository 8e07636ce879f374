//! Stores whose blobs were changed, by accident or with their checksums made right.

use rusqlite::Connection;
use tempfile::TempDir;

use super::codec::{Put, Take};
use super::*;
use crate::repository::suite::data::{id, span};

/// The answers of a store with one segment, after each of the `changes` to one of its blobs.
fn answers(table: &str, changes: impl Fn(&[u8]) -> Vec<Vec<u8>>) -> Vec<Result<String>> {
    let folder = TempDir::new().unwrap();
    let store = SqliteStore::open(folder.path(), StoreOptions::default()).unwrap();
    store.write(&[span("a/x", [1, 1, 0], [1, 2])]).and_then(|_| store.maintain()).unwrap();
    drop(store);
    let mut db = Connection::open(folder.path().join("traces.sqlite")).unwrap();
    let sql = format!("SELECT id, data FROM {table} ORDER BY id");
    let (row, blob): (i64, Vec<u8>) = db.query_row(&sql, [], |row| row.try_into()).unwrap();
    let answer = |changed: Vec<u8>| {
        let (db, memory) = (&*db.transaction()?, &Memory::new());
        db.execute(&format!("UPDATE {table} SET data = ? WHERE id = ?"), (changed, row))?;
        let view = View { db, snapshot: &*memory.snapshot(db)?, memory };
        let trace = bulk::trace(view, id(1), &view.places_of(id(1))?)?;
        let page = search::search(view, &Search::default())?;
        let methods = rollups::methods(view, &RollupQuery::default())?;
        index::Run::merge(db, 9, &Vec::from_iter(&view.layout().runs))?;
        Ok(format!("{trace:?} {page:?} {methods:?}"))
    };
    changes(&blob).into_iter().map(answer).collect()
}

#[test]
fn a_flipped_bit_in_the_index_or_an_outline_is_reported() {
    for table in ["runs", "pages", "pieces"] {
        let flips = |blob: &[u8]| {
            let flip = |at: usize| [&blob[..at], &[blob[at] ^ 1], &blob[at + 1..]].concat();
            (0..blob.len()).map(flip).collect()
        };
        for answer in answers(table, flips) {
            assert!(matches!(answer, Err(StoreError::Unreadable(_))), "{table}: {answer:?}");
        }
    }
}

#[test]
fn no_number_behind_a_right_checksum_overflows_or_takes_all_memory() {
    for table in ["runs", "pages", "pieces"] {
        let forgeries = |mut blob: &[u8]| {
            let plain = blob.packed().unwrap();
            let forge = |at: usize, number| {
                let (mut forged, mut packed) = (plain[..at].to_vec(), Vec::new());
                forged.number(number);
                let end = plain[at..].iter().position(|&byte| byte < 128).unwrap_or(0);
                forged.extend_from_slice(&plain[at + end + 1..]);
                packed.packed(&forged, false);
                packed
            };
            let numbers = [0, 255, 1 << 20, 1 << 40, u64::MAX];
            (0..plain.len()).flat_map(|at| numbers.map(|number| forge(at, number))).collect()
        };
        let errors = Vec::from_iter(answers(table, forgeries).into_iter().filter_map(Result::err));
        assert!(!errors.is_empty(), "{table}");
        assert!(
            errors.iter().all(|error| matches!(error, StoreError::Unreadable(_))),
            "{errors:?}"
        );
    }
}
