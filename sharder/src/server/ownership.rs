//! A server's hold on one key, as an application and a cache see it.

use std::fmt;

use super::meter::Running;
use super::{Inner, Shard};

/// One unbroken hold on a key.
#[derive(Debug, Clone)]
pub struct Ownership {
    shard: Shard,
    hash: u64,
    tenure: Tenure,
}

impl Ownership {
    pub(super) fn of(shard: &Shard, hash: u64) -> Option<Self> {
        let view = shard.0.view.load();
        let held = view.held(hash).filter(|held| held.arriving().is_none())?;
        Some(Ownership { shard: shard.clone(), hash, tenure: held.tenure })
    }

    /// Whether the server has held the key ever since, as far as it has heard. Once false, it stays
    /// false, even if the key returns. It is no lock: news of a move can be late.
    pub fn is_unbroken(&self) -> bool {
        self.shard.0.tenure(self.hash) == Some(self.tenure)
    }

    /// Makes a hand-over of the key wait for the guard, as it does for a running call, so that what
    /// a task or a reply stream writes meanwhile goes with it. `None` if the hold is broken.
    pub fn pin(&self) -> Option<Pinned<'_>> {
        // In this order, as for a call: a hand-over changes the view and then looks for guards.
        let running = self.shard.0.meter.run(self.hash);
        self.is_unbroken().then_some(Pinned { _running: running })
    }

    /// Whether other servers hold the key too.
    pub fn is_replicated(&self) -> bool {
        self.tenure.replicated
    }
}

/// The guard of [`Ownership::pin`]. A hand-over that outwaits its limit leaves the keys cold.
#[must_use]
pub struct Pinned<'a> {
    _running: Running<'a>,
}

impl fmt::Debug for Pinned<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pinned").finish_non_exhaustive()
    }
}

/// Tells one hold on a key from the next.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Tenure {
    /// The generation at which this server learned of it.
    pub(super) began: u64,
    pub(crate) replicated: bool,
}

impl Inner {
    pub(crate) fn is_arriving(&self, hash: u64) -> bool {
        self.view.load().held(hash).is_some_and(|held| held.arriving().is_some())
    }

    /// The hold on a key, whether or not its state has arrived.
    pub(crate) fn tenure(&self, hash: u64) -> Option<Tenure> {
        self.view.load().held(hash).map(|held| held.tenure)
    }

    /// The hold on a key, once its state has arrived.
    pub(crate) async fn settled_tenure(&self, hash: u64) -> Option<Tenure> {
        loop {
            let arrival = {
                let view = self.view.load();
                let held = view.held(hash)?;
                let Some(arrival) = held.arriving() else { return Some(held.tenure) };
                arrival.clone()
            };
            arrival.finished().await;
        }
    }
}
