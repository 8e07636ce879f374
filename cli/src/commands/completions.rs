//! `spanwire completions`: the script that lets a shell complete commands and options.

use clap_complete::{Generator, Shell};

use crate::output;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The shell that the script is for
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(crate) fn run(Arguments { shell }: Arguments) -> anyhow::Result<()> {
    let mut command = crate::command().bin_name("spanwire");
    command.build();
    Ok(output::print_data(|out| shell.try_generate(&command, out))?)
}
