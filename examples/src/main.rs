//! The demo: starts a small system of real processes, sends it a request and shows its trace.

mod cache;
mod cluster;
mod fault;
mod scenario;
mod search;
mod shop;
mod storefront;
mod tasks;
mod tour;

/// The clients, servers and messages that are generated from `proto/`.
mod proto {
    spanwire::include_protos!();
}

use clap::{Parser, ValueEnum};

/// Start a small system of real processes, send it a request and show the request's trace
#[derive(Debug, Parser)]
#[command(name = "demo", version)]
struct Arguments {
    /// The system to start
    #[arg(value_enum, default_value_t = Demo::Shop)]
    demo: Demo,
    #[command(flatten)]
    tour: tour::Options,
    /// Be one of the demo's processes
    #[arg(long, hide = true)]
    member: Option<cluster::Member>,
    /// As the shop's front end, take HTTP in place of calls
    #[arg(long, hide = true)]
    http: bool,
    /// Be one of the cache's servers
    #[arg(long, hide = true, num_args = 4)]
    cache_server: Vec<String>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Demo {
    /// A checkout over five programs, of which one is slow
    Shop,
    /// A search over 200 index shards and five other sources, with one straggler
    Search,
    /// A cache run three ways, through a rolling restart, a crash and a hot key
    Cache,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let _tasks = tasks::show_in_metrics();
    let is_shop = matches!(arguments.demo, Demo::Shop);
    anyhow::ensure!(is_shop || arguments.tour.fault.is_none(), "only the shop takes a --fault");
    let scenario = match arguments.demo {
        Demo::Shop => &shop::SCENARIO,
        Demo::Search => &search::SCENARIO,
        Demo::Cache => return cache::run(&arguments.cache_server).await,
    };
    match arguments.member {
        Some(member) => member.run(scenario, arguments.tour.fault, arguments.http).await,
        None => tour::run(scenario, &arguments.tour).await,
    }
}
