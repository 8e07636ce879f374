//! The server's side:
//!
//! - `session`: membership of the target, heartbeats and draining;
//! - `view`: what this server holds, and what each new assignment changes in that;
//! - `ownership`: the same for one key;
//! - `gate`: runs, holds or redirects each call, and counts it in `meter`;
//! - `handover`: moves the application's `state` with its keys;
//! - `peers`: tells a key's servers of a write that this one took.

mod gate;
mod handover;
pub(crate) mod meter;
mod ownership;
mod peers;
mod session;
mod state;
mod view;

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arc_swap::ArcSwap;
use spanwire::trace::transport::random;
use spanwire::{ChannelBuilder, Server, Service};
use tokio::sync::{broadcast, watch};

use self::handover::Transfers;
use self::meter::Meter;
pub(crate) use self::ownership::Tenure;
pub use self::ownership::{Ownership, Pinned};
pub(crate) use self::peers::Forget;
use self::peers::Peers;
pub use self::state::{Change, Changes, State};
use self::view::View;
use crate::proto::{Counts, HandoverServer};
use crate::target::Configure;
use crate::{Slices, Target, key_hash, lock, unix_millis};

/// A server's options, from [`Target::shard`].
#[must_use]
pub struct ShardBuilder {
    target: Target,
    max_replicas: u32,
    advertise: Option<SocketAddr>,
    handover_limit: Duration,
    peers: Configure,
    unsharded: Vec<String>,
}

impl ShardBuilder {
    pub(crate) fn new(target: Target) -> Self {
        ShardBuilder {
            target,
            max_replicas: 1,
            advertise: None,
            handover_limit: Duration::from_secs(2),
            peers: Arc::new(|channel| channel),
            unsharded: Vec::new(),
        }
    }

    /// Lets a hot key be served by up to this many servers at once, each call by any one of them.
    /// The default is 1. If a target's servers disagree, the lowest number holds.
    pub fn max_replicas(self, servers: u32) -> Self {
        ShardBuilder { max_replicas: servers, ..self }
    }

    /// Where others reach this server. The default is where it listens, with `0.0.0.0` replaced by
    /// the IP address from which it reaches the assigner.
    pub fn advertise(self, address: SocketAddr) -> Self {
        ShardBuilder { advertise: Some(address), ..self }
    }

    /// How long calls wait for their keys' state to arrive, before those start cold. The default is
    /// 2 s, and the most is an hour.
    pub fn handover_limit(self, limit: Duration) -> Self {
        ShardBuilder { handover_limit: limit.min(Duration::from_secs(3600)), ..self }
    }

    /// Sets options on the connections that carry state between servers: whatever TLS or
    /// credentials those ask of their callers.
    pub fn peer_channel(
        self,
        configure: impl Fn(ChannelBuilder) -> ChannelBuilder + Send + Sync + 'static,
    ) -> Self {
        ShardBuilder { peers: Arc::new(configure), ..self }
    }

    /// Lets calls of a service, named as `package.Service`, run here whatever their key.
    pub fn unsharded(mut self, service: &str) -> Self {
        self.unsharded.push(format!("{service}/"));
        self
    }

    /// Makes the shard, which joins its target once it is [attached](Shard::attach) and served.
    pub fn build(self) -> Shard {
        Shard(Arc::new(Inner {
            options: self,
            life: unix_millis() << 21 | random() >> 43,
            view: ArcSwap::default(),
            generation: watch::Sender::new(0),
            ready: watch::Sender::new(true),
            meter: Meter::default(),
            counts: Mutex::default(),
            states: Mutex::default(),
            transfers: Transfers::default(),
            peers: Peers::default(),
            changes: broadcast::Sender::new(256),
        }))
    }
}

impl fmt::Debug for ShardBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ShardBuilder").field(&self.target).finish()
    }
}

/// One server's part of a target. It is cheap to clone.
#[derive(Clone)]
pub struct Shard(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    options: ShardBuilder,
    life: u64,
    view: ArcSwap<View>,
    /// That of `view`, to wait on.
    generation: watch::Sender<u64>,
    ready: watch::Sender<bool>,
    meter: Meter,
    counts: Mutex<Counts>,
    states: Mutex<Vec<(String, Arc<dyn State>)>>,
    transfers: Transfers,
    peers: Peers,
    changes: broadcast::Sender<Change>,
}

impl Shard {
    /// Makes `server` this shard: it joins the target when it is served, takes only calls for its
    /// own keys, and gives those away before it shuts down. Add authentication to it first.
    pub fn attach(&self, server: Server) -> Server {
        let (gate, session) = (self.0.clone(), self.0.clone());
        server
            .service(Untraced(HandoverServer::from_arc(self.0.clone())))
            .middleware(move |call, next| gate.clone().admit(call, next))
            .alongside(move |address, stopping| session.take_part(address, stopping))
    }

    /// Hands `state` over with its keys. Servers know it by `name`, and it takes the place of any
    /// other of that name. Call this before serving.
    pub fn keep(&self, name: &str, state: Arc<dyn State>) {
        let mut states = lock(&self.0.states);
        states.retain(|(other, _)| other != name);
        states.push((name.into(), state));
    }

    /// An unready server gets no keys, and gives up those that it has. A shard starts ready.
    pub fn set_ready(&self, ready: bool) {
        self.0.ready.send_if_modified(|old| std::mem::replace(old, ready) != ready);
    }

    /// Adds to the load of the current call's key. The call itself has counted 1.
    pub fn add_cost(&self, cost: f32) {
        if let Some(hash) = spanwire::call().key_hash().filter(|_| cost > 0.0) {
            self.0.meter.add(hash, cost.min(meter::MAX_COST));
        }
    }

    /// The keys that this server holds now.
    pub fn slices(&self) -> Slices {
        self.0.view.load().slices()
    }

    /// What this server gains and loses from now on.
    pub fn changes(&self) -> Changes {
        Changes(self.0.changes.subscribe())
    }

    /// This server's present hold on a key, if it has one and the key's state has arrived.
    pub fn ownership(&self, key: impl fmt::Display) -> Option<Ownership> {
        Ownership::of(self, key_hash(key))
    }
}

impl fmt::Debug for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Shard").field(&self.0.options.target).finish()
    }
}

struct Untraced<S>(S);

impl<S: Service> Service for Untraced<S> {
    type Client = S::Client;

    fn routes(self) -> spanwire::codegen::Routes {
        self.0.routes().untraced()
    }
}
