//! Lets a fuzzer reach the store's encodings, without the cost of opening a store for each input.

use std::path::Path;
use std::sync::Arc;

use rusqlite::Connection;
use spanwire_trace::Span;

use super::duplicates::Seen;
use super::index::Run;
use super::limits::Limits;
use super::snapshot::{Memory, View};
use super::spans::{Builder, Catalog, Dictionary, Encoder, Spans};
use super::writer::Writer;
use super::{StoreOptions, bulk, database, names, rollups, sample, scan, seal, search};
use crate::repository::{Result, RollupQuery, Search, Selection, Series};

const LIMITS: Limits = Limits { block_spans: 2, segment_spans: 6, ..Limits::DEFAULT };
const TABLES: [&str; 4] = ["journal", "pieces", "runs", "pages"];

/// The spans, after they were written as a block and read back.
pub fn round_trip(spans: &[Span]) -> Result<Vec<Span>> {
    let (built, mut bytes) = (build(spans, &Catalog::default())?, Vec::new());
    built.dictionary.encode(&mut bytes);
    let mut encoder = Encoder::new(&built, false);
    encoder.write_rows(&built.rows, &mut bytes);
    built.rows.iter().for_each(|row| encoder.add_values(row));
    encoder.write_values(&mut bytes);

    let input = &mut &*bytes;
    let dictionary = Dictionary::decode(input, &Catalog::default())?;
    let mut read = Spans::read_rows(input, Arc::new(dictionary))?;
    read.read_values(input)?;
    assert!(input.is_empty(), "bytes were left over");
    read.rows.iter().map(|row| Ok(read.span(row)?)).collect()
}

/// A store with segments of several blocks and a journal.
pub struct Specimen {
    db: Connection,
    spans: Vec<Span>,
    /// Each stored blob, with its table and ID.
    blobs: Vec<(&'static str, i64, Vec<u8>)>,
}

impl Specimen {
    /// Stores `spans`, of which there should be 16 or so, in the empty folder `dir`.
    pub fn new(dir: &Path, spans: Vec<Span>) -> Result<Specimen> {
        let mut writer = Writer::new(database::open(dir)?.1, LIMITS, StoreOptions::default())?;
        let (memory, mut blobs) = (Memory::new(), Vec::new());
        for spans in spans.chunks(2) {
            writer.write(&memory, build(spans, &memory.catalog)?)?;
        }
        for table in TABLES {
            let sql = format!("SELECT id, data FROM {table}");
            database::each_blob(&writer.db, &sql, [], |id, data| {
                blobs.push((table, id, data.to_vec()));
                Ok(())
            })?;
            assert!(blobs.last().is_some_and(|blob| blob.0 == table), "{table} is empty");
        }
        Ok(Specimen { db: writer.db, spans, blobs })
    }

    /// A copy of every stored blob.
    pub fn blobs(&self) -> Vec<Vec<u8>> {
        self.blobs.iter().map(|blob| blob.2.clone()).collect()
    }

    /// The outcome of every kind of read and change, in a store that has these blobs in place of
    /// its own. The store is then as it was.
    pub fn exercise(&self, blobs: &[Vec<u8>], selection: &Selection) -> Result<Vec<Result<()>>> {
        let (db, memory) = (&*self.db.unchecked_transaction()?, &Memory::new());
        for ((table, id, _), blob) in self.blobs.iter().zip(blobs).filter(|(a, b)| a.2 != **b) {
            let sql = format!("UPDATE {table} SET data = ? WHERE id = ?");
            database::execute(db, &sql, (blob, id))?;
        }
        let view = View { db, snapshot: &*memory.snapshot(db)?, memory };
        let trace = |span: &Span| bulk::trace(view, span.trace_id, &view.places_of(span.trace_id)?);
        let minutes = RollupQuery { step_minutes: 1, ..RollupQuery::default() };
        let mut resent = build(&self.spans, &memory.catalog)?;
        let (runs, next) = (Vec::from_iter(&view.layout().runs), view.layout().number + 1);
        Ok(vec![
            self.spans.iter().step_by(3).try_for_each(|span| trace(span).map(drop)),
            search::search(view, &Search { selection: selection.clone(), ..Search::default() })
                .map(drop),
            scan::distribution(view, selection, 1000).map(drop),
            sample::traces(view, selection, 2, 8).map(drop),
            rollups::methods(view, &minutes).map(summarize),
            rollups::calls(view, &minutes).map(summarize),
            names::attribute_values(view, "nested", "", 4).map(drop),
            Seen::default().keep_new(view, &mut resent),
            Run::merge(db, next, &runs),
            seal::seal(view, next + 1, &view.snapshot.journal, &Limits::DEFAULT),
        ])
    }
}

fn build(spans: &[Span], catalog: &Catalog) -> Result<Spans> {
    let mut builder = Builder::default();
    spans.iter().for_each(|span| builder.push(span));
    Ok(builder.finish(catalog)?)
}

fn summarize<K>(series: Vec<Series<K>>) {
    for total in series.iter().map(Series::total) {
        std::hint::black_box((total.quantile(0.99), total.buckets().count()));
    }
}
