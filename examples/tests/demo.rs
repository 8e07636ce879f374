//! Runs the real `demo` binary.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write, read_to_string};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use spanwire::trace::{SpanKind, keys, log};
use spanwire_collector::analysis::{self, Compare};
use spanwire_collector::{Filter, Repository, SqliteStore, StoreOptions};
use tempfile::TempDir;

/// A running demo, killed if a test fails.
struct Demo {
    child: Child,
    logs: TempDir,
    data: TempDir,
}

impl Demo {
    fn start(arguments: &[&str], sample: &str) -> Self {
        let (logs, data) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let child = Command::new(env!("CARGO_BIN_EXE_demo"))
            .args(arguments)
            .envs([("COLUMNS", "120"), ("NO_COLOR", "1"), ("SPANWIRE_SAMPLE", sample)])
            .env("SPANWIRE_LOG_DIR", logs.path())
            .env("SPANWIRE_DATA_DIR", data.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Demo { child, logs, data }
    }

    /// Starts the shop, and reads its output up to the end of the advice that follows the waterfall.
    fn start_lasting(arguments: &[&str]) -> (Self, String) {
        let mut demo = Demo::start(&[arguments, &["--listen", "127.0.0.1:0"]].concat(), "all");
        let (mut reader, mut out) =
            (BufReader::new(demo.child.stdout.as_mut().unwrap()), String::new());
        while !out.ends_with("--all --verbose\n") {
            assert!(reader.read_line(&mut out).unwrap() > 0, "it ended after {out}");
        }
        (demo, out)
    }

    /// The exit code, output and errors. Every process of the demo holds the pipe for errors, so
    /// this returns only when they are all gone.
    fn finish(&mut self) -> (Option<i32>, String, String) {
        let (out, err) = (self.child.stdout.take().unwrap(), self.child.stderr.take().unwrap());
        let (sender, receiver) = mpsc::sync_channel(1);
        thread::spawn(move || {
            sender.send((read_to_string(out).unwrap(), read_to_string(err).unwrap()))
        });
        let (out, err) =
            receiver.recv_timeout(Duration::from_secs(60)).expect("a process lives on");
        (self.child.wait().unwrap().code(), out, err)
    }

    fn store(&self) -> SqliteStore {
        SqliteStore::open(self.data.path(), StoreOptions::default()).unwrap()
    }

    /// How many processes wrote logs, and how many of them still run.
    fn writers(&self) -> (usize, usize) {
        let files = log::files(self.logs.path()).unwrap();
        let writers: BTreeSet<_> = files.iter().map(|file| file.writer).collect();
        (writers.len(), files.iter().filter(|file| file.is_live().unwrap()).count())
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The word that follows `start`.
fn word_after<'a>(text: &'a str, start: &str) -> &'a str {
    let (_, rest) = text.split_once(start).unwrap_or_else(|| panic!("no {start:?} in\n{text}"));
    rest.split([' ', '\n', '"']).next().unwrap()
}

/// The lines under the waterfall's axis, but for HTTP's attributes, each up to its first number.
fn labels(out: &str) -> Vec<&str> {
    let rows = out.lines().skip_while(|line| !line.starts_with('─')).skip(1);
    let rows = rows.take_while(|row| !row.is_empty()).filter(|row| !row.contains(" http."));
    rows.map(|row| row.split(|c: char| c.is_ascii_digit()).next().unwrap().trim_end()).collect()
}

#[test]
fn the_shop_shows_one_checkout_across_five_programs() {
    let mut demo = Demo::start(&["--once"], "all");
    let (code, out, err) = demo.finish();
    assert_eq!((code, err.as_str()), (Some(0), ""));
    assert_eq!(
        labels(&out).join("\n"),
        "\
frontend POST /checkout/{customer}
├─ cart Cart/Get
│     · items=
├─ payments Payments/Charge
│  ├─ fraud Fraud/Check
│  └─ bank Bank/Authorize
│        ◆
└─ cart Cart/Clear"
    );
    assert_eq!(demo.writers(), (5, 0));
}

#[test]
fn the_search_folds_200_shards_and_keeps_the_straggler() {
    let mut demo = Demo::start(&["search", "--once"], "all");
    let (code, out, err) = demo.finish();
    assert_eq!((code, err.as_str()), (Some(0), ""));
    for expected in
        ["8 services · 412 spans", "index Index/Find ×19", "cache miss", "news Source/Suggest"]
    {
        assert!(out.contains(expected), "no {expected:?} in\n{out}");
    }
    let trace = demo.store().trace(word_after(&out, "Trace ").parse().unwrap()).unwrap().unwrap();
    let calls = trace.spans().iter().filter(|span| span.kind == SpanKind::Client);
    let ports: BTreeSet<_> =
        calls.map(|span| span.attribute(keys::PEER_PORT).unwrap().as_int()).collect();
    assert_eq!(ports.len(), 206);
    assert_eq!(demo.writers(), (11, 0));
}

#[test]
fn why_finds_each_planted_fault() {
    let check = |(fault, cause): (&str, &str)| {
        let (demo, _) = Demo::start_lasting(&["--fault", fault]);
        let store = demo.store();
        let front_end = "service=frontend".parse::<Filter>().unwrap().into();
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let why = analysis::why(&store, &front_end, Compare::Slow).unwrap();
            if why.causes.first().is_some_and(|first| first.sentence.starts_with(cause)) {
                return;
            }
            assert!(Instant::now() < deadline, "{fault}: {why:#?}");
            thread::sleep(Duration::from_secs(1));
        }
    };
    let faults = [
        ("slow-replica", "Calls with service.instance.id=fraud-1 "),
        ("bad-version", "Calls with service.version=1.5.0 "),
        ("noisy-neighbour", "reports crowds cart"),
    ];
    thread::scope(|scope| {
        faults.into_iter().for_each(|fault| _ = scope.spawn(move || check(fault)))
    });
}

#[test]
fn with_tracing_off_it_says_why_there_is_no_waterfall() {
    let (code, _, err) = Demo::start(&["--once"], "off").finish();
    assert!(code == Some(1) && err.contains("SPANWIRE_SAMPLE"), "{code:?}: {err}");
}

#[test]
fn the_printed_request_can_be_sent_by_hand_and_no_process_outlives_a_killed_demo() {
    let (mut demo, out) = Demo::start_lasting(&[]);
    assert_eq!(demo.writers(), (5, 5));
    let (address, path) = word_after(&out, "curl -X POST http://").split_once('/').unwrap();
    let mut socket = TcpStream::connect(address).unwrap();
    write!(socket, "POST /{path} HTTP/1.1\r\nhost: shop\r\nconnection: close\r\n\r\n").unwrap();
    let reply = read_to_string(socket).unwrap();
    assert_eq!(word_after(&reply, r#""approval":""#), "A000042");
    assert_eq!(word_after(&reply, r#""trace_id":""#).len(), 32);

    demo.child.kill().unwrap();
    assert_eq!(demo.finish().2, "");
}

#[cfg(unix)]
#[test]
fn ctrl_c_ends_every_process_quietly() {
    let (mut demo, _) = Demo::start_lasting(&[]);
    let interrupt = format!("kill -INT {}", demo.child.id());
    assert!(Command::new("sh").args(["-c", &interrupt]).status().unwrap().success());
    assert_eq!(demo.finish(), (Some(0), String::new(), String::new()));
    assert_eq!(demo.writers(), (5, 0));
}

#[test]
#[ignore = "takes 25 s"]
fn the_auto_sharded_cache_stays_warm_through_a_restart_and_fails_no_call() {
    let (code, out, _) = Demo::start(&["cache"], "off").finish();
    assert_eq!(code, Some(0));
    // The database calls and the errors of one way during one event.
    let counts = |event: &str, way: &str| {
        let mut rows = out.lines().skip_while(|line| *line != event);
        let row = rows.find_map(|line| line.trim().strip_prefix(way)).unwrap();
        let cells: Vec<_> = row.split_whitespace().collect();
        [cells[1], cells[2]].map(|cell| cell.parse::<u32>().unwrap())
    };
    let [stateless, fixed, auto] =
        ["stateless", "static hashing", "auto-sharded"].map(|way| counts("Rolling restart", way));
    assert!(stateless[0] > fixed[0] && fixed[0] > 100 && auto[0] < 20 && auto[1] == 0, "{out}");
    assert_eq!(counts("One server is killed", "auto-sharded")[1], 0, "{out}");
}
