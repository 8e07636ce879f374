//! The shards of a store: which they are, and which of them gets a span.
//!
//! Each shard records the list of all, so that a collector that was given another is refused. A
//! shard that is added later takes spans from a time that is recorded with it. A span's place
//! therefore never changes, and a resend meets the first copy.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{PoisonError, RwLock};
use std::thread;
use std::time::SystemTime;

use spanwire_trace::TraceId;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::ClickHouseOptions;
use super::address::Address;
use super::connection::Connection;
use super::schema::Found;
use super::sql::{Fields, SECOND};
use crate::codec::Put;
use crate::repository::{Result, StoreError};

/// The seconds from adding a shard to its first span, in which to restart every collector.
pub(super) const NOTICE: u32 = 900;

pub(super) struct Cluster {
    pub(super) shards: Vec<Connection>,
    /// That of the first shard.
    pub(super) id: String,
    /// The second from which each shard takes spans, also for any that this was not given.
    since: RwLock<Vec<u32>>,
    /// How many seconds the first shard's clock is ahead of this host's.
    clock: AtomicI64,
}

struct Member {
    position: usize,
    id: String,
    since: u32,
}

/// Seeded, so that it has nothing in common with the hashes by which traces were sampled.
fn hash(trace: TraceId) -> u64 {
    xxh3_64_with_seed(&trace.to_bytes(), u64::from_le_bytes(*b"placemnt"))
}

/// The column `lot`, which orders traces at random and stands for one in the index.
pub(super) fn lot(trace: TraceId) -> u32 {
    (hash(trace) >> 32) as u32
}

/// Which shard gets the spans of `trace` in the second `time`, given [`Cluster::layout`].
pub(super) fn place(layout: &[u32], trace: TraceId, time: u32) -> usize {
    hash(trace) as u32 as usize % layout.partition_point(|&since| since <= time).max(1)
}

impl Cluster {
    pub(super) fn open(options: &ClickHouseOptions) -> Result<Cluster> {
        let addresses = options.urls.iter().map(|url| Address::parse(url));
        let addresses = addresses.collect::<Result<Vec<_>>>()?;
        if addresses.is_empty() {
            return Err(StoreError::Invalid("a ClickHouse store needs a URL".into()));
        }
        let shards = in_parallel(&addresses, |it| Connection::open(it.clone(), options))?;
        let found = in_parallel(&shards, Found::look)?;
        let mut recorded = Vec::new();
        for (db, _) in shards.iter().zip(&found).filter(|(_, found)| found.has("shards")) {
            recorded.extend(members(db)?);
        }
        let mut cluster =
            Cluster { shards, id: String::new(), since: RwLock::default(), clock: 0.into() };
        let known = recorded.iter().map(|member| member.position + 1).max().unwrap_or(0);
        if options.read_only
            && let Some(db) = cluster.shards.get(known)
        {
            return Err(StoreError::Invalid(format!(
                "{db} is no part of a spanwire store; `spanwire serve --clickhouse` makes one"
            )));
        }
        // Another collector may have made the store since it was looked at.
        let found = if known > 0 { in_parallel(&cluster.shards, Found::look)? } else { found };
        cluster.check(&found.iter().map(|it| it.id.as_ref()).collect::<Vec<_>>(), &recorded)?;
        cluster.id = found[0].id.clone().unwrap_or_default();
        if !options.read_only {
            cluster.set_clock()?;
            cluster.enrol(found, &recorded, known)?;
        }
        cluster.refresh()?;
        Ok(cluster)
    }

    /// Makes the tables that are missing, and tells each shard of all.
    fn enrol(&mut self, found: Vec<Found>, recorded: &[Member], known: usize) -> Result<()> {
        let ids = self.shards.iter().zip(found).map(|(db, found)| found.complete(db));
        let ids = ids.collect::<Result<Vec<_>>>()?;
        if let Some(twice) = (0..ids.len()).find(|&at| ids[..at].contains(&ids[at])) {
            let db = &self.shards[twice];
            return Err(StoreError::Invalid(format!("{db} is given twice")));
        }
        let (new, mut rows) = (if known == 0 { 0 } else { self.now() + NOTICE }, Vec::new());
        for (position, id) in ids.iter().enumerate() {
            let since = recorded.iter().filter(|it| it.position == position).map(|it| it.since);
            rows.extend((position as u32).to_le_bytes());
            rows.sized(id.as_bytes());
            rows.extend(since.min().unwrap_or(new).to_le_bytes());
        }
        for db in &self.shards {
            if members(db)?.len() < ids.len() {
                db.insert("shards", rows.clone())?;
            }
        }
        self.id = ids[0].clone();
        self.check(&ids.iter().map(Some).collect::<Vec<_>>(), &members(self.first())?)
    }

    /// The given shards must be the recorded ones in their order, and then any new ones.
    fn check(&self, given: &[Option<&String>], recorded: &[Member]) -> Result<()> {
        let Some(Member { position, id, .. }) =
            recorded.iter().find(|it| given.get(it.position) != Some(&Some(&it.id)))
        else {
            return Ok(());
        };
        let count = recorded.iter().map(|member| member.position + 1).max().unwrap_or(0);
        let problem = match self.shards.get(*position) {
            Some(db) => format!("and {db} is not it"),
            None => "and no URL is given for it".into(),
        };
        Err(StoreError::Invalid(format!(
            "shard {} of this store's {count} has the ID {id}, {problem}; give every shard's URL, \
             always in the same order",
            position + 1
        )))
    }

    /// Learns the time, and of shards that another collector has added.
    pub(super) fn refresh(&self) -> Result<()> {
        self.set_clock()?;
        let mut since: Vec<_> = members(self.first())?.iter().map(|member| member.since).collect();
        // Collectors that added shards at the same moment may have given them times out of order.
        since.sort_unstable();
        *self.since.write().unwrap_or_else(PoisonError::into_inner) = since;
        Ok(())
    }

    fn set_clock(&self) -> Result<()> {
        let theirs = self.first().on_server().select("SELECT toUInt32(now())", |row| row.u32())?;
        let theirs = *theirs.first().ok_or_else(|| self.first().damaged())?;
        self.clock.store(i64::from(theirs) - (local_nanos() / SECOND) as i64, Relaxed);
        Ok(())
    }

    /// In seconds, by the first shard's clock: a collector with a wrong one must not expire all.
    pub(super) fn now(&self) -> u32 {
        ((local_nanos() / SECOND) as i64 + self.clock.load(Relaxed)) as u32
    }

    /// It holds what is not about any one trace.
    pub(super) fn first(&self) -> &Connection {
        &self.shards[0]
    }

    /// The second from which each shard takes spans. It fails once one does that this was not given.
    pub(super) fn layout(&self) -> Result<Vec<u32>> {
        let since = self.since.read().unwrap_or_else(PoisonError::into_inner);
        if since.get(self.shards.len()).is_some_and(|&since| since <= self.now()) {
            return Err(StoreError::Unavailable(format!(
                "the store has grown to {} shards; restart with the URL of each",
                since.len()
            )));
        }
        Ok(since.iter().copied().take(self.shards.len()).collect())
    }

    /// Asks every shard at once, and fails if any does: no answer is ever partial.
    pub(super) fn gather<T: Send>(
        &self,
        ask: impl Fn(&Connection) -> Result<Vec<T>> + Sync,
    ) -> Result<Vec<T>> {
        self.layout()?;
        Ok(in_parallel(&self.shards, ask)?.into_iter().flatten().collect())
    }
}

pub(super) fn local_nanos() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64)
}

fn members(db: &Connection) -> Result<Vec<Member>> {
    let sql = "SELECT position, id, min(since) FROM shards GROUP BY position, id ORDER BY position";
    db.quick().select(sql, |row| {
        Ok(Member { position: row.u32()? as usize, id: row.string()?, since: row.u32()? })
    })
}

fn in_parallel<I: Sync, T: Send>(
    items: &[I],
    work: impl Fn(&I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let others: Vec<_> = items[1..].iter().map(|item| scope.spawn(|| work(item))).collect();
        let join = |it: thread::ScopedJoinHandle<'_, _>| {
            it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        std::iter::once(work(&items[0])).chain(others.into_iter().map(join)).collect()
    })
}
