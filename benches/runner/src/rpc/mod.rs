//! The `rpc` and `wide` suites: each subject's processes, started afresh for every measurement.

pub mod cases;
mod fleet;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cases::{Case, Kind, Offer, Standing, Subject};
use fleet::Fleet;
use harness::control::Recorded;
use harness::load::{Call, Load, Outcome};
use harness::rpc::{Command, Role};

use crate::options::Options;
use crate::results::{Report, Results, Series, Values};
use crate::table::Table;
use crate::worker::{Launch, Worker};

pub fn run(options: &Options, cases: Vec<Case>, rounds: usize, millis: u64) -> Result<Report> {
    let cases = options.cases(cases, |case| &case.name)?;
    let subjects = options.subjects(cases::subjects(), |subject| subject.name)?;
    let entrants = |case: &Case| -> Vec<_> {
        subjects.iter().filter(|subject| subject.kinds.contains(&case.kind)).collect()
    };
    ensure!(cases.iter().any(|case| !entrants(case).is_empty()), "no such subject has such a case");

    let mut results = Results::default();
    for round in options.rounds(rounds) {
        for case in &cases {
            let mut order = entrants(case);
            if round % 2 == 1 {
                order.reverse();
            }
            for subject in order {
                let values = measure(case, subject, options.time(millis))
                    .with_context(|| format!("{} failed in {}", subject.name, case.name))?;
                results.add(&case.name, subject.name, values);
            }
        }
    }

    let columns = ["calls/s", "p50_us", "p99_us"];
    let table = |more: &[&str]| Table::new(&["case", "subject"], &[&columns, more].concat());
    let mut speed = table(&["cpu_us", "recorded", "ratio"]);
    let mut fairness = table(&["cores", "recorded"]);
    let mut open = table(&["p99.9_us", "recorded"]);
    for case in &cases {
        for subject in entrants(case) {
            let cell = |unit, show| results.cell(&case.name, subject.name, unit, show);
            let (table, more) = match (case.kind, case.offer) {
                (Kind::Fairness, _) => (&mut fairness, "cores"),
                (_, Some(_)) => (&mut open, "p99.9_us"),
                (_, None) => (&mut speed, "cpu_us"),
            };
            let mut row = vec![
                cell("calls/s", Series::with_spread),
                cell("p50_us", Series::with_spread),
                cell("p99_us", Series::plain),
                cell(more, Series::plain),
                cell("recorded_pct", Series::worst_percent),
            ];
            if more == "cpu_us" {
                row.push(ratio(&results, case, subject, &subjects).unwrap_or_default());
            }
            table.row(&[&case.name, subject.name], row);
        }
    }
    Ok(results.report(vec![speed, fairness, open]))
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
    let mut fleet = Fleet::start(case, subject)?;
    let (load, messages_per_call) = match case.load.call {
        // Raw TCP has no frames to multiplex. Small calls go as one write, large ones side by side.
        Call::Echo { size } if subject.standing == Standing::Floor && size < 1 << 20 => {
            let call = Call::Echo { size: size * case.load.in_flight };
            (Load { call, in_flight: 1, ..case.load }, case.load.in_flight)
        }
        call => (case.load, call.messages()),
    };
    let mut calls = 0;
    let mut run = |fleet: &mut Fleet, command| {
        let outcome: Outcome = fleet.client.ask(&command)?;
        calls += outcome.calls + outcome.probes;
        anyhow::Ok(outcome)
    };
    run(&mut fleet, Command::Run(load, time / 3))?;
    let command = match case.offer {
        None => Command::Run(load, time),
        Some(Offer::Rate(rate)) => Command::Offer(Some(rate), time * 3),
        Some(Offer::Share(share)) => {
            let peak = run(&mut fleet, Command::Offer(None, time))?.calls_per_second();
            Command::Offer(Some(share * peak), time * 3)
        }
    };
    let before = fleet.server_cpu()?;
    let outcome = run(&mut fleet, command)?;
    let server_cpu = fleet.server_cpu()? - before;

    let mut values = vec![("calls/s", outcome.calls_per_second() * messages_per_call as f64)];
    if case.load.call.messages() == 1 {
        values.extend([("p50_us", outcome.latency.p50_us), ("p99_us", outcome.latency.p99_us)]);
    }
    if case.kind == Kind::Fairness {
        values.push(("cores", server_cpu.div_duration_f64(outcome.elapsed)));
    } else if case.offer.is_some() {
        values.push(("p99.9_us", outcome.latency.p999_us));
    } else {
        let messages = outcome.calls as f64 * messages_per_call as f64;
        values.push(("cpu_us", (server_cpu + outcome.cpu).as_secs_f64() * 1e6 / messages));
    }
    let spans = subject.standing.spans_per_call() * case.calls_per_request() * calls;
    if spans > 0 {
        fleet.servers.push(fleet.client);
        let recorded = read_back(&mut fleet.servers)?;
        values.push(("recorded_pct", 100.0 * recorded.spans as f64 / spans as f64));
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
