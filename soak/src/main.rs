//! Runs the demo's shop, two agents and two collectors under load and random faults, and checks
//! that nothing leaks, hangs or is lost. `soak/run` starts it, in namespaces of its own.

mod disk;
mod faults;
mod ledger;
mod load;
mod process;
mod proxy;
mod sabotage;
mod system;
mod vitals;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use clap::Parser;
use tokio::time::sleep;

use self::ledger::Witness;
use self::load::Load;
use self::system::System;
use self::vitals::Vitals;

/// Long enough for every connection and lazy thread to have been made.
const WARM_UP: Duration = Duration::from_secs(10);

/// Run the demo under load and random faults, and check that nothing leaks, hangs or is lost
#[derive(Debug, Parser)]
struct Arguments {
    /// How long the faults go on
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=60))]
    minutes: u64,
    /// Decides the faults and their times
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Plant leaks, a hang and losses, to show that each check fails
    #[arg(long)]
    sabotage: bool,
}

/// One promise, and what was seen of it.
struct Check {
    name: String,
    holds: bool,
    seen: String,
}

impl Check {
    fn new(name: impl Into<String>, holds: bool, seen: String) -> Check {
        Check { name: name.into(), holds, seen }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    let arguments = Arguments::parse();
    ensure!(
        std::os::unix::process::parent_id() == 1,
        "it mounts disks and takes ports; start it with soak/run"
    );
    #[expect(deprecated, reason = "reqwest needs some provider, and nothing here speaks TLS")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let checks = soak(&arguments).await?;
    for Check { name, holds, seen } in &checks {
        println!("{:6} {name}: {seen}", if *holds { "ok" } else { "FAILED" });
    }
    Ok(if checks.iter().all(|check| check.holds) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn soak(&Arguments { minutes, seed, sabotage }: &Arguments) -> anyhow::Result<Vec<Check>> {
    let length = Duration::from_secs(60 * minutes);
    let system = System::start().await?;
    let witness = Witness::start(system.logs.path());
    let (load, mut vitals) = (Load::new(&system)?, Vitals::new(&system)?);

    load.during(sleep(WARM_UP)).await;
    vitals.note_rest().await?;

    let plan = faults::plan(&system, seed, length);
    println!("seed {seed}: {} faults in {minutes} minutes", plan.len());
    if sabotage {
        sabotage::leak_and_hang(&system, &load, length)?;
    }
    let (struck, ()) =
        load.during(async { tokio::join!(faults::run(plan), vitals.watch(length)) }).await;
    struck?;

    let mut checks = vitals.checks().await?;
    if sabotage {
        sabotage::crash(&system).await?;
    }
    checks.extend([load.recovers().await, load.every_call_ended(), system.nothing_crashed()]);
    if sabotage {
        sabotage::lose_spans(&system, &load).await?;
    }
    system.stop().await?;
    let logged = witness.finish()?;
    for pipeline in &system.pipelines {
        if sabotage {
            sabotage::repeat_a_span(pipeline)?;
        }
        checks.extend(logged.audit(pipeline)?);
    }
    Ok(checks)
}
