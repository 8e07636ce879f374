//! The commands on a store in ClickHouse.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use crate::files::host_with_traces;
use crate::host::{Host, Process};

const PASSWORD: &str = "SPANWIRE_CLICKHOUSE_PASSWORD";

/// Real shards on loopback, which end with the test.
pub(crate) struct Cluster {
    script: Child,
    /// What `--clickhouse` takes.
    pub(crate) urls: String,
}

impl Cluster {
    /// With the arguments of `cluster.py`: by default, two shards.
    pub(crate) fn start(arguments: &[&str]) -> Cluster {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../collector/test-servers/cluster.py");
        let mut command = Command::new("python3");
        command.arg(script).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut cluster = Cluster { script: command.spawn().unwrap(), urls: String::new() };
        cluster.urls = cluster.line();
        cluster
    }

    /// Such as `kill 1` or `start 1`. It returns once that is done.
    pub(crate) fn command(&mut self, command: &str) {
        writeln!(self.script.stdin.as_ref().unwrap(), "{command}").unwrap();
        assert_eq!(self.line(), "ok");
    }

    fn line(&mut self) -> String {
        let line = BufReader::new(self.script.stdout.as_mut().unwrap()).lines().next();
        line.expect("the cluster's script ended").unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.script.wait();
    }
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
#[ignore = "needs clickhouse-server"]
fn export_and_import_move_a_store_and_every_command_answers_as_before() {
    let (mut cluster, old, laptop) = (Cluster::start(&[]), host_with_traces(), Host::new());
    let urls = cluster.urls.clone();
    old.record("first");
    let exported = old.run(&["export"]).text();
    let import = || {
        let mut export = Process::start(&mut old.command(&["export"]));
        let mut import = laptop.command(&["import", "--clickhouse", &urls, "-"]);
        laptop.outcome(import.stdin(export.0.stdout.take().unwrap())).text()
    };
    let spans = exported.matches("\"spanId\"").count();
    assert_eq!(import(), format!("imported {spans} spans\n"));
    assert_eq!(import(), format!("imported 0 spans; {spans} already stored\n"));

    // A command that reads leaves this host's own spans where they are.
    laptop.record("private");
    let (_server, server) = Host::new().serve(&["--clickhouse", &urls, "--no-logs"]);
    for place in [["--clickhouse", &urls], ["--server", &server]] {
        for command in [
            &["trace", "a", "--verbose"][..],
            &["trace", "--last", "--json"],
            &["search", "--slowest", "-n", "1", "--until", "2018-01-01"],
            &["search", "not region=eu", "--json"],
        ] {
            assert_eq!(laptop.run(&[command, &place].concat()).text(), old.run(command).text());
        }
        let moved = laptop.run(&[&["export"][..], &place].concat()).text();
        assert_eq!(sorted(&moved), sorted(&exported));
    }
    assert!(!laptop.path("data").exists());
    let named = laptop.run(&["search", "method=private", "--clickhouse", &urls, "--logs", "logs"]);
    assert!(named.text().contains("private"));

    cluster.command("kill 1");
    let failed = laptop.run(&["search", "--server", &server]);
    let down = format!(
        "503 Service Unavailable: cannot reach ClickHouse at {}",
        urls.split(',').nth(1).unwrap()
    );
    assert!(failed.code == Some(1) && failed.err.contains(&down), "{failed:?}");
}

#[test]
#[ignore = "needs clickhouse-server"]
fn a_password_and_https_work_and_their_mistakes_are_named() {
    let (host, made) =
        (Host::with(&["first"]), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    host.write("cert.pem", made.cert.pem());
    host.write("key.pem", made.signing_key.serialize_pem());
    host.write("password", "open sesame\r\n");
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| host.path(name).display().to_string());
    let cluster = Cluster::start(&["1", &cert, &key]);
    let url = cluster.urls.replace("//", "//guarded@");
    let trusting = ["--clickhouse", &url, "--clickhouse-ca", "cert.pem"];

    let serve = |arguments: &[&str]| {
        let mut command = host.command(&["serve", "--listen", "127.0.0.1:0"]);
        let outcome = host.outcome(command.args(arguments).env(PASSWORD, "shut sesame"));
        assert!(outcome.code == Some(1) && !outcome.err.contains("sesame"), "{outcome:?}");
        outcome.err
    };
    assert!(serve(&trusting).ends_with("or the password is wrong\n"));
    assert!(serve(&trusting[..2]).to_lowercase().contains("cert"));

    let (_server, _) =
        host.serve(&[&trusting[..], &["--clickhouse-password-file", "password"]].concat());
    let mut search = host.command(&["search", "--logs", "logs"]);
    assert!(
        host.outcome(search.args(trusting).env(PASSWORD, "open sesame")).text().contains("first")
    );
}

#[test]
fn a_password_on_the_command_line_is_refused_and_not_repeated() {
    let host = Host::new();
    for command in [&["serve"][..], &["search"], &["import", "-"]] {
        let url = ["--clickhouse", "http://me:sesame@127.0.0.1:1"];
        let outcome = host.run(&[command, &url].concat());
        assert!(outcome.code == Some(1) && outcome.err.contains(PASSWORD), "{outcome:?}");
        assert!(!outcome.err.contains("sesame"));
    }
}
