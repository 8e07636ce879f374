//! Notes, a row each. Posting some removes those that have expired.

use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::database::execute;
use super::writer::now;
use crate::repository::{Note, Result};

pub(super) fn post(db: &Connection, notes: &[Note]) -> Result<()> {
    let db = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
    for Note { topic, time, text, expires } in notes {
        let row = (topic, signed(*time), text, signed(*expires));
        let sql = "INSERT INTO notes SELECT ?1, ?2, ?3, ?4 WHERE NOT EXISTS
            (SELECT 1 FROM notes WHERE topic = ?1 AND time = ?2 AND text = ?3 AND expires = ?4)";
        execute(&db, sql, row)?;
    }
    expire(&db)?;
    Ok(db.commit()?)
}

pub(super) fn expire(db: &Connection) -> Result<()> {
    execute(db, "DELETE FROM notes WHERE expires <= ?", [present()])
}

pub(super) fn read(db: &Connection, topic: &str, since: u64, limit: usize) -> Result<Vec<Note>> {
    let mut statement = db.prepare_cached(
        "SELECT time, text, expires FROM notes WHERE topic = ? AND time >= ? AND expires > ?
         ORDER BY time, text, expires LIMIT ?",
    )?;
    let limit = i64::try_from(limit).unwrap_or(i64::MAX);
    let rows = statement.query_map((topic, signed(since), present(), limit), |row| {
        let (time, expires) = (unsigned(row.get(0)?), unsigned(row.get(2)?));
        Ok(Note { topic: topic.into(), time, text: row.get(1)?, expires })
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

fn present() -> i64 {
    signed(now() as u64 * 1_000_000)
}

/// SQLite's integers are signed. This keeps the order of all times.
fn signed(time: u64) -> i64 {
    (time ^ 1 << 63) as i64
}

fn unsigned(time: i64) -> u64 {
    time as u64 ^ 1 << 63
}
