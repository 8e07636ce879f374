//! The cap on the rate of rescued traces: a token bucket that every collector's posts draw on.

use super::{Reason, SECOND};

/// This many seconds' worth can be saved up, as for a host that returns with a backlog.
pub(super) const BURST: u32 = 60;
/// Traces that a change of ratio cuts have an allowance of their own, at this rate.
pub(super) const CUT_RATE: u32 = 2000;

/// How much has been spent and is yet to be earned back, of each allowance.
#[derive(Debug, Default)]
pub(super) struct Allowance {
    spent: [f64; 2],
    pub(super) at: u64,
}

impl Allowance {
    /// Earns back what `rate` gives until `now`.
    pub(super) fn advance(&mut self, rate: u32, now: u64) {
        let seconds = now.saturating_sub(self.at) as f64 / SECOND as f64;
        for (spent, rate) in self.spent.iter_mut().zip([rate, CUT_RATE].map(f64::from)) {
            // Collectors that spend at the same moment overdraw it, which is paid off within reason.
            *spent = (*spent - seconds * rate).clamp(0.0, 5.0 * rate * f64::from(BURST));
        }
        self.at = now;
    }

    /// A flood for one reason leaves something for those that outrank it.
    pub(super) fn permits(&self, reason: Reason, rate: u32) -> bool {
        let (rate, share) = match reason {
            Reason::Cut => (CUT_RATE, 1.0),
            Reason::Flagged => (rate, 1.0),
            Reason::Failed | Reason::Slow => (rate, 0.9),
            Reason::Unrecorded => (rate, 0.25),
        };
        self.spent[usize::from(reason == Reason::Cut)] + 1.0 <= f64::from(rate * BURST) * share
    }

    pub(super) fn spend(&mut self, reason: Reason, traces: u64) {
        self.spent[usize::from(reason == Reason::Cut)] += traces as f64;
    }
}
