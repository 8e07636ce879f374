//! The cases and subjects of the `rpc` suite.

use std::time::Duration;

use harness::load::{Call, Load};
use harness::work::Job;

/// Messages in each stream of the streaming case.
const STREAM_LENGTH: u32 = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Unary,
    Stream,
    Tls,
    Fairness,
}

pub struct Case {
    pub name: String,
    pub kind: Kind,
    pub load: Load,
    pub cores: Cores,
}

#[derive(Clone, Copy)]
pub enum Cores {
    /// One thread for each process, on a core of its own.
    OneEach,
    /// Both on one core, which leaves out the time that an idle core takes to wake.
    Shared,
    /// Unpinned, on tokio's default runtime.
    All,
}

pub fn cases() -> Vec<Case> {
    let echo = |size| Call::Echo { size };
    let speed = [
        ("64B-c1", Kind::Unary, echo(64), 1),
        ("64B-c64", Kind::Unary, echo(64), 64),
        ("16KiB-c16", Kind::Unary, echo(16 << 10), 16),
        ("1MiB-c4", Kind::Unary, echo(1 << 20), 4),
        ("stream-64B", Kind::Stream, Call::Stream { size: 64, count: STREAM_LENGTH }, 1),
        ("tls-64B-c64", Kind::Tls, echo(64), 64),
    ];
    let speed = speed.into_iter().flat_map(|(name, kind, call, in_flight)| {
        let load = Load { call, in_flight, probe: false };
        let shared = (kind == Kind::Unary && in_flight == 1).then_some(("-shared", Cores::Shared));
        let placements = [("", Cores::OneEach), ("-mt", Cores::All)].into_iter().chain(shared);
        placements.map(move |(end, cores)| Case { name: format!("{name}{end}"), kind, load, cores })
    });
    let fairness = [
        ("fairness-compute", Call::Work(Job::computing(Duration::from_millis(1))), 64, false),
        ("fairness-blocked", Call::Work(Job { rounds: 0, block_us: 20_000 }), 1, true),
        ("fairness-1MiB", echo(1 << 20), 4, true),
    ];
    let fairness = fairness.map(|(name, call, in_flight, probe)| {
        let load = Load { call, in_flight, probe };
        Case { name: name.into(), kind: Kind::Fairness, load, cores: Cores::All }
    });
    speed.chain(fairness).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// Records every call, and has its spans counted.
    Traced,
    /// The same, but its client records nothing.
    ServerTraced,
    /// spanwire with tracing off.
    Untraced,
    /// An untraced library to compare with.
    Peer,
    /// Raw TCP.
    Floor,
}

pub struct Subject {
    pub name: &'static str,
    /// The programs of its server and its client.
    pub programs: [&'static str; 2],
    pub standing: Standing,
    pub kinds: &'static [Kind],
}

pub fn subjects() -> Vec<Subject> {
    use Kind::*;
    use Standing::*;
    let subject =
        |name, program, standing, kinds| Subject { name, programs: [program; 2], standing, kinds };
    let mixed = |name, standing, kinds| Subject {
        programs: ["rpc-spanwire", "rpc-tonic"],
        ..subject(name, "", standing, kinds)
    };
    vec![
        subject("spanwire", "rpc-spanwire", Traced, &[Unary, Stream, Tls, Fairness]),
        subject("spanwire-off", "rpc-spanwire", Untraced, &[Unary, Stream, Tls]),
        subject("spanwire-grpc", "rpc-spanwire", Traced, &[Unary, Stream, Tls]),
        mixed("tonic-to-spanwire", ServerTraced, &[Unary, Stream]),
        mixed("tonic-otel-to-spanwire", Traced, &[Unary]),
        subject("tarpc", "rpc-tarpc", Peer, &[Unary, Fairness]),
        subject("volo", "rpc-volo", Peer, &[Unary]),
        subject("volo-mux", "rpc-volo", Peer, &[Unary, Fairness]),
        subject("tonic", "rpc-tonic", Peer, &[Unary, Stream, Tls, Fairness]),
        subject("tonic-otel", "rpc-tonic", Traced, &[Unary]),
        subject("tcp", "rpc-tcp", Floor, &[Unary]),
    ]
}
