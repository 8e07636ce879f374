//! Generated code for the tests in `tests/` and for the Rust in the guides.

#![allow(missing_docs, reason = "the guides quote their protos, which are kept short")]

mod handlers;

pub use handlers::{Handlers, collect, lab, note};

spanwire::include_protos!();

#[cfg(doctest)]
#[doc = include_str!("../../../docs/services.md")]
struct Services;

#[cfg(all(doctest, feature = "tls", feature = "zstd"))]
#[doc = include_str!("../../../docs/production.md")]
struct Production;

#[cfg(all(doctest, feature = "grpc"))]
#[doc = include_str!("../../../docs/grpc.md")]
struct Grpc;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/tonic.md")]
struct Tonic;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/tracing.md")]
struct Tracing;

#[cfg(all(doctest, feature = "http"))]
#[doc = include_str!("../../../docs/http.md")]
struct Http;

#[cfg(all(doctest, feature = "tracing"))]
#[doc = include_str!("../../../docs/tracing-crate.md")]
struct TracingCrate;

#[cfg(all(doctest, feature = "grpc"))]
#[doc = include_str!("../../../docs/fleet.md")]
struct Fleet;
