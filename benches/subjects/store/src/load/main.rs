//! Measures one store in one case: starts its server, feeds it, queries it and checks the answers.

mod agent;
mod clickhouse;
mod data;
mod ingest;
mod logs;
mod query;
mod server;
mod thrift;
mod tools;
mod views;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use harness::control::{Setup, reply};
use harness::store::{Progress, Role};

/// What was measured, by unit.
type Values = Vec<(&'static str, f64)>;

fn main() -> Result<()> {
    let Setup { subject, logs: folder, role, .. } = Setup::<Role>::enter()?;
    std::thread::spawn(|| {
        while reply(&Progress::None).is_ok() {
            std::thread::sleep(Duration::from_secs(10));
        }
    });
    let values = match role {
        Role::Http { spans } => ingest::http(&subject, &folder, spans),
        Role::Logs { spans } => ingest::logs(&folder, spans),
        Role::Trickle { spans } => ingest::trickle(&folder, spans),
        Role::Views { spans } => views::measure(&folder, spans),
        Role::ClickHouse { spans } => clickhouse::measure(&folder, spans),
        Role::Tools { input, spans } => tools::measure(&folder, input, spans),
        Role::Agent { finished, time } => agent::measure(&folder, finished, time),
        Role::Writer => return agent::write(),
    }?;
    reply(&Some(values))
}

/// Asks every `step` until the answer is yes, for five minutes at most.
fn wait_for(what: &str, step: Duration, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !done()? {
        ensure!(start.elapsed() < Duration::from_secs(300), "waited in vain for {what}");
        std::thread::sleep(step);
    }
    Ok(())
}
