//! An RPC framework whose wire header carries trace and span IDs, so that every call between
//! services is traced with no tracing code.
//!
//! `spanwire-build` turns a `.proto` file into a trait to implement, a server to give to
//! [`Server`], and a client to get from [`connect`]. Spans and annotations of your own are in
//! [`trace`].

// Generated code names this crate from outside, and the built-in services are generated.
extern crate self as spanwire;

mod address;
pub mod builtin;
mod client;
mod conn;
mod error;
#[cfg(feature = "http")]
pub mod http;
mod message;
mod metadata;
mod method;
pub mod metrics;
mod middleware;
pub mod routing;
#[cfg(tokio_unstable)]
mod runtime;
mod server;
mod spawn;
mod status;
mod streaming;
mod sync;
#[cfg(feature = "tls")]
pub mod tls;
#[cfg(feature = "tracing")]
pub mod tracing;
mod wire;

pub use address::Address;
pub use builtin::Health;
pub use bytes::Bytes;
pub use client::{Call, Channel, ChannelBuilder, ClientCall, Hedge, connect};
pub use conn::Peer;
pub use error::{ConfigError, ServeError};
pub use futures_core::Stream;
pub use metadata::Metadata;
pub use middleware::{Next, Reply};
pub use prost;
pub use prost_types;
#[cfg(tokio_unstable)]
pub use runtime::runtime;
#[doc(hidden)]
pub use server::Signals;
pub use server::{Acceptor, BoundServer, Server, ServerCall, Service, call, local};
pub use spanwire_trace as trace;
pub use spawn::{spawn, spawn_blocking, spawn_thread};
pub use status::{Code, Status};
pub use streaming::{Sender, Streaming};
pub use wire::ConnectionError;

/// What generated code is built on. Use it directly only to call or serve methods that are not
/// known at compile time.
pub mod codegen {
    pub use crate::client::{bidirectional, client_streaming, server_streaming, unary};
    pub use crate::method::{Kind, Method};
    pub use crate::server::Routes;
}

/// Includes what `spanwire_build::compile` generated: one module per proto package.
#[macro_export]
macro_rules! include_protos {
    () => {
        ::core::include!(::core::concat!(::core::env!("OUT_DIR"), "/spanwire_protos.rs"));
    };
}
