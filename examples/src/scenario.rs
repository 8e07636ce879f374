//! What a demo consists of: its programs, and a request to send them.

use std::time::Duration;

use futures_util::future::BoxFuture;
use spanwire::Server;

use crate::cluster::Member;
use crate::fault::Fault;

/// Sends the request with this number, and gives its trace ID.
pub(crate) type Client = Box<dyn Fn(u64) -> BoxFuture<'static, anyhow::Result<String>>>;

pub(crate) struct Scenario {
    /// Each after those that it calls. The last is the front end.
    pub(crate) programs: &'static [Program],
    /// Makes a client of the front end at this address.
    pub(crate) client: fn(&str) -> anyhow::Result<Client>,
    /// The command that sends a request by hand to the front end at this address, if one can.
    pub(crate) by_hand: Option<fn(&str) -> String>,
    /// The time between two requests of its light traffic.
    pub(crate) pause: Duration,
    /// What the request is, as in "tracing ...".
    pub(crate) errand: &'static str,
    /// What to see in its waterfall.
    pub(crate) moral: &'static str,
}

pub(crate) struct Program {
    /// Its service name in traces.
    pub(crate) name: &'static str,
    /// How many processes it has, given the fault that is planted.
    pub(crate) processes: fn(Option<Fault>) -> usize,
    /// The servers of one of its processes.
    pub(crate) servers: fn(&Member) -> anyhow::Result<Servers>,
}

/// Each gets a port.
pub(crate) enum Servers {
    Rpc(Vec<Server>),
    Http(axum::Router),
}

impl Program {
    /// A program that runs as one process.
    pub(crate) const fn new(
        name: &'static str,
        servers: fn(&Member) -> anyhow::Result<Servers>,
    ) -> Self {
        Program { name, processes: |_| 1, servers }
    }

    pub(crate) const fn replicas(self, processes: fn(Option<Fault>) -> usize) -> Self {
        Program { processes, ..self }
    }
}

/// The servers of a process that has one service.
pub(crate) fn only(service: impl spanwire::Service) -> anyhow::Result<Servers> {
    Ok(Servers::Rpc(vec![Server::new().service(service)]))
}

/// Stands in for a handler's real work.
pub(crate) async fn work(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}

/// The current trace's ID as text, or nothing if the request has no trace.
pub(crate) fn trace_id() -> String {
    spanwire::trace::trace_id().map_or_default(|id| id.to_string())
}
