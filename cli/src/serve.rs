//! This host's agent, the collector and its APIs, run together on one port.
//!
//! ```no_run
//! use spanwire_cli::serve::{self, Options};
//!
//! # async fn run() -> anyhow::Result<()> {
//! let serving = serve::start(&Options { listen: "127.0.0.1:0".into(), ..Options::default() }).await?;
//! println!("traces are at {}", serving.url());
//! serving.until(async { tokio::signal::ctrl_c().await.unwrap_or_default() }).await
//! # }
//! ```

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use spanwire::tls::{Pem, ServerTls};
use spanwire_collector::agent::{Agent, Running};
use spanwire_collector::server::{Listening, Ports, Server, Token};
use spanwire_collector::{Repository, StoreOptions};

pub use crate::shards::link::AssignerLink;
pub use crate::store::{ClickHouse, Data, Store};
use crate::{output, token};

const DEFAULT_ADDRESS: &str = "127.0.0.1:4318";
/// Where exporters send by default.
const OTLP_HTTP_PORT: u16 = 4318;
const OTLP_GRPC_PORT: u16 = 4317;

/// What to serve, and where.
#[derive(Debug, Clone, clap::Args)]
#[group(id = "serve")]
pub struct Options {
    /// Listen here. Any address but loopback needs a token
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_ADDRESS)]
    pub listen: String,
    /// Listen here too, for OTLP over gRPC [default: port 4317, if the first is 4318]
    #[arg(long, value_name = "HOST:PORT")]
    pub grpc_listen: Option<String>,
    /// The repository and the span logs.
    #[command(flatten)]
    pub store: Store,
    /// Keep spans this long after they arrive [default: as last set, at first 14d]
    #[arg(long, value_name = "AGE", value_parser = age)]
    pub max_age: Option<Duration>,
    /// Keep this much, dropping the oldest [default: as last set, at first 10GiB, or no limit in ClickHouse]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub max_size: Option<u64>,
    /// Ask clients for the token in this file [default: the one in $SPANWIRE_TOKEN, if any]
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Speak HTTPS, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "key")]
    pub cert: Option<PathBuf>,
    /// The private key of --cert
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub key: Option<PathBuf>,
    /// The assigner whose shards the UI shows.
    #[command(flatten)]
    pub shards: AssignerLink,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            listen: DEFAULT_ADDRESS.into(),
            grpc_listen: None,
            store: Store::default(),
            max_age: None,
            max_size: None,
            token_file: None,
            cert: None,
            key: None,
            shards: AssignerLink::default(),
        }
    }
}

/// A collector that has its port, and whose agent is at work.
pub struct Serving {
    listening: Listening,
    grpc: Option<SocketAddr>,
    agent: Option<Running>,
    repository: Arc<dyn Repository>,
    place: String,
}

/// Takes the ports, opens the repository and starts the agent. Requests wait for [`Serving::until`].
pub async fn start(options: &Options) -> anyhow::Result<Serving> {
    let token = token::read(options.token_file.as_deref())?;
    let tls = match (&options.cert, &options.key) {
        (Some(chain), Some(key)) => Some(ServerTls::new(Pem::file(chain), Pem::file(key))?),
        (None, None) => None,
        _ => anyhow::bail!("HTTPS needs both a certificate and its key"),
    };
    // First, so that a second server, started by mistake, does not change the retention.
    let ports = bind(options, token).await?;
    let grpc = ports.grpc_addr();
    let limits = StoreOptions { max_age: options.max_age, max_bytes: options.max_size };
    let Store { data, clickhouse, .. } = options.store.clone();
    let open = tokio::task::spawn_blocking(move || clickhouse.open_or(&data, limits, false));
    let (repository, place) = open.await??;
    let agent = options.store.agent(&repository)?;

    let mut server = options.shards.attach(Server::new(repository.clone()))?;
    server = tls.into_iter().fold(server, Server::tls);
    server = agent.iter().map(Agent::counters).fold(server, Server::agent_counters);
    let listening = server.listen(ports);
    let agent = agent.map(Agent::spawn).transpose().context("cannot start the agent")?;
    Ok(Serving { listening, grpc, agent, repository, place })
}

async fn bind(options: &Options, token: Option<Token>) -> anyhow::Result<Ports> {
    let mut ports = Ports::bind(&options.listen, token).await?;
    let main = ports.local_addr();
    if let Some(address) = &options.grpc_listen {
        ports.bind_grpc(address).await?;
    } else if main.port() == OTLP_HTTP_PORT {
        let customary = SocketAddr::new(main.ip(), OTLP_GRPC_PORT).to_string();
        if let Err(error) = ports.bind_grpc(&customary).await {
            output::report(format_args!("{error}; send OTLP over gRPC to {main} in its place"));
        }
    }
    Ok(ports)
}

impl Serving {
    /// Where it listens, such as `http://127.0.0.1:4318`.
    pub fn url(&self) -> String {
        self.listening.url()
    }

    /// Its second address, for OTLP over gRPC, if it has one.
    pub fn grpc_addr(&self) -> Option<SocketAddr> {
        self.grpc
    }

    /// Where it keeps traces: a folder, or ClickHouse's URLs.
    pub fn place(&self) -> &str {
        &self.place
    }

    /// Whether other machines can reach it, and nothing hides what they send.
    pub fn is_exposed(&self) -> bool {
        let mut addresses = self.grpc.into_iter().chain([self.listening.local_addr()]);
        addresses.any(|address| !address.ip().is_loopback()) && self.url().starts_with("http:")
    }

    /// What it serves, for a program that also reads traces itself.
    pub fn repository(&self) -> Arc<dyn Repository> {
        self.repository.clone()
    }

    /// Serves until `stop` completes. Then it ends the requests under way, and stores what the
    /// logs still hold.
    pub async fn until(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let Serving { listening, agent, repository, .. } = self;
        listening.serve_until(stop).await;
        let finish = move || {
            let drained = agent.map(Running::stop).transpose();
            drop(repository);
            drained.map(drop).context("some spans wait in the logs for the next start")
        };
        tokio::task::spawn_blocking(finish).await?
    }
}

/// Elsewhere 0 often means no limit, and here it would empty the store.
fn age(text: &str) -> Result<Duration, &'static str> {
    let age = humantime::parse_duration(text).ok().filter(|age| age.as_secs() >= 1);
    age.ok_or("expected an age of at least 1s, such as 12h or 30d")
}

/// A bare number is refused: `--max-size 10` would empty the store.
fn size(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<bytesize::ByteSize>().ok().filter(|size| size.0 >= 1_000_000);
    size.map(|size| size.0).ok_or("expected a size of at least 1MB, such as 500MiB or 10GiB")
}
