//! The traces that are wanted, as notes in the repository: admits new ones under the cap, and
//! hands each follower those that it lacks.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};

use serde::{Deserialize, Serialize};
use spanwire_trace::transport::random;

use super::allowance::Allowance;
use super::key::{Key, Keys, Recent};
use super::plan::{FRESH, decode, encode};
use super::protocol::{PAGE_KEYS, Place};
use super::{Reason, SECOND, Tally, WANTED_FOR};
use crate::Repository;
use crate::repository::{Note, Result};

const TOPIC: &str = "wanted";
/// The most that are wanted at once. At a high rate, each is wanted for less long.
pub(super) const MAX_WANTED: usize = 1_500_000;
/// A post is handed out at this age, when those before it have nearly always turned up.
const SETTLE: u64 = SECOND;
/// How far back a post may yet turn up. If one does, followers get this stretch again.
const LATE: u64 = 15 * SECOND;
/// The least time between a collector's posts, if they have keys and if they only count.
const SPACING: [u64; 2] = [SECOND / 4, 5 * SECOND];
/// This many fit a note.
const POST_KEYS: usize = 50_000;

#[derive(Debug, Default, Serialize, Deserialize)]
struct Post {
    /// Tells apart posts that are otherwise equal.
    nonce: u32,
    keys: Keys,
    tally: Tally,
}

#[derive(Debug, Default)]
pub(super) struct Feed {
    /// By time, and by the hash of their text.
    posts: BTreeMap<(u64, u32), Post>,
    keys: usize,
    read_at: u64,
    unposted: Post,
    posted_at: u64,
    wanted: Recent<MAX_WANTED>,
    refused: Recent<100_000>,
    allowance: Allowance,
    /// Of all collectors' posts since this one began to read them.
    pub(super) total: Tally,
    began: u64,
}

impl Feed {
    pub(super) fn refresh<R: Repository + ?Sized>(
        &mut self,
        store: &R,
        rate: u32,
        now: u64,
    ) -> Result<()> {
        if now.abs_diff(self.read_at) >= FRESH {
            let oldest = now.saturating_sub(WANTED_FOR);
            let since = self.read_at.min(now).saturating_sub(LATE).max(oldest);
            self.began = if self.began == 0 { now } else { self.began };
            let mut clock = self.allowance.at;
            for note in store.notes(TOPIC, since, usize::MAX)? {
                if !self.posts.contains_key(&place(&note)) {
                    let post: Post = decode(&note)?;
                    // After a start or a pause, this finds the allowance as the others have it.
                    if (clock..now).contains(&note.time) {
                        clock = note.time;
                        self.allowance.advance(rate, clock);
                    }
                    post.tally.rescued.iter().for_each(|(&why, &n)| self.allowance.spend(why, n));
                    self.learn(&note, post, now);
                }
            }
            self.read_at = now;
            while let Some(first) = self.posts.first_entry()
                && (first.key().0 < oldest || self.keys > MAX_WANTED && first.key().0 < since)
            {
                self.keys -= first.remove().keys.0.len();
            }
        }
        self.allowance.advance(rate, now);
        Ok(())
    }

    /// Whether the trace is or will be wanted. One that was refused stays so, unless it is asked
    /// for with a higher rank, so that its other hosts' reports are not counted as more misses.
    pub(super) fn admit(&mut self, reason: Reason, key: Key, rate: u32, now: u64) -> bool {
        if self.wanted.contains(key) {
            return true;
        }
        let is_barred = reason > Reason::Flagged && self.refused.contains(key);
        if is_barred || !self.allowance.permits(reason, rate) {
            if self.refused.insert(key, now) {
                self.unposted.tally.miss(reason);
            }
            return false;
        }
        // With no room, the follower hears nothing and asks again.
        if self.unposted.keys.0.len() < POST_KEYS {
            self.allowance.spend(reason, 1);
            self.wanted.insert(key, now);
            self.unposted.keys.0.push(key);
            *self.unposted.tally.rescued.entry(reason).or_default() += 1;
        }
        true
    }

    pub(super) fn count(&mut self, tally: &Tally) {
        // Only what was admitted here may draw on the allowance.
        self.unposted.tally.add(&Tally { rescued: BTreeMap::new(), ..tally.clone() });
    }

    /// Posts what has been gathered, if that is due or `at_once`. What a crash loses before then,
    /// followers ask for again.
    pub(super) fn post<R: Repository + ?Sized>(
        &mut self,
        store: &R,
        (rate, at_once): (u32, bool),
        now: u64,
    ) -> Result<()> {
        let spacing = SPACING[usize::from(self.unposted.keys.0.is_empty() && !at_once)];
        if now.abs_diff(self.posted_at) < spacing || self.unposted.tally == Tally::default() {
            return Ok(());
        }
        let life = WANTED_FOR.min(MAX_WANTED as u64 * SECOND / u64::from(rate.max(1)));
        self.unposted.nonce = random() as u32;
        let note = encode(TOPIC, &self.unposted, now, now + life);
        store.post_notes(std::slice::from_ref(&note))?;
        let post = std::mem::take(&mut self.unposted);
        self.learn(&note, post, now);
        self.posted_at = now;
        Ok(())
    }

    /// The keys that a follower at `place` lacks, and whether there are more. It moves `place`.
    pub(super) fn follow(&self, place: &mut Place) -> (Keys, bool) {
        let settled = self.read_at.saturating_sub(SETTLE);
        if (settled..settled + LATE).contains(&place.wanted) {
            // It last asked a collector that is a moment ahead.
            return (Keys::default(), false);
        }
        let is_whole = place.wanted < settled && self.digest(place.wanted) == place.digest;
        let after = place.wanted.min(settled).saturating_sub(if is_whole { 0 } else { LATE });
        let (mut keys, mut reached, mut more) = (Vec::new(), after, false);
        for (&(time, _), post) in self.between(after, settled) {
            more = time > reached && !keys.is_empty() && keys.len() + post.keys.0.len() > PAGE_KEYS;
            if more {
                break;
            }
            keys.extend(&post.keys.0);
            reached = time;
        }
        place.wanted = if more { reached } else { settled };
        place.digest = self.digest(place.wanted);
        (Keys(keys), more)
    }

    /// The sum of all collectors' posts since `time`.
    pub(super) fn tally_since(&self, time: u64) -> Tally {
        let mut sum = Tally::default();
        self.posts.range((time, 0)..).for_each(|(_, post)| sum.add(&post.tally));
        sum
    }

    fn learn(&mut self, note: &Note, post: Post, now: u64) {
        if note.time >= self.began {
            self.total.add(&post.tally);
        }
        post.keys.0.iter().for_each(|&key| _ = self.wanted.insert(key, now));
        self.keys += post.keys.0.len();
        self.posts.insert(place(note), post);
    }

    fn digest(&self, time: u64) -> u32 {
        let posts = self.between(time.saturating_sub(LATE), time);
        let with_keys = posts.filter(|(_, post)| !post.keys.0.is_empty());
        with_keys.fold(0, |digest, (&(_, hash), _)| digest.wrapping_add(hash))
    }

    fn between(&self, after: u64, until: u64) -> impl Iterator<Item = (&(u64, u32), &Post)> {
        self.posts.range((Excluded((after, u32::MAX)), Included((until, u32::MAX))))
    }
}

fn place(note: &Note) -> (u64, u32) {
    (note.time, xxhash_rust::xxh3::xxh3_64(note.text.as_bytes()) as u32)
}
