//! `spanwire agent`: ships this host's span logs to a collector or an OTLP endpoint.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use spanwire::Signals;
use spanwire_collector::agent::{self, Agent, Failure, Remote, Totals};
use spanwire_trace::log;
use spanwire_trace::otlp::export::Config;

use crate::output;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "The token is read from SPANWIRE_TOKEN. Headers, certificates, the timeout \
    and the encoding are read from OTEL_EXPORTER_OTLP_*."
)]
pub(crate) struct Arguments {
    /// A spanwire collector or any OTLP/HTTP endpoint, or several with commas to fail over between
    /// [default: $OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    to: Vec<String>,
    /// Follow the span logs in this folder [default: $SPANWIRE_LOG_DIR, or the user's state folder]
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
    /// Keep the cursor in this folder [default: the user's state folder]
    #[arg(long, value_name = "DIR", env = "SPANWIRE_AGENT_STATE")]
    state: Option<PathBuf>,
    /// Ship what the logs hold now, and exit
    #[arg(long)]
    once: bool,
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<()> {
    ensure!(
        !arguments.to.is_empty() || Config::is_in_env(),
        "there is nowhere to ship to; give --to URL or set OTEL_EXPORTER_OTLP_ENDPOINT"
    );
    agent::lower_priority();
    let first = config(arguments.to.first())?;
    let others = arguments.to.iter().skip(1).map(|url| config(Some(url)));
    let others = others.collect::<anyhow::Result<Vec<_>>>()?;
    let places: Vec<_> = [&first].into_iter().chain(&others).map(Config::to_string).collect();
    let remote = others.into_iter().try_fold(Remote::new(first)?, Remote::or)?;
    let logs = arguments.logs.map_or_else(log::default_dir, Ok)?;
    let state = arguments.state.map_or_else(agent::default_state_dir, Ok);
    let state = state.context("name a folder with --state")?;
    let greeting =
        format!("shipping the span logs in {} to {}", logs.display(), places.join(" or "));
    let mut agent = Agent::new(&logs, &state, remote);
    agent.check().context("name another folder with --logs or --state")?;

    let counters = agent.counters();
    let ended = if arguments.once { agent.run_once() } else { until_signal(agent, &greeting)? };
    let counts = counters.totals().named().into_iter();
    let counts = counts.filter(|&(name, count)| count > 0 || name == "shipped");
    let counts: Vec<_> = counts.map(|(name, count)| format!("{count} {name}")).collect();
    output::report(format_args!("spans: {}", counts.join(", ")));
    ended.map(drop).context("the rest waits in the logs")
}

fn config(url: Option<&String>) -> anyhow::Result<Config> {
    let config = Config::from_env(url.map(String::as_str))?;
    match std::env::var("SPANWIRE_TOKEN").ok().filter(|token| !token.trim().is_empty()) {
        Some(token) => config.with_token(&token).context("cannot use SPANWIRE_TOKEN"),
        None => Ok(config),
    }
}

/// A second signal ends the process at once, which loses nothing.
fn until_signal(agent: Agent, greeting: &str) -> anyhow::Result<Result<Totals, Failure>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ended = runtime.block_on(async {
        let mut signals = Signals::new()?;
        let running = agent.spawn()?;
        output::report(greeting);
        signals.next().await;
        Ok(tokio::select! {
            drained = tokio::task::spawn_blocking(|| running.stop()) => drained?,
            () = signals.next() => Err(Failure::new("stopped while draining")),
        })
    });
    runtime.shutdown_background();
    ended
}
