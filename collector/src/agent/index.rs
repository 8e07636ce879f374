//! Remembers which blocks of the logs hold the spans that were left out, by their traces.

use std::collections::VecDeque;

use super::cursor::LogId;
use crate::sampling::{Key, SECOND, WANTED_FOR};

/// A part ends at this many bytes, or after this long. The oldest goes when there are too many.
const PART_BYTES: usize = 512 << 10;
const PART_TIME: u64 = 120 * SECOND;
const MAX_PARTS: usize = 64;

/// A log, and the offset of a block in it.
pub(super) type Location = (LogId, u64);

#[derive(Debug, Default)]
pub(super) struct Index {
    parts: VecDeque<Part>,
}

#[derive(Debug, Default)]
struct Part {
    /// Half of a key and an index into `blocks`. A false match costs only the reading of a block.
    entries: Vec<(u32, u32)>,
    is_sorted: bool,
    blocks: Vec<Location>,
    /// When its first and its latest block were added.
    first: u64,
    latest: u64,
}

impl Index {
    pub(super) fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Adds a block that is read at `time`. Its own age does not count, since after an outage other
    /// hosts are as far behind. If there was no room for the oldest, it gives how long those stayed.
    pub(super) fn add(&mut self, block: Location, time: u64, keys: &mut Vec<Key>) -> Option<u64> {
        keys.sort_unstable();
        keys.dedup();
        let has_room = |part: &Part| {
            size_of_val(&*part.entries) + size_of_val(&*part.blocks) < PART_BYTES
                && time < part.first.saturating_add(PART_TIME)
        };
        if !self.parts.back().is_some_and(has_room) {
            if let Some(full) = self.parts.back_mut() {
                full.entries.shrink_to_fit();
                full.blocks.shrink_to_fit();
            }
            self.parts.push_back(Part { first: time, ..Part::default() });
        }
        let part = self.parts.back_mut()?;
        part.entries.extend(keys.iter().map(|&key| (key as u32, part.blocks.len() as u32)));
        part.blocks.push(block);
        (part.latest, part.is_sorted) = (part.latest.max(time), false);

        while self
            .parts
            .pop_front_if(|part| part.latest.saturating_add(WANTED_FOR) < time)
            .is_some()
        {}
        let is_full = self.parts.len() > MAX_PARTS;
        self.parts.pop_front_if(|_| is_full).map(|part| time.saturating_sub(part.latest))
    }

    /// Shows each block that may have spans of each of these traces.
    pub(super) fn find(&mut self, keys: &[Key], mut show: impl FnMut(Location, Key)) {
        for part in self.parts.iter_mut().filter(|_| !keys.is_empty()) {
            if !std::mem::replace(&mut part.is_sorted, true) {
                // This sort is quick where most is sorted already.
                part.entries.sort();
            }
            for &key in keys {
                let from = part.entries.partition_point(|entry| entry.0 < key as u32);
                let found = part.entries[from..].iter().take_while(|entry| entry.0 == key as u32);
                found.for_each(|entry| show(part.blocks[entry.1 as usize], key));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offsets(index: &mut Index, key: Key) -> Vec<u64> {
        let mut found = Vec::new();
        index.find(&[key], |(_, offset), _| found.push(offset));
        found
    }

    #[test]
    fn a_trace_is_found_in_each_of_its_blocks_within_reach() {
        let mut index = Index::default();
        for minute in 0..90 {
            let keys = &mut vec![7, 100 + minute, 7];
            assert_eq!(index.add(((1, 0), minute), minute * 60 * SECOND, keys), None);
            assert_eq!(offsets(&mut index, 100 + minute), [minute]);
        }
        assert_eq!(offsets(&mut index, 7), (28..90).collect::<Vec<_>>());
    }

    #[test]
    fn a_flood_shortens_its_reach_and_not_its_bound() {
        let (mut index, size) = (Index::default(), PART_BYTES as u64 / 8);
        let mut keys: Vec<_> = (0..size).collect();
        let reaches = (0..66).map(|second| index.add(((1, 0), second), second * SECOND, &mut keys));
        assert_eq!(reaches.flatten().collect::<Vec<_>>(), [64 * SECOND; 2]);
        assert_eq!(index.parts.len(), MAX_PARTS);
    }
}
