//! A channel's connections: hands one to each attempt, and runs the jobs that keep them up.

use std::mem::DropGuard;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arc_swap::ArcSwap;
use spanwire_trace::keys;
use spanwire_trace::transport::{SharedAttributes, random};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::balance::{Candidate, Wish, choose, hash, score};
use super::dial::Dialer;
use super::endpoints::{Endpoints, Prospect};
use super::link::{Link, Watcher};
use super::resolve::{Found, Resolver};
use super::spares::Spares;
use crate::conn::{Driver, Failure, Fate, Mux, Settings};
use crate::spawn::background;
use crate::sync::lock;
use crate::{Address, Status};

pub(super) struct Pool {
    /// The address as the application gave it.
    pub(super) name: String,
    resolver: Resolver,
    dialer: Arc<Dialer>,
    endpoints: Mutex<Endpoints<Link>>,
    /// What calls need of `endpoints`, to read without a lock.
    snapshot: ArcSwap<Snapshot>,
    changed: Notify,
    waiting: AtomicUsize,
}

#[derive(Default)]
struct Snapshot {
    links: Vec<Arc<Link>>,
    /// The seeds of servers that should soon be connected, and until when to expect them.
    joining: Vec<(u64, Instant)>,
    next_due: Option<Instant>,
}

impl Pool {
    pub(super) fn new(
        name: String,
        resolver: Resolver,
        refresh: Duration,
        dialer: Arc<Dialer>,
    ) -> Self {
        Pool {
            name,
            endpoints: Mutex::new(Endpoints::new(resolver.known(), resolver.has_names(), refresh)),
            resolver,
            dialer,
            snapshot: ArcSwap::default(),
            changed: Notify::new(),
            waiting: AtomicUsize::new(0),
        }
    }

    /// A pool of one server, with the same settings.
    pub(super) fn sibling(&self, server: SocketAddr) -> Self {
        let resolver = Resolver::exactly(Some(server));
        let pool = Pool::new(server.to_string(), resolver, Duration::ZERO, self.dialer.clone());
        // Makes the first pick dial.
        pool.update(|_, _| ());
        pool
    }

    /// Breaks every connection.
    pub(super) fn abort(&self, why: &Status) {
        for link in &self.snapshot.load().links {
            link.conn.update(|mux| mux.close(why.clone()));
            link.spares.iter().for_each(|spares| spares.abort(why));
        }
    }

    #[inline]
    pub(super) fn settings(&self) -> &Settings {
        &self.dialer.settings
    }

    /// A connected server, if there is one.
    #[inline]
    pub(super) fn pick(self: &Arc<Self>, wish: &Wish, now: Instant) -> Option<Arc<Link>> {
        let snapshot = self.snapshot.load();
        if snapshot.next_due.is_some_and(|due| due <= now) {
            self.start_jobs(now);
        }
        choose(&snapshot.links, wish, |link| !link.outlier.is_resting(now), random).cloned()
    }

    /// If the key's server is still connecting, until when to wait for it. Without this wait, keys
    /// would stray on every new channel, and whenever a connection retires.
    pub(super) fn expects_owner(self: &Arc<Self>, key_hash: u64, now: Instant) -> Option<Instant> {
        if self.snapshot.load().next_due.is_some_and(|due| due <= now) {
            self.start_jobs(now);
        }
        let Snapshot { links, joining, .. } = &**self.snapshot.load();
        let expected = joining.iter().filter(|(_, until)| *until > now);
        let (best, until) = expected.map(|&(seed, until)| (score(key_hash, seed), until)).max()?;
        links.iter().all(|link| score(key_hash, link.seed()) < best).then_some(until)
    }

    /// Waits for as long as [`expects_owner`](Self::expects_owner) says, or until the deadline.
    pub(super) async fn wait_for_owner(self: &Arc<Self>, key_hash: u64, deadline: Option<Instant>) {
        loop {
            let (changed, now) = (pin!(self.changed.notified()), Instant::now());
            let Some(until) = self.expects_owner(key_hash, now) else { return };
            if timeout_at(deadline.map_or(until, |at| at.min(until)), changed).await.is_err() {
                return;
            }
        }
    }

    pub(super) fn has_other_than(&self, address: Option<&Address>) -> bool {
        self.snapshot.load().links.iter().any(|link| Some(link.address()) != address)
    }

    /// Refuses a call for which a connection has no room. Its server's other calls count too.
    #[inline]
    pub(super) fn admit(&self, mux: &Mux, calls_elsewhere: usize) -> Result<(), Failure> {
        let problem = if mux.calls() + calls_elsewhere >= self.settings().max_calls {
            "too many calls are in flight; raise `max_calls`"
        } else if mux.unsent() > self.settings().max_buffered {
            "too many bytes wait to be sent; raise `max_buffered`"
        } else {
            return Ok(());
        };
        let status = Status::resource_exhausted(format!("cannot call {}: {problem}", self.name));
        // Worth a retry only if that can go to another server.
        let fate = if self.snapshot.load().links.len() > 1 { Fate::Unsent } else { Fate::Stopped };
        Err(Failure { status, fate })
    }

    /// Waits until a server is connected. Unless `patient`, gives up when none soon will be.
    pub(super) async fn wait(
        self: &Arc<Self>,
        since: Instant,
        deadline: Option<Instant>,
        patient: bool,
    ) -> Result<(), Status> {
        let waiting = self.waiting.fetch_add(1, Relaxed);
        let _leave = DropGuard::new((), |()| _ = self.waiting.fetch_sub(1, Relaxed));
        if waiting >= self.settings().max_calls {
            let problem = "too many calls wait for a connection; raise `max_calls`";
            return Err(Status::resource_exhausted(format!(
                "cannot call {}: {problem}",
                self.name
            )));
        }
        loop {
            let changed = pin!(self.changed.notified());
            let now = Instant::now();
            if deadline.is_some_and(|deadline| deadline <= now) {
                let problem = lock(&self.endpoints).problem().map(|problem| format!(": {problem}"));
                let (name, problem) = (&self.name, problem.unwrap_or_default());
                return Err(Status::deadline_exceeded(format!(
                    "the deadline passed while connecting to {name}{problem}"
                )));
            }
            self.start_jobs(now);
            let prospect = lock(&self.endpoints).prospect(since, now);
            let until = match prospect {
                Prospect::Connected => return Ok(()),
                Prospect::Wait(until) => until,
                Prospect::Hopeless(next) if patient => Some(next).filter(|next| *next > now),
                Prospect::Hopeless(next) => {
                    return Err(self.unreachable(next.saturating_duration_since(now)));
                }
            };
            match until.into_iter().chain(deadline).min() {
                Some(until) => _ = timeout_at(until, changed).await,
                None => changed.await,
            }
        }
    }

    fn unreachable(&self, next_try: Duration) -> Status {
        Status::unavailable(format!(
            "cannot reach {}: {} (next try in {} ms)",
            self.name,
            lock(&self.endpoints)
                .problem()
                .unwrap_or("the connection closed as soon as it was made"),
            next_try.as_millis()
        ))
    }

    /// The attributes of an attempt that reached no server.
    pub(super) fn attributes(&self) -> SharedAttributes {
        SharedAttributes::default()
            .with(keys::RPC_SYSTEM, self.dialer.wire.name())
            .with(keys::SERVER_ADDRESS, &*self.name)
    }

    /// Stops handing out a connection.
    pub(super) fn retire(&self, link: &Arc<Link>) {
        self.update(|endpoints, now| endpoints.retire(link, now));
    }

    fn update<T>(&self, change: impl FnOnce(&mut Endpoints<Link>, Instant) -> T) -> T {
        let (mut endpoints, now) = (lock(&self.endpoints), Instant::now());
        let result = change(&mut endpoints, now);
        let links = endpoints.links().cloned().collect();
        let joining = endpoints.joining().map(|(server, until)| (hash(server), until)).collect();
        let next_due = endpoints.next_due(now);
        self.snapshot.store(Arc::new(Snapshot { links, joining, next_due }));
        drop(endpoints);
        self.changed.notify_waiters();
        result
    }

    #[cold]
    fn start_jobs(self: &Arc<Self>, now: Instant) {
        if lock(&self.endpoints).next_due(now).is_none_or(|due| due > now) {
            return;
        }
        crate::metrics::serve_from_env();
        let (look_up, dials) = self.update(Endpoints::start_due);
        if look_up {
            background(Pool::look_up(self.clone()));
        }
        for server in dials {
            background(Pool::dial(self.clone(), server));
        }
    }

    fn look_up(pool: Arc<Self>) -> impl Future<Output = ()> {
        let report = |pool: &Pool, problem| {
            pool.update(|endpoints, now| endpoints.looked_up(pool.resolver.known(), problem, now));
        };
        let abandoned = pool.if_abandoned(move |pool, problem| report(pool, Some(problem)));
        async move {
            let problem = pool.resolver.refresh(pool.settings().handshake_timeout).await;
            DropGuard::dismiss(abandoned);
            report(&pool, problem);
            pool.start_jobs(Instant::now());
        }
    }

    /// Connects to a server, and then drives the connection.
    fn dial(pool: Arc<Self>, server: Found) -> impl Future<Output = ()> {
        let address = server.address.clone();
        let report = move |pool: &Pool, result| {
            pool.update(|endpoints, now| endpoints.dialled(&address, result, now))
        };
        let abandoned = pool.if_abandoned({
            let report = report.clone();
            move |pool, problem| report(pool, Err(problem))
        });
        async move {
            let dialled = Box::pin(pool.dialer.dial(&server, false)).await;
            DropGuard::dismiss(abandoned);
            let address = server.address.to_string();
            let exact = pool.name.rsplit("://").next() == Some(&address);
            let (conn, transport) = match dialled {
                Ok(dialled) => dialled,
                Err(error) if exact => return report(&pool, Err(error.to_string())),
                Err(error) => return report(&pool, Err(format!("{address}: {error}"))),
            };
            let name = if exact { address } else { format!("{} ({address})", pool.name) };
            let spares = Spares::new(server, name.clone(), pool.dialer.clone());
            let link = Arc::new(Link::new(conn, Some(spares)));
            let watcher = Watcher::new(Arc::downgrade(&pool), &link, name);
            let mut driver =
                Driver::new(link.conn.clone(), transport, watcher, pool.settings().keepalive, None);
            report(&pool, Ok(link));
            drop(pool);
            let result = driver.run().await;
            driver.farewell(&result).await;
        }
    }

    /// Ends a job whose runtime shuts down under it, so that a call on another can start it again.
    fn if_abandoned<F: FnOnce(&Pool, String)>(
        self: &Arc<Self>,
        report: F,
    ) -> DropGuard<Arc<Self>, impl FnOnce(Arc<Self>) + use<F>> {
        DropGuard::new(self.clone(), |pool| report(&pool, "the runtime shut down".into()))
    }
}
