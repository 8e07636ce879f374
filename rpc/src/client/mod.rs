//! The client's side of a call, from top to bottom:
//!
//! - `call`: the future that a generated method returns, its options, and middleware;
//! - `attempts`: retries and hedges, by the policies in `retry`, `hedge` and `budget`;
//! - `pool`: which server to use, by `balance` and `outlier`, found by `resolve` and `dial`;
//! - `picked`: the same for a channel whose servers a `Picker` chooses;
//! - `spares`: a connection of its own for a large call;
//! - `exchange`: one attempt on one connection, and its span.

mod attempts;
mod backoff;
mod balance;
mod budget;
mod builder;
mod call;
mod dial;
mod early;
mod endpoints;
mod exchange;
mod hedge;
mod link;
mod outlier;
mod picked;
mod pool;
mod reply;
mod resolve;
mod retry;
mod spares;
mod upload;

use std::fmt;
use std::sync::Arc;

pub(crate) use self::backoff::jitter;
pub use self::balance::hash as key_hash;
use self::budget::Budget;
pub use self::builder::ChannelBuilder;
pub use self::call::{Call, ClientCall, bidirectional, client_streaming, server_streaming, unary};
pub use self::hedge::Hedge;
use self::picked::Picked;
use self::pool::Pool;
use crate::ConfigError;
use crate::middleware::Chain;

/// A client of the service at `address`: `host:port`, `unix:PATH`, or a comma-separated list.
/// With feature `grpc`, a leading `grpc://` calls gRPC servers, and `grpcs://` does so over TLS.
///
/// It connects at the first call, and again whenever it has to. For options, see
/// [`Channel::builder`].
pub fn connect<C: From<Channel>>(address: &str) -> Result<C, ConfigError> {
    Channel::builder(address).connect()
}

/// The connections to a set of servers. It is cheap to clone, and clients of several services can
/// share one: each is made `From` a channel.
#[derive(Clone)]
pub struct Channel(Arc<Shared>);

struct Shared {
    /// It stays empty if there is a picker.
    pool: Arc<Pool>,
    picked: Option<Picked>,
    middleware: Chain<ClientCall>,
    max_attempts: u32,
    retries: Budget,
    hedge: Option<(Hedge, Budget)>,
}

impl Channel {
    /// Starts a channel to `address`, which is written as for [`connect`].
    pub fn builder(address: &str) -> ChannelBuilder {
        ChannelBuilder::new(address)
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Channel").field(&self.0.pool.name).finish()
    }
}
