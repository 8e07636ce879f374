//! Learns how long each method's roots take, and picks out the slow ones.

use std::hash::BuildHasher;
use std::mem;

use foldhash::HashMap;
use spanwire_trace::SpanKind;

use super::{Key, SECOND};
use crate::repository::Stats;

/// A root is slow at this multiple of its method's 90th percentile. A higher percentile would take
/// longer to learn, and the slow roots themselves would set it.
const FACTOR: u64 = 3;
/// Nothing this quick is slow.
const FLOOR: u64 = SECOND / 1000;
/// Nothing is judged by fewer roots than the first, and nothing is cleared by fewer than the second.
const ENOUGH: [u64; 2] = [10, 50];
/// A method is judged by its last one to two periods of this length, or longer if it is rare.
const PERIOD: u64 = 300 * SECOND;
const MAX_METHODS: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Slow {
    /// By the hash of their service, name and kind.
    methods: HashMap<u64, Method>,
    /// Those that have seen roots since the last verdict.
    touched: Vec<u64>,
}

#[derive(Debug, Default)]
struct Method {
    current: Stats,
    earlier: Stats,
    since: u64,
    seen_at: u64,
    is_touched: bool,
    /// Roots that await a verdict, with their durations.
    suspects: Vec<(Key, u64)>,
}

impl Slow {
    /// Learns from a root. If it has a `key`, it is also to be judged.
    pub(super) fn see(
        &mut self,
        method: (&str, &str, SpanKind),
        duration: u64,
        key: Option<Key>,
        now: u64,
    ) {
        let id = self.methods.hasher().hash_one(method);
        if self.methods.len() >= MAX_METHODS && !self.methods.contains_key(&id) {
            self.make_room();
        }
        let method =
            self.methods.entry(id).or_insert_with(|| Method { since: now, ..<_>::default() });
        method.current.record(duration, false, 1.0);
        method.suspects.extend(key.filter(|_| duration > FLOOR).map(|key| (key, duration)));
        method.seen_at = now;
        if !mem::replace(&mut method.is_touched, true) {
            self.touched.push(id);
        }
    }

    /// The slow ones among the roots seen so far. Judging a batch after learning from it makes the
    /// first verdicts as good as the later ones.
    pub(super) fn verdict(&mut self, now: u64) -> Vec<Key> {
        let mut slow = Vec::new();
        for id in self.touched.drain(..) {
            let Some(method) = self.methods.get_mut(&id) else { continue };
            method.is_touched = false;
            let mut all = method.earlier.clone();
            all.merge(&method.current);
            let count = all.count() as u64;
            if let Some(usual) = all.quantile(0.9).filter(|_| count >= ENOUGH[0]) {
                let is_slow = |suspect: &mut (_, u64)| suspect.1 > usual.saturating_mul(FACTOR);
                slow.extend(method.suspects.extract_if(.., is_slow).map(|(key, _)| key));
            }
            if count >= ENOUGH[1] {
                method.suspects = Vec::new();
            }
            if now.abs_diff(method.since) > PERIOD && method.current.count() as u64 >= ENOUGH[1] {
                (method.earlier, method.since) = (mem::take(&mut method.current), now);
            }
        }
        slow
    }

    /// Forgets a quarter of the methods: those with too few roots to judge by, and then the stalest.
    fn make_room(&mut self) {
        let worth = |method: &Method| {
            (method.earlier.count() + method.current.count() >= ENOUGH[0] as f64, method.seen_at)
        };
        let mut ranked: Vec<_> = self.methods.iter().map(|(&id, it)| (worth(it), id)).collect();
        ranked.sort_unstable();
        ranked[..MAX_METHODS / 4].iter().for_each(|(_, id)| _ = self.methods.remove(id));
        self.touched.retain(|id| self.methods.contains_key(id));
    }
}
