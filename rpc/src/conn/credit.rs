//! Flow control: how much may be sent that the receiver has not taken.
//!
//! A message may start whenever any credit is left, and then spends its whole cost. So a message
//! larger than the window still passes, and a receiver holds at most a window and one message.

use crate::wire::ConnectionError;

/// What a message of this size spends. Empty messages take room too.
#[inline]
pub(super) fn cost(size: usize) -> u64 {
    size as u64 + 32
}

/// The sender's view.
#[derive(Debug)]
pub(super) struct Credit(i64);

impl Credit {
    pub(super) fn new(window: u32) -> Self {
        Credit(window.into())
    }

    #[inline]
    pub(super) fn is_left(&self) -> bool {
        self.0 > 0
    }

    #[inline]
    pub(super) fn spend(&mut self, cost: u64) {
        self.0 -= cost as i64;
    }

    pub(super) fn grant(&mut self, amount: u32) {
        self.0 = self.0.saturating_add(amount.into());
    }
}

/// The receiver's view.
#[derive(Debug)]
pub(super) struct Window {
    size: u32,
    sender: Credit,
    /// Taken by the application and not yet granted again.
    owed: u64,
}

impl Window {
    pub(super) fn new(size: u32) -> Self {
        Window { size, sender: Credit::new(size), owed: 0 }
    }

    #[inline]
    pub(super) fn charge(&mut self, cost: u64) -> Result<(), ConnectionError> {
        if !self.sender.is_left() {
            return Err(ConnectionError::NoCredit);
        }
        self.sender.spend(cost);
        Ok(())
    }

    /// Notes that messages were taken or thrown away. Returns a grant that is worth a frame.
    #[inline]
    pub(super) fn release(&mut self, cost: u64) -> Option<u32> {
        self.owed += cost;
        if self.owed == 0 || (self.owed < u64::from(self.size / 4) && self.sender.is_left()) {
            return None;
        }
        let grant = u32::try_from(self.owed).unwrap_or(u32::MAX);
        self.owed -= u64::from(grant);
        self.sender.grant(grant);
        Some(grant)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn with_any_delays_a_sender_is_never_refused_never_stuck_and_never_far_ahead() {
        for seed in 0..200 {
            let mut rng = SmallRng::seed_from_u64(seed);
            let size = rng.random_range(1..2000);
            let (mut credit, mut window) = (Credit::new(size), Window::new(size));
            let (mut sent, mut held, mut grants) =
                (VecDeque::new(), VecDeque::new(), VecDeque::new());
            for _ in 0..500 {
                match rng.random_range(0..4) {
                    0 if credit.is_left() => {
                        let cost = cost(rng.random_range(0..3000) >> rng.random_range(0..8));
                        credit.spend(cost);
                        sent.push_back(cost);
                    }
                    1 => {
                        held.extend(sent.pop_front().inspect(|&cost| window.charge(cost).unwrap()))
                    }
                    2 => grants.extend(held.pop_front().and_then(|cost| window.release(cost))),
                    _ => credit.grant(grants.pop_front().unwrap_or(0)),
                }
                assert!(held.iter().sum::<u64>() < u64::from(size) + cost(3000));
                assert!(credit.is_left() || sent.len() + held.len() + grants.len() > 0);
            }
        }
    }

    #[test]
    fn a_sender_that_ignores_the_window_is_caught() {
        let mut window = Window::new(100);
        window.charge(100).unwrap();
        std::assert_matches!(window.charge(1), Err(ConnectionError::NoCredit));
    }
}
