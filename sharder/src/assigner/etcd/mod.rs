//! A leader with standbys: an election by a lease on etcd, and assignments kept there.

mod connection;
mod gateway;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use spanwire::prost::Message;
use spanwire::routing::Stopping;
use spanwire::trace::transport::warn;
use tokio::time::{Instant, sleep, timeout_at};

use self::connection::Connection;
use self::gateway::{Gateway, Lease};
use super::members::Timing;
use super::service::Office;
use super::term::Term;
use crate::{lock, proto};

/// The shortest that etcd grants at its default settings.
const LEASE_SECONDS: u64 = 2;
/// How often a standby looks for a vacancy, and a leader renews its lease and saves.
const POLL: Duration = Duration::from_millis(200);

/// Why etcd cannot be used.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("cannot use etcd: {0}")]
pub struct EtcdError(String);

/// An etcd cluster, of version 3.4 or later. The assigners that share it and a prefix are one group.
#[derive(Debug)]
pub struct Etcd {
    gateway: Gateway,
    prefix: String,
}

impl Etcd {
    /// The cluster at these comma-separated client URLs, with the prefix `/spanwire`. They may name
    /// a user, as `http://spanwire@etcd:2379` does.
    pub fn new(urls: &str) -> Result<Self, EtcdError> {
        Ok(Etcd { gateway: Gateway(Connection::new(urls)?), prefix: "/spanwire".into() })
    }

    /// Keeps every key under `prefix`.
    #[must_use]
    pub fn prefix(self, prefix: &str) -> Self {
        Etcd { prefix: prefix.trim_end_matches('/').into(), ..self }
    }

    /// The password of the URLs' user. The default is that in `SPANWIRE_ETCD_PASSWORD`.
    #[must_use]
    pub fn password(mut self, password: &str) -> Self {
        self.gateway.0.password = Some(password.into());
        self
    }

    /// For `https` URLs: the authorities to trust, and a certificate chain and key to present. All
    /// are PEM.
    pub fn tls(
        mut self,
        authorities: &[u8],
        identity: Option<(&[u8], &[u8])>,
    ) -> Result<Self, EtcdError> {
        self.gateway.0.secure(authorities, identity)?;
        Ok(self)
    }

    /// The keys carry the version of their values' format.
    fn key(&self, name: &str) -> String {
        format!("{}/v1/{name}", self.prefix)
    }

    /// Stands by and leads in turn, until the assigner stops.
    pub(super) async fn take_part(
        self,
        office: &Arc<Office>,
        timing: Timing,
        mut stopping: Stopping,
    ) {
        let mut stopped = false;
        while !stopped {
            let (lease, expiry) = tokio::select! {
                won = self.campaign() => won,
                () = stopping.wait() => return,
            };
            // The lease first: a leader that wakes from a pause must not plan again.
            tokio::select! {
                biased;
                error = self.hold(&lease, expiry) => warn(format_args!("no longer leading: {error}")),
                () = stopping.wait() => stopped = true,
                error = self.lead(office, timing, &lease) => warn(format_args!("not leading: {error}")),
            }
            // This only spares the standbys the wait for the lease to expire.
            let _ = self.gateway.revoke(&lease).await;
            if !stopped {
                // One that cannot lead must leave the standbys time to notice the vacancy.
                sleep(POLL * 2).await;
            }
        }
    }

    /// Returns the lease on the leader's key, and the earliest that it can expire.
    async fn campaign(&self) -> (Lease, Instant) {
        let (key, mut problem) = (self.key("leader"), None);
        loop {
            let attempt = async {
                if self.gateway.exists(&key).await? {
                    return Ok(None);
                }
                let asked = Instant::now();
                let (lease, time) = self.gateway.grant(LEASE_SECONDS).await?;
                let won = self.gateway.claim(&key, &lease).await?;
                Ok::<_, EtcdError>(won.then_some((lease, asked + time)))
            };
            match attempt.await {
                Ok(Some(won)) => return won,
                Ok(None) => problem = None,
                Err(error) if problem.replace(error.0.clone()).as_ref() != Some(&error.0) => {
                    warn(format_args!("standing by: {error}"));
                }
                Err(_) => {}
            }
            sleep(POLL).await;
        }
    }

    /// Renews the lease until it may have expired.
    async fn hold(&self, lease: &Lease, mut expiry: Instant) -> EtcdError {
        let mut problem = EtcdError("the lease was not renewed in time".into());
        loop {
            let renewal = async {
                sleep(POLL).await;
                (Instant::now(), self.gateway.renew(lease).await)
            };
            match timeout_at(expiry, renewal).await {
                Ok((asked, Ok(Some(time)))) => expiry = asked + time,
                Ok((_, Ok(None))) => return EtcdError("the lease has expired".into()),
                Ok((_, Err(error))) => problem = error,
                Err(_) => return problem,
            }
        }
    }

    async fn lead(&self, office: &Arc<Office>, timing: Timing, lease: &Lease) -> EtcdError {
        let term = Arc::new(Term::new(timing));
        let stored = match self.gateway.values(&self.key("targets/")).await {
            Ok(stored) => stored,
            Err(error) => return error,
        };
        // What is lost or damaged here, the servers still know.
        for assignment in stored.iter().filter_map(|it| proto::Assignment::decode(&**it).ok()) {
            if let Ok(seat) = term.seat(&assignment.target) {
                lock(&seat.group).adopt(assignment);
            }
        }
        tokio::select! {
            () = office.lead(term.clone()) => EtcdError("the term has ended".into()),
            error = self.save(&term, lease) => error,
        }
    }

    /// Writes assignments after they are published, so that a slow disk holds up no failover.
    async fn save(&self, term: &Term, lease: &Lease) -> EtcdError {
        let (leader, mut saved) = (self.key("leader"), HashMap::new());
        let mut failing = HashSet::new();
        loop {
            sleep(POLL).await;
            for seat in term.seats() {
                let latest = seat.assignment.borrow().clone();
                let Some(latest) =
                    latest.filter(|it| saved.get(&it.target) != Some(&it.generation))
                else {
                    continue;
                };
                let key = self.key(&format!("targets/{}", latest.target));
                match self.gateway.store(&key, &latest.encode_to_vec(), &leader, lease).await {
                    Ok(true) => {
                        failing.remove(&latest.target);
                        saved.insert(latest.target.clone(), latest.generation);
                    }
                    Ok(false) => return EtcdError("the leader's key is gone".into()),
                    // It is tried again, and an outage ends the lease.
                    Err(error) if failing.insert(latest.target.clone()) => {
                        warn(format_args!("{:?} is not saved yet: {error}", latest.target));
                    }
                    Err(_) => {}
                }
            }
        }
    }
}
