//! The sample's ratio at every time, past and soon to come.
//!
//! A span's weight depends only on the span and on this, which never changes for a time that has
//! come. So a span that is sent again, by any agent at any time, is equal in every field.

use serde::{Deserialize, Serialize};

use super::SECOND;
use super::key::{Key, rank};

/// A trace that is active this close to a change may go on across it: on a host whose clock
/// differs, or in work that it handed off.
const MARGIN: u64 = SECOND;

/// The ratio of the spans that start from some time on.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Step {
    pub(super) from: u64,
    pub(super) ratio: f64,
}

/// Steps in order, each of which changes the ratio. Before the first, it is 1.
#[derive(Debug, Default)]
pub(super) struct Schedule(Vec<Step>);

impl Schedule {
    /// Replaces the steps from `time` on.
    pub(super) fn replace_from(&mut self, time: u64, steps: impl IntoIterator<Item = Step>) {
        self.0.truncate(self.index(time));
        for step in steps {
            self.0.pop_if(|last| last.from >= step.from);
            if step.ratio != self.ratio_before(self.0.len()) {
                self.0.push(step);
            }
        }
    }

    pub(super) fn steps_from(&self, time: u64) -> &[Step] {
        &self.0[self.index(time)..]
    }

    pub(super) fn ratio_at(&self, time: u64) -> f64 {
        self.ratio_before(self.0.partition_point(|step| step.from <= time))
    }

    /// The weight of a span that was recorded with `weight`, if it is in the sample.
    pub(super) fn weigh(&self, key: Key, start: u64, weight: f32) -> Option<f32> {
        let ratio = self.ratio_at(start);
        (rank(key) < ratio).then(|| ((f64::from(weight) / ratio) as f32).min(f32::MAX))
    }

    /// Whether a change may cut this span's trace into one part that is sampled and one that is not.
    pub(super) fn may_cut(&self, key: Key, start: u64, end: u64) -> bool {
        let (first, rank) = (self.index(start.saturating_sub(MARGIN)), rank(key));
        let near =
            self.0[first..].iter().take_while(|step| step.from <= end.saturating_add(MARGIN));
        near.zip(first..).any(|(step, at)| {
            match (rank < self.ratio_before(at), rank < step.ratio) {
                (true, false) => start < step.from,
                (false, true) => end >= step.from,
                _ => false,
            }
        })
    }

    /// Whether all spans between these times are kept as they are, and no change is near.
    pub(super) fn keeps_all(&self, start: u64, end: u64) -> bool {
        let first = self.index(start.saturating_sub(MARGIN));
        self.ratio_before(first) == 1.0
            && self.0.get(first).is_none_or(|next| next.from > end.saturating_add(MARGIN))
    }

    fn index(&self, time: u64) -> usize {
        self.0.partition_point(|step| step.from < time)
    }

    fn ratio_before(&self, index: usize) -> f64 {
        index.checked_sub(1).map_or(1.0, |index| self.0[index].ratio)
    }
}
