//! What the user sees: one request's waterfall, then the web UI and light traffic until Ctrl-C.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, bail};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use spanwire::trace::{SpanKind, Trace, log};
use spanwire_cli::serve::{self, Serving};
use spanwire_cli::{output, waterfall};
use spanwire_collector::Repository;
use tokio::sync::oneshot;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::cluster::Cluster;
use crate::fault::Fault;
use crate::scenario::Scenario;

/// How long to wait for every process's spans to be stored.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How the tour goes.
#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Exit after the waterfall, and do not keep the services up
    #[arg(long)]
    once: bool,
    /// Plant a fault in the shop, for "why slow?" to find
    #[arg(long, value_enum, conflicts_with = "once")]
    pub(crate) fault: Option<Fault>,
    /// Serve the web UI here [default: 127.0.0.1:4318, or any free port if that is taken]
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "once")]
    listen: Option<String>,
    #[command(flatten)]
    data: serve::Data,
}

pub(crate) async fn run(scenario: &Scenario, options: &Options) -> anyhow::Result<()> {
    let cluster = Cluster::start(scenario, options.fault)?;
    let collector = collector(options).await?;
    let (url, repository) = (collector.url(), collector.repository());
    let (stop, stopped) = oneshot::channel::<()>();
    let collector = spanwire::spawn(collector.until(async { _ = stopped.await }));
    let result = tokio::select! {
        biased;
        interrupted = tokio::signal::ctrl_c() => interrupted.map_err(Into::into),
        result = tour(scenario, &cluster, options, &url, repository) => result,
    };
    // The services first, so that the collector takes in their last spans.
    drop((cluster, stop));
    collector.await??;
    result
}

/// What `spanwire serve` runs.
async fn collector(options: &Options) -> anyhow::Result<Serving> {
    let mut serve = serve::Options::default();
    serve.store.data = options.data.clone();
    match &options.listen {
        Some(address) => serve.listen = address.clone(),
        None if options.once || TcpListener::bind(&serve.listen).is_err() => {
            serve.listen = "127.0.0.1:0".into()
        }
        None => {}
    }
    serve::start(&serve).await.context("cannot start the collector")
}

async fn tour(
    scenario: &Scenario,
    cluster: &Cluster,
    options: &Options,
    url: &str,
    repository: Arc<dyn Repository>,
) -> anyhow::Result<()> {
    let client = (scenario.client)(cluster.front_end())?;
    let request = |number| {
        let reply = client(number);
        async { reply.await.context("a request to the front end failed") }
    };
    say(&format!(
        "Started {} processes. Warming them up, then tracing {}.\n",
        cluster.processes(),
        scenario.errand
    ))?;
    // The first request opens the connections, so the second is the typical one.
    request(0).await?;
    let began = SystemTime::now();
    let id = request(1).await?;
    waterfall::print(&read_back(&*repository, &id).await?, &waterfall::Options::default())?;
    if options.fault.is_none() {
        say(&format!("\n{}", scenario.moral))?;
    }
    if options.once {
        return Ok(());
    }

    let since = humantime::format_rfc3339_seconds(began);
    let data = options.data.dir.as_ref().map_or_default(|dir| format!(" --data {dir:?}"));
    let by_hand = scenario.by_hand.map(|command| command(cluster.front_end()));
    let by_hand = by_hand.map(|line| format!("To send a request of your own:\n\n  {line}\n\n"));
    let by_hand = by_hand.unwrap_or_default();
    let advice = match options.fault {
        Some(_) => "A fault is planted. Give it twenty seconds of traffic, then ask why",
        None => "To look at their traces from another terminal",
    };
    say(&format!(
        "\nThe services stay up, with light traffic, until Ctrl-C.\n\n  Web UI: {url}\n\n\
         {by_hand}{advice}:\n\n  \
         cargo run --release --bin spanwire -- why service=frontend --since {since}{data}\n  \
         cargo run --release --bin spanwire -- trace {id}{data} --all --verbose"
    ))?;
    // Requests overlap, as those of separate users do.
    let mut pending = FuturesUnordered::new();
    let (mut ticks, mut number) = (interval(scenario.pause), 1);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        tokio::select! {
            _ = ticks.tick() => {
                number += 1;
                pending.push(request(number));
            }
            Some(reply) = pending.next() => drop(reply?),
        }
    }
}

/// Reads a trace from the repository, once every process's part of it is there.
async fn read_back(repository: &dyn Repository, id: &str) -> anyhow::Result<Trace> {
    let deadline = Instant::now() + PATIENCE;
    while let Ok(id) = id.parse() {
        sleep(POLL_INTERVAL).await;
        let is_late = Instant::now() > deadline;
        match repository.trace(id)? {
            Some(trace) if is_late || is_whole(&trace) => return Ok(trace),
            None if is_late => break,
            _ => {}
        }
    }
    bail!(
        "the request's trace did not arrive; {} must be writable (see SPANWIRE_LOG_DIR), and \
         tracing must not be turned down by SPANWIRE_SAMPLE, OTEL_TRACES_SAMPLER or OTEL_SDK_DISABLED",
        log::default_dir()?.display()
    )
}

/// Whether every call has both its ends.
fn is_whole(trace: &Trace) -> bool {
    let answered =
        |index| trace[index].kind != SpanKind::Client || !trace.children(index).is_empty();
    trace.warnings().is_empty() && (0..trace.spans().len()).all(answered)
}

fn say(text: &str) -> std::io::Result<()> {
    output::print(|out| writeln!(out, "{text}"))
}
