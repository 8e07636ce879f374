//! Takes in the `tracing` crate's spans and events, and puts trace IDs in its log lines.
//!
//! ```
//! use tracing_subscriber::filter::LevelFilter;
//! use tracing_subscriber::{fmt, prelude::*};
//!
//! let logs = fmt::layer().map_writer(spanwire::tracing::with_trace_ids);
//! tracing_subscriber::registry()
//!     .with(spanwire::tracing::layer())
//!     .with(logs.with_filter(LevelFilter::WARN))
//!     .init();
//! ```
//!
//! An `#[instrument]` function then has a child span of the current call, and is the parent of the
//! calls that it makes. Its arguments are not recorded, unless [`Builder::record_fields`] says so.

mod builder;
mod direct;
mod fields;
mod filter;
mod layer;
mod logs;

pub use self::builder::{Builder, layer};
pub use self::logs::{LineWriter, WithTraceIds, with_trace_ids};
