//! A channel's options.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::budget::Budget;
use super::dial::Dialer;
use super::picked::Picked;
use super::pool::Pool;
use super::resolve::{Lookup, Resolver};
use super::{Channel, ClientCall, Hedge, Shared};
use crate::address::Scheme;
use crate::conn::{Io, Settings, Side, Wire};
use crate::middleware::Chain;
use crate::routing::Picker;
use crate::{Address, ConfigError, Next, Reply, Status};

/// A large message waits for HTTP/2's window part by part, where the native wire sends it whole.
const GRPC_STREAM_WINDOW: usize = 2 << 20;

/// Sets a [`Channel`]'s options. The defaults suit most services.
#[must_use]
pub struct ChannelBuilder {
    address: String,
    lookup: Option<Lookup>,
    picker: Option<Box<dyn Picker>>,
    refresh: Duration,
    dialer: Dialer,
    middleware: Chain<ClientCall>,
    stream_window: Option<usize>,
    max_attempts: u32,
    hedge: Option<Hedge>,
}

impl ChannelBuilder {
    pub(super) fn new(address: &str) -> Self {
        ChannelBuilder {
            address: address.trim().into(),
            lookup: None,
            picker: None,
            refresh: Duration::from_secs(10),
            dialer: Dialer::new(Settings::new(Side::Client)),
            middleware: Chain::default(),
            stream_window: None,
            max_attempts: 3,
            hedge: None,
        }
    }

    /// A channel whose connections come from `accept`, in this process.
    pub(crate) fn in_memory(accept: impl Fn() -> Io + Send + Sync + 'static) -> Self {
        let mut builder = Self::new("memory").resolver(async || Ok(vec![Address::Memory]));
        builder.dialer.memory = Some(Box::new(accept));
        builder.dialer.max_spares = 0;
        builder
    }

    /// Lets a fuzzer be the server: the channel's connections are the streams that `dial` returns.
    #[cfg(fuzzing)]
    pub fn over(dial: impl Fn() -> tokio::io::DuplexStream + Send + Sync + 'static) -> Self {
        Self::in_memory(move || Box::new(dial()))
    }

    /// Finds the servers with `resolve` in place of DNS. The builder's address is then only a name,
    /// for errors, spans and TLS.
    ///
    /// While the channel is in use, `resolve` is asked every [`refresh`](Self::refresh), and when
    /// connections fail. If it fails or finds nothing, its last good answer stays in force.
    pub fn resolver<F>(mut self, resolve: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Vec<Address>>> + Send + 'static,
    {
        self.lookup = Some(Box::new(move || Box::pin(resolve())));
        self
    }

    /// Lets `picker` choose the server of every attempt. The builder's address is then only a name,
    /// for errors and spans, and certificates are checked against each server's IP address.
    pub fn picker(mut self, picker: impl Picker) -> Self {
        self.picker = Some(Box::new(picker));
        self
    }

    /// How often names are resolved again. The default is 10 s.
    pub fn refresh(mut self, period: Duration) -> Self {
        self.refresh = period;
        self
    }

    /// Runs `middleware` around every call, outside its retries. The first one added is outermost.
    ///
    /// ```
    /// use spanwire::{Channel, ClientCall};
    ///
    /// let channel: Channel = Channel::builder("payments:7000")
    ///     .middleware(|mut call: ClientCall, next| async move {
    ///         call.metadata_mut().insert("authorization", "Bearer abc");
    ///         next.run(call).await
    ///     })
    ///     .connect()?;
    /// # Ok::<(), spanwire::ConfigError>(())
    /// ```
    pub fn middleware<F>(
        mut self,
        middleware: impl Fn(ClientCall, Next<ClientCall>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Reply, Status>> + Send + 'static,
    {
        self.middleware.push(middleware);
        self
    }

    /// How often one call may be tried, hedges included. The default is 3, and 1 turns retries off.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.max_attempts = attempts;
        self
    }

    /// Sends a second copy of a slow, idempotent, unary call, and takes the first reply.
    pub fn hedge(mut self, hedge: Hedge) -> Self {
        self.hedge = Some(hedge);
        self
    }

    /// How many more connections may be made to each server, for large calls that would otherwise
    /// share one. The default is 8.
    pub fn max_spare_connections(mut self, connections: usize) -> Self {
        self.dialer.max_spares = connections;
        self
    }

    /// The largest reply that is accepted. The default is 8 MiB.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.dialer.settings.max_message = bytes;
        self
    }

    /// How many calls may be in flight to one server, or waiting for a connection. More are refused.
    /// The default is 65,536.
    pub fn max_calls(mut self, calls: usize) -> Self {
        self.dialer.settings.max_calls = calls;
        self
    }

    /// How many bytes of unread replies, and of unsent requests, one connection may hold. The
    /// default is 256 MiB.
    pub fn max_buffered(mut self, bytes: usize) -> Self {
        self.dialer.settings.max_buffered = bytes;
        self
    }

    /// How far a stream of replies may run ahead of its reader. The default is 512 KiB, or 2 MiB
    /// over gRPC.
    pub fn stream_window(mut self, bytes: usize) -> Self {
        self.stream_window = Some(bytes);
        self
    }

    /// A server that is silent for this long is pinged, and has as long again to answer. The
    /// default is 10 s.
    pub fn keepalive(mut self, period: Duration) -> Self {
        self.dialer.settings.keepalive = period;
        self
    }

    /// How long resolving a name may take, and how long connecting. The default is 5 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.dialer.settings.handshake_timeout = timeout;
        self
    }

    /// Sends no baggage, as for a server that is someone else's. Calls still carry the trace.
    pub fn without_baggage(mut self) -> Self {
        self.dialer.settings.sends_baggage = false;
        self
    }

    /// Records no spans for this channel's calls. They still carry the current trace.
    pub fn untraced(mut self) -> Self {
        self.dialer.settings.traced = false;
        self
    }

    /// Compresses requests of 512 bytes and more with zstd, for servers that can read them. Over
    /// gRPC it uses gzip, which the server must accept.
    #[cfg(any(feature = "zstd", feature = "grpc"))]
    pub fn compress(mut self) -> Self {
        self.dialer.settings.compress = true;
        self
    }

    /// Speaks gRPC, as an address that starts with `grpc://` does: for a channel that has none.
    #[cfg(feature = "grpc")]
    pub fn grpc(mut self) -> Self {
        self.dialer.wire = Wire::Grpc;
        self
    }

    /// Connects over TLS.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: crate::tls::ClientTls) -> Self {
        self.dialer.tls = Some(tls);
        self
    }

    /// Makes a client, or a bare [`Channel`]. Nothing is connected until the first call.
    pub fn connect<C: From<Channel>>(mut self) -> Result<C, ConfigError> {
        Settings::check_period(self.refresh, "refresh")?;
        ConfigError::unless(self.max_attempts > 0, "max_attempts", "expected at least 1")?;
        self.hedge.as_ref().map_or(Ok(()), Hedge::check)?;
        let (scheme, servers) = Scheme::split(&self.address)?;
        self.dialer.follow(scheme, &self.address)?;
        let default = (self.dialer.wire != Wire::Native).then_some(GRPC_STREAM_WINDOW);
        if let Some(window) = self.stream_window.or(default) {
            self.dialer.settings.stream_window = window;
        }
        self.dialer.settings.check()?;
        let resolver = match self.lookup {
            _ if self.picker.is_some() => Resolver::exactly(None),
            Some(lookup) => Resolver::custom(&servers, lookup),
            None => Resolver::parse(&servers)?,
        };
        Ok(C::from(Channel(Arc::new(Shared {
            pool: Arc::new(Pool::new(self.address, resolver, self.refresh, self.dialer.into())),
            picked: self.picker.map(Picked::new),
            middleware: self.middleware,
            max_attempts: self.max_attempts,
            retries: super::retry::budget(),
            hedge: self.hedge.map(|hedge| (hedge, Budget::new(Hedge::SHARE, Hedge::RESERVE))),
        }))))
    }
}

impl fmt::Debug for ChannelBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChannelBuilder").field("address", &self.address).finish_non_exhaustive()
    }
}
