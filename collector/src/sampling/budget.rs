//! Finds the ratio that keeps a budget of traces a second, from the traffic that all collectors hear of.

use super::SECOND;
use super::plan::{decode, encode};
use super::setting::MIN_RATIO;
use super::sketch::{Traffic, WINDOW};
use crate::Repository;
use crate::repository::Result;

const TOPIC: &str = "traffic";
/// How many windows are averaged.
const MEMORY: u64 = 6;
/// The ratio stays while it is within this factor of the right one.
const TOLERANCE: f64 = 1.25;

#[derive(Debug, Default)]
pub(super) struct Budget {
    unposted: Traffic,
    posted_at: u64,
    /// The last window that the ratio was checked against.
    checked: u64,
}

impl Budget {
    pub(super) fn hear<R: Repository + ?Sized>(
        &mut self,
        store: &R,
        traffic: &Traffic,
        now: u64,
    ) -> Result<()> {
        self.unposted.merge(traffic, now, 3);
        if !self.unposted.is_empty() && now.abs_diff(self.posted_at) >= SECOND / 2 {
            store.post_notes(&[encode(TOPIC, &self.unposted, now, now + 120 * SECOND)])?;
            (self.unposted, self.posted_at) = (Traffic::default(), now);
        }
        Ok(())
    }

    /// A better ratio than `ratio`, if there is one, for a budget that has applied `since` then.
    pub(super) fn adjust<R: Repository + ?Sized>(
        &mut self,
        store: &R,
        (budget, since): (f64, u64),
        ratio: f64,
        now: u64,
    ) -> Result<Option<f64>> {
        // A window's reports are in by the end of the next.
        let last = (now / WINDOW).saturating_sub(2);
        if std::mem::replace(&mut self.checked, last) == last {
            return Ok(None);
        }
        let first = last.saturating_sub(MEMORY - 1).max(since / WINDOW);
        let mut traffic = Traffic::default();
        for note in store.notes(TOPIC, first * WINDOW, usize::MAX)? {
            traffic.merge(&decode(&note)?, now, MEMORY + 2);
        }
        let rates: Vec<_> = (first..=last).rev().filter_map(|at| traffic.rate(at)).collect();
        let Some(latest) = rates.first() else { return Ok(None) };
        let mean = |rates: &[f64]| rates.iter().sum::<f64>() / rates.len() as f64;
        // It follows a rise at once and a fall slowly, as after an outage only some agents report.
        let rate = mean(&rates).max(mean(&rates[..rates.len().min(2)])).max(latest / TOLERANCE);
        let right = two_digits((budget / rate).clamp(MIN_RATIO, 1.0));
        let is_off =
            (right / ratio).max(ratio / right) > TOLERANCE || (right == 1.0 && ratio < 1.0);
        Ok(is_off.then_some(right))
    }
}

fn two_digits(ratio: f64) -> f64 {
    format!("{ratio:.1e}").parse().unwrap_or(ratio)
}
