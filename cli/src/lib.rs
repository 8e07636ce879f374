//! The `spanwire` command: its arguments, and what it prints.

mod call;
mod commands;
#[cfg(test)]
mod deployment;
mod gzip;
mod help;
pub mod output;
pub mod serve;
mod shards;
mod source;
mod store;
mod text;
mod tls;
mod token;
pub mod waterfall;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

/// Call spanwire services, and look at the traces that they record
#[derive(Debug, Parser)]
#[command(name = "spanwire", version)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
}

fn command() -> clap::Command {
    help::with_examples(Arguments::command())
}

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    let arguments = Arguments::from_arg_matches(&command().get_matches());
    match arguments.unwrap_or_else(|error| error.exit()).command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::report(format_args!("{error:#}"));
            call::exit_code(&error)
        }
    }
}
