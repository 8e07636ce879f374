//! Decides when a busy connection's thread stays awake for the peer's next bytes. It reads no clock.
//!
//! Going to sleep and being woken can cost both ends more CPU time than a short wait does, above
//! all in a virtual machine. So a driver that has just sent many messages keeps looking for a
//! moment, but only while nearly all such waits end in time.

/// A wait is worth its time only when this many calls share it.
const MIN_MESSAGES: usize = 8;
/// The longest wait for each of them, and in all.
const NANOS_PER_MESSAGE: u64 = 2_000;
const MAX_NANOS: u64 = 50_000;
/// A wait in vain adds this to the doubt, and one that ends in time takes 1 off.
const MISS: u32 = 8;
/// At this doubt, one chance in 256 is taken.
const MAX_DOUBT: u32 = 8 * MISS;

pub(super) struct Vigil {
    until: Option<u64>,
    doubt: u32,
    /// How many chances to let pass.
    rest: u32,
}

impl Vigil {
    pub(super) fn new() -> Self {
        Vigil { until: None, doubt: MAX_DOUBT / 2, rest: 16 }
    }

    /// Whether to look again at once, after a pass that `heard` bytes or not, and `sent` messages.
    #[inline]
    pub(super) fn keep(&mut self, heard: bool, sent: usize, clock: impl FnOnce() -> u64) -> bool {
        let chance = sent >= MIN_MESSAGES;
        if self.until.is_none() && (!chance || self.rest > 0) {
            self.rest -= u32::from(chance);
            return false;
        }
        let now = clock();
        if self.until.take_if(|until| *until < now).is_some() {
            self.doubt = (self.doubt + MISS).min(MAX_DOUBT);
            self.rest = 1 << (self.doubt / MISS);
            return false;
        }
        if self.until.take_if(|_| heard).is_some() {
            self.doubt = self.doubt.saturating_sub(1);
        }
        if chance {
            self.until = Some(now + MAX_NANOS.min(sent as u64 * NANOS_PER_MESSAGE));
        }
        self.until.is_some()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// The share of the time spent awake, when so many messages come and go with these gaps in µs.
    fn awake(messages: usize, gaps: impl Iterator<Item = u64>) -> f64 {
        let (mut vigil, mut now, mut awake) = (Vigil::new(), 0, 0);
        for gap in gaps.take(20_000) {
            let sent = |n| if n == 0 { messages } else { 0 };
            let looks = (0..gap).take_while(|&n| vigil.keep(n == 0, sent(n), || (now + n) * 1000));
            awake += looks.count();
            now += gap;
        }
        awake as f64 / now as f64
    }

    #[test]
    fn a_tight_exchange_keeps_the_thread_awake_despite_a_hiccup_now_and_then() {
        assert!(awake(16, (0..).map(|n| if n % 100 == 0 { 60 } else { 20 })) > 0.95);
    }

    #[test]
    fn a_few_calls_at_a_time_never_keep_it_awake() {
        assert_eq!(awake(MIN_MESSAGES - 1, std::iter::repeat(20)), 0.0);
    }

    #[test]
    fn any_other_traffic_costs_about_a_hundredth_of_a_core_at_most() {
        let mut rng = SmallRng::seed_from_u64(1);
        assert!(awake(32, std::iter::repeat(51)) < 0.005);
        assert!(awake(8, std::iter::repeat(17)) < 0.005);
        for mean in [50.0, 200.0, 10_000.0] {
            let random = std::iter::repeat_with(|| 1 + (-rng.random::<f64>().ln() * mean) as u64);
            assert!(awake(32, random) < 0.012, "{mean}");
        }
    }
}
