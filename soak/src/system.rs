//! What runs: two replicas of each of the shop's programs, and two pipelines that each store all
//! of their spans. The first of every pair is never killed.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;

use anyhow::ensure;
use rustix::process::Signal;

use crate::Check;
use crate::disk::Disk;
use crate::process::Process;

/// Each after those that it calls.
const PROGRAMS: [&str; 5] = ["bank", "fraud", "cart", "payments", "frontend"];
/// About a minute of spans, so that a long outage costs some.
const LOG_CAP: &str = "4MiB";

pub(crate) struct System {
    pub(crate) logs: Disk,
    pub(crate) services: Vec<Process>,
    pub(crate) pipelines: Vec<Pipeline>,
}

pub(crate) struct Pipeline {
    pub(crate) agent: Process,
    pub(crate) collector: Process,
    /// Holds the store, and the agent's cursor.
    pub(crate) disk: Disk,
}

impl System {
    pub(crate) async fn start() -> anyhow::Result<System> {
        let logs = Disk::mount("logs", 16)?;
        let mut system = System { logs, services: Vec::new(), pipelines: Vec::new() };
        let mut ports = (9000..).map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let mut peers = String::new();
        for program in PROGRAMS {
            for (number, metrics) in (0..2).zip(&mut ports) {
                let mut command = command("./demo");
                command.arg(format!("--member={program}={number}{peers}"));
                command.env("OTEL_SERVICE_NAME", program);
                command.env("SPANWIRE_METRICS_ADDR", metrics.to_string());
                command.env("SPANWIRE_LOG_DIR", system.logs.path());
                command.env("SPANWIRE_LOG_MAX", LOG_CAP);
                let service = Process::start(format!("{program}-{number}"), number == 0, command)?;
                let service = system.services.push_mut(service.listening(metrics).await?);
                peers += &format!(" {program}={}", service.address());
            }
        }
        for (number, address) in (0..2).zip(ports) {
            system.pipelines.push(Pipeline::start(number, address, &system.logs).await?);
        }
        Ok(system)
    }

    pub(crate) fn processes(&self) -> impl Iterator<Item = &Process> {
        let pipelines = self.pipelines.iter().flat_map(|it| [&it.agent, &it.collector]);
        self.services.iter().rev().chain(pipelines)
    }

    /// The addresses of a program's replicas, as a client takes them.
    pub(crate) fn addresses(&self, program: &str) -> String {
        let replicas = self.services.iter().filter(|service| service.name.starts_with(program));
        Vec::from_iter(replicas.map(Process::address)).join(",")
    }

    pub(crate) fn nothing_crashed(&self) -> Check {
        let crashed = |process: &&Process| {
            process.exit_status().is_some() || process.messages().contains("panicked")
        };
        let names = Vec::from_iter(self.processes().filter(crashed).map(|process| &process.name));
        Check::new("nothing crashes", names.is_empty(), format!("ended or panicked: {names:?}"))
    }

    /// Stops each process before those that it sends to, so that all spans arrive.
    pub(crate) async fn stop(&self) -> anyhow::Result<()> {
        for process in self.processes().filter(|process| process.exit_status().is_none()) {
            let status = process.stop(Signal::TERM).await?;
            ensure!(status.success(), "{0} stopped with {status}; see {0}.log", process.name);
        }
        Ok(())
    }
}

impl Pipeline {
    async fn start(number: usize, address: SocketAddr, logs: &Disk) -> anyhow::Result<Pipeline> {
        let disk = Disk::mount(&format!("store-{number}"), 96)?;
        let mut serve = command("./spanwire");
        serve.args(["serve", "--no-logs", "--listen", &address.to_string()]);
        serve.arg("--data").arg(disk.path().join("traces"));
        let collector = Process::start(format!("collector-{number}"), number == 0, serve)?;
        let collector = collector.listening(address).await?;
        let mut agent = command("./spanwire");
        agent.args(["agent", "--to", &format!("http://{}", collector.address())]);
        agent.arg("--logs").arg(logs.path()).arg("--state").arg(disk.path().join("cursor"));
        let agent = Process::start(format!("agent-{number}"), number == 0, agent)?;
        Ok(Pipeline { agent, collector, disk })
    }

    pub(crate) fn store(&self) -> PathBuf {
        self.disk.path().join("traces")
    }
}

/// A command that the user's own settings do not reach.
fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear();
    command
}
