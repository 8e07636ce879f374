//! One process, which can be stopped and started again behind the same address.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::proxy::Proxy;

/// More than a server's grace or an agent's drain.
const STOP_LIMIT: Duration = Duration::from_secs(40);

pub(crate) struct Process {
    pub(crate) name: String,
    /// Whether it is spared kills, which would hide its leaks.
    pub(crate) survivor: bool,
    /// One that listens prints its address, and is reached through this.
    pub(crate) proxy: Option<Proxy>,
    /// Where it serves metrics, which is not through the proxy.
    pub(crate) metrics: Option<SocketAddr>,
    command: RefCell<Command>,
    child: RefCell<Child>,
}

impl Process {
    /// Starts a process that has no address.
    pub(crate) fn start(name: String, survivor: bool, mut command: Command) -> io::Result<Process> {
        let messages = File::options().create(true).append(true).open(format!("{name}.log"))?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(messages);
        let child = command.spawn()?.into();
        Ok(Process { name, survivor, proxy: None, metrics: None, command: command.into(), child })
    }

    /// Waits until it listens, and puts it behind a proxy.
    pub(crate) async fn listening(self, metrics: SocketAddr) -> anyhow::Result<Process> {
        let process =
            Process { proxy: Some(Proxy::start().await?), metrics: Some(metrics), ..self };
        process.ready().await?;
        Ok(process)
    }

    pub(crate) async fn restart(&self) -> anyhow::Result<()> {
        self.child.replace(self.command.borrow_mut().spawn()?).wait()?;
        self.ready().await
    }

    async fn ready(&self) -> anyhow::Result<()> {
        let Some(proxy) = &self.proxy else { return Ok(()) };
        let output = self.child.borrow_mut().stdout.take().context("it has no output")?;
        let line = spawn_blocking(|| BufReader::new(output).lines().next()).await?.transpose()?;
        let mut words = line.iter().flat_map(|line| line.split([' ', '/']));
        let address = words.find_map(|word| word.parse().ok());
        proxy.lead_to(
            address.with_context(|| format!("{0} did not start; see {0}.log", self.name))?,
        );
        Ok(())
    }

    pub(crate) fn address(&self) -> String {
        self.proxy.as_ref().map_or_default(|proxy| proxy.address.to_string())
    }

    pub(crate) fn is_collector(&self) -> bool {
        self.name.starts_with("collector")
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.borrow().id()
    }

    pub(crate) fn exit_status(&self) -> Option<ExitStatus> {
        self.child.borrow_mut().try_wait().ok()?
    }

    /// Fails if the process has ended by itself.
    pub(crate) fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        if let Some(status) = self.exit_status() {
            bail!("{0} has ended with {status}; see {0}.log", self.name);
        }
        Ok(kill_process(Pid::from_child(&self.child.borrow()), signal)?)
    }

    pub(crate) async fn stop(&self, signal: Signal) -> anyhow::Result<ExitStatus> {
        self.signal(signal)?;
        let limit = Instant::now() + STOP_LIMIT;
        while Instant::now() < limit {
            match self.exit_status() {
                Some(status) => return Ok(status),
                None => sleep(Duration::from_millis(20)).await,
            }
        }
        bail!("{} has not stopped within {STOP_LIMIT:?}", self.name)
    }

    /// All that it has printed on standard error, in all its lives.
    pub(crate) fn messages(&self) -> String {
        fs::read_to_string(format!("{}.log", self.name)).unwrap_or_default()
    }
}
