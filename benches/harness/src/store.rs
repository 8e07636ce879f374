//! What the runner and the `store` suite's worker say to each other.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Jaeger's program, which is looked for on the `PATH`.
pub const JAEGER: &str = "jaeger-all-in-one";
/// The Python that has `chdb-core`, ClickHouse's engine.
pub const PYTHON: &str = "python3";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Role {
    /// Posts this many spans in batches, and then queries them.
    Http { spans: u64 },
    /// Has the server read this many spans from span logs, and then queries them.
    Logs { spans: u64 },
    /// Posts this many spans a few at a time, and to another store in batches.
    Trickle { spans: u64 },
    /// Posts this many spans in batches, and then asks for each of the web UI's views.
    Views { spans: u64 },
    /// Posts this many spans of eleven attributes to a collector on ClickHouse, and queries them.
    ClickHouse { spans: u64 },
    /// Times the commands and views on this many spans.
    Tools { input: Input, spans: u64 },
    /// Watches an agent follow live logs among this many finished ones.
    Agent { finished: u64, time: Duration },
    /// One of those live logs' processes.
    Writer,
}

/// What the `tools` suite's commands are given. `docs/benchmarks.md` describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    Shop,
    Services,
    Names,
    Text,
    Events,
    Days,
    Wide,
    Deep,
    Logs,
    Formats,
}

/// A line from the worker: what it measured, by unit, or `None` while it is still at work.
pub type Progress = Option<Vec<(String, f64)>>;
