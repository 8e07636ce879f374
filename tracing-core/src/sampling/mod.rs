//! Decides which traces are recorded, and how many traces each of them stands for.

mod adaptive;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use self::adaptive::Adaptive;
use crate::clock::{self, Ticks};
use crate::random::random;
use crate::settings::SETTINGS;

/// The least that callers may have this process record, in calls a second.
const CALLER_RATE: f64 = 100_000.0;
/// Callers may have this many calls recorded for each trace that this process may start.
const CALLS_PER_TRACE: f64 = 100.0;
/// How many unsampled calls a second are kept because they failed or were slow.
const EXCEPTIONS_PER_SECOND: u64 = 100;

pub(crate) static SAMPLER: LazyLock<Sampler> =
    LazyLock::new(|| Sampler::new(SETTINGS.policy, clock::rate().ticks_per_second()));

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Policy {
    Off,
    All,
    /// This share of traces.
    Ratio(f64),
    /// About this many traces a second.
    Rate(f64),
}

pub(crate) struct Sampler {
    off: bool,
    roots: Roots,
    /// The bound on what callers ask for, if there is one.
    callers: Option<Box<Adaptive>>,
    /// The current second above the low byte, and the exceptions made during it in that byte.
    exceptions: AtomicU64,
    ticks_per_second: u64,
}

enum Roots {
    Weight(f32),
    Adaptive(Box<Adaptive>),
}

impl Sampler {
    fn new(policy: Policy, ticks_per_second: f64) -> Sampler {
        let adaptive = |rate| Box::new(Adaptive::new(rate, ticks_per_second, Ticks::now()));
        let (roots, caller_rate) = match policy {
            Policy::Off => (Roots::Weight(f32::INFINITY), None),
            Policy::All => (Roots::Weight(1.0), None),
            Policy::Ratio(ratio) => (Roots::Weight(ratio.recip() as f32), Some(CALLER_RATE)),
            Policy::Rate(rate) => {
                (Roots::Adaptive(adaptive(rate)), Some(CALLER_RATE.max(CALLS_PER_TRACE * rate)))
            }
        };
        Sampler {
            off: policy == Policy::Off,
            roots,
            callers: caller_rate.map(adaptive),
            exceptions: AtomicU64::new(0),
            ticks_per_second: (ticks_per_second as u64).max(1),
        }
    }

    #[inline]
    pub(crate) fn is_off(&self) -> bool {
        self.off
    }

    /// The weight of a new trace whose ID ends in `id`, if it is sampled.
    #[inline]
    pub(crate) fn root(&self, name: &str, id: u64) -> Option<f32> {
        match &self.roots {
            Roots::Weight(1.0) => Some(1.0),
            Roots::Weight(weight) => wins(id, *weight).then_some(*weight),
            Roots::Adaptive(adaptive) => adaptive.sample(name, id, Ticks::now()),
        }
    }

    /// The weight of a call that its caller sampled with `weight`, if it is recorded here.
    #[inline]
    pub(crate) fn caller(&self, name: &str, weight: f32) -> Option<f32> {
        let Some(bound) = &self.callers else { return Some(weight) };
        // A coin of our own: the caller chose the trace ID, and has used it for one decision.
        bound.sample(name, random(), Ticks::now()).map(|thinning| weight * thinning)
    }

    /// Whether one more unsampled call may be kept.
    pub(crate) fn make_exception(&self, now: Ticks) -> bool {
        let second = now.0 / self.ticks_per_second;
        let take = |state: u64| match (state >> 8, state & 0xff) {
            // A thread that is a moment behind must not start its second afresh.
            (current, made) if current == second || current == second + 1 => {
                (made < EXCEPTIONS_PER_SECOND).then_some(state + 1)
            }
            _ => Some(second << 8 | 1),
        };
        self.exceptions.try_update(Relaxed, Relaxed, take).is_ok()
    }
}

/// True for one `coin` in `weight`. Like OpenTelemetry's consistent sampling, it keeps the highest
/// values of the low 56 bits, so a trace kept at one ratio is kept at every greater one.
#[inline]
fn wins(coin: u64, weight: f32) -> bool {
    const RANGE: i64 = 1 << 56;
    let rank = RANGE - (coin as i64 & (RANGE - 1));
    rank as f64 * f64::from(weight) <= RANGE as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_keeps_the_ids_from_the_opentelemetry_threshold_up() {
        let quarter = Sampler::new(Policy::Ratio(0.25), 1e9);
        assert_eq!(quarter.root("a", 0x00c0_0000_0000_0000), Some(4.0));
        assert_eq!(quarter.root("a", 0xffbf_ffff_ffff_ff00), None);
        assert_eq!(Sampler::new(Policy::All, 1e9).root("a", 0), Some(1.0));
        assert_eq!(Sampler::new(Policy::Ratio(0.0), 1e9).root("a", u64::MAX), None);
    }

    #[test]
    fn a_hundred_exceptions_are_made_each_second() {
        let sampler = Sampler::new(Policy::Ratio(0.0), 1000.0);
        let made = |now| (0..500).filter(|_| sampler.make_exception(Ticks(now))).count();
        assert_eq!([5000, 5999, 6000, 5999, 9000].map(made), [100, 0, 100, 0, 100]);
    }

    #[test]
    fn callers_are_thinned_past_the_bound_unless_everything_is_sampled() {
        // A clock this fast puts the whole test inside one second.
        let weights = |policy| {
            let sampler = Sampler::new(policy, 1e13);
            (0..150_000).filter_map(|_| sampler.caller("a", 2.0)).collect::<Vec<_>>()
        };
        assert_eq!(weights(Policy::All), vec![2.0; 150_000]);
        let bounded = weights(Policy::Rate(10.0));
        assert_eq!(bounded[..100_000], vec![2.0; 100_000]);
        assert!(bounded.len() < 110_000 && bounded[100_000..].iter().all(|&weight| weight > 2.0));
    }
}
