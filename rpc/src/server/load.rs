//! How busy a server is, and when a call is not worth starting.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use crate::conn::SLICE_NANOS;

/// A queue that is shorter than this is a burst, not overload.
const HARMLESS_WAIT: Duration = Duration::from_millis(10);

/// The calls and bytes on all connections. Each reports once per batch, not once per call.
#[derive(Default)]
pub(super) struct Load {
    pub(super) calls: Total,
    pub(super) bytes: Total,
}

#[derive(Default)]
pub(super) struct Total(AtomicUsize);

impl Total {
    /// Changes one connection's `share` to `now`.
    #[inline]
    pub(super) fn report(&self, share: &mut usize, now: usize) {
        if now != *share {
            self.0.fetch_add(now.wrapping_sub(std::mem::replace(share, now)), Relaxed);
        }
    }

    /// What the other connections leave of `limit`.
    #[inline]
    pub(super) fn left_of(&self, limit: usize, share: usize) -> usize {
        limit.saturating_sub(self.0.load(Relaxed).saturating_sub(share))
    }
}

/// What a method's handler does at its first poll.
pub(super) struct Cost {
    /// A moving average of how long it holds its thread.
    nanos: AtomicU64,
    /// Whether it had to wait, the last time.
    waits: AtomicBool,
}

impl Cost {
    /// Differences below this do not matter, and ignoring them spares a shared cache line.
    const FLOOR: u64 = 1000;

    /// Slow until shown to be quick.
    pub(super) fn new() -> Self {
        Cost { nanos: AtomicU64::new(SLICE_NANOS), waits: AtomicBool::new(false) }
    }

    #[inline]
    pub(super) fn nanos(&self) -> u64 {
        self.nanos.load(Relaxed)
    }

    #[inline]
    pub(super) fn waits(&self) -> bool {
        self.waits.load(Relaxed)
    }

    #[inline]
    pub(super) fn observe(&self, nanos: u64, waits: bool) {
        if waits != self.waits() {
            self.waits.store(waits, Relaxed);
        }
        let old = self.nanos();
        // Clamped, so that one stall or one preemption does not relabel the method.
        let sample = nanos.clamp(Cost::FLOOR, old * 8);
        if sample.abs_diff(old) > Cost::FLOOR {
            self.nanos.store((old * 7 + sample) / 8, Relaxed);
        }
    }
}

/// The state of a queue of calls.
#[derive(Default)]
pub(super) struct Backlog {
    pub(super) calls: usize,
    /// How long the first of them has waited.
    pub(super) standing: Duration,
    /// How long a new call is expected to wait.
    pub(super) wait: Duration,
}

impl Backlog {
    /// Whether a call would spend over half of its time in the queue. Refusing it then keeps the
    /// queue short enough for the calls in it to finish in time.
    #[inline]
    pub(super) fn is_too_long_for(&self, timeout: Option<Duration>) -> bool {
        // The estimate is a guess for a method that has seldom run, so it needs a queue that stands.
        self.standing.min(self.wait) > HARMLESS_WAIT
            && timeout.is_some_and(|timeout| self.wait > timeout / 2)
    }
}

/// Whether a call that has waited this long can no longer finish in time.
#[inline]
pub(super) fn is_too_late(waited: Duration, timeout: Duration, cost: Duration) -> bool {
    let left = timeout.saturating_sub(waited);
    // The cost is only an estimate, so it counts only when the queue has taken most of the time.
    left.is_zero() || (left < waited && left < cost)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn a_cost_follows_its_handler_but_not_one_stall() {
        let cost = Cost::new();
        (0..100).for_each(|_| cost.observe(300, false));
        cost.observe(5_000_000_000, false);
        assert!(cost.nanos() < 4000, "{}", cost.nanos());
        (0..8).for_each(|_| cost.observe(1_000_000, false));
        assert!(cost.nanos() >= SLICE_NANOS);
    }

    #[test]
    fn calls_are_shed_only_when_the_queue_threatens_their_deadline() {
        let would_wait_too_long =
            |wait, timeout| Backlog { calls: 9, standing: MS * 20, wait }.is_too_long_for(timeout);
        let burst = Backlog { calls: 9000, standing: MS, wait: MS * 450 };
        assert!(!burst.is_too_long_for(Some(MS * 100)));
        assert!(would_wait_too_long(MS * 51, Some(MS * 100)));
        assert!(!would_wait_too_long(MS * 49, Some(MS * 100)));
        assert!(!would_wait_too_long(MS * 9, Some(MS)));
        assert!(!would_wait_too_long(MS * 9999, None));
        assert!(is_too_late(MS * 100, MS * 100, Duration::ZERO));
        assert!(is_too_late(MS * 99, MS * 100, MS * 2));
        assert!(!is_too_late(MS, MS * 100, MS * 500));
    }
}
