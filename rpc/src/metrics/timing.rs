//! One call's way into its method's statistics.

use std::time::Duration;

use spanwire_trace::Context;
use spanwire_trace::transport::Ticks;
use tokio::time::Instant;

use super::Stats;
use crate::conn::Side;
use crate::method::{Kind, Method};
use crate::{Code, Status};

/// A call is very slow at this multiple of its method's 99th percentile, and never below 1 ms.
const SLOW_FACTOR: u64 = 3;
const MIN_SLOW_NANOS: u64 = 1_000_000;

/// Times one call. If it is dropped first, the call counts as cancelled.
pub(crate) struct Timing {
    stats: Option<&'static Stats>,
    start: Ticks,
    /// A stream lasts as long as its users like, so it is never slow.
    unary: bool,
    deadline: Option<Instant>,
}

impl Timing {
    #[inline]
    pub(crate) fn new(method: &Method, side: Side, start: Ticks) -> Self {
        Timing {
            stats: Some(method.stats(side)),
            start,
            unary: method.kind == Kind::Unary,
            deadline: None,
        }
    }

    /// If it is dropped after this, the call counts as having run out of time.
    #[inline]
    pub(crate) fn until(mut self, deadline: Option<Instant>) -> Self {
        self.deadline = deadline;
        self
    }

    /// Counts the call. Returns whether it was very slow for its method.
    #[inline]
    pub(crate) fn end(&mut self, code: Code, at: Ticks, context: &Context) -> bool {
        let Some(stats) = self.stats.take() else { return false };
        let nanos = at.nanos_since(self.start);
        let slow = self.unary
            && nanos >= MIN_SLOW_NANOS
            && stats
                .percentile(99)
                .is_some_and(|usual| Duration::from_nanos(nanos / SLOW_FACTOR) > usual);
        let trace = context.trace_id().filter(|_| context.is_sampled());
        stats.record(code, nanos, at.nanos_since(stats.epoch), trace);
        slow
    }

    pub(crate) fn fail(&mut self, status: Status, context: &Context) -> Status {
        self.end(status.code(), Ticks::now(), context);
        status
    }

    /// Counts a call that was turned away. It has no latency: overload must not look like speed.
    pub(crate) fn refuse(&mut self, code: Code) {
        if let Some(stats) = self.stats.take() {
            stats.count_refusal(code);
        }
    }
}

impl Drop for Timing {
    #[inline]
    fn drop(&mut self) {
        if self.stats.is_some() {
            let late = self.deadline.is_some_and(|deadline| deadline <= Instant::now());
            let code = if late { Code::DeadlineExceeded } else { Code::Cancelled };
            self.end(code, Ticks::now(), &Context::none());
        }
    }
}
