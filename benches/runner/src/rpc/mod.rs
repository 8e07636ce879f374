//! The `rpc` suite: a server and a client of each subject, started afresh for every measurement.

mod cases;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cases::{Case, Cores, Kind, Standing, Subject};
use harness::control::{Recorded, Usage, cores};
use harness::load::{Call, Load, Outcome};
use harness::rpc::{Certificates, Command, Role};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::options::Options;
use crate::results::{Report, Results, Series, Values};
use crate::table::Table;
use crate::worker::{Launch, Worker};

pub fn run(options: &Options) -> Result<Report> {
    let cases = options.cases(cases::cases(), |case| &case.name)?;
    let subjects = options.subjects(cases::subjects(), |subject| subject.name)?;
    let entrants = |case: &Case| -> Vec<_> {
        subjects.iter().filter(|subject| subject.kinds.contains(&case.kind)).collect()
    };
    ensure!(cases.iter().any(|case| !entrants(case).is_empty()), "no such subject has such a case");

    let mut results = Results::default();
    for round in options.rounds(5) {
        for case in &cases {
            let mut order = entrants(case);
            if round % 2 == 1 {
                order.reverse();
            }
            for subject in order {
                let values = measure(case, subject, options.time(300))
                    .with_context(|| format!("{} failed in {}", subject.name, case.name))?;
                results.add(&case.name, subject.name, values);
            }
        }
    }

    let columns = ["calls/s", "p50_us", "p99_us"];
    let table = |more: &[&str]| Table::new(&["case", "subject"], &[&columns, more].concat());
    let mut speed = table(&["cpu_us", "recorded", "ratio"]);
    let mut fairness = table(&["cores", "recorded"]);
    for case in &cases {
        for subject in entrants(case) {
            let cell = |unit, show| results.cell(&case.name, subject.name, unit, show);
            let mut row = vec![
                cell("calls/s", Series::with_spread),
                cell("p50_us", Series::with_spread),
                cell("p99_us", Series::plain),
                cell(if case.kind == Kind::Fairness { "cores" } else { "cpu_us" }, Series::plain),
                cell("recorded_pct", Series::worst_percent),
            ];
            if case.kind == Kind::Fairness {
                fairness.row(&[&case.name, subject.name], row);
            } else {
                row.push(ratio(&results, case, subject, &subjects).unwrap_or_default());
                speed.row(&[&case.name, subject.name], row);
            }
        }
    }
    Ok(results.report(vec![speed, fairness]))
}

/// With one call in flight, the latency over raw TCP's; else the rate over the fastest peer's.
fn ratio(results: &Results, case: &Case, subject: &Subject, all: &[Subject]) -> Option<String> {
    if case.kind == Kind::Unary && case.load.in_flight == 1 {
        return Some(format!("p50 {}", results.ratio(&case.name, subject.name, "tcp", "p50_us")?));
    }
    let peers = all.iter().filter(|peer| peer.standing == Standing::Peer);
    let rates = peers.filter_map(|peer| results.get(&case.name, peer.name, "calls/s"));
    let fastest = rates.max_by(|a, b| a.median().total_cmp(&b.median()))?;
    results.ratio(&case.name, subject.name, &fastest.subject, "calls/s")
}

fn measure(case: &Case, subject: &Subject, time: Duration) -> Result<Values> {
    let spans_per_call = match subject.standing {
        Standing::Traced => 2,
        Standing::ServerTraced => 1,
        _ => 0,
    };
    let traced = spans_per_call > 0;
    let cores = cores()?;
    let (server_core, client_core) = match case.cores {
        Cores::OneEach => (cores.first(), cores.last()),
        Cores::Shared => (cores.last(), cores.last()),
        Cores::All => (None, None),
    };
    let launch = |program, core: Option<&usize>| Launch {
        program,
        subject: subject.name,
        core: core.copied(),
        sample: Some(if traced { "all" } else { "off" }),
        keep_heap: true,
    };
    let tls = (case.kind == Kind::Tls).then(certificates).transpose()?;
    let role = Role { serves: true, calls: None, tls: tls.clone() };
    let (mut server, calls) = start(launch(subject.programs[0], server_core), role)?;
    let (mut client, _) =
        start(launch(subject.programs[1], client_core), Role { serves: false, calls, tls })?;

    let (load, messages_per_call) = match case.load.call {
        Call::Stream { count, .. } => (case.load, count as usize),
        // Raw TCP has no frames to multiplex. Small calls go as one write, large ones side by side.
        Call::Echo { size } if subject.standing == Standing::Floor && size < 1 << 20 => {
            let call = Call::Echo { size: size * case.load.in_flight };
            (Load { call, in_flight: 1, ..case.load }, case.load.in_flight)
        }
        _ => (case.load, 1),
    };
    let warm_up: Outcome = client.ask(&Command::Run(load, time / 3))?;
    let before: Usage = server.ask(&Command::Usage)?;
    let outcome: Outcome = client.ask(&Command::Run(load, time))?;
    let server_cpu = server.ask::<Usage>(&Command::Usage)?.cpu - before.cpu;

    let mut values = vec![("calls/s", outcome.calls_per_second() * messages_per_call as f64)];
    if case.kind != Kind::Stream {
        values.extend([("p50_us", outcome.latency.p50_us), ("p99_us", outcome.latency.p99_us)]);
    }
    if case.kind == Kind::Fairness {
        values.push(("cores", server_cpu.div_duration_f64(outcome.elapsed)));
    } else {
        let messages = outcome.calls as f64 * messages_per_call as f64;
        values.push(("cpu_us", (server_cpu + outcome.cpu).as_secs_f64() * 1e6 / messages));
    }
    if traced {
        let recorded = read_back(&mut [client, server])?;
        let calls = warm_up.calls + warm_up.probes + outcome.calls + outcome.probes;
        values.push((
            "recorded_pct",
            100.0 * recorded.spans as f64 / (spans_per_call * calls) as f64,
        ));
        values.push(("bytes/span", recorded.bytes as f64 / recorded.spans as f64));
    }
    Ok(values)
}

/// Starts an RPC worker, and returns its address if it serves.
pub fn start(launch: Launch, role: Role) -> Result<(Worker, Option<String>)> {
    let mut worker = launch.start(role)?;
    let address = worker.receive()?;
    Ok((worker, address))
}

/// What the workers' span files hold in all.
pub fn read_back(workers: &mut [Worker]) -> Result<Recorded> {
    workers.iter_mut().try_for_each(|worker| worker.send(&Command::ReadBack))?;
    let mut total = Recorded::default();
    for worker in workers {
        let recorded: Recorded = worker.receive()?;
        total.spans += recorded.spans;
        total.bytes += recorded.bytes;
    }
    Ok(total)
}

fn certificates() -> Result<Certificates> {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "benchmark authority");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new(["127.0.0.1".into()])?.signed_by(&key, &authority)?;
    let (certificate, key) = (certificate.pem(), key.serialize_pem());
    Ok(Certificates { authority: authority.pem(), certificate, key })
}
