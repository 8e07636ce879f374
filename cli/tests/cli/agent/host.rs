//! A host to test on: folders of its own, traced programs, and the `spanwire` command.

use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use spanwire_trace::log::{self, LogFile};
use spanwire_trace::transport::Header;
use spanwire_trace::{Context, Span, SpanId, TraceId};
use tempfile::TempDir;

pub(super) const SPANWIRE: &str = env!("CARGO_BIN_EXE_spanwire");
pub(super) type Settings<'a> = &'a [(&'a str, &'a str)];
const AS_PROGRAM: &str = "RUN_TRACED_PROGRAM";

/// With `AS_PROGRAM` set, this is the traced program. For each number on its input it records that
/// many spans, numbered in their attribute `n`, and flushes if the number ends in `!`.
#[test]
fn a_traced_program_numbers_its_spans() {
    if env::var_os(AS_PROGRAM).is_none() {
        let host = Host::new();
        host.record(3);
        let blocks = host.files()[0].blocks_from(0).unwrap().map(|entry| match entry.unwrap() {
            log::Entry::Block(block) => block.spans().unwrap(),
            log::Entry::Damaged(damage) => panic!("{damage}"),
        });
        return assert_eq!(numbers(&blocks.flatten().collect::<Vec<_>>()), [0, 1, 2]);
    }
    let mut numbers = 0i64..;
    for line in std::io::stdin().lines().map(Result::unwrap) {
        if let Some(order) = line.strip_prefix("join ") {
            join(order);
            continue;
        }
        for n in numbers.by_ref().take(line.trim_end_matches('!').parse().unwrap()) {
            let mut span = spanwire_trace::span("work");
            span.set("n", n);
            span.set("padding", "x".repeat(200));
        }
        if line.ends_with('!') {
            spanwire_trace::flush();
        }
        println!("\nrecorded");
    }
}

fn join(order: &str) {
    let [from, to, mark] = order.split(' ').collect::<Vec<_>>()[..] else { panic!("{order}") };
    for trace_id in (from.parse().unwrap()..to.parse().unwrap()).filter_map(TraceId::new) {
        let header = Header { trace_id, span_id: SpanId::new(1).unwrap(), flags: 1, weight: 1.0 };
        let span = Context::none().remote(Some(header), "").scope(|| spanwire_trace::span("work"));
        span.scope(|| match mark {
            "fail" => spanwire_trace::fail("declined"),
            "keep" => spanwire_trace::keep(),
            _ => {}
        });
    }
    spanwire_trace::flush();
    println!("\nrecorded");
}

pub(super) struct Host {
    pub(super) home: TempDir,
    pub(super) logs: PathBuf,
}

impl Host {
    pub(super) fn new() -> Host {
        let home = tempfile::tempdir().unwrap();
        Host { logs: home.path().join("logs"), home }
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub(super) fn files(&self) -> Vec<LogFile> {
        log::files(&self.logs).unwrap()
    }

    /// `program` with only this host's settings, and these.
    pub(super) fn command(&self, program: impl AsRef<Path>, settings: Settings<'_>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", self.home.path()).env("SPANWIRE_LOG_DIR", &self.logs);
        command.env("SPANWIRE_SAMPLE", "all").envs(settings.iter().copied());
        command
    }

    pub(super) fn program(&self, settings: Settings<'_>) -> Program {
        Program::start(self.command(env::current_exe().unwrap(), settings))
    }

    /// Runs a program that records this many spans.
    pub(super) fn record(&self, spans: usize) {
        let mut program = self.program(&[]);
        program.record(spans);
        assert_eq!(program.finish(), "");
    }

    pub(super) fn spanwire(&self, arguments: &[&str], settings: Settings<'_>) -> Process {
        Process::start(self.command(SPANWIRE, settings).args(arguments))
    }

    /// Starts an agent, and waits until it would drain on a signal.
    pub(super) fn agent(&self, url: &str, settings: Settings<'_>) -> Process {
        let agent = self.spanwire(&["agent", "--to", url], settings);
        agent.wait_to_say("shipping the span logs");
        agent
    }

    /// Runs an agent once, and gives whether it succeeded and what it said.
    pub(super) fn ship(&self, url: &str, settings: Settings<'_>) -> (bool, String) {
        let (succeeded, said) = self.spanwire(&["agent", "--once", "--to", url], settings).wait();
        (succeeded, said.replace(url, "URL"))
    }

    pub(super) fn cursors(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.path(".local/state/spanwire/agent")).unwrap();
        let paths = files.map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().unwrap() == "cursor").collect()
    }
}

/// A child process, which gets SIGKILL when this drops.
pub(super) struct Process {
    pub(super) child: Child,
    said: Arc<Mutex<String>>,
    listener: Option<thread::JoinHandle<()>>,
}

impl Process {
    pub(super) fn start(command: &mut Command) -> Process {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (stderr, said) = (child.stderr.take().unwrap(), Arc::<Mutex<String>>::default());
        let heard = said.clone();
        let listener = thread::spawn(move || {
            for line in BufReader::new(stderr).lines() {
                *heard.lock().unwrap() += &(line.unwrap() + "\n");
            }
        });
        Process { child, said, listener: Some(listener) }
    }

    /// Its standard error so far.
    pub(super) fn said(&self) -> String {
        self.said.lock().unwrap().clone()
    }

    pub(super) fn wait_to_say(&self, text: &str) {
        assert!(happens(|| self.said().contains(text)), "no {text:?} in {:?}", self.said());
    }

    pub(super) fn wait_to_print(&mut self, start: &str) {
        let mut lines = BufReader::new(self.child.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().starts_with(start)), "{}", self.said());
    }

    pub(super) fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    pub(super) fn terminate(self) -> (bool, String) {
        self.signal("TERM");
        self.wait()
    }

    /// Closes its input, and gives whether it then succeeded and what it said.
    pub(super) fn wait(mut self) -> (bool, String) {
        let succeeded = self.child.wait().unwrap().success();
        self.listener.take().unwrap().join().unwrap();
        (succeeded, self.said())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The traced program, while it runs.
pub(super) struct Program(pub(super) Process);

impl Program {
    /// `command` is this test binary, or ends in it.
    pub(super) fn start(mut command: Command) -> Program {
        command.args(["--exact", "agent::host::a_traced_program_numbers_its_spans", "--nocapture"]);
        Program(Process::start(command.env(AS_PROGRAM, "1")))
    }

    /// Records spans, and flushes them.
    pub(super) fn record(&mut self, spans: usize) {
        self.order(&format!("{spans}!"));
    }

    /// Records and flushes a span in each of these traces, which `mark` has `fail` or `keep`.
    pub(super) fn join(&mut self, traces: Range<u128>, mark: &str) {
        self.order(&format!("join {} {} {mark}", traces.start, traces.end));
    }

    pub(super) fn order(&mut self, line: &str) {
        writeln!(self.0.child.stdin.as_mut().unwrap(), "{line}").unwrap();
        self.0.wait_to_print("recorded");
    }

    /// Lets it end, and gives its warnings.
    pub(super) fn finish(self) -> String {
        let (succeeded, said) = self.0.wait();
        assert!(succeeded, "{said}");
        said
    }
}

/// The spans' numbers, sorted.
pub(super) fn numbers(spans: &[Span]) -> Vec<i64> {
    let numbers = spans.iter().map(|span| span.attribute("n").unwrap().as_int().unwrap());
    let mut numbers: Vec<_> = numbers.collect();
    numbers.sort_unstable();
    numbers
}

/// Asserts that the spans are those numbered below `count`, once each.
#[track_caller]
pub(super) fn assert_all(spans: &[Span], count: usize) {
    assert_eq!(spans.len(), count);
    assert!(numbers(spans).into_iter().eq(0..count as i64), "some are missing and some repeated");
}

#[must_use]
pub(super) fn happens(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > Duration::from_secs(40) {
            return false;
        }
        thread::sleep(Duration::from_millis(5));
    }
    true
}
