//! Moves an application's state with its keys. The assigner has no part in it.
//!
//! ```text
//!   last owner:  redirect new calls -> let running ones end -> export -> discard
//!                                                                |  fetched once
//!   new owner:   hold calls ---------> discard -----------> import -> run calls
//! ```
//!
//! Transfers of the same keys run one after another. Every wait for the other server has a limit,
//! past which the keys start cold.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use spanwire::prost::Message;
use spanwire::trace::transport::warn;
use spanwire::{Status, Streaming};
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::view::Peer;
use super::{Change, Inner, State};
use crate::assignment::if_newer;
use crate::proto::{self, FetchRequest, ForgetRequest, Forgotten, Handover, Parcel};
use crate::{Slices, background, lock};

const PARCEL_BYTES: usize = 256 * 1024;

type Export = oneshot::Receiver<Vec<Parcel>>;

/// The coming or going of some keys.
#[derive(Clone, Default)]
pub(crate) struct Transfer(watch::Sender<bool>);

impl Transfer {
    pub(super) fn is_finished(&self) -> bool {
        *self.0.borrow()
    }

    pub(super) async fn finished(&self) {
        // The sender is in `self`, so this cannot fail.
        let _ = self.0.subscribe().wait_for(|finished| *finished).await;
    }
}

#[derive(Default)]
pub(super) struct Transfers {
    running: Mutex<Vec<(Slices, Transfer)>>,
    /// Exports that have not been fetched, by their heir's life and the move's generation.
    outbox: watch::Sender<HashMap<(u64, u64), Export>>,
}

impl Transfers {
    /// Adds a transfer, and gives a future that waits for its turn.
    fn queue(&self, slices: &Slices, transfer: &Transfer) -> impl Future<Output = ()> + use<> {
        let mut running = lock(&self.running);
        running.retain(|(_, transfer)| !transfer.is_finished());
        let earlier = running.iter().filter(|(others, _)| others.overlaps(slices));
        let earlier: Vec<_> = earlier.map(|(_, transfer)| transfer.clone()).collect();
        running.push((slices.clone(), transfer.clone()));
        async move {
            for transfer in earlier {
                transfer.finished().await;
            }
        }
    }

    /// Waits until every export has been fetched or has expired.
    pub(super) async fn collected(&self) {
        let _ = self.outbox.subscribe().wait_for(HashMap::is_empty).await;
    }

    fn withdraw(&self, heir: u64, since: u64) -> Option<Export> {
        let mut export = None;
        self.outbox.send_modify(|outbox| export = outbox.remove(&(heir, since)));
        export
    }
}

impl Inner {
    /// Takes up an assignment, if it is sound and new, and starts the transfers that it calls for.
    pub(super) fn apply(self: &Arc<Self>, assignment: proto::Assignment) {
        let (old, name) = (self.view.load_full(), &self.options.target.name);
        let Some(assignment) = if_newer(assignment, name, old.generation()) else { return };
        let generation = assignment.generation;
        self.peers.keep_only(assignment.addresses());
        let (view, moves) = old.advance(assignment, self.life);
        self.view.store(Arc::new(view));
        let stateful = !lock(&self.states).is_empty();
        let deadline = Instant::now() + self.options.handover_limit;
        for (heir, (slices, transfer)) in moves.lost {
            let (turn, this) = (self.transfers.queue(&slices, &transfer), self.clone());
            let export = heir.filter(|_| stateful).map(|heir| self.promise(heir, deadline));
            background(async move {
                turn.await;
                if stateful {
                    this.part_with(&slices, export, deadline).await;
                }
                let _ = this.changes.send(Change::Lost { slices });
                transfer.0.send_replace(true);
            });
        }
        for (origin, (slices, transfer)) in moves.gained {
            let (turn, this) = (self.transfers.queue(&slices, &transfer), self.clone());
            background(async move {
                turn.await;
                let warm = stateful && this.receive(&slices, origin, deadline).await;
                let mut counts = lock(&this.counts);
                *if warm { &mut counts.warm_starts } else { &mut counts.cold_starts } += 1;
                // Sent within the change, so that a listener finds the keys open.
                transfer.0.send_modify(|finished| {
                    *finished = true;
                    let _ = this.changes.send(Change::Gained { slices, warm });
                });
            });
        }
        // Last, so that a fetch that waits for this generation finds its export promised.
        self.generation.send_replace(generation);
    }

    fn promise(self: &Arc<Self>, heir: Peer, deadline: Instant) -> oneshot::Sender<Vec<Parcel>> {
        let ((sender, receiver), this) = (oneshot::channel(), self.clone());
        self.transfers.outbox.send_modify(|it| _ = it.insert((heir.life, heir.since), receiver));
        background(async move {
            tokio::time::sleep_until(deadline).await;
            this.transfers.withdraw(heir.life, heir.since);
        });
        sender
    }

    async fn part_with(
        &self,
        slices: &Slices,
        export: Option<oneshot::Sender<Vec<Parcel>>>,
        deadline: Instant,
    ) {
        // A call that is still running could write after the export, which would then be stale.
        let idle = async {
            while self.meter.is_running(slices) {
                sleep(Duration::from_millis(1)).await;
            }
        };
        let idle = timeout_at(deadline, idle).await.is_ok();
        if let Some(export) = export.filter(|_| idle) {
            let (states, slices) = (lock(&self.states).clone(), slices.clone());
            if let Ok(parcels) = spawn_blocking(move || pack(&states, &slices)).await {
                let _ = export.send(parcels);
            }
        }
        self.discard(slices).await;
    }

    /// Returns whether the keys' state has arrived, all of it.
    async fn receive(&self, slices: &Slices, origin: Option<Peer>, deadline: Instant) -> bool {
        self.discard(slices).await;
        let Some(origin) = origin else { return false };
        let Err(status) = self.import(slices, &origin, deadline).await else { return true };
        warn(format_args!("keys from {} start cold: {status}", origin.address));
        self.discard(slices).await;
        false
    }

    async fn import(&self, slices: &Slices, from: &Peer, deadline: Instant) -> Result<(), Status> {
        let source = self.dial(&from.address)?;
        let request = FetchRequest { from: from.life, to: self.life, since: from.since };
        let limit = deadline.saturating_duration_since(Instant::now());
        let mut parcels = source.fetch(request).timeout(limit).await?;
        let mut offered = Slices::default();
        let bounds = parcels.recv().await?.unwrap_or_default().bounds;
        bounds.as_chunks().0.iter().for_each(|&[first, last]| offered.push(first..=last));
        if !offered.covers(slices) {
            return Err(Status::not_found("the last owner has only a part of their state"));
        }
        while let Some(Parcel { state, mut entries, .. }) = parcels.recv().await? {
            if Instant::now() >= deadline {
                return Err(Status::deadline_exceeded(
                    "the import is slow; raise `handover_limit`",
                ));
            }
            let known = lock(&self.states).iter().find(|(name, _)| *name == state).cloned();
            let Some((_, state)) = known else { continue };
            entries.retain(|entry| slices.contains_hash(entry.key_hash));
            // Awaited even past the deadline: no call may run beside it.
            let imported = spawn_blocking(move || state.import(entries)).await;
            imported.map_err(|_| Status::internal("the import panicked"))?;
        }
        Ok(())
    }

    async fn discard(&self, slices: &Slices) {
        let states = lock(&self.states).clone();
        for (_, state) in states {
            let slices = slices.clone();
            // A panic has been printed, and must not leave the keys closed.
            let _ = spawn_blocking(move || state.discard(&slices)).await;
        }
    }
}

fn pack(states: &[(String, Arc<dyn State>)], slices: &Slices) -> Vec<Parcel> {
    let bounds = slices.ranges().iter().flat_map(|range| [*range.start(), *range.end()]).collect();
    let mut parcels = vec![Parcel { bounds, ..Parcel::default() }];
    for (name, state) in states {
        let mut size = PARCEL_BYTES;
        for entry in state.export(slices) {
            if size >= PARCEL_BYTES {
                parcels.push(Parcel { state: name.clone(), ..Parcel::default() });
                size = 0;
            }
            size += entry.encoded_len();
            let last = parcels.len() - 1;
            parcels[last].entries.push(entry);
        }
    }
    parcels
}

impl Handover for Inner {
    async fn fetch(&self, request: FetchRequest) -> Result<Streaming<Parcel>, Status> {
        if request.from != self.life {
            return Err(Status::not_found("the last owner has been restarted"));
        }
        let late = |_| Status::deadline_exceeded("the last owner has not heard of the move");
        timeout(self.options.handover_limit, self.reach(request.since)).await.map_err(late)?;
        let export = self.transfers.withdraw(request.to, request.since);
        let export =
            export.ok_or_else(|| Status::not_found("the last owner has no state to give"))?;
        let failed = |_| Status::aborted("the last owner's calls or export did not end in time");
        Ok(Streaming::iter(export.await.map_err(failed)?))
    }

    async fn forget(&self, request: ForgetRequest) -> Result<Forgotten, Status> {
        // Or this server would not know that the key is on its way here.
        let late = |_| Status::deadline_exceeded("the key's server has not heard of the move");
        timeout(self.options.handover_limit, self.reach(request.generation)).await.map_err(late)?;
        self.forget_everywhere(&request.state, &request.key, request.generation).await;
        Ok(Forgotten {})
    }
}
