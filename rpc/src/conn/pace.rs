//! When a driver writes, wakes calls and sleeps, so that both ends of a busy connection have work.
//! It does no I/O and reads no clock.

use super::{Mux, Side};

/// A client waits for a write of this many requests, while it has that many calls.
const FULL_REQUESTS: usize = 32;
/// A server writes after this many replies or bytes, so that the client works on them while the
/// server goes on.
pub(crate) const FULL_REPLIES: usize = 16;
pub(crate) const FULL_BYTES: usize = 64 * 1024;

/// Whether there is so little to write, with other calls under way, that it pays to wait for more.
#[inline]
pub(super) fn may_grow(mux: &Mux) -> bool {
    let batch = mux.out.messages();
    let small = match mux.side {
        Side::Client => batch < mux.calls().min(FULL_REQUESTS),
        // A server's calls leave the table as they reply. A stream may stay silent for ever.
        Side::Server => batch < FULL_REPLIES && mux.out.len() < FULL_BYTES && mux.unary > 0,
    };
    small && batch > 0 && mux.sendable.is_empty()
}

/// How many of the `waiting` tasks to wake at a time. What they send goes out before the next are woken, or all
/// calls would move as one convoy, with each end idle while the other works.
#[inline]
pub(super) fn wake_turn(mux: &Mux, waiting: usize) -> usize {
    FULL_REQUESTS.max(mux.calls().max(waiting) / 8)
}
