//! The cases and subjects of the `rpc` and `wide` suites.

use std::time::Duration;

use harness::load::{Call, Load};
use harness::relay::Relay;
use harness::rpc::Role;
use harness::work::Job;

/// Messages in each stream of small messages.
const STREAM_LENGTH: u32 = 10_000;

/// Decides which subjects enter a case.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Unary,
    Stream,
    Tls,
    Fairness,
    /// Of the `wide` suite: what every subject is set up for, and what only tonic is.
    Common,
    Rare,
    /// An open loop so fast that a connection for each call in flight runs out of descriptors.
    Open,
}

#[derive(Clone)]
pub struct Case {
    pub name: String,
    pub kind: Kind,
    pub load: Load,
    pub cores: Cores,
    pub layout: Layout,
    pub tls: bool,
    pub unix: bool,
    /// What else the processes are told.
    pub role: Role,
    /// Makes it an open loop.
    pub offer: Option<Offer>,
}

#[derive(Clone, Copy)]
pub enum Layout {
    /// The client calls the first of this many servers, and each can call the next.
    Chain(usize),
    Shards(usize),
    /// The client has this many connections to one server.
    Connections(usize),
}

#[derive(Clone, Copy)]
pub enum Offer {
    /// Calls a second.
    Rate(f64),
    /// A share of the subject's own peak rate.
    Share(f64),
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

impl Case {
    fn new(name: &str, kind: Kind, call: Call, in_flight: usize) -> Case {
        Case {
            name: name.into(),
            kind,
            load: Load { call, in_flight, probe: false },
            cores: Cores::OneEach,
            layout: Layout::Chain(1),
            tls: kind == Kind::Tls,
            unix: false,
            role: Role::default(),
            offer: None,
        }
    }

    fn on(&self, cores: Cores) -> Case {
        let end = match cores {
            Cores::OneEach => "",
            Cores::Shared => "-shared",
            Cores::All => "-mt",
        };
        Case { name: format!("{}{end}", self.name), cores, ..self.clone() }
    }

    /// How many calls the processes make in all, for each that the client makes.
    pub fn calls_per_request(&self) -> u64 {
        match (self.layout, self.role.relay) {
            (Layout::Chain(servers), Relay::Forward(copies)) => {
                (0..servers as u32).map(|depth| (copies as u64).pow(depth)).sum()
            }
            _ => 1,
        }
    }
}

fn echo(size: usize) -> Call {
    Call::Echo { size }
}

pub fn usual() -> Vec<Case> {
    let speed = [
        Case::new("64B-c1", Kind::Unary, echo(64), 1),
        Case::new("64B-c64", Kind::Unary, echo(64), 64),
        Case::new("16KiB-c16", Kind::Unary, echo(16 << 10), 16),
        Case::new("1MiB-c4", Kind::Unary, echo(1 << 20), 4),
        Case::new("stream-64B", Kind::Stream, Call::Stream { size: 64, count: STREAM_LENGTH }, 1),
        Case::new("tls-64B-c64", Kind::Tls, echo(64), 64),
    ];
    let speed = speed.into_iter().flat_map(|case| {
        let shared =
            (case.kind == Kind::Unary && case.load.in_flight == 1).then_some(Cores::Shared);
        [Cores::OneEach, Cores::All].into_iter().chain(shared).map(move |cores| case.on(cores))
    });
    let fairness = [
        ("fairness-compute", Call::Work(Job::computing(Duration::from_millis(1))), 64, false),
        ("fairness-blocked", Call::Work(Job { rounds: 0, block_us: 20_000 }), 1, true),
        ("fairness-1MiB", echo(1 << 20), 4, true),
    ];
    let fairness = fairness.map(|(name, call, in_flight, probe)| Case {
        load: Load { call, in_flight, probe },
        cores: Cores::All,
        ..Case::new(name, Kind::Fairness, call, in_flight)
    });
    speed.chain(fairness).collect()
}

pub fn wide() -> Vec<Case> {
    let common = |name, call, in_flight| Case::new(name, Kind::Common, call, in_flight);
    let rare = |name, call, in_flight| Case::new(name, Kind::Rare, call, in_flight);
    let relay = |name, relay, servers, in_flight| Case {
        layout: Layout::Chain(servers),
        role: Role { relay, ..Role::default() },
        ..common(name, Call::Relay, in_flight)
    };
    let cases = [
        common("nested-c64", Call::Review, 64),
        common("4KiB-c64", echo(4 << 10), 64),
        common("256KiB-c8", echo(256 << 10), 8),
        relay("yield-c64", Relay::Yield, 1, 64),
        relay("sleep-c1000", Relay::Sleep(Duration::from_millis(1)), 1, 1000),
        relay("chain5-c1", Relay::Forward(1), 5, 1),
        relay("chain5-c64", Relay::Forward(1), 5, 64),
        relay("fanout500-c1", Relay::Forward(500), 2, 1),
        Case { layout: Layout::Connections(1000), ..common("conns1000", echo(64), 1000) },
        Case { unix: true, ..common("unix-c64", echo(64), 64) },
        Case { layout: Layout::Shards(4), ..common("sharded4-c64", Call::Keyed, 64) },
        Case { tls: true, ..rare("tls-16KiB-c16", echo(16 << 10), 16) },
        Case {
            role: Role { compress: true, ..Role::default() },
            ..rare("zstd-16KiB-c16", Call::Text { size: 16 << 10 }, 16)
        },
        Case {
            role: Role { token: true, ..Role::default() },
            ..rare("middleware-c64", echo(64), 64)
        },
        rare("stream-16KiB", Call::Stream { size: 16 << 10, count: 1000 }, 1),
        rare("upload-64B", Call::Upload { size: 64, count: STREAM_LENGTH }, 1),
        rare("chat-c1", Call::Chat { count: 100 }, 1),
        rare("chat-c64", Call::Chat { count: 100 }, 64),
        Case { offer: Some(Offer::Share(0.7)), ..Case::new("open-70%", Kind::Open, echo(64), 64) },
        Case { offer: Some(Offer::Rate(20_000.0)), ..common("open-20k", echo(64), 64) },
    ];
    // An open loop's client keeps a thread busy, which would take an unpinned server's core.
    let placements = |case: Case| {
        let unpinned = case.offer.is_none().then(|| case.on(Cores::All));
        [case].into_iter().chain(unpinned)
    };
    cases.into_iter().flat_map(placements).collect()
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

impl Standing {
    pub fn spans_per_call(self) -> u64 {
        match self {
            Standing::Traced => 2,
            Standing::ServerTraced => 1,
            _ => 0,
        }
    }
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
        subject(
            "spanwire",
            "rpc-spanwire",
            Traced,
            &[Unary, Stream, Tls, Fairness, Common, Rare, Open],
        ),
        subject("spanwire-off", "rpc-spanwire", Untraced, &[Unary, Stream, Tls]),
        subject("spanwire-grpc", "rpc-spanwire", Traced, &[Unary, Stream, Tls]),
        mixed("tonic-to-spanwire", ServerTraced, &[Unary, Stream]),
        mixed("tonic-otel-to-spanwire", Traced, &[Unary]),
        subject("tarpc", "rpc-tarpc", Peer, &[Unary, Fairness, Common, Open]),
        subject("volo", "rpc-volo", Peer, &[Unary, Common]),
        subject("volo-mux", "rpc-volo", Peer, &[Unary, Fairness, Common, Open]),
        subject("tonic", "rpc-tonic", Peer, &[Unary, Stream, Tls, Fairness, Common, Rare, Open]),
        subject("tonic-otel", "rpc-tonic", Traced, &[Unary]),
        subject("tcp", "rpc-tcp", Floor, &[Unary]),
    ]
}
