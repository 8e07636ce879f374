//! What a process can tell of its calls, with no code: metrics, and the calls in flight.
//!
//! Set `SPANWIRE_METRICS_ADDR=127.0.0.1:9464`, and the process serves both over HTTP, at `/metrics`
//! and `/calls`. A program with an HTTP server of its own can serve [`render`] there.

mod extra;
mod http;
mod in_flight;
mod stats;
mod text;
mod timing;

pub use self::extra::{Samples, Source, register};
pub use self::http::serve;
pub(crate) use self::http::serve_from_env;
pub use self::in_flight::{CallInFlight, calls_in_flight};
pub(crate) use self::stats::Stats;
pub use self::text::{Format, render};
pub(crate) use self::timing::Timing;
