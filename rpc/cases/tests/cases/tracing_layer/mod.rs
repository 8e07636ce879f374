//! The layer for the `tracing` crate.

mod fields;
mod logs;
mod spans;

use std::sync::{Arc, Mutex};

use spanwire::trace::Span;
use spanwire::tracing::{Builder, layer};
use tracing::subscriber::{DefaultGuard, set_default};
use tracing::{Instrument, Level, debug_span, error, info, info_span, instrument, warn};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, registry};

use crate::support::*;

/// Installs `subscriber` for this thread.
fn install(subscriber: impl tracing::Subscriber + Send + Sync) -> DefaultGuard {
    // While there is only one, `tracing` asks the thread that first reaches a callsite, which may be
    // that of a test with none, and remembers the answer for all.
    static OTHER: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
    OTHER.get_or_init(|| tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new()));
    set_default(subscriber)
}

fn begin_bridged() -> (Test, DefaultGuard) {
    (begin(), install(registry().with(layer())))
}

async fn named(test: &Test, name: &str) -> Span {
    test.spans().await.into_iter().find(|span| &*span.name == name).expect("a span of that name")
}

fn unsampled() -> Context {
    trace::w3c::extract([(
        "traceparent",
        "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-00",
    )])
}

/// What a `fmt` layer has written, a write at a time.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn writer(&self) -> impl Fn() -> Log + use<> {
        let log = self.clone();
        move || log.clone()
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().push(String::from_utf8(bytes.into()).unwrap());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
