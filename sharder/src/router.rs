//! The client's side: the latest assignment, kept fresh by a watch, and looked up for each call.

use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwapOption;
use spanwire::routing::{Departure, Notice, Pick, PickRequest, Picker};
use spanwire::{Code, Status};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::assignment::{Assignment, if_newer};
use crate::proto::{AssignerClient, WatchRequest};
use crate::{Target, background, key_hash, lock};

/// Finds the server of a key, with no lock and no call. It is a channel's [`Picker`].
#[derive(Debug)]
pub struct Router {
    shared: Arc<Shared>,
    task: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Debug)]
struct Shared {
    target: Target,
    assignment: ArcSwapOption<Assignment>,
    /// Why the last watch ended, until the next has begun. It also signals each new assignment.
    problem: watch::Sender<Option<Status>>,
    watching: AtomicBool,
}

impl Router {
    pub(crate) fn new(target: Target) -> Self {
        let shared = Shared {
            target,
            assignment: ArcSwapOption::empty(),
            problem: watch::Sender::new(None),
            watching: AtomicBool::new(false),
        };
        Router { shared: Arc::new(shared), task: Mutex::new(None) }
    }

    /// A server that holds the key, or `None` until the first assignment has come. The first use
    /// must be on a tokio runtime, where it starts the watch.
    #[inline]
    pub fn locate(&self, key: impl fmt::Display) -> Option<SocketAddr> {
        let mut request = PickRequest::default();
        request.key_hash = Some(key_hash(key));
        match self.pick(&request) {
            Pick::Server { address, .. } => Some(address),
            Pick::Wait(_) | Pick::Fail(_) => None,
        }
    }

    #[cold]
    fn start(&self) {
        /// Lets a call on another runtime start the watch again, if this one shuts down.
        struct Watching(Arc<Shared>);

        impl Drop for Watching {
            fn drop(&mut self) {
                self.0.watching.store(false, Relaxed);
            }
        }

        if tokio::runtime::Handle::try_current().is_err()
            || self.shared.watching.swap(true, Relaxed)
        {
            return;
        }
        let watching = Watching(self.shared.clone());
        *lock(&self.task) = Some(background(async move {
            let shared = &{ watching };
            let ended = |status: &Status| shared.0.note(Some(status.clone()));
            shared.0.target.keep_up(|assigner| shared.0.watch(assigner), ended).await;
        }));
    }

    #[cold]
    fn unassigned(&self, request: &PickRequest) -> Pick {
        let name = &self.shared.target.name;
        let Some(problem) = self.shared.problem.borrow().clone() else {
            return Pick::Wait(Status::unavailable(format!(
                "target {name:?} has no assignment yet: none of its servers is ready"
            )));
        };
        let message = format!("cannot get the assignment of {name:?}: {}", problem.message());
        match problem.code() {
            Code::Unavailable => Pick::Wait(Status::unavailable(message)),
            code => refuse(request, Status::new(code, message)),
        }
    }
}

fn refuse(request: &PickRequest, status: Status) -> Pick {
    if request.wait_for_ready { Pick::Wait(status) } else { Pick::Fail(status) }
}

pub(crate) fn missing_key(target: &str) -> Status {
    Status::invalid_argument(format!(
        "target {target:?} is sharded, and the call has no key: add `.key(..)` to it"
    ))
}

impl Shared {
    async fn watch(&self, assigner: AssignerClient) -> Result<(), Status> {
        let name = &self.target.name;
        let generation = || self.assignment.load().as_ref().map_or(0, |it| it.generation);
        let request = WatchRequest { target: name.clone(), generation: generation() };
        let mut assignments = assigner.watch(request).await?;
        self.note(None);
        while let Some(assignment) = assignments.recv().await? {
            if let Some(assignment) = if_newer(assignment, name, generation()) {
                self.assignment.store(Some(Arc::new(assignment)));
                self.problem.send_replace(None);
            }
        }
        Ok(())
    }

    fn note(&self, problem: Option<Status>) {
        // With an assignment in hand, the assigner's troubles are nothing to calls.
        if self.assignment.load().is_none() {
            self.problem.send_replace(problem);
        }
    }
}

impl Picker for Router {
    #[inline]
    fn pick(&self, request: &PickRequest) -> Pick {
        let Shared { target, assignment, watching, .. } = &*self.shared;
        if !watching.load(Relaxed) {
            self.start();
        }
        let Some(hash) = request.key_hash else { return Pick::Fail(missing_key(&target.name)) };
        let assignment = assignment.load();
        let Some(assignment) = &*assignment else { return self.unassigned(request) };
        if assignment.vacant {
            let message = format!("target {:?} has no servers: all have shut down", target.name);
            return refuse(request, Status::unavailable(message));
        }
        let generation = assignment.generation;
        if let Some(address) = assignment.plain_server(hash) {
            return Pick::Server { address, generation };
        }
        let slice = assignment.slice(hash);
        if slice.quarantined {
            return Pick::Fail(assignment.quarantine(hash));
        }
        let address = assignment.choose(slice, request.avoid);
        Pick::Server { address, generation }
    }

    fn changed(&self) -> Notice<()> {
        let mut changes = self.shared.problem.subscribe();
        Box::pin(async move { _ = changes.changed().await })
    }

    fn departure(&self, server: SocketAddr) -> Notice<Departure> {
        let (mut changes, shared) = (self.shared.problem.subscribe(), Arc::downgrade(&self.shared));
        let name = server.to_string();
        Box::pin(async move {
            while changes.changed().await.is_ok() {
                match shared.upgrade().and_then(|shared| shared.assignment.load_full()) {
                    Some(now) if now.addresses().contains(&server) => {}
                    Some(now) if now.dead.contains(&name) => return Departure::Dead,
                    _ => break,
                }
            }
            Departure::Left
        })
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        if let Some(task) = lock(&self.task).take() {
            task.abort();
        }
    }
}
