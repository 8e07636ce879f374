//! The middleware that runs a call, holds it until its key has arrived, or redirects it.

use std::sync::Arc;
use std::time::Duration;

use spanwire::trace::{self, keys};
use spanwire::{Next, Reply, ServerCall, Status};
use tokio::time::timeout;

use super::Inner;
use super::handover::Transfer;
use super::meter::Running;
use crate::lock;
use crate::router::missing_key;

/// How long a call waits for the server to learn what its client already knows.
const CATCH_UP: Duration = Duration::from_secs(2);
/// Health, reflection and hand-overs have no keys.
const BUILT_IN: [&str; 3] = ["grpc.health.", "grpc.reflection.", "spanwire.shard."];

enum Verdict<'a> {
    Run(Running<'a>),
    Arriving(Transfer),
    /// Unless this generation comes soon, the call is refused.
    Behind(u64, Status),
    Refuse(Status),
}

impl Inner {
    pub(super) async fn admit(
        self: Arc<Self>,
        call: ServerCall,
        next: Next<ServerCall>,
    ) -> Result<Reply, Status> {
        let unsharded = self.options.unsharded.iter().map(String::as_str);
        if unsharded.chain(BUILT_IN).any(|prefix| call.method().starts_with(prefix)) {
            return next.run(call).await;
        }
        let hash = call.key_hash().ok_or_else(|| missing_key(&self.options.target.name))?;
        let refusal = loop {
            match self.judge(hash, call.generation()) {
                Verdict::Run(_running) => {
                    self.meter.add(hash, 1.0);
                    return next.run(call).await;
                }
                Verdict::Arriving(arrival) => {
                    arrival.finished().await;
                    trace::annotate("waited for the key's state to arrive");
                }
                Verdict::Behind(generation, status) => {
                    if timeout(CATCH_UP, self.reach(generation)).await.is_err() {
                        break status;
                    }
                }
                Verdict::Refuse(status) => return Err(status),
            }
        };
        Err(refusal)
    }

    /// Waits until this server has the assignment of `generation`, or a later one.
    pub(super) async fn reach(&self, generation: u64) {
        // The sender is in `self`, so this cannot fail.
        let _ = self.generation.subscribe().wait_for(|now| *now >= generation).await;
    }

    fn judge(&self, hash: u64, clients: u64) -> Verdict<'_> {
        // Before the view is read: a hand-over changes the view and then looks for calls, so one of
        // the two is sure to see the other.
        let running = self.meter.run(hash);
        let view = self.view.load();
        let Some(assignment) = &view.assignment else {
            let name = &self.options.target.name;
            let message = format!("this server has no assignment of target {name:?} yet");
            return Verdict::Behind(1, Status::unavailable(message));
        };
        let (slice, generation) = (assignment.slice(hash), assignment.generation);
        let redirect = || Status::redirect(assignment.choose(slice, None), generation);
        let verdict = match view.held(hash).map(|held| held.arriving()) {
            Some(_) if slice.quarantined => Verdict::Refuse(assignment.quarantine(hash)),
            Some(Some(arrival)) => return Verdict::Arriving(arrival.clone()),
            Some(None) => Verdict::Run(running),
            None if clients > generation => return Verdict::Behind(clients, redirect()),
            // The client means an earlier life at this address, which is about to be replaced.
            None if clients == generation && !view.has_held => {
                return Verdict::Behind(generation + 1, redirect());
            }
            None => {
                lock(&self.counts).redirects += 1;
                Verdict::Refuse(redirect())
            }
        };
        if trace::is_recording() {
            trace::set(keys::SLICE, assignment.label(hash));
            trace::set(keys::GENERATION, generation as i64);
        }
        verdict
    }
}
