//! Runs one benchmark suite: starts its subjects' processes in turn, and reports what they measured.

mod options;
mod overhead;
mod production;
mod results;
mod rpc;
mod shard;
mod span;
mod store;
mod table;
mod tools;
mod worker;

use anyhow::Result;
use clap::Parser;
use options::{Options, Suite};

fn main() -> Result<()> {
    let options = Options::parse();
    let report = match options.suite {
        Suite::Rpc => rpc::run(&options, rpc::cases::usual(), 5, 300),
        Suite::Wide => rpc::run(&options, rpc::cases::wide(), 3, 150),
        Suite::Span => span::run(&options),
        Suite::Overhead => overhead::run(&options),
        Suite::Store => store::run(&options),
        Suite::Tools => tools::run(&options),
        Suite::Production => production::run(&options),
        Suite::Shard => shard::run(&options),
    }?;
    if options.json {
        for figure in &report.figures {
            println!("{}", figure.json(options.suite)?);
        }
    } else {
        let tables = report.tables.iter().filter(|table| !table.is_empty());
        let tables: Vec<_> = tables.map(|table| table.render(options.markdown)).collect();
        print!("{}", tables.join("\n"));
    }
    Ok(())
}
