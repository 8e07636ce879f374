//! The repository in ClickHouse, on one server or several. `docs/clickhouse.md` describes it.
//!
//! A write becomes a [`batch`] of [`row`]s for each shard of the [`cluster`], whose [`writer`]
//! inserts those that are new. A query turns its filter into a [`condition`], asks every shard, and
//! joins their answers. Collectors share nothing but the tables of the [`schema`].

mod address;
mod attributes;
mod batch;
mod bounds;
mod cluster;
mod condition;
mod connection;
mod minutes;
mod names;
mod native;
mod notes;
mod origins;
mod pattern;
mod read;
mod retention;
mod rollups;
mod row;
mod sample;
mod schema;
mod search;
mod sql;
mod stats;
#[cfg(test)]
mod tests;
mod upkeep;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, thread};

use spanwire_trace::log::Block;
use spanwire_trace::{Span, Trace, TraceId};

use self::cluster::Cluster;
use self::connection::Connection;
use self::origins::Origins;
use self::retention::Retention;
use self::upkeep::Upkeep;
use self::writer::Writer;
use crate::StoreOptions;
use crate::repository::{
    Call, Method, Note, Operation, Page, Point, Repository, Result, RollupQuery, Sampled, Search,
    Selection, Series, StoreError, Traces, Usage, Written,
};

/// Where a [`ClickHouseStore`] is, and how it is used.
#[derive(Clone, Default)]
pub struct ClickHouseOptions {
    /// One for each shard, always in the same order: `http[s]://[USER@]HOST:PORT[/DATABASE]`. The
    /// user is `default` and the database `spanwire` unless they are named.
    pub urls: Vec<String>,
    /// The user's password, on every shard.
    pub password: Option<String>,
    /// A PEM file of the authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// How much is kept. There is at first no limit on size.
    pub limits: StoreOptions,
    /// The store must exist, and is not looked after. It takes no spans, only notes.
    pub read_only: bool,
}

/// A [`Repository`] in ClickHouse, which any number of processes can use at once. While it is open,
/// threads store rollups and apply retention.
pub struct ClickHouseStore {
    shared: Arc<Shared>,
    /// One for each shard, unless it is only read.
    writers: Vec<Writer>,
    upkeep: Option<Upkeep>,
}

struct Shared {
    cluster: Cluster,
    retention: Retention,
    origins: Origins,
}

impl ClickHouseStore {
    /// Connects to every shard, and makes the database and its tables if need be. It blocks.
    pub fn open(options: &ClickHouseOptions) -> Result<Self> {
        let cluster = Cluster::open(options)?;
        if !options.read_only {
            Retention::save(&cluster, options.limits)?;
        }
        let retention = Retention::open(&cluster)?;
        let shared = Arc::new(Shared { cluster, retention, origins: Origins::new() });
        let mut store = ClickHouseStore { shared, writers: Vec::new(), upkeep: None };
        if !options.read_only {
            let writers = (0..options.urls.len()).map(|at| Writer::start(store.shared.clone(), at));
            store.writers = writers.collect::<Result<_>>()?;
            store.upkeep = Some(Upkeep::start(&store.shared)?);
        }
        Ok(store)
    }

    fn cluster(&self) -> &Cluster {
        &self.shared.cluster
    }

    fn check_writable(&self) -> Result<()> {
        let refusal = || StoreError::Unavailable(format!("{self} was opened only to be read"));
        self.upkeep.as_ref().map(drop).ok_or_else(refusal)
    }
}

impl Repository for ClickHouseStore {
    fn write(&self, spans: &[Span]) -> Result<Written> {
        self.check_writable()?;
        let batches = batch::split(spans, &self.cluster().layout()?).into_iter().zip(&self.writers);
        let batches = batches.filter(|(batch, _)| !batch.rows.is_empty());
        let pending: Vec<_> = batches.map(|(batch, writer)| writer.submit(batch)).collect();
        // Waiting for all, also after a failure, keeps resends from piling up behind a slow shard.
        let outcomes: Vec<_> = pending.into_iter().map(writer::Pending::wait).collect();
        outcomes.into_iter().try_fold(Written::default(), |sum, outcome| {
            let Written { stored, duplicates } = outcome?;
            Ok(Written { stored: sum.stored + stored, duplicates: sum.duplicates + duplicates })
        })
    }

    fn write_blocks(&self, blocks: &[Block]) -> Result<Written> {
        let mut spans = Vec::new();
        for block in blocks {
            spans.extend(block.spans().map_err(|error| StoreError::Invalid(error.to_string()))?);
        }
        self.write(&spans)
    }

    fn writes_at_once(&self) -> usize {
        32
    }

    fn trace(&self, id: TraceId) -> Result<Option<Trace>> {
        Ok(read::traces(&self.shared, &[id])?.pop().map(|(_, trace)| trace))
    }

    fn search(&self, search: &Search) -> Result<Page> {
        search::search(&self.shared, search)
    }

    fn traces(&self, selection: &Selection) -> Result<Traces<'_>> {
        Ok(Box::new(read::Bulk::new(&self.shared, selection)?))
    }

    fn distribution(&self, selection: &Selection, step: u64) -> Result<Vec<Point>> {
        stats::distribution(&self.shared, selection, step, sql::TRUE)
    }

    fn sample(&self, selection: &Selection, traces: usize, spans: usize) -> Result<Sampled<Trace>> {
        sample::traces(&self.shared, selection, traces, spans)
    }

    fn sample_distribution(
        &self,
        selection: &Selection,
        step: u64,
        spans: usize,
    ) -> Result<Sampled<Point>> {
        sample::distribution(&self.shared, selection, step, spans)
    }

    fn methods(&self, query: &RollupQuery) -> Result<Vec<Series<Method>>> {
        rollups::methods(self.cluster(), query)
    }

    fn calls(&self, query: &RollupQuery) -> Result<Vec<Series<Call>>> {
        rollups::calls(self.cluster(), query)
    }

    fn services(&self) -> Result<Vec<String>> {
        names::services(self.cluster())
    }

    fn operations(&self, service: Option<&str>) -> Result<Vec<Operation>> {
        names::operations(self.cluster(), service)
    }

    fn hosts(&self, service: Option<&str>) -> Result<Vec<String>> {
        names::hosts(self.cluster(), service)
    }

    fn attribute_keys(&self, prefix: &str, limit: usize) -> Result<Vec<String>> {
        names::attribute_keys(self.cluster(), prefix, limit)
    }

    fn attribute_values(&self, key: &str, prefix: &str, limit: usize) -> Result<Vec<String>> {
        names::attribute_values(self.cluster(), key, prefix, limit)
    }

    fn post_notes(&self, notes: &[Note]) -> Result<()> {
        notes::post(self.cluster(), notes)
    }

    fn notes(&self, topic: &str, since: u64, limit: usize) -> Result<Vec<Note>> {
        notes::read(self.cluster(), topic, since, limit)
    }

    fn id(&self) -> Result<String> {
        Ok(self.cluster().id.clone())
    }

    fn usage(&self) -> Result<Usage> {
        retention::usage(self.cluster())
    }

    fn maintain(&self) -> Result<()> {
        self.check_writable()?;
        upkeep::maintain(&self.shared)
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let started = thread::Builder::new().name(name.into()).spawn(work);
    started
        .map(drop)
        .map_err(|error| StoreError::Unavailable(format!("cannot start a thread: {error}")))
}

/// Such as `ClickHouse at http://db:8123/spanwire`.
impl fmt::Display for ClickHouseStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shards = self.cluster().shards.iter().map(|db| db.address.to_string());
        write!(f, "ClickHouse at {}", shards.collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Debug for ClickHouseStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Without the password, and without a URL that may hold one.
impl fmt::Debug for ClickHouseOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let urls =
            self.urls.iter().map(|url| address::Address::parse(url).ok().map(|it| it.to_string()));
        f.debug_struct("ClickHouseOptions")
            .field("urls", &urls.collect::<Vec<_>>())
            .field("ca", &self.ca)
            .field("limits", &self.limits)
            .field("read_only", &self.read_only)
            .finish_non_exhaustive()
    }
}
