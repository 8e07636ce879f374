//! The main function of an RPC subject: a server or a client that does as the runner says.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use cpu_time::ThreadTime;
use serde::{Deserialize, Serialize};

use crate::control::{self, Recorded, Usage, cpu_time, obey, reply};
use crate::load::{self, Client, Load};
use crate::open;
use crate::relay::Relay;

pub type Setup = control::Setup<Role>;

/// Where servers listen.
pub const LOOPBACK: &str = "127.0.0.1:0";

/// A worker that serves first replies with its address, and one that only calls, with `null`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Role {
    pub serves: bool,
    /// The servers to call, with a client for each. A process that also serves passes jobs on.
    pub calls: Vec<String>,
    pub tls: Option<Certificates>,
    /// A server's Unix socket, in place of TCP. Its address is then that path.
    pub socket: Option<PathBuf>,
    /// Whether messages are compressed, with zstd.
    pub compress: bool,
    /// Whether middleware adds [`TOKEN`] to each call on the client, and checks it on the server.
    pub token: bool,
    /// Whether servers share out keys, if the subject can do that. Each is given the address that
    /// the first replied with.
    pub sharded: bool,
    pub first: Option<String>,
    pub relay: Relay,
}

/// A metadata key and its value.
pub const TOKEN: (&str, &str) = ("authorization", "Bearer 3f9c2a7be41d48c0a5d6e8f1b2c4a697");

/// PEM text for a server at 127.0.0.1.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Certificates {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    /// Replies with an [`Outcome`](load::Outcome).
    Run(Load, Duration),
    /// The same, for an open loop at this many calls a second, or at its peak.
    Offer(Option<f64>, Duration),
    /// Replies with a [`Usage`].
    Usage,
    /// Replies with the CPU time of the threads that the subject itself started. It takes the
    /// runtime to have one thread.
    Background,
    /// Writes out the spans that are buffered, and replies with `null`.
    Flush,
    /// Flushes, and replies with a [`Recorded`].
    ReadBack,
}

/// An RPC library, set up for the `Bench` service.
pub trait Subject: Send + 'static {
    type Client: Client;

    /// Starts serving in the background, and returns the address.
    fn serve(
        &self,
        role: &Role,
        next: Option<Self::Client>,
    ) -> impl Future<Output = Result<String>>;

    fn connect(&self, role: &Role, address: &str) -> impl Future<Output = Result<Self::Client>>;

    fn flush(&self) -> Result<()> {
        Ok(())
    }

    /// Decodes this process's span files.
    fn read_back(&self) -> Result<Recorded> {
        Ok(Recorded::default())
    }
}

pub fn main<S: Subject>(subject: impl FnOnce(&Setup) -> Result<S>) -> Result<()> {
    let setup = Setup::enter()?;
    let subject = subject(&setup)?;
    let runtime = setup.runtime()?;
    let role = &setup.role;
    let connect = |address: &String| runtime.block_on(subject.connect(role, address));
    let clients = role.calls.iter().map(connect).collect::<Result<Vec<_>>>()?;
    let next = clients.first().cloned();
    let address = role.serves.then(|| runtime.block_on(subject.serve(role, next)));
    reply(&address.transpose()?)?;

    let handle = runtime.handle().clone();
    obey(move |command| match command {
        Command::Run(load, time) => {
            reply(&handle.block_on(handle.spawn(load::run(clients.clone(), load, time)))??)
        }
        Command::Offer(rate, time) => {
            reply(&handle.block_on(handle.spawn(open::run(clients[0].clone(), rate, time)))??)
        }
        Command::Usage => reply(&Usage::now()?),
        Command::Background => {
            let runtime =
                handle.block_on(handle.spawn(async { ThreadTime::now().as_duration() }))?;
            let own = runtime + ThreadTime::now().as_duration();
            reply(&cpu_time().saturating_sub(own))
        }
        Command::Flush => reply(&subject.flush()?),
        Command::ReadBack => {
            subject.flush()?;
            reply(&subject.read_back()?)
        }
    });
    runtime.block_on(std::future::pending())
}
