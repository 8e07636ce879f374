//! A demo's processes, each a copy of this program.
//!
//! A member prints its addresses on one line, and exits when its standard input closes. The system
//! closes that pipe however the parent ends, so no member outlives it.

use std::io::{self, BufRead, BufReader};
use std::process::{self, Child, Command, Stdio};
use std::str::FromStr;
use std::{env, thread};

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use spanwire::{Channel, Server};
use tokio::net::TcpListener;

use crate::fault::Fault;
use crate::scenario::{Scenario, Servers};

const ANY_PORT: &str = "127.0.0.1:0";

/// A server's address, and the name of its program.
type Address = (String, String);

/// The running processes. Dropping it ends them.
#[derive(Default)]
pub(crate) struct Cluster {
    children: Vec<Child>,
    addresses: Vec<Address>,
}

impl Cluster {
    pub(crate) fn start(scenario: &Scenario, fault: Option<Fault>) -> anyhow::Result<Self> {
        let mut cluster = Cluster::default();
        for program in scenario.programs {
            for number in 0..(program.processes)(fault) {
                let started =
                    cluster.add(program.name, number, Fault::version(fault, program.name, number));
                started.with_context(|| format!("cannot start {}", program.name))?;
            }
        }
        Ok(cluster)
    }

    pub(crate) fn processes(&self) -> usize {
        self.children.len()
    }

    /// The address of the last server to start.
    pub(crate) fn front_end(&self) -> &str {
        self.addresses.last().map_or("", |(_, address)| address)
    }

    fn add(&mut self, name: &str, number: usize, version: &str) -> anyhow::Result<()> {
        let peers = self.addresses.iter().map(|(name, address)| format!(" {name}={address}"));
        let member = format!("--member={name}={number}{}", String::from_iter(peers));
        let mut command = Command::new(env::current_exe()?);
        command
            .arg(member)
            .arg("--http")
            .args(env::args_os().skip(1))
            .env("OTEL_SERVICE_NAME", name);
        let own = env::var("OTEL_RESOURCE_ATTRIBUTES").map_or_default(|own| own + ",");
        let resource =
            format!("{own}service.instance.id={name}-{number},service.version={version}");
        command.env("OTEL_RESOURCE_ATTRIBUTES", resource);
        // Ctrl-C is then the parent's alone, and members end in order, with their spans written.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = child.stdout.take();
        self.children.push(child);

        let mut line = String::new();
        BufReader::new(output.context("it has no output")?).read_line(&mut line)?;
        ensure!(!line.is_empty(), "it exited before it was ready");
        self.addresses.extend(line.split_whitespace().map(|address| (name.into(), address.into())));
        Ok(())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Callers first. Waiting closes a child's standard input, and fails only if it is gone.
        for child in self.children.iter_mut().rev() {
            let _ = child.wait();
        }
    }
}

/// One process's part: which it is, and where those before it listen.
#[derive(Debug, Clone)]
pub(crate) struct Member {
    program: String,
    /// Which of its program's processes it is, from 0.
    pub(crate) number: usize,
    peers: Vec<Address>,
    pub(crate) fault: Option<Fault>,
    /// Whether to take HTTP, if the program can.
    pub(crate) http: bool,
}

impl Member {
    /// A client that shares its calls among a program's servers.
    pub(crate) fn connect<C: From<Channel>>(&self, program: &str) -> anyhow::Result<C> {
        let addresses: Vec<_> = self.servers(program).collect();
        ensure!(!addresses.is_empty(), "{program} must start before {}", self.program);
        Ok(spanwire::connect(&addresses.join(","))?)
    }

    /// A client of each of a program's servers.
    pub(crate) fn connect_each<C: From<Channel>>(&self, program: &str) -> anyhow::Result<Vec<C>> {
        self.servers(program).map(|address| Ok(spanwire::connect(address)?)).collect()
    }

    fn servers(&self, program: &str) -> impl Iterator<Item = &str> {
        self.peers.iter().filter(move |(name, _)| name == program).map(|(_, address)| &**address)
    }

    pub(crate) async fn run(
        mut self,
        scenario: &Scenario,
        fault: Option<Fault>,
        http: bool,
    ) -> anyhow::Result<()> {
        (self.fault, self.http) = (fault, http);
        thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            process::exit(0);
        });
        let program = scenario.programs.iter().find(|program| program.name == self.program);
        let program = program.with_context(|| format!("this demo has no {}", self.program))?;
        match (program.servers)(&self)? {
            Servers::Rpc(servers) => serve_rpc(servers).await,
            Servers::Http(app) => {
                let listener = TcpListener::bind(ANY_PORT).await?;
                announce(&[listener.local_addr()?.to_string()])?;
                Ok(axum::serve(listener, app).await?)
            }
        }
    }
}

async fn serve_rpc(servers: Vec<Server>) -> anyhow::Result<()> {
    let servers = try_join_all(servers.into_iter().map(|server| server.bind(ANY_PORT))).await?;
    let addresses: Vec<_> = servers.iter().map(|server| server.address().to_string()).collect();
    announce(&addresses)?;
    try_join_all(servers.into_iter().map(|server| server.serve())).await?;
    if addresses.is_empty() {
        // It only makes calls, from a task of its own.
        std::future::pending::<()>().await;
    }
    Ok(())
}

fn announce(addresses: &[String]) -> io::Result<()> {
    spanwire_cli::output::print(|out| writeln!(out, "{}", addresses.join(" ")))
}

/// Reads `PROGRAM=NUMBER PEER=ADDRESS...`.
impl FromStr for Member {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let mut pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
        let (program, number) = pairs.next().context("expected PROGRAM=NUMBER")?;
        let peers = pairs.map(|(name, address)| (name.into(), address.into())).collect();
        Ok(Member {
            program: program.into(),
            number: number.parse()?,
            peers,
            fault: None,
            http: false,
        })
    }
}
