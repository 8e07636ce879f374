//! The index from a hash, of a trace ID or of an attribute, to the blocks that may have it.
//!
//! Each segment brings a sorted run of entries, cut into pages by the hash's top bits, so a lookup
//! reads one page of each run. Runs are merged so that there are few.

use rusqlite::Connection;
use spanwire_trace::TraceId;
use xxhash_rust::xxh3::xxh3_64;

use super::codec::{Damaged, Decoded, Put, Take};
use super::database::{each_blob, execute};
use super::segment::MAX_BLOCKS;
use super::snapshot::Place;
use crate::repository::Result;

const PAGE_ENTRIES: usize = 256;
/// A page's ID is its run's, its topic, and its number in these bits.
const PAGE_BITS: u32 = 20;
/// How many entries a merge holds in memory at a time.
const MERGE_ENTRIES: usize = 1 << 17;
const MAX_LEVEL: u64 = 16;

/// What a hash is of.
#[derive(Debug, Clone, Copy)]
pub(super) enum Topic {
    Trace,
    /// A trace with a span whose parent was missing when its segment was written.
    Orphan,
    /// An attribute's key and value.
    Term,
}

const TOPICS: [Topic; 3] = [Topic::Trace, Topic::Orphan, Topic::Term];

#[inline]
pub(super) fn trace_key(id: TraceId) -> u32 {
    xxh3_64(&id.to_bytes()) as u32
}

/// A key, and then a block, counted through the run's segments as if each were full.
#[inline]
pub(super) fn entry(key: u32, block: usize) -> u64 {
    u64::from(key) << 32 | block as u64
}

pub(super) struct Run {
    pub(super) id: i64,
    /// How many merges made it.
    pub(super) level: u8,
    /// The segments that it covers, of which some may be gone.
    pub(super) segments: Vec<i64>,
    /// At most how many entries each topic has.
    counts: [usize; 3],
}

impl Run {
    /// Stores the run of one segment, from each topic's entries.
    pub(super) fn create(db: &Connection, segment: i64, mut entries: [Vec<u64>; 3]) -> Result<()> {
        for entries in &mut entries {
            entries.sort_unstable();
            entries.dedup();
        }
        let counts = entries.each_ref().map(Vec::len);
        let run = Run { id: segment, level: 0, segments: vec![segment], counts };
        for (topic, entries) in TOPICS.into_iter().zip(entries) {
            run.write(db, topic, &entries)?;
        }
        run.insert(db)
    }

    /// Replaces runs, given oldest first, with one.
    pub(super) fn merge(db: &Connection, id: i64, runs: &[&Run]) -> Result<()> {
        let merged = Run {
            id,
            level: runs.iter().map(|run| run.level + 1).max().unwrap_or(0),
            segments: runs.iter().flat_map(|run| &run.segments).copied().collect(),
            counts: [0, 1, 2].map(|topic| runs.iter().map(|run| run.counts[topic]).sum()),
        };
        let mut entries = Vec::new();
        for topic in TOPICS {
            let shift = shift(merged.counts[topic as usize], MERGE_ENTRIES);
            for slice in 0..1u64 << (32 - shift) {
                let keys = [slice << shift, ((slice + 1) << shift) - 1].map(|key| key as u32);
                let mut blocks_before = 0;
                for run in runs {
                    run.read(db, topic, keys, |key, block| {
                        if (keys[0]..=keys[1]).contains(&key) {
                            entries.push(entry(key, blocks_before + block));
                        }
                        true
                    })?;
                    blocks_before += run.segments.len() * MAX_BLOCKS;
                }
                // This sort merges what is already in order.
                entries.sort();
                merged.write(db, topic, &entries)?;
                entries.clear();
            }
        }
        runs.iter().try_for_each(|run| Run::delete(db, run.id))?;
        merged.insert(db)
    }

    /// Shows every place of each of these keys, which are sorted.
    pub(super) fn find(
        &self,
        db: &Connection,
        topic: Topic,
        keys: &[u32],
        mut show: impl FnMut(u32, Place),
    ) -> Result<()> {
        if self.counts[topic as usize] == 0 {
            return Ok(());
        }
        for mut keys in keys.chunk_by(|&a, &b| self.page(topic, a) == self.page(topic, b)) {
            self.read(db, topic, [keys[0]; 2], |key, block| {
                while keys.first().is_some_and(|&wanted| wanted < key) {
                    keys = &keys[1..];
                }
                if keys.first() == Some(&key)
                    && let Some(&segment) = self.segments.get(block / MAX_BLOCKS)
                {
                    show(key, Place { segment, block: block % MAX_BLOCKS });
                }
                !keys.is_empty()
            })?;
        }
        Ok(())
    }

    pub(super) fn delete(db: &Connection, id: i64) -> Result<()> {
        execute(db, "DELETE FROM runs WHERE id = ?", [id])?;
        let pages = [id, id + 1].map(|id| first_page(id, Topic::Trace));
        execute(db, "DELETE FROM pages WHERE id >= ? AND id < ?", pages)
    }

    /// Every run, with its ID.
    pub(super) fn load_each(db: &Connection) -> Result<Vec<(i64, Decoded<Run>)>> {
        let mut runs = Vec::new();
        each_blob(db, "SELECT id, data FROM runs ORDER BY id", [], |id, data| {
            runs.push((id, Run::decode(id, data)));
            Ok(())
        })?;
        Ok(runs)
    }

    fn decode(id: i64, mut data: &[u8]) -> Decoded<Run> {
        let input = &mut &*data.packed()?;
        let (level, segments) = (input.at_most(MAX_LEVEL)? as u8, input.list(Take::int)?);
        let mut count = || input.int::<u32>().map(|count| count as usize);
        Ok(Run { id, level, segments, counts: [count()?, count()?, count()?] })
    }

    fn insert(&self, db: &Connection) -> Result<()> {
        let mut out = vec![self.level];
        out.count(self.segments.len());
        self.segments.iter().for_each(|&segment| out.number(segment as u64));
        self.counts.into_iter().for_each(|count| out.count(count));
        let mut packed = Vec::new();
        packed.packed(&out, false);
        execute(db, "INSERT INTO runs VALUES (?, ?)", (self.id, packed))
    }

    #[inline]
    fn page(&self, topic: Topic, key: u32) -> i64 {
        let number = i64::from(key) >> shift(self.counts[topic as usize], PAGE_ENTRIES);
        first_page(self.id, topic) | number
    }

    fn write(&self, db: &Connection, topic: Topic, entries: &[u64]) -> Result<()> {
        let shift = 32 + shift(self.counts[topic as usize], PAGE_ENTRIES);
        let (mut out, mut packed) = (Vec::new(), Vec::new());
        for entries in entries.chunk_by(|a, b| (a ^ b).unbounded_shr(shift) == 0) {
            let mut last = 0;
            for &entry in entries {
                let step = (entry >> 32) - (last >> 32);
                out.number(step);
                out.number(if step == 0 { entry - last } else { (entry as u32).into() });
                last = entry;
            }
            packed.packed(&out, false);
            let page = self.page(topic, (last >> 32) as u32);
            execute(db, "INSERT INTO pages VALUES (?, ?)", (page, &packed))?;
            out.clear();
            packed.clear();
        }
        Ok(())
    }

    /// Shows the entries of the pages from one key's to another's. `false` skips a page's rest.
    fn read(
        &self,
        db: &Connection,
        topic: Topic,
        keys: [u32; 2],
        mut show: impl FnMut(u32, usize) -> bool,
    ) -> Result<()> {
        let mut read_page = |mut input: &[u8]| -> Decoded<()> {
            let (mut key, mut block) = (0u32, 0usize);
            while !input.is_empty() {
                let step = input.int()?;
                key = key.checked_add(step).ok_or(Damaged)?;
                block = if step == 0 { block } else { 0 } + input.int::<u32>()? as usize;
                if !show(key, block) {
                    break;
                }
            }
            Ok(())
        };
        let pages = keys.map(|key| self.page(topic, key));
        let sql = "SELECT id, data FROM pages WHERE id BETWEEN ? AND ?";
        each_blob(db, sql, pages, |_, mut page| Ok(read_page(&page.packed()?)?))
    }
}

#[inline]
fn first_page(run: i64, topic: Topic) -> i64 {
    (run * 4 + topic as i64) << PAGE_BITS
}

/// How many low bits of a key to drop, to cut `count` entries into parts of at most about `size`.
#[inline]
fn shift(count: usize, size: usize) -> u32 {
    32 - count.div_ceil(size).next_power_of_two().ilog2().min(PAGE_BITS)
}
