//! The subcommands, a file each.

mod agent;
pub(crate) mod assigner;
mod completions;
mod export;
mod import;
mod sampling;
mod search;
mod serve;
mod trace;
mod why;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Show one trace as a waterfall, or as OTLP JSON
    Trace(trace::Arguments),
    /// Ship this host's span logs to a collector or any OTLP endpoint
    Agent(agent::Arguments),
    /// List the traces that match a filter
    Search(search::Arguments),
    /// Say what sets the slow or failed requests apart from the others
    Why(why::Arguments),
    /// Collect traces from this host's logs, from agents and over OTLP, and serve them
    Serve(crate::serve::Options),
    /// Show or change how many of the recorded traces are stored
    Sampling(sampling::Arguments),
    /// Store the traces in OTLP, Jaeger or Zipkin JSON files
    Import(import::Arguments),
    /// Print whole traces as OTLP JSON, a line each
    Export(export::Arguments),
    /// List a server's methods, or call one with JSON
    Call(Box<crate::call::Arguments>),
    /// Assign the keys of sharded services to their servers
    Assigner(Box<assigner::Arguments>),
    /// Show an assigner's targets: slices, load, hot keys and moves
    Shards(Box<crate::shards::Arguments>),
    /// Print the script that lets a shell complete commands and options
    Completions(completions::Arguments),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self {
            Command::Trace(arguments) => trace::run(arguments),
            Command::Agent(arguments) => agent::run(arguments),
            Command::Search(arguments) => search::run(arguments),
            Command::Why(arguments) => why::run(arguments),
            Command::Serve(options) => serve::run(&options),
            Command::Sampling(arguments) => sampling::run(&arguments),
            Command::Import(arguments) => import::run(arguments),
            Command::Export(arguments) => export::run(arguments),
            Command::Call(arguments) => crate::call::run(&arguments),
            Command::Assigner(arguments) => assigner::run(&arguments),
            Command::Shards(arguments) => crate::shards::run(&arguments),
            Command::Completions(arguments) => completions::run(arguments),
        }
    }
}
