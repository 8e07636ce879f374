//! What all requests share: the repository, and bounds on how much is asked of it at once.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Server;
use super::body::MAX_BODIES;
use super::failure::Failure;
use super::metrics::Counters;
use super::shards::Assigner;
use crate::sampling::{Board, Gate};
use crate::{Repository, agent};

/// Requests wait this long for their turn. It is less than OTLP clients wait for a reply.
const MAX_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Collector {
    pub(super) repository: Arc<dyn Repository>,
    pub(super) patience: Duration,
    /// A permit for each byte of the bodies that have arrived and are not yet stored.
    pub(super) body_bytes: Arc<Semaphore>,
    pub(super) writes: Lane,
    pub(super) reads: Lane,
    /// Exports last as long as their clients take, so they must not hold up other reads.
    pub(super) exports: Lane,
    /// A file that is shown is held whole in memory.
    pub(super) uploads: Lane,
    pub(super) probes: Lane,
    pub(super) sampling: Lane,
    pub(super) board: Board,
    pub(super) gate: Gate,
    /// Whether a task tends the gate.
    pub(super) is_tending: AtomicBool,
    pub(super) counters: Counters,
    pub(super) agent: Option<agent::Counters>,
    pub(super) assigner: Option<Assigner>,
}

/// Turns at one kind of work.
pub(super) struct Lane(Arc<Semaphore>, &'static str);

impl Collector {
    pub(super) fn new(server: &Server) -> Arc<Self> {
        let lane = |turns, work| Lane(Arc::new(Semaphore::new(turns)), work);
        Arc::new(Collector {
            repository: server.repository.clone(),
            patience: server.patience,
            agent: server.agent.clone(),
            assigner: server.assigner.clone(),
            body_bytes: Arc::new(Semaphore::new(MAX_BODIES)),
            writes: lane(server.repository.writes_at_once(), "writes"),
            reads: lane(8, "queries"),
            exports: lane(4, "exports"),
            uploads: lane(1, "files"),
            probes: lane(1, "probes"),
            sampling: lane(4, "agents"),
            board: Board::default(),
            gate: Gate::default(),
            is_tending: AtomicBool::new(false),
            counters: Counters::default(),
        })
    }

    /// Runs a query, and the making of its reply, on a thread that may block.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&dyn Repository) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let repository = self.repository.clone();
        self.reads.run(move || query(&*repository)).await
    }
}

impl Lane {
    pub(super) async fn turn(&self) -> Result<OwnedSemaphorePermit, Failure> {
        let turn = tokio::time::timeout(MAX_WAIT, self.0.clone().acquire_owned()).await;
        turn.ok().and_then(Result::ok).ok_or_else(|| Failure::busy(self.1))
    }

    /// The turn lasts as long as the work, even if the client leaves.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let turn = self.turn().await?;
        let done = tokio::task::spawn_blocking(move || (work(), turn).0).await;
        done.map_err(Failure::internal)?
    }
}
