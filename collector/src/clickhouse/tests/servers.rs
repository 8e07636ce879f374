//! Real servers for tests, from the scripts in `test-servers`. Each ends with the test process.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::clickhouse::Connection;
use crate::clickhouse::address::Address;
use crate::repository::suite::Fixture;
use crate::{ClickHouseOptions, ClickHouseStore, Repository};

pub(super) struct Servers {
    script: Child,
    output: BufReader<ChildStdout>,
    urls: Vec<String>,
}

static CLUSTER: LazyLock<Servers> = LazyLock::new(Servers::cluster);
static CURRENT: LazyLock<Servers> = LazyLock::new(|| Servers::start("current.py"));

impl Servers {
    /// Two shards of its own, for a test that stops them.
    pub(super) fn cluster() -> Servers {
        Servers::start("cluster.py")
    }

    fn start(script: &str) -> Servers {
        let python = std::env::var_os("SPANWIRE_TEST_PYTHON").unwrap_or("python3".into());
        let mut command = Command::new(python);
        command.arg(format!("{}/test-servers/{script}", env!("CARGO_MANIFEST_DIR")));
        let mut script = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(script.stdout.take().unwrap());
        let mut servers = Servers { script, output, urls: Vec::new() };
        servers.urls = servers.line().split(',').map(String::from).collect();
        servers
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.output.read_line(&mut line).unwrap(), 0, "the servers' script ended");
        line.trim().into()
    }

    pub(super) fn command(&mut self, command: &str) {
        writeln!(self.script.stdin.as_ref().unwrap(), "{command}").unwrap();
        assert_eq!(self.line(), "ok");
    }

    /// A database that no other test has, on each server.
    pub(super) fn place(&self) -> Place {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let number = MADE.fetch_add(1, Relaxed);
        Place { urls: self.urls.iter().map(|url| format!("{url}/test{number}")).collect() }
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        // Waiting closes its input first.
        self.script.wait().unwrap();
    }
}

pub(super) struct Place {
    pub(super) urls: Vec<String>,
}

/// On two shards of Debian's ClickHouse.
pub(super) fn cluster() -> Place {
    CLUSTER.place()
}

/// On the current engine.
pub(super) fn current() -> Place {
    CURRENT.place()
}

impl Place {
    pub(super) fn options(&self) -> ClickHouseOptions {
        ClickHouseOptions { urls: self.urls.clone(), ..ClickHouseOptions::default() }
    }

    pub(super) fn store(&self) -> ClickHouseStore {
        ClickHouseStore::open(&self.options()).unwrap()
    }

    pub(super) fn shards(&self) -> Vec<Connection> {
        let open = |url: &String| Connection::open(Address::parse(url).unwrap(), &self.options());
        self.urls.iter().map(|url| open(url).unwrap()).collect()
    }

    /// The rows that a query gives on all shards, with tabs between their fields.
    pub(super) fn rows(&self, sql: &str) -> Vec<String> {
        let sql = format!("{sql} FORMAT TabSeparated");
        let whole =
            |reply: &mut &[u8]| Ok(String::from_utf8(std::mem::take(reply).into()).unwrap());
        let replies = self.shards().into_iter().flat_map(|db| db.select(&sql, whole).unwrap());
        replies.collect::<String>().lines().map(String::from).collect()
    }

    /// The sum over the shards of a query's one number.
    pub(super) fn sum(&self, sql: &str) -> u64 {
        self.rows(sql).iter().map(|row| row.parse::<u64>().unwrap()).sum()
    }

    pub(super) fn execute(&self, sql: &str) {
        self.shards().iter().for_each(|db| db.execute(sql).unwrap());
    }
}

impl Fixture for Place {
    fn open(&self) -> Box<dyn Repository> {
        Box::new(self.store())
    }

    fn takes_turns(&self) -> bool {
        false
    }

    fn writes_a_check(&self) -> usize {
        8
    }
}
