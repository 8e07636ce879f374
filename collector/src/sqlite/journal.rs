//! The journal: each write as it came, kept until there is enough for a segment.

use std::sync::Arc;

use rusqlite::Connection;

use super::codec::{Decoded, Put, Take};
use super::database::{each_blob, execute};
use super::segment::Extent;
use super::spans::{Catalog, Dictionary, Encoder, Spans};
use crate::repository::Result;

/// One write.
pub(super) struct Entry {
    pub(super) spans: Arc<Spans>,
    /// When, in milliseconds since the Unix epoch.
    pub(super) arrived: i64,
    pub(super) extent: Extent,
}

impl Entry {
    pub(super) fn new(spans: Spans, arrived: i64) -> Entry {
        Entry { extent: Extent::of(&spans.rows), spans: Arc::new(spans), arrived }
    }

    /// Stores it, uncompressed, as it will soon be rewritten. Entries are numbered from 1.
    pub(super) fn insert(&self, db: &Connection, number: usize) -> Result<()> {
        let mut out = Vec::with_capacity(self.spans.size() / 2);
        let mut dictionary = Vec::new();
        self.spans.dictionary.encode(&mut dictionary);
        out.packed(&dictionary, false);
        let mut encoder = Encoder::new(&self.spans, false);
        encoder.write_rows(&self.spans.rows, &mut out);
        self.spans.rows.iter().for_each(|row| encoder.add_values(row));
        encoder.write_values(&mut out);
        execute(db, "INSERT INTO journal VALUES (?, ?, ?)", (number, self.arrived, out))
    }
}

/// Adds the entries that follow the `known` ones.
pub(super) fn catch_up(
    db: &Connection,
    known: &mut Vec<Arc<Entry>>,
    catalog: &Catalog,
) -> Result<()> {
    let sql = "SELECT arrived, data FROM journal WHERE id > ? ORDER BY id";
    each_blob(db, sql, [known.len()], |arrived, data| {
        known.push(Arc::new(Entry::new(decode(data, catalog)?, arrived)));
        Ok(())
    })
}

/// Removes the entries that cannot be read, closes the gaps, and says how many there were.
pub(super) fn remove_damaged(db: &Connection, catalog: &Catalog) -> Result<usize> {
    let mut entries = Vec::new();
    each_blob(db, "SELECT id, data FROM journal ORDER BY id", [], |id, data| {
        entries.push((id, decode(data, catalog).is_ok()));
        Ok(())
    })?;
    let mut kept = 0;
    for &(id, is_whole) in &entries {
        if is_whole {
            kept += 1;
            execute(db, "UPDATE journal SET id = ?1 WHERE id = ?2 AND id != ?1", (kept, id))?;
        } else {
            execute(db, "DELETE FROM journal WHERE id = ?", [id])?;
        }
    }
    Ok(entries.len() - kept)
}

fn decode(mut input: &[u8], catalog: &Catalog) -> Decoded<Spans> {
    let dictionary = Dictionary::decode(&mut &*input.packed()?, catalog)?;
    let mut spans = Spans::read_rows(&mut input, Arc::new(dictionary))?;
    spans.read_values(&mut input)?;
    Ok(spans)
}
