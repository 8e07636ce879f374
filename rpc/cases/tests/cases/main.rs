//! spanwire as its users meet it: through generated code, over real sockets, in real processes.
//!
//! Tests with `start_paused` run in memory. There, a sleep ends only once every task is idle, so
//! it shows exactly how far things get by themselves.

mod balancing;
mod calls;
#[cfg(feature = "zstd")]
mod compression;
mod connections;
mod context;
mod deadlines;
mod fairness;
#[cfg(feature = "grpc")]
mod grpc;
#[cfg(feature = "http")]
mod http;
mod limits;
mod metrics;
mod middleware;
#[cfg(unix)]
mod processes;
mod raw_client;
mod raw_server;
mod retries;
mod shutdown;
mod spares;
mod streams;
mod stress;
mod support;
#[cfg(feature = "tls")]
mod tls;
#[cfg(feature = "tracing")]
mod tracing_layer;
