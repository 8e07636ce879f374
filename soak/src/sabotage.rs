//! Real leaks, hangs and losses, planted from outside to show that the checks notice them.

use std::fs;
use std::time::Duration;

use anyhow::Context;
use rustix::process::Signal;
use spanwire::codegen::{Kind, Method, server_streaming};
use spanwire::trace::log;
use spanwire::{Call, Channel, Streaming};
use spanwire_collector::repository::Selection;
use spanwire_collector::{Repository, SqliteStore, StoreOptions};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::load::Load;
use crate::system::{Pipeline, System};

static WATCH: Method = Method::new("grpc.health.v1.Health/Watch", Kind::ServerStreaming, false);

/// Makes one server gather connections, threads and calls that never end, and adds such a call to
/// the orders.
pub(crate) fn leak_and_hang(system: &System, load: &Load, length: Duration) -> anyhow::Result<()> {
    const CONNECTIONS: u32 = 30;
    let address =
        system.services[0].proxy.as_ref().context("it has no address")?.target().to_string();
    let watch = |channel: &Channel| -> Call<Streaming<()>> {
        server_streaming(channel, &WATCH, ()).metadata("ballast", vec![b'x'; 4096])
    };
    for number in 0..CONNECTIONS {
        let channel: Channel = Channel::builder(&address).untraced().connect()?;
        if number == 0 {
            let call = watch(&channel);
            load.extra.borrow_mut().push(Box::pin(to_the_end(call)));
        }
        for _ in 0..40 {
            let channel = channel.clone();
            tokio::spawn(async move {
                sleep(length * number / CONNECTIONS).await;
                to_the_end(watch(&channel)).await
            });
        }
    }
    // Each connection to the metrics has a thread until it times out.
    let metrics = system.services[0].metrics.context("it has no metrics")?;
    for _ in 0..4 {
        tokio::spawn(async move {
            while let Ok(mut idle) = TcpStream::connect(metrics).await {
                _ = idle.read_to_end(&mut Vec::new()).await;
                sleep(Duration::from_millis(10)).await;
            }
        });
    }
    Ok(())
}

async fn to_the_end(call: Call<Streaming<()>>) -> Result<(), spanwire::Status> {
    let mut replies = call.await?;
    while replies.recv().await?.is_some() {}
    Ok(())
}

/// Kills both replicas of the cart for good.
pub(crate) async fn crash(system: &System) -> anyhow::Result<()> {
    for cart in system.services.iter().filter(|service| service.name.starts_with("cart")) {
        cart.stop(Signal::KILL).await?;
    }
    Ok(())
}

/// Removes the last logs before the agents have seen them, so that nothing can count their spans.
pub(crate) async fn lose_spans(system: &System, load: &Load) -> anyhow::Result<()> {
    let signal = |signal| system.pipelines.iter().try_for_each(|it| it.agent.signal(signal));
    signal(Signal::STOP)?;
    load.during(sleep(Duration::from_secs(2))).await;
    sleep(Duration::from_secs(2)).await;
    log::files(system.logs.path())?.iter().try_for_each(|file| fs::remove_file(&file.path))?;
    signal(Signal::CONT)
}

/// Stores a span again, with a change that hides the repeat from the store.
pub(crate) fn repeat_a_span(pipeline: &Pipeline) -> anyhow::Result<()> {
    let store = SqliteStore::open(&pipeline.store(), StoreOptions::default())?;
    let trace = store.traces(&Selection::default())?.next().context("the store is empty")??;
    let mut span = trace.spans()[0].clone();
    span.duration += 1;
    Ok(store.write(&[span]).map(drop)?)
}
