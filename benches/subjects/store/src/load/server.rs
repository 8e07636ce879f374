//! Starts a store's server with every port on loopback, and reads what it consumes. Linux only.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use harness::store::JAEGER;
use nix::sys::signal::{Signal, kill};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use spanwire_collector::{Repository, SqliteStore, StoreOptions};
use spanwire_trace::{Span, otlp};

use crate::{thrift, wait_for};

/// A child process, which gets SIGKILL when this drops.
pub struct Process {
    child: Child,
    output: PathBuf,
}

impl Process {
    /// Starts it with its home in `folder`, and its output in a file there.
    pub fn start(mut command: Command, folder: &Path) -> Result<Process> {
        fs::create_dir_all(folder)?;
        let output = folder.join("output");
        let file = File::create(&output)?;
        command.env("HOME", folder).env("XDG_STATE_HOME", folder);
        command.stdin(Stdio::piped()).stdout(file.try_clone()?).stderr(file);
        let child = command.spawn().with_context(|| format!("cannot start {command:?}"))?;
        Ok(Process { child, output })
    }

    /// User and system time of all its threads, in seconds.
    pub fn cpu(&self) -> Result<f64> {
        Ok(Duration::from(clock_getcpuclockid(self.pid())?.now()?).as_secs_f64())
    }

    /// The most memory that it has had resident.
    pub fn peak_mib(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        Ok(peak.context("no VmHWM")?.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    /// Waits for the first line of its output.
    pub fn first_line(&mut self) -> Result<String> {
        let mut output = String::new();
        wait_for("a line of output", Duration::from_millis(20), || {
            self.check_alive()?;
            output = fs::read_to_string(&self.output)?;
            Ok(output.contains('\n'))
        })?;
        Ok(output.lines().next().unwrap_or_default().into())
    }

    /// Waits until it has been nearly idle for two seconds, so that work that it put off counts.
    pub fn settle(&self) -> Result<()> {
        let mut before = f64::MIN;
        wait_for("a process to go idle", Duration::from_secs(2), || {
            let now = self.cpu()?;
            Ok(now - std::mem::replace(&mut before, now) < 0.05)
        })
    }

    pub fn check_alive(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("it ended with {status}: {}", fs::read_to_string(&self.output)?),
            None => Ok(()),
        }
    }

    /// Sends SIGTERM.
    pub fn terminate(self) -> Result<String> {
        kill(self.pid(), Signal::SIGTERM)?;
        self.finish()
    }

    /// Closes its input, waits for a clean exit, and gives its output.
    pub fn finish(mut self) -> Result<String> {
        drop(self.child.stdin.take());
        let step = Duration::from_millis(10);
        wait_for("a process to end", step, || Ok(self.child.try_wait()?.is_some()))?;
        let status = self.child.wait()?;
        let output = fs::read_to_string(&self.output)?;
        ensure!(status.success(), "it ended with {status}: {output}");
        Ok(output)
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only for a process that is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn spanwire(arguments: &[&str]) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?.with_file_name("store-spanwire"));
    command.args(arguments);
    Ok(command)
}

pub struct Server {
    pub process: Process,
    /// Where Jaeger's query API is.
    pub url: String,
    /// For Jaeger: where it takes spans, and where its metrics are.
    jaeger: Option<(String, String)>,
    data: PathBuf,
    client: ureq::Agent,
}

impl Server {
    /// `spanwire serve`, which follows the logs in `folder/logs`.
    pub fn spanwire(folder: &Path) -> Result<Server> {
        Server::spanwire_with(folder, &[])
    }

    pub fn spanwire_with(folder: &Path, options: &[&str]) -> Result<Server> {
        let [address] = free_addresses()?;
        let mut command = spanwire(&["serve", "--listen", &address, "--data"])?;
        command.arg(folder.join("data")).env("SPANWIRE_LOG_DIR", folder.join("logs"));
        command.args(options);
        Server::start(command, folder, &address, None)
    }

    pub fn jaeger(folder: &Path) -> Result<Server> {
        let ports = [
            "query.http-server.host-port",
            "collector.http-server.host-port",
            "admin.http.host-port",
            "query.grpc-server.host-port",
            "collector.grpc-server.host-port",
            "http-server.host-port",
            "processor.jaeger-binary.server-host-port",
            "processor.jaeger-compact.server-host-port",
            "processor.zipkin-compact.server-host-port",
        ];
        let addresses: [String; 9] = free_addresses()?;
        let mut command = Command::new(JAEGER);
        // It would otherwise trace its own queries into the store.
        command.env("SPAN_STORAGE_TYPE", "badger").env("JAEGER_DISABLED", "true");
        command.args(ports.iter().zip(&addresses).map(|(flag, at)| format!("--{flag}={at}")));
        command.arg(format!("--reporter.grpc.host-port={}", addresses[4]));
        command.args(["--collector.queue-size=1000000", "--badger.ephemeral=false"]);
        command.arg("--badger.directory-key").arg(folder.join("data/keys"));
        command.arg("--badger.directory-value").arg(folder.join("data/values"));
        let [query, collector, admin, ..] = addresses;
        let urls = (format!("http://{collector}/api/traces"), format!("http://{admin}/metrics"));
        Server::start(command, folder, &query, Some(urls))
    }

    fn start(
        command: Command,
        folder: &Path,
        address: &str,
        jaeger: Option<(String, String)>,
    ) -> Result<Server> {
        let config = ureq::Agent::config_builder().proxy(None).max_idle_connections_per_host(8);
        let client = config.timeout_global(Some(Duration::from_secs(60))).build().into();
        let (process, url) = (Process::start(command, folder)?, format!("http://{address}"));
        let mut server = Server { process, url, jaeger, data: folder.join("data"), client };
        wait_for("the server to start", Duration::from_millis(2), || {
            server.process.check_alive()?;
            Ok(server.get("/api/services", &[]).is_ok())
        })?;
        Ok(server)
    }

    /// A request's body for spans of one process, in the encoding that this server takes.
    pub fn encode(&self, spans: &[Span]) -> Vec<u8> {
        if self.jaeger.is_some() { thrift::batch(spans) } else { otlp::to_protobuf(spans) }
    }

    pub fn post(&self, body: &[u8]) -> Result<()> {
        let (url, kind) = match &self.jaeger {
            Some((url, _)) => (url.clone(), "application/x-thrift"),
            None => (format!("{}/v1/traces", self.url), "application/x-protobuf"),
        };
        self.client.post(url).content_type(kind).send(body)?.body_mut().read_to_vec()?;
        Ok(())
    }

    pub fn get(&self, path: &str, query: &[(&str, String)]) -> Result<Vec<u8>, ureq::Error> {
        let query = query.iter().map(|(key, value)| (key, value));
        let request = self.client.get(format!("{}{path}", self.url)).query_pairs(query);
        request.call()?.body_mut().with_config().limit(1 << 30).read_to_vec()
    }

    /// How many of the spans that it has acknowledged are not yet stored. Jaeger queues them.
    pub fn queued(&self, acknowledged: u64) -> Result<u64> {
        let Some((_, url)) = &self.jaeger else { return Ok(0) };
        let metrics = self.client.get(url).call()?.body_mut().read_to_string()?;
        let saved = metrics
            .lines()
            .filter(|line| line.contains("_spans_saved_by_svc_total{") && line.contains("\"ok\""));
        let saved = saved.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
        Ok(acknowledged.saturating_sub(saved.sum::<f64>() as u64))
    }

    /// Stops it, and gives the bytes of disk for each span, of which it must hold exactly `spans`.
    pub fn stop(self, spans: u64) -> Result<f64> {
        self.process.terminate()?;
        let bytes = disk_bytes(&self.data)?;
        if self.jaeger.is_none() {
            let stored = SqliteStore::open(&self.data, StoreOptions::default())?.usage()?.spans;
            ensure!(stored == spans, "the store holds {stored} spans of {spans}");
        }
        Ok(bytes as f64 / spans as f64)
    }
}

/// What is allocated rather than the files' lengths, because Badger's are sparse.
pub fn disk_bytes(path: &Path) -> Result<u64> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_dir() {
        return Ok(metadata.blocks() * 512);
    }
    fs::read_dir(path)?.map(|entry| disk_bytes(&entry?.path())).sum()
}

fn free_addresses<const N: usize>() -> Result<[String; N]> {
    let listeners = (0..N).map(|_| TcpListener::bind("127.0.0.1:0"));
    let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
    let addresses = listeners.iter().map(TcpListener::local_addr).collect::<Result<Vec<_>, _>>()?;
    Ok(std::array::from_fn(|i| addresses[i].to_string()))
}
