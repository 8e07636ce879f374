//! Counts the distinct traces of a whole fleet, from the lowest keys that each host has seen.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::SECOND;
use super::key::{Key, Keys, rank};

/// Traffic is counted in windows of this length, from the epoch.
pub(super) const WINDOW: u64 = 5 * SECOND;
/// The estimate's standard error is one over the root of this: 6%.
const SIZE: usize = 256;

/// The lowest keys of the traces that were active in each window, ascending.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Traffic(BTreeMap<u64, Keys>);

impl Traffic {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Counts a trace, if its window is recent enough to matter.
    pub(super) fn add(&mut self, window: u64, key: Key, now: u64) {
        if window.abs_diff(now / WINDOW) <= 2 {
            self.insert(window, key);
        }
    }

    /// Takes in those of `other`'s windows that are at most `reach` windows from `now`.
    pub(super) fn merge(&mut self, other: &Traffic, now: u64, reach: u64) {
        self.0.retain(|window, _| window.abs_diff(now / WINDOW) <= reach);
        for (&window, keys) in other.0.iter().filter(|it| it.0.abs_diff(now / WINDOW) <= reach) {
            keys.0.iter().for_each(|&key| self.insert(window, key));
        }
    }

    /// Removes the windows that had ended by `time`.
    pub(super) fn take_ended(&mut self, time: u64) -> Traffic {
        let open = self.0.split_off(&(time / WINDOW));
        Traffic(std::mem::replace(&mut self.0, open))
    }

    /// Traces a second in a window, unless nobody reported any.
    pub(super) fn rate(&self, window: u64) -> Option<f64> {
        let keys = &self.0.get(&window)?.0;
        let estimate = |&last| (SIZE - 1) as f64 / rank(last);
        Some(keys.get(SIZE - 1).map_or(keys.len() as f64, estimate) / (WINDOW / SECOND) as f64)
    }

    fn insert(&mut self, window: u64, key: Key) {
        let keys = &mut self.0.entry(window).or_default().0;
        if keys.get(SIZE - 1).is_none_or(|&last| key < last)
            && let Err(at) = keys.binary_search(&key)
        {
            keys.insert(at, key);
            keys.truncate(SIZE);
        }
    }
}
