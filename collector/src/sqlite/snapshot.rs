//! What the store holds at one moment, and how blocks are read from it.

use std::sync::{Arc, Mutex, PoisonError};

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use rusqlite::Connection;
use spanwire_trace::TraceId;

use super::codec::{Damaged, Decoded};
use super::index::{Run, Topic, trace_key};
use super::journal::{self, Entry};
use super::segment::{Contents, Segment};
use super::spans::{Catalog, Detail, Spans};
use crate::repository::Result;

#[derive(Clone, Default)]
pub(super) struct Snapshot {
    pub(super) layout: Arc<Layout>,
    pub(super) journal: Vec<Arc<Entry>>,
}

/// All but the journal. While its number stays the same, the journal only grows.
#[derive(Default)]
pub(super) struct Layout {
    pub(super) number: i64,
    pub(super) max_age_ms: i64,
    pub(super) max_bytes: i64,
    /// By ID, which is the order that they were written in.
    pub(super) segments: Vec<Arc<Segment>>,
    pub(super) runs: Vec<Run>,
}

impl Layout {
    pub(super) fn segment(&self, id: i64) -> Option<&Arc<Segment>> {
        let at = self.segments.binary_search_by_key(&id, |segment| segment.id);
        at.ok().map(|at| &self.segments[at])
    }

    fn load(db: &Connection, before: &Layout) -> Result<Layout> {
        let (number, max_age_ms, max_bytes) =
            db.prepare_cached("SELECT * FROM state")?.query_row([], |row| row.try_into())?;
        let segment = |id| match before.segment(id) {
            Some(known) => Ok(known.clone()),
            None => Segment::load(db, id).map(Arc::new),
        };
        let segments = Segment::ids(db)?.into_iter().map(segment).collect::<Result<_>>()?;
        let runs = Run::load_each(db)?.into_iter().map(|(_, run)| run).collect::<Decoded<_>>()?;
        Ok(Layout { number, max_age_ms, max_bytes, segments, runs })
    }
}

/// A block of a segment, or an entry of the journal. Later places were stored later.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Place {
    pub(super) segment: i64,
    pub(super) block: usize,
}

impl Place {
    pub(super) const JOURNAL: i64 = i64::MAX;
}

/// What a process remembers of the file. All of it can be read again.
pub(super) struct Memory {
    latest: Mutex<Arc<Snapshot>>,
    pub(super) catalog: Catalog,
    contents: Cache<i64, Arc<Contents>, BySize>,
    blocks: Cache<(Place, Detail), Arc<Spans>, BySize>,
}

const CONTENTS_BYTES: u64 = 32 << 20;

#[derive(Clone)]
struct BySize;

impl Weighter<i64, Arc<Contents>> for BySize {
    fn weight(&self, _: &i64, contents: &Arc<Contents>) -> u64 {
        // One that the cache refused would be unpacked again for each of its blocks.
        ((contents.dictionary.size + contents.peaks.len()) as u64).min(CONTENTS_BYTES * 2 / 5)
    }
}

impl Weighter<(Place, Detail), Arc<Spans>> for BySize {
    fn weight(&self, _: &(Place, Detail), spans: &Arc<Spans>) -> u64 {
        // A block keeps its dictionary alive, which a few neighbours are likely to share.
        (spans.size() + spans.dictionary.size / 8) as u64
    }
}

impl Memory {
    pub(super) fn new() -> Memory {
        fn cache<K: Eq + std::hash::Hash, V: Clone>(bytes: u64) -> Cache<K, V, BySize>
        where
            BySize: Weighter<K, V>,
        {
            // So few items make one shard, in which one item can take most of the room.
            Cache::with_weighter(32, bytes, BySize)
        }
        Memory {
            latest: Mutex::default(),
            catalog: Catalog::default(),
            contents: cache(CONTENTS_BYTES),
            blocks: cache(16 << 20),
        }
    }

    /// What `db` sees in its transaction, which has yet to change anything.
    pub(super) fn snapshot(&self, db: &Connection) -> Result<Arc<Snapshot>> {
        let sql = "SELECT layout, (SELECT ifnull(max(id), 0) FROM journal) FROM state";
        let (layout, entries): (i64, usize) =
            db.prepare_cached(sql)?.query_row([], |row| row.try_into())?;
        let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if latest.version() == (layout, entries) {
            return Ok(latest);
        }
        let mut snapshot = if latest.layout.number == layout {
            Snapshot::clone(&latest)
        } else {
            Snapshot { layout: Arc::new(Layout::load(db, &latest.layout)?), journal: Vec::new() }
        };
        if snapshot.layout.number > latest.layout.number {
            // Trickling spans replace the last segment again and again.
            let is_kept = |id| snapshot.layout.segment(id).is_some();
            self.contents.retain(|&id, _| is_kept(id));
            self.blocks.retain(|(place, _), _| is_kept(place.segment));
        }
        snapshot.journal.truncate(entries);
        journal::catch_up(db, &mut snapshot.journal, &self.catalog)?;
        Ok(self.remember(snapshot))
    }

    /// Takes note of a snapshot that has been committed.
    pub(super) fn remember(&self, snapshot: Snapshot) -> Arc<Snapshot> {
        let snapshot = Arc::new(snapshot);
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if snapshot.version() > latest.version() {
            *latest = snapshot.clone();
        }
        snapshot
    }
}

#[cfg(test)]
impl Memory {
    pub(super) fn cached(&self) -> [usize; 2] {
        [self.contents.len(), self.blocks.len()]
    }
}

impl Snapshot {
    fn version(&self) -> (i64, usize) {
        (self.layout.number, self.journal.len())
    }
}

/// A snapshot, with the transaction that holds it still.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub(super) db: &'a Connection,
    pub(super) snapshot: &'a Snapshot,
    pub(super) memory: &'a Memory,
}

impl<'a> View<'a> {
    pub(super) fn layout(self) -> &'a Layout {
        &self.snapshot.layout
    }

    pub(super) fn contents(self, segment: &Segment) -> Result<Arc<Contents>> {
        self.memory.contents.get_or_insert_with(&segment.id, || {
            let bytes = segment.read(self.db, segment.contents.clone())?;
            Ok(Arc::new(Contents::decode(&bytes, &self.memory.catalog)?))
        })
    }

    /// The spans at a place, which are kept at hand for a while.
    pub(super) fn spans(self, place: Place, detail: Detail) -> Result<Arc<Spans>> {
        if place.segment == Place::JOURNAL {
            return self.spans_once(place, detail);
        }
        self.memory.blocks.get_or_insert_with(&(place, detail), || self.spans_once(place, detail))
    }

    /// The spans at a place, for a scan that will not come back to it.
    pub(super) fn spans_once(self, place: Place, detail: Detail) -> Result<Arc<Spans>> {
        if place.segment == Place::JOURNAL {
            return Ok(self.snapshot.journal[place.block].spans.clone());
        }
        let segment = self.layout().segment(place.segment).ok_or(Damaged)?;
        let [start, values, end] = segment.blocks.get(place.block).ok_or(Damaged)?.offsets;
        let end = if detail == Detail::Values { end } else { values };
        let input = &mut &segment.read(self.db, start as usize..end as usize)?[..];
        let mut spans = Spans::read_rows(input, self.contents(segment)?.dictionary.clone())?;
        if detail == Detail::Values {
            spans.read_values(input)?;
        }
        Ok(Arc::new(spans))
    }

    /// The blocks of `wanted` segments that the index has for these keys, sorted by key.
    pub(super) fn find(
        self,
        topic: Topic,
        mut keys: Vec<u32>,
        wanted: impl Fn(&Segment) -> bool,
    ) -> Result<Vec<(u32, Place)>> {
        keys.sort_unstable();
        let wanted = |id| self.layout().segment(id).is_some_and(|segment| wanted(segment));
        let mut found = Vec::new();
        for run in &self.layout().runs {
            if !keys.is_empty() && run.segments.iter().any(|&id| wanted(id)) {
                run.find(self.db, topic, &keys, |key, place| {
                    if wanted(place.segment) {
                        found.push((key, place));
                    }
                })?;
            }
        }
        found.sort_unstable();
        Ok(found)
    }

    /// The places that may have spans of a trace, in order.
    pub(super) fn places_of(self, id: TraceId) -> Result<Vec<Place>> {
        Ok(self.places_among(id, &self.find(Topic::Trace, vec![trace_key(id)], |_| true)?))
    }

    /// As [`places_of`](Self::places_of), from what was found for many traces at once.
    pub(super) fn places_among(self, id: TraceId, found: &[(u32, Place)]) -> Vec<Place> {
        let key = trace_key(id);
        let from = &found[found.partition_point(|found| found.0 < key)..];
        let blocks = from.iter().take_while(|found| found.0 == key).map(|found| found.1);
        let entries = (self.snapshot.journal.iter().enumerate())
            .filter(|(_, entry)| entry.spans.rows_of(id).next().is_some())
            .map(|(block, _)| Place { segment: Place::JOURNAL, block });
        blocks.chain(entries).collect()
    }
}

/// The places among what [`View::find`] found, each once and in order.
pub(super) fn distinct_places(found: &[(u32, Place)]) -> Vec<Place> {
    let mut places: Vec<_> = found.iter().map(|&(_, place)| place).collect();
    places.sort_unstable();
    places.dedup();
    places
}

/// Treats damaged data as absent, so that it cannot stop new spans from being stored.
pub(super) fn if_readable<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(crate::StoreError::Unreadable(_)) => Ok(None),
        other => other.map(Some),
    }
}
