//! The state of a channel's servers, and what to do next about each. No I/O, and no clock.
//!
//! ```text
//!           due          connected
//!   Idle -------> Busy ------------> Up
//!    ^  <-------   failed             |
//!    +--------------------------------+ closed, or told to go away
//! ```
//!
//! Looking up names is a job with the same states, except `Up`. Jobs start only when a call finds
//! them due, so an idle channel does nothing, and a call after a pause never meets a stale error.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::backoff::{Backoff, jitter};
use super::resolve::Found;
use crate::Address;

/// With no server connected, a call waits for a try that is at most this far off.
const PATIENCE: Duration = Duration::from_millis(250);
/// A connection that ends sooner than this counts as a failure.
pub(super) const STABLE: Duration = Duration::from_secs(1);

pub(super) struct Endpoints<L> {
    servers: Vec<Server<L>>,
    /// `None` when every address is exact.
    lookup: Option<Job>,
    refresh: Duration,
}

struct Server<L> {
    found: Found,
    job: Job,
    up: Option<(Arc<L>, Instant)>,
}

#[derive(Default)]
struct Job {
    busy: bool,
    started: Option<Instant>,
    /// `None` is at once.
    due: Option<Instant>,
    backoff: Backoff,
    ended: Option<Instant>,
    problem: Option<String>,
}

impl Job {
    fn start_if_due(&mut self, now: Instant) -> bool {
        let start = !self.busy && self.due.is_none_or(|due| due <= now);
        if start {
            (self.busy, self.started) = (true, Some(now));
        }
        start
    }

    fn end(&mut self, problem: Option<String>, now: Instant) {
        (self.busy, self.ended, self.problem) = (false, Some(now), problem);
    }
}

/// What a call that found no server connected should do.
#[derive(Debug, PartialEq)]
pub(super) enum Prospect {
    Connected,
    /// Wait for a job to end, or until this time.
    Wait(Option<Instant>),
    /// Nothing is going to help soon. The next try is at this time.
    Hopeless(Instant),
}

impl<L> Endpoints<L> {
    pub(super) fn new(known: Vec<Found>, has_names: bool, refresh: Duration) -> Self {
        let mut endpoints =
            Endpoints { servers: Vec::new(), lookup: has_names.then(Job::default), refresh };
        endpoints.replace(known);
        endpoints
    }

    pub(super) fn links(&self) -> impl Iterator<Item = &Arc<L>> {
        self.servers.iter().filter_map(|server| Some(&server.up.as_ref()?.0))
    }

    fn jobs(&self) -> impl Iterator<Item = &Job> + Clone {
        let down = self.servers.iter().filter(|server| server.up.is_none());
        down.map(|server| &server.job).chain(&self.lookup)
    }

    /// The servers that are being dialled and did not fail their last try, each with the time
    /// until which it is worth waiting for.
    pub(super) fn joining(&self) -> impl Iterator<Item = (&Address, Instant)> {
        let dialled = self.servers.iter().filter(|s| s.job.busy && s.job.problem.is_none());
        dialled.filter_map(|server| Some((&server.found.address, server.job.started? + PATIENCE)))
    }

    /// When a job is next due.
    pub(super) fn next_due(&self, now: Instant) -> Option<Instant> {
        self.jobs().filter(|job| !job.busy).map(|job| job.due.unwrap_or(now)).min()
    }

    /// Marks the jobs that are due as busy. Returns whether to look up names, and whom to dial.
    pub(super) fn start_due(&mut self, now: Instant) -> (bool, Vec<Found>) {
        let down = self.servers.iter_mut().filter(|server| server.up.is_none());
        let dials =
            down.filter_map(|server| server.job.start_if_due(now).then(|| server.found.clone()));
        (self.lookup.as_mut().is_some_and(|job| job.start_if_due(now)), dials.collect())
    }

    pub(super) fn looked_up(&mut self, found: Vec<Found>, problem: Option<String>, now: Instant) {
        self.replace(found);
        let troubled =
            problem.is_some() || self.servers.iter().all(|server| server.job.problem.is_some());
        if let Some(job) = &mut self.lookup {
            let pause = jitter(self.refresh);
            job.due = Some(now + if troubled { job.backoff.next().min(pause) } else { pause });
            job.end(problem, now);
        }
    }

    fn replace(&mut self, found: Vec<Found>) {
        let mut old: foldhash::HashMap<_, _> =
            self.servers.drain(..).map(|server| (server.found.address.clone(), server)).collect();
        let mut seen = foldhash::HashSet::default();
        for found in found.into_iter().filter(|found| seen.insert(found.address.clone())) {
            let server = old.remove(&found.address);
            self.servers.push(server.unwrap_or(Server { found, job: Job::default(), up: None }));
        }
    }

    fn server(&mut self, address: &Address) -> Option<&mut Server<L>> {
        self.servers.iter_mut().find(|server| server.found.address == *address)
    }

    pub(super) fn dialled(
        &mut self,
        address: &Address,
        result: Result<Arc<L>, String>,
        now: Instant,
    ) {
        let Some(server) = self.server(address).filter(|server| server.up.is_none()) else {
            return;
        };
        match result {
            Ok(link) => {
                server.up = Some((link, now));
                server.job.end(None, now);
                if let Some(job) = self.lookup.as_mut().filter(|job| job.problem.is_none()) {
                    job.backoff = Backoff::default();
                }
            }
            Err(problem) => {
                let first = server.job.problem.is_none();
                server.job.due = Some(now + server.job.backoff.next());
                server.job.end(Some(problem), now);
                // The server may have moved.
                if let Some(job) = self.lookup.as_mut().filter(|_| first) {
                    let soon = job.ended.unwrap_or(now) + job.backoff.next();
                    job.due = job.due.map(|due| due.min(soon));
                }
            }
        }
    }

    /// Notes that a connection takes no more calls.
    pub(super) fn retire(&mut self, link: &Arc<L>, now: Instant) {
        let is_it = |up: &mut (Arc<L>, Instant)| Arc::ptr_eq(&up.0, link);
        let Some((server, since)) = self.servers.iter_mut().find_map(|server| {
            let (_, since) = server.up.take_if(is_it)?;
            Some((server, since))
        }) else {
            return;
        };
        if now - since >= STABLE {
            server.job = Job::default();
        } else {
            server.job.due = Some(now + server.job.backoff.next().min(PATIENCE));
            server.job.ended = None;
        }
        // The others may have come back during their backoff, as in a rolling restart.
        if self.links().next().is_none() {
            for server in self.servers.iter_mut().filter(|server| server.job.problem.is_some()) {
                server.job.due = None;
            }
        }
    }

    /// The outlook for a call that began to wait at `since`. Each job gets one try on its behalf.
    pub(super) fn prospect(&self, since: Instant, now: Instant) -> Prospect {
        if self.links().next().is_some() {
            return Prospect::Connected;
        }
        let untried = self.jobs().filter(|job| job.ended.is_none_or(|ended| ended < since));
        let soon = untried.clone().filter(|job| !job.busy).map(|job| job.due.unwrap_or(now));
        let soon = soon.filter(|due| *due <= since + PATIENCE || *due <= now).min();
        if soon.is_some() || untried.clone().any(|job| job.busy) {
            return Prospect::Wait(soon);
        }
        Prospect::Hopeless(self.next_due(now).unwrap_or(now))
    }

    /// The latest reason why a server cannot be reached, or else why none is known.
    pub(super) fn problem(&self) -> Option<&str> {
        let failed =
            self.servers.iter().map(|server| &server.job).filter(|job| job.problem.is_some());
        failed.max_by_key(|job| job.ended).or(self.lookup.as_ref())?.problem.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn found(port: u16) -> Found {
        Found { address: Address::Tcp(([127, 0, 0, 1], port).into()), host: "a".into() }
    }

    #[test]
    fn a_call_gets_a_fresh_try_unless_the_backoff_has_grown_long() {
        let mut endpoints = Endpoints::<()>::new(vec![found(1)], false, MS);
        let mut now = Instant::now();
        let mut waits = 0;
        while let Prospect::Wait(Some(due)) = endpoints.prospect(now, now) {
            assert_eq!(endpoints.start_due(due), (false, vec![found(1)]));
            assert_eq!(endpoints.prospect(now, due), Prospect::Wait(None));
            endpoints.dialled(&found(1).address, Err("refused".into()), due);
            std::assert_matches!(endpoints.prospect(now, due), Prospect::Hopeless(next) if next > due);
            (now, waits) = (due + MS, waits + 1);
        }
        assert!((5..=6).contains(&waits), "{waits}");
        assert_eq!(endpoints.problem(), Some("refused"));
        let later = now + MS * 2500;
        assert!(
            matches!(endpoints.prospect(later, later), Prospect::Wait(Some(due)) if due <= later)
        );
    }

    #[test]
    fn losing_the_last_connection_ends_the_others_backoff() {
        let mut endpoints = Endpoints::new(vec![found(1), found(2), found(1)], false, MS);
        let (now, link) = (Instant::now(), Arc::new(()));
        assert_eq!(endpoints.start_due(now).1, [found(1), found(2)]);
        endpoints.dialled(&found(1).address, Ok(link.clone()), now);
        (0..20).for_each(|_| {
            endpoints.dialled(&found(2).address, Err("refused".into()), now + STABLE)
        });
        assert_eq!(endpoints.start_due(now + STABLE).1, []);
        endpoints.retire(&link, now + STABLE);
        assert_eq!(endpoints.start_due(now + STABLE).1, [found(1), found(2)]);
    }

    #[test]
    fn a_server_that_stops_answering_has_its_name_looked_up_early() {
        let mut endpoints = Endpoints::<()>::new(Vec::new(), true, MS * 10_000);
        let now = Instant::now();
        assert_eq!(endpoints.start_due(now), (true, vec![]));
        endpoints.looked_up(vec![found(1)], None, now);
        assert_eq!(endpoints.start_due(now + STABLE), (false, vec![found(1)]));
        endpoints.dialled(&found(1).address, Err("refused".into()), now + STABLE);
        assert_eq!(endpoints.start_due(now + STABLE), (true, vec![]));
        endpoints.looked_up(vec![found(2)], None, now + STABLE);
        assert_eq!(endpoints.start_due(now + STABLE), (false, vec![found(2)]));
    }
}
