//! The thread that writes to one shard. Writes that wait for it become one insert.
//!
//! No transaction spans the tables, so their order matters. What a span refers to, and what finds
//! it, are stored before it. Its minute is marked after it, also for a span that was there already,
//! as the write that stored that one may have failed before its mark.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use foldhash::quality::RandomState;

use super::batch::Batch;
use super::connection::Connection;
use super::native::Block;
use super::row::{KEY, Key};
use super::{Shared, schema, sql};
use crate::codec::{Decoded, Put};
use crate::repository::{MINUTE, Result, StoreError, Written};

/// Each insert costs the server milliseconds and a part to merge. So they begin at least this far
/// apart, and after one there is as long a pause as it took, up to [`MAX_PAUSE`],
const PACE: Duration = Duration::from_millis(40);
const MAX_PAUSE: Duration = Duration::from_millis(100);
/// unless this many spans are waiting, or as many writes as it had and at least three.
const ENOUGH_SPANS: usize = 50_000;
/// No more writes join one that has this many bytes.
const MAX_BYTES: usize = 64 << 20;
const MAX_WAITING: usize = 1024;
/// How many origins and names are remembered as stored.
const MAX_REMEMBERED: usize = 1 << 20;

struct Job {
    batch: Batch,
    reply: SyncSender<Result<Written>>,
}

/// The thread ends when this is dropped.
pub(super) struct Writer(SyncSender<Job>);

/// A write that is under way.
pub(super) struct Pending(Receiver<Result<Written>>);

impl Writer {
    pub(super) fn start(shared: Arc<Shared>, shard: usize) -> Result<Writer> {
        let (jobs, queue) = sync_channel(MAX_WAITING);
        let db = shared.cluster.shards[shard].quick();
        let inserter =
            Inserter { db, arrived: 0, stored: HashSet::default(), hasher: RandomState::default() };
        super::spawn("spanwire-insert", move || inserter.run(&shared, &queue))?;
        Ok(Writer(jobs))
    }

    pub(super) fn submit(&self, batch: Batch) -> Pending {
        let (reply, pending) = sync_channel(1);
        _ = self.0.send(Job { batch, reply });
        Pending(pending)
    }
}

impl Pending {
    pub(super) fn wait(self) -> Result<Written> {
        let gone =
            |_| StoreError::Unavailable("the thread that writes to ClickHouse failed".into());
        self.0.recv().map_err(gone)?
    }
}

struct Inserter {
    db: Connection,
    /// The partition that is being filled, and hashes of the origins and names that it has.
    arrived: u32,
    stored: HashSet<u64>,
    hasher: RandomState,
}

impl Inserter {
    fn run(mut self, shared: &Shared, queue: &Receiver<Job>) {
        let (mut due, mut expected) = (Instant::now(), usize::MAX);
        while let Ok(first) = queue.recv() {
            let (mut spans, mut bytes) = (first.batch.rows.len(), first.batch.bytes.len());
            let mut jobs = vec![first];
            while bytes < MAX_BYTES {
                let wait = due.saturating_duration_since(Instant::now());
                let wait = if spans < ENOUGH_SPANS && jobs.len() < expected {
                    wait
                } else {
                    Duration::ZERO
                };
                let Ok(job) = queue.recv_timeout(wait) else { break };
                (spans, bytes) = (spans + job.batch.rows.len(), bytes + job.batch.bytes.len());
                jobs.push(job);
            }
            let began = Instant::now();
            let arrived = shared.retention.period_end(shared.cluster.now());
            let batches: Vec<_> = jobs.iter().map(|job| &job.batch).collect();
            let outcome = self.insert(&batches, arrived);
            due = (began + PACE).max(Instant::now() + began.elapsed().min(MAX_PAUSE));
            // Writers that were answered together mostly come back together.
            expected = jobs.len().max(3);
            for (at, job) in jobs.iter().enumerate() {
                _ = job.reply.send(outcome.as_ref().map(|all| all[at]).map_err(Clone::clone));
            }
            // The shard may come back as another.
            if outcome.is_err() {
                self.stored.clear();
            }
        }
    }

    fn insert(&mut self, batches: &[&Batch], arrived: u32) -> Result<Vec<Written>> {
        if arrived != self.arrived || self.stored.len() > MAX_REMEMBERED {
            (self.arrived, self.stored) = (arrived, HashSet::default());
        }
        let mut rows = Vec::with_capacity(batches.iter().map(|batch| batch.rows.len()).sum());
        for (at, batch) in batches.iter().enumerate() {
            rows.extend(batch.rows.iter().map(|(key, row)| (*key, at, &batch.bytes[row.clone()])));
        }
        rows.sort_unstable_by_key(|&(key, at, _)| (key, at));
        let mut minutes = BTreeMap::<u32, u64>::new();
        rows.iter()
            .for_each(|(key, ..)| *minutes.entry((key.start / MINUTE) as u32).or_default() += 1);

        self.introduce(batches)?;
        rows.dedup_by_key(|&mut (key, ..)| key);
        let keys: Vec<_> = rows.iter().map(|&(key, ..)| key).collect();
        let (columns, arrived) = (schema::span_columns(self.db.is_current), arrived.to_le_bytes());
        let encode = |rows: &[(Key, usize, &[u8])]| {
            let mut block = Block::new(&columns);
            rows.iter().try_for_each(|(.., row)| block.push(&arrived, row))?;
            Decoded::Ok(block.finish())
        };
        // Nearly always all are new, so they are encoded while the server is asked.
        let (indexed, known, mut spans) = thread::scope(|scope| {
            let indexed = scope.spawn(|| self.index(&keys));
            let known = scope.spawn(|| self.already_stored(&keys));
            let spans = encode(&rows);
            (joined(indexed), joined(known), spans)
        });
        let known = indexed.and(known)?;
        if !known.is_empty() {
            rows.retain(|(key, ..)| !known.contains(key));
            spans = encode(&rows);
        }
        self.db.insert_as("Native", "spans", spans?)?;

        let all = |batch: &&Batch| Written { stored: 0, duplicates: batch.rows.len() as u64 };
        let mut written: Vec<_> = batches.iter().map(all).collect();
        for (_, at, _) in rows {
            written[at].stored += 1;
            written[at].duplicates -= 1;
        }

        let mut marks = Vec::new();
        for (minute, count) in minutes {
            self.begin(&mut marks).extend(minute.to_le_bytes());
            marks.extend(count.to_le_bytes());
        }
        self.db.insert("minutes", marks)?;
        Ok(written)
    }

    fn begin<'a>(&self, rows: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        rows.extend(self.arrived.to_le_bytes());
        rows
    }

    /// Stores the origins and names that are new to this partition.
    fn introduce(&mut self, batches: &[&Batch]) -> Result<()> {
        let (mut origins, mut names) = (Vec::new(), Vec::new());
        for origin in batches.iter().flat_map(|batch| batch.origins.values()) {
            if self.stored.insert(origin.id) {
                origin.put(self.begin(&mut origins));
            }
        }
        for entry @ (service, name, kind) in batches.iter().flat_map(|batch| &batch.names) {
            if self.stored.insert(self.hasher.hash_one(entry)) {
                self.begin(&mut names).sized(service.as_bytes());
                names.sized(name.as_bytes());
                names.push(*kind as u8);
            }
        }
        self.db.insert("origins", origins)?;
        self.db.insert("names", names)
    }

    fn index(&self, keys: &[Key]) -> Result<()> {
        let mut places: Vec<_> = keys.iter().map(|key| (key.lot, key.time)).collect();
        places.dedup();
        places.sort_unstable();
        let mut rows = Vec::new();
        for (lot, time) in places {
            self.begin(&mut rows).extend([lot, time].map(u32::to_le_bytes).as_flattened());
        }
        self.db.insert("traces", rows)
    }

    /// Two collectors that get a span at the same moment both find it missing. Every query
    /// therefore leaves out repeats as well, until a merge has.
    fn already_stored(&self, keys: &[Key]) -> Result<HashSet<Key>> {
        let seconds = keys.chunk_by(|a, b| a.time == b.time).map(|same| same[0].time);
        let sql = format!(
            "SELECT {KEY} FROM spans PREWHERE fingerprint IN {} WHERE time IN ({})",
            sql::numbers("UInt32", keys.iter().map(|key| key.fingerprint)),
            sql::list(seconds),
        );
        Ok(self.db.select(&sql, Key::take)?.into_iter().collect())
    }
}

fn joined<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
