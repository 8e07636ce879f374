//! `spanwire call`: lists a server's methods, describes one, or calls one with JSON.

mod catalog;
mod describe;
mod invoke;
mod json;
mod raw;
mod reflect;
mod target;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use spanwire::Status;

use self::catalog::{Catalog, Found};
use self::target::Target;
use crate::output;
use crate::text::harmless;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    target: Target,
    /// The method to call: package.Service/Method, or just enough of its end. Without one, or with
    /// a service's name, methods are listed
    method: Option<String>,
    /// The request: JSON, @FILE, or - for standard input. For a stream, one value after another
    /// [default: an empty request, or an empty stream]
    json: Option<String>,
    /// Show the method's definition and its messages, and call nothing
    #[arg(short, long, requires = "method", conflicts_with = "json")]
    describe: bool,
    /// Read the definitions from this FileDescriptorSet, in place of asking the server
    #[arg(long, value_name = "FILE")]
    descriptors: Option<PathBuf>,
    /// Also print the reply's metadata, on standard error
    #[arg(short, long)]
    verbose: bool,
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    // The connection has a thread of its own, so that it stays alive while output is blocked.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.context("cannot start the async runtime")?;
    let result = runtime.block_on(execute(arguments));
    // A name lookup that has timed out may still be running, and is not worth waiting for.
    runtime.shutdown_background();
    result
}

async fn execute(arguments: &Arguments) -> anyhow::Result<()> {
    let catalog = match &arguments.descriptors {
        Some(path) => Catalog::read(path)?,
        None => Catalog::fetch(&arguments.target).await?,
    };
    let found = match &arguments.method {
        Some(name) => catalog.find(name)?,
        None => Found::List(catalog.methods().collect()),
    };
    let lines = match found {
        Found::Method(method) if arguments.describe => describe::definition(&method),
        Found::Method(method) => return invoke::call(arguments, &catalog, &method).await,
        Found::List(_) if arguments.json.is_some() => {
            let service = arguments.method.as_deref().unwrap_or_default();
            anyhow::bail!("{service} is a service; add the method to call, as in {service}/METHOD")
        }
        Found::List(methods) => methods.iter().map(describe::signature).collect(),
    };
    output::print(|out| {
        lines.iter().try_for_each(|line| writeln!(out, "{}", harmless(line.chars())))
    })?;
    Ok(())
}

/// 64 plus the status code if a call failed, so that scripts can tell failures apart. Else 1.
pub(crate) fn exit_code(error: &anyhow::Error) -> ExitCode {
    error.downcast_ref::<Status>().map_or(ExitCode::FAILURE, |s| (64 + s.code() as u8).into())
}
