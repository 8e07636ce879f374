//! The traces that a follower asks for, until it hears that they are wanted or refused.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::allowance::{BURST, CUT_RATE};
use super::key::{Key, Keys, Recent};
use super::protocol::PAGE_KEYS;
use super::{Reason, SECOND, Tally};

/// A want that was neither refused nor confirmed by then was lost with its collector.
const ASK_AGAIN: u64 = 5 * SECOND;
const MAX_ASKS: u8 = 12;

#[derive(Debug, Default)]
pub(super) struct Wants {
    open: HashMap<Key, Want>,
    /// How many are open for each reason.
    counts: [u32; Reason::ALL.len()],
    missed: Recent<100_000>,
}

#[derive(Debug)]
struct Want {
    reason: Reason,
    asked_at: u64,
    asks: u8,
}

impl Wants {
    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub(super) fn contains(&self, key: Key) -> bool {
        self.open.contains_key(&key)
    }

    /// It holds no more than collectors could admit at once at `rate`, and counts the rest as missed.
    pub(super) fn add(&mut self, reason: Reason, key: Key, rate: u32, tally: &mut Tally, now: u64) {
        let outranked = self.open.get(&key).is_some_and(|want| want.reason <= reason);
        if outranked || reason > Reason::Flagged && self.missed.contains(key) {
            return;
        }
        let room = if reason == Reason::Cut { CUT_RATE } else { rate }.saturating_mul(BURST);
        if self.counts[reason as usize] < room {
            self.close(key);
            self.counts[reason as usize] += 1;
            self.open.insert(key, Want { reason, asked_at: 0, asks: 0 });
        } else if !self.open.contains_key(&key) && self.missed.insert(key, now) {
            tally.miss(reason);
        }
    }

    /// A page of those that it is time to ask for.
    pub(super) fn due(&self, now: u64) -> BTreeMap<Reason, Keys> {
        let mut due = BTreeMap::<_, Keys>::new();
        let open = self.open.iter().filter(|(_, want)| now.abs_diff(want.asked_at) >= ASK_AGAIN);
        for (&key, want) in open.take(PAGE_KEYS) {
            due.entry(want.reason).or_default().0.push(key);
        }
        due
    }

    pub(super) fn asked(&mut self, key: Key, tally: &mut Tally, now: u64) {
        let Some(want) = self.open.get_mut(&key) else { return };
        (want.asked_at, want.asks) = (now, want.asks + 1);
        if want.asks > MAX_ASKS {
            tally.miss(want.reason);
            self.refused(key, now);
        }
    }

    pub(super) fn refused(&mut self, key: Key, now: u64) {
        self.close(key);
        self.missed.insert(key, now);
    }

    pub(super) fn close(&mut self, key: Key) {
        if let Some(want) = self.open.remove(&key) {
            self.counts[want.reason as usize] -= 1;
        }
    }
}
