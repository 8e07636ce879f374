//! Leaves out of a write the spans that are already stored.
//!
//! Nearly all spans are new, and that is proved cheaply: no span in the journal has their IDs, and
//! no segment has a span of their process that ended at that time. Only the rest are compared.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use hashbrown::HashTable;
use spanwire_trace::{SpanId, TraceId};

use super::index::{Topic, trace_key};
use super::segment::{Extent, NEVER, instant, widen};
use super::snapshot::{Place, Snapshot, View, distinct_places, if_readable};
use super::spans::{Detail, Row, Spans};
use crate::repository::{Result, TimeRange};

/// The hashes of the journal's spans. A hash too many costs only a comparison.
#[derive(Default)]
pub(super) struct Seen {
    hashes: HashTable<u64>,
    hasher: RandomState,
    layout: i64,
    entries: usize,
}

/// What equal spans have in common, and different ones hardly ever.
type Key = (TraceId, SpanId, u64, u64);

#[inline]
fn key(row: &Row) -> Key {
    (row.trace, row.span, row.start, row.duration)
}

impl Seen {
    /// Far more than a journal holds. Resent spans add hashes and no entries.
    const MAX_HASHES: usize = 200_000;

    /// Removes the rows that are stored, or that repeat an earlier row.
    pub(super) fn keep_new(&mut self, view: View<'_>, spans: &mut Spans) -> Result<()> {
        self.catch_up(view.snapshot);
        let mut suspects = Suspects::new(spans);
        let seen: Vec<_> = spans.rows.iter().filter(|row| !self.insert(row)).map(key).collect();
        if !seen.is_empty() {
            let seen = HashSet::from_iter(seen);
            suspects.add(|row| seen.contains(&key(row)));
            for entry in &view.snapshot.journal {
                suspects.strike_those_in(&entry.spans);
            }
        }
        suspects.strike_those_in_segments(view)?;
        let mut repeated = suspects.repeated.into_iter();
        spans.rows.retain(|_| repeated.next() == Some(false));
        Ok(())
    }

    /// The rows just checked became the journal's next entry.
    pub(super) fn journaled(&mut self) {
        self.entries += 1;
    }

    fn catch_up(&mut self, snapshot: &Snapshot) {
        if self.layout != snapshot.layout.number || self.hashes.len() > Self::MAX_HASHES {
            self.hashes.clear();
            (self.layout, self.entries) = (snapshot.layout.number, 0);
        }
        for entry in snapshot.journal.iter().skip(self.entries) {
            entry.spans.rows.iter().for_each(|row| _ = self.insert(row));
        }
        self.entries = snapshot.journal.len();
    }

    /// Whether the row's hash is new.
    #[inline]
    fn insert(&mut self, row: &Row) -> bool {
        let hash = self.hasher.hash_one(key(row));
        match self.hashes.entry(hash, |&known| known == hash, |&known| known) {
            hashbrown::hash_table::Entry::Occupied(_) => false,
            hashbrown::hash_table::Entry::Vacant(entry) => {
                entry.insert(hash);
                true
            }
        }
    }
}

/// The rows of a write that may be repeats.
struct Suspects<'a> {
    spans: &'a Spans,
    /// Rows by [`Spans::fingerprint`].
    rows: HashMap<u64, Vec<usize>>,
    keys: HashSet<Key>,
    repeated: Vec<bool>,
}

impl<'a> Suspects<'a> {
    fn new(spans: &'a Spans) -> Self {
        let repeated = vec![false; spans.rows.len()];
        Suspects { spans, rows: HashMap::default(), keys: HashSet::default(), repeated }
    }

    /// Adds rows, and strikes those that repeat an earlier one among them.
    fn add(&mut self, suspect: impl Fn(&Row) -> bool) {
        let (spans, hasher) = (self.spans, self.keys.hasher().clone());
        for (at, row) in spans.rows.iter().enumerate() {
            if self.repeated[at] || !suspect(row) {
                continue;
            }
            self.keys.insert(key(row));
            let alike = self.rows.entry(spans.fingerprint(row, &hasher)).or_default();
            if !alike.contains(&at) {
                let same = |&other: &usize| spans.same(row, spans, &spans.rows[other]);
                self.repeated[at] = alike.iter().any(same);
                alike.extend((!self.repeated[at]).then_some(at));
            }
        }
    }

    fn strike_those_in(&mut self, stored: &Spans) {
        for twin in stored.rows.iter().filter(|row| self.keys.contains(&key(row))) {
            let alike = self.rows.get(&stored.fingerprint(twin, self.keys.hasher()));
            for &at in alike.into_iter().flatten() {
                self.repeated[at] |= self.spans.same(&self.spans.rows[at], stored, twin);
            }
        }
    }

    fn strike_those_in_segments(&mut self, view: View<'_>) -> Result<()> {
        let (segments, overlaps) = overlaps(view, self.spans);
        if segments.is_empty() {
            return Ok(());
        }
        let overlapping = |row: &Row| overlaps[row.origin as usize].contains(row.end());
        let mut traces: Vec<_> =
            self.spans.rows.iter().filter(|row| overlapping(row)).map(|row| row.trace).collect();
        traces.dedup();
        let keys = traces.into_iter().map(trace_key).collect();
        let found = view.find(Topic::Trace, keys, |segment| segments.contains(&segment.id));
        let found = if_readable(found)?.unwrap_or_default();
        if found.is_empty() {
            return Ok(());
        }
        let is_found =
            |row: &Row| found.binary_search_by_key(&trace_key(row.trace), |f| f.0).is_ok();
        self.add(|row| overlapping(row) && is_found(row));
        let mut starts: Vec<_> = self.keys.iter().map(|key| key.2).collect();
        starts.sort_unstable();
        // A long trace has many blocks, of which few are from the same time.
        let has_a_start = |place: &Place| {
            let segment = view.layout().segment(place.segment);
            segment.and_then(|segment| segment.blocks.get(place.block)).is_some_and(|block| {
                let TimeRange { start, end } = block.extent.starts;
                starts.get(starts.partition_point(|&it| it < start)).is_some_and(|&it| it <= end)
            })
        };
        for place in distinct_places(&found).into_iter().filter(has_a_start) {
            let Some(rows) = if_readable(view.spans(place, Detail::Rows))? else { continue };
            if rows.rows.iter().any(|row| self.keys.contains(&key(row)))
                && let Some(stored) = if_readable(view.spans(place, Detail::Values))?
            {
                self.strike_those_in(&stored);
            }
        }
        Ok(())
    }
}

/// The segments in which an origin of these spans has spans that ended at the same times, and
/// those times for each origin.
fn overlaps(view: View<'_>, spans: &Spans) -> (HashSet<i64>, Vec<TimeRange>) {
    let (ends, running) = (ends_by_origin(spans), Extent::of(&spans.rows).running());
    let (mut segments, mut overlaps) = (HashSet::default(), vec![NEVER; ends.len()]);
    for segment in view.layout().segments.iter().filter(|s| s.extent.running().overlaps(running)) {
        for (&(hash, ends), overlap) in ends.iter().zip(&mut overlaps) {
            let from = &segment.origins[segment.origins.partition_point(|known| known.0 < hash)..];
            for (_, stored) in from.iter().take_while(|known| known.0 == hash) {
                if stored.overlaps(ends) {
                    segments.insert(segment.id);
                    widen(overlap, *stored);
                }
            }
        }
    }
    (segments, overlaps)
}

/// Each origin's hash, and when its spans ended.
pub(super) fn ends_by_origin(spans: &Spans) -> Vec<(u64, TimeRange)> {
    let mut ends: Vec<_> = spans.dictionary.origins.iter().map(|o| (o.hash, NEVER)).collect();
    for row in &spans.rows {
        widen(&mut ends[row.origin as usize].1, instant(row.end()));
    }
    ends
}
