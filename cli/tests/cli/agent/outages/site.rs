//! The machines and processes that faults strike: shards and collectors on a hub, agents on hosts.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};

use serde_json::Value;

use crate::agent::collector::listening;
use crate::agent::host::{Process, SPANWIRE, Settings};
use crate::agent::network::{Link, Machine};

pub(super) const CALLS: Link = Link(0);
const SPANS: Link = Link(1);
const TOKEN: (&str, &str) = ("SPANWIRE_TOKEN", "0123456789abcdef0123456789abcdef");
const SECRETS: Settings<'_> = &[TOKEN, ("SPANWIRE_CLICKHOUSE_PASSWORD", "open sesame")];

/// Its name is its database's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Store {
    Everything,
    Sampled,
}

impl Store {
    pub(super) const BOTH: [Store; 2] = [Store::Everything, Store::Sampled];
}

pub(super) struct Site {
    agents: BTreeMap<(Store, usize), Process>,
    collectors: BTreeMap<(Store, usize), Process>,
    cluster: Process,
    /// Their URLs, on the hub's loopback.
    pub(super) shards: Vec<String>,
    pub(super) hosts: [Machine; 3],
    hub: Machine,
}

impl Site {
    pub(super) fn start() -> Site {
        let hub = Machine::hub(&[CALLS, SPANS]);
        let hosts = [1, 2, 3].map(|number| Machine::wired(&hub, number, &[CALLS, SPANS]));
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../collector/test-servers/cluster.py");
        let folder = [("TMPDIR", hub.host.home.path().to_str().unwrap())];
        let mut cluster = Process::start(hub.command("python3", &folder).arg(script));
        let urls = BufReader::new(cluster.child.stdout.as_mut().unwrap()).lines().next();
        let urls = urls.unwrap_or_else(|| panic!("{}", cluster.said())).unwrap();
        let (shards, (agents, collectors)) =
            (urls.split(',').map(String::from).collect(), <_>::default());
        let mut site = Site { agents, collectors, cluster, shards, hosts, hub };
        (0..2).for_each(|collector| site.start_collectors(collector));
        (0..3).for_each(|host| site.restart_agents(host));
        site
    }

    /// `verb` is one of `cluster.py`'s.
    pub(super) fn shard(&mut self, verb: &str, shard: usize) {
        writeln!(self.cluster.child.stdin.as_ref().unwrap(), "{verb} {shard}").unwrap();
        self.cluster.wait_to_print("ok");
    }

    /// Cuts a host off from the collectors, or ends that. Its service still gets calls.
    pub(super) fn connect(&self, host: usize, is_connected: bool) {
        self.hosts[host].connect(SPANS, is_connected);
    }

    /// Starts each store's collector of this number.
    pub(super) fn start_collectors(&mut self, number: usize) {
        let started = Store::BOTH.map(|store| {
            let (address, urls) = (self.address(store, number), self.clickhouse(store));
            let serve = ["serve", "--no-logs", "--listen", &address, "--clickhouse", &urls];
            ((store, number), self.hub.spanwire(&serve, SECRETS))
        });
        self.collectors.extend(started.map(|(which, collector)| (which, listening(collector))));
    }

    pub(super) fn kill_collectors(&mut self, number: usize) {
        self.collectors.retain(|which, _| which.1 != number);
    }

    /// Kills a host's agents, if it has any, and starts new ones.
    pub(super) fn restart_agents(&mut self, host: usize) {
        self.agents.retain(|which, _| which.1 != host);
        for store in Store::BOTH {
            let [first, second] = [0, 1].map(|number| self.url(store, number));
            let agent = ["agent", "--to", &first, "--to", &second];
            self.agents.insert((store, host), self.hosts[host].spanwire(&agent, &[TOKEN]));
        }
    }

    pub(super) fn stop_agents(&mut self) {
        stop(std::mem::take(&mut self.agents));
    }

    pub(super) fn stop_collectors(&mut self) {
        stop(std::mem::take(&mut self.collectors));
    }

    /// What a command that asks a collector prints, or else why it fails, having printed nothing.
    pub(super) fn run(&self, store: Store, at: usize, command: &[&str]) -> Result<String, String> {
        self.output(SPANWIRE, &[command, &["--server", &self.url(store, at)]].concat())
    }

    /// The same for one that asks the shards.
    pub(super) fn run_directly(&self, store: Store, command: &[&str]) -> Result<String, String> {
        self.output(SPANWIRE, &[command, &["--clickhouse", &self.clickhouse(store)]].concat())
    }

    /// A collector's status and body.
    pub(super) fn get(&self, store: Store, collector: usize, path: &str) -> (u16, String) {
        let url = self.url(store, collector) + path;
        let reply = self.curl(&["--oauth2-bearer", TOKEN.1, "--write-out", "%{http_code}", &url]);
        let (body, status) = reply.split_at(reply.len() - 3);
        (status.parse().unwrap(), body.into())
    }

    pub(super) fn json(&self, store: Store, collector: usize, path: &str) -> Value {
        let (status, body) = self.get(store, collector, path);
        assert_eq!(status, 200, "{path}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    /// Whether every shard has rollups that were counted after the last write.
    pub(super) fn has_stored_rollups(&self, store: Store) -> bool {
        self.shards.iter().all(|shard| {
            let [written, counted] = ["minutes", "rollups FINAL WHERE series = 'build'"]
                .map(|rows| format!("SELECT sum(written) FROM {store:?}.{rows}"))
                .map(|sql| self.curl(&["--fail", "--data-binary", &sql, shard]));
            written == counted
        })
    }

    fn curl(&self, arguments: &[&str]) -> String {
        let options = ["--silent", "--show-error", "--max-time", "60"];
        self.output("curl", &[&options, arguments].concat()).unwrap()
    }

    fn output(&self, program: &str, arguments: &[&str]) -> Result<String, String> {
        let output = self.hub.command(program, SECRETS).args(arguments).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        assert!(output.status.success() || out.is_empty(), "{arguments:?}: {out}\n{err}");
        assert_keeps_secrets(&err);
        if output.status.success() { Ok(out) } else { Err(err) }
    }

    fn address(&self, store: Store, collector: usize) -> String {
        format!("{}:{}", self.hub.address(SPANS), 5000 + 10 * store as usize + collector)
    }

    fn url(&self, store: Store, collector: usize) -> String {
        format!("http://{}", self.address(store, collector))
    }

    fn clickhouse(&self, store: Store) -> String {
        let url = |shard: &String| format!("{}/{store:?}", shard.replace("//", "//guarded@"));
        self.shards.iter().map(url).collect::<Vec<_>>().join(",")
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for (which, process) in self.agents.iter().chain(&self.collectors) {
            println!("{which:?} said:\n{}", process.said());
        }
        // The script ends its servers once its input is closed.
        let _ = self.cluster.child.wait();
    }
}

fn stop(processes: BTreeMap<(Store, usize), Process>) {
    processes.values().for_each(|process| process.signal("TERM"));
    for (which, process) in processes {
        let (succeeded, said) = process.wait();
        assert!(succeeded, "{which:?}: {said}");
        assert_keeps_secrets(&said);
    }
}

fn assert_keeps_secrets(said: &str) {
    assert!(SECRETS.iter().all(|(_, secret)| !said.contains(secret)), "{said}");
}
