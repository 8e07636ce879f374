//! `spanwire serve`: collects and serves traces until it is told to stop.

use anyhow::{Context, anyhow};
use spanwire::Signals;

use crate::output;
use crate::serve::{self, Options};

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    // Decoding and storing have threads of their own, so these only move bytes.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let runtime = runtime.context("cannot start the async runtime")?;
    let served = runtime.block_on(until_signal(options));
    runtime.shutdown_background();
    served
}

/// A second signal ends the process at once, which loses nothing that was acknowledged.
async fn until_signal(options: &Options) -> anyhow::Result<()> {
    let mut signals = Signals::new()?;
    let serving = serve::start(options).await?;
    output::report(format_args!("keeping traces in {}", serving.place()));
    if let Some(logs) = options.store.log_dir()? {
        output::report(format_args!("following the span logs in {}", logs.display()));
    }
    if let Some(address) = serving.grpc_addr() {
        output::report(format_args!("taking OTLP over gRPC on {address} too"));
    }
    if serving.is_exposed() {
        output::report("the token and the traces travel unencrypted; --cert and --key add TLS");
    }
    output::print(|out| writeln!(out, "listening on {}", serving.url()))?;

    let (stop, stopped) = tokio::sync::oneshot::channel();
    let interrupted = async {
        signals.next().await;
        let _ = stop.send(());
        signals.next().await;
    };
    tokio::select! {
        served = serving.until(async { stopped.await.unwrap_or_default() }) => served,
        () = interrupted => Err(anyhow!("stopped while draining")),
    }
}
