//! Sets of key hashes.

use std::fmt;
use std::ops::RangeInclusive;

use crate::key_hash;

/// Load is measured, and keys are moved, in buckets of hashes that share this many top bits.
pub(crate) const BUCKET_BITS: u32 = 14;

pub(crate) fn bucket(hash: u64) -> usize {
    (hash >> (64 - BUCKET_BITS)) as usize
}

pub(crate) fn first_hash(bucket: usize) -> u64 {
    (bucket as u64).wrapping_shl(64 - BUCKET_BITS)
}

/// The fraction of the key space in a range.
pub(crate) fn share(range: &RangeInclusive<u64>) -> f64 {
    ((range.end() - range.start()) as f64 + 1.0) / 2f64.powi(64)
}

/// Cuts the key space at `starts`, and gives the pieces in order.
pub(crate) fn pieces(starts: impl Iterator<Item = u64>) -> Vec<RangeInclusive<u64>> {
    let mut starts: Vec<_> = starts.chain([0]).collect();
    starts.sort_unstable();
    starts.dedup();
    let lasts = starts[1..].iter().map(|next| next - 1).chain([u64::MAX]);
    starts.iter().zip(lasts).map(|(&first, last)| first..=last).collect()
}

/// A part of the key space: ranges of [`key_hash`]es.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Slices(Vec<RangeInclusive<u64>>);

impl Slices {
    /// Whether the key is in it.
    pub fn contains(&self, key: impl fmt::Display) -> bool {
        self.contains_hash(key_hash(key))
    }

    /// Whether the key with this hash is in it.
    pub fn contains_hash(&self, hash: u64) -> bool {
        self.reaching(hash).is_some_and(|range| range.contains(&hash))
    }

    /// Its ranges, in order and apart.
    pub fn ranges(&self) -> &[RangeInclusive<u64>] {
        &self.0
    }

    /// The fraction of all keys that is in it.
    pub fn share(&self) -> f64 {
        self.0.iter().map(share).sum()
    }

    /// Adds a range that lies after all others.
    pub(crate) fn push(&mut self, range: RangeInclusive<u64>) {
        match self.0.last_mut() {
            Some(last) if last.end().checked_add(1) == Some(*range.start()) => {
                *last = *last.start()..=*range.end();
            }
            _ => self.0.push(range),
        }
    }

    pub(crate) fn overlaps(&self, other: &Slices) -> bool {
        other.0.iter().any(|it| self.reaching(*it.start()).is_some_and(|r| r.start() <= it.end()))
    }

    pub(crate) fn covers(&self, other: &Slices) -> bool {
        other.0.iter().all(|it| self.reaching(*it.end()).is_some_and(|r| r.start() <= it.start()))
    }

    /// The first range that does not end before `hash`.
    fn reaching(&self, hash: u64) -> Option<&RangeInclusive<u64>> {
        self.0.get(self.0.partition_point(|range| *range.end() < hash))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pair_of_small_sets_compares_as_its_bits_do() {
        let set = |bits: u64| {
            let mut slices = Slices::default();
            (0..7).filter(|n| bits >> n & 1 == 1).for_each(|n| slices.push(n..=n));
            slices
        };
        for (a, b) in (0..128).flat_map(|a| (0..128).map(move |b| (a, b))) {
            assert_eq!(set(a).overlaps(&set(b)), a & b != 0);
            assert_eq!(set(a).covers(&set(b)), a & b == b);
            assert_eq!(set(a).contains_hash(b % 8), a >> (b % 8) & 1 == 1);
        }
    }

    #[test]
    fn pieces_cover_the_key_space() {
        let cut = pieces([u64::MAX, 5, 5].into_iter());
        assert_eq!(cut, [0..=4, 5..=u64::MAX - 1, u64::MAX..=u64::MAX]);
        assert_eq!(cut.iter().map(share).sum::<f64>(), 1.0);
    }
}
