//! The repository in one SQLite file. `docs/storage.md` describes its format.
//!
//! A write becomes [`spans`], loses its [`duplicates`] and joins the [`journal`]. A full journal is
//! [sealed](seal) into a [`segment`] with its [`index`] and [`rollups`]. A query takes a
//! [`snapshot`], and [`scan`]s the blocks that the index and its [`plan`] cannot rule out.

mod bulk;
mod calls;
mod database;
mod duplicates;
#[cfg(test)]
mod forgeries;
#[cfg(fuzzing)]
pub mod fuzzing;
mod index;
mod journal;
mod limits;
mod names;
mod notes;
mod plan;
mod reader;
mod repair;
mod rollups;
mod sample;
mod scan;
mod seal;
mod search;
mod segment;
mod snapshot;
mod spans;
mod terms;
#[cfg(test)]
mod tests;
mod upkeep;
mod writer;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use etcetera::BaseStrategy;
use spanwire_trace::log::Block;
use spanwire_trace::{Span, Trace, TraceId};

use self::limits::Limits;
use self::reader::{Reader, Readers};
use self::snapshot::{Memory, View, if_readable};
use self::spans::Builder;
use self::upkeep::Upkeep;
use self::writer::Writer;
use crate::codec;
use crate::repository::{
    Call, Method, Note, Operation, Page, Point, Repository, Result, RollupQuery, Sampled, Search,
    Selection, Series, StoreError, Traces, Usage, Written,
};

/// How much a [`SqliteStore`] keeps. A limit that is given is saved with the data; `None` leaves it
/// as it was, so that a command that only reads never shortens a server's retention.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct StoreOptions {
    /// How long spans are kept after they arrive. At first, 14 days.
    pub max_age: Option<Duration>,
    /// How many bytes are kept, the first to arrive going first. At first, 10 GiB.
    pub max_bytes: Option<u64>,
}

/// A [`Repository`] in a folder, which several processes can use at once. While it is open, a
/// thread compacts it and applies retention.
pub struct SqliteStore {
    shared: Arc<Shared>,
    limits: Limits,
    id: String,
    _upkeep: Upkeep,
}

struct Shared {
    // Closed first, so that the writer is the last connection and removes SQLite's log.
    readers: Readers,
    writer: Mutex<Writer>,
    memory: Memory,
}

impl Shared {
    fn reader(&self) -> Result<Reader<'_>> {
        if let Some(reader) = if_readable(self.readers.begin(&self.memory))? {
            return Ok(reader);
        }
        repair::repair(&self.writer().db, &[])?;
        self.readers.begin(&self.memory)
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The sizes of the file and of SQLite's log.
    fn file_sizes(&self) -> [u64; 2] {
        let size =
            |ending| self.readers.path.with_extension(ending).metadata().map_or(0, |m| m.len());
        ["sqlite", "sqlite-wal"].map(size)
    }
}

impl SqliteStore {
    /// Opens the store in `dir`, and creates both if need be, private to this user.
    pub fn open(dir: &Path, options: StoreOptions) -> Result<Self> {
        Self::with_limits(dir, options, Limits::DEFAULT)
    }

    fn with_limits(dir: &Path, options: StoreOptions, limits: Limits) -> Result<Self> {
        let (path, db) = database::open(dir)?;
        let id = db.query_row("SELECT id FROM identity", [], |row| row.get(0))?;
        let writer = Mutex::new(Writer::new(db, limits, options)?);
        let shared =
            Arc::new(Shared { readers: Readers::new(path), writer, memory: Memory::new() });
        Ok(SqliteStore { _upkeep: Upkeep::start(shared.clone())?, shared, limits, id })
    }

    /// `spanwire/traces` in the user's data folder.
    pub fn default_dir() -> Result<PathBuf> {
        let base = etcetera::choose_base_strategy().map_err(|_| {
            StoreError::Invalid("there is no home folder to keep traces in; name a folder".into())
        })?;
        Ok(base.data_dir().join("spanwire").join("traces"))
    }

    fn read<T>(&self, read: impl FnOnce(View<'_>) -> Result<T>) -> Result<T> {
        read(self.shared.reader()?.view())
    }

    /// Builds all of a write before any of it is stored, in batches that each fit a segment.
    fn store<T>(
        &self,
        items: &[T],
        spans: usize,
        add: impl Fn(&mut Builder, &T) -> Result<()>,
    ) -> Result<Written> {
        let (memory, mut batches) = (&self.shared.memory, Vec::new());
        let (mut items, mut left) = (items.iter().peekable(), spans);
        while items.peek().is_some() {
            let mut builder = Builder::with_capacity(left.min(self.limits.segment_spans / 4));
            while !self.limits.is_full(4 * builder.len(), 4 * builder.size())
                && let Some(item) = items.next()
            {
                add(&mut builder, item)?;
            }
            left = left.saturating_sub(builder.len());
            batches.push(builder.finish(&memory.catalog)?);
        }
        batches.into_iter().try_fold(Written::default(), |sum, batch| {
            let Written { stored, duplicates } = self.shared.writer().write(memory, batch)?;
            Ok(Written { stored: sum.stored + stored, duplicates: sum.duplicates + duplicates })
        })
    }
}

impl Repository for SqliteStore {
    fn write(&self, spans: &[Span]) -> Result<Written> {
        self.store(spans, spans.len(), |builder, span| {
            builder.push(span);
            Ok(())
        })
    }

    fn write_blocks(&self, blocks: &[Block]) -> Result<Written> {
        let spans = blocks.iter().map(|block| block.span_count() as usize).sum();
        self.store(blocks, spans, |builder, block| {
            let added = block.visit(|span| builder.push_view(span));
            added.map_err(|error| StoreError::Invalid(error.to_string()))
        })
    }

    fn trace(&self, id: TraceId) -> Result<Option<Trace>> {
        self.read(|view| bulk::trace(view, id, &view.places_of(id)?))
    }

    fn search(&self, search: &Search) -> Result<Page> {
        self.read(|view| search::search(view, search))
    }

    fn traces(&self, selection: &Selection) -> Result<Traces<'_>> {
        Ok(Box::new(bulk::Bulk::new(&self.shared, selection, &self.limits)?))
    }

    fn distribution(&self, selection: &Selection, step: u64) -> Result<Vec<Point>> {
        self.read(|view| scan::distribution(view, selection, step))
    }

    fn sample(&self, selection: &Selection, traces: usize, spans: usize) -> Result<Sampled<Trace>> {
        self.read(|view| sample::traces(view, selection, traces, spans))
    }

    fn sample_distribution(
        &self,
        selection: &Selection,
        step: u64,
        spans: usize,
    ) -> Result<Sampled<Point>> {
        let blocks = spans / self.limits.block_spans;
        self.read(|view| sample::distribution(view, selection, step, blocks))
    }

    fn methods(&self, query: &RollupQuery) -> Result<Vec<Series<Method>>> {
        self.read(|view| rollups::methods(view, query))
    }

    fn calls(&self, query: &RollupQuery) -> Result<Vec<Series<Call>>> {
        self.read(|view| rollups::calls(view, query))
    }

    fn services(&self) -> Result<Vec<String>> {
        self.read(names::services)
    }

    fn operations(&self, service: Option<&str>) -> Result<Vec<Operation>> {
        self.read(|view| names::operations(view, service))
    }

    fn hosts(&self, service: Option<&str>) -> Result<Vec<String>> {
        self.read(|view| names::hosts(view, service))
    }

    fn attribute_keys(&self, prefix: &str, limit: usize) -> Result<Vec<String>> {
        self.read(|view| names::attribute_keys(view, prefix, limit))
    }

    fn attribute_values(&self, key: &str, prefix: &str, limit: usize) -> Result<Vec<String>> {
        self.read(|view| names::attribute_values(view, key, prefix, limit))
    }

    fn post_notes(&self, notes: &[Note]) -> Result<()> {
        notes::post(&self.shared.writer().db, notes)
    }

    fn notes(&self, topic: &str, since: u64, limit: usize) -> Result<Vec<Note>> {
        self.shared.readers.query(|db| notes::read(db, topic, since, limit))
    }

    fn id(&self) -> Result<String> {
        Ok(self.id.clone())
    }

    fn usage(&self) -> Result<Usage> {
        self.read(|view| {
            let sealed = view.layout().segments.iter().map(|segment| segment.spans);
            let recent = view.snapshot.journal.iter().map(|entry| entry.spans.rows.len());
            let spans = sealed.chain(recent).sum::<usize>() as u64;
            Ok(Usage { spans, bytes: self.shared.file_sizes().iter().sum() })
        })
    }

    fn maintain(&self) -> Result<()> {
        upkeep::maintain(&self.shared)
    }
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SqliteStore").field(&self.shared.readers.path).finish()
    }
}
