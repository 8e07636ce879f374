//! The server's side of a call, from top to bottom:
//!
//! - `serve`: accepts connections from a `listener`, and shuts down;
//! - `session`: admits a connection's calls, and queues them;
//! - `lane`: runs the queued calls, with `watchdog` relieving a runner that stalls;
//! - `running`: one call, through middleware and its handler in `routes`, to its reply and span.

mod acceptor;
mod crowd;
mod current;
mod lane;
mod listener;
mod load;
mod phase;
mod routes;
mod running;
mod serve;
mod session;
mod signals;
mod watchdog;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use spanwire_trace::Context;

pub use self::acceptor::Acceptor;
pub use self::current::{ServerCall, call};
use self::listener::Listener;
use self::routes::Router;
pub use self::routes::{Routes, Service};
pub use self::serve::BoundServer;
use self::serve::Shared;
pub use self::signals::Signals;
use crate::builtin::{Builtins, Health};
use crate::conn::{Settings, Side};
use crate::middleware::Chain;
use crate::routing::Stopping;
use crate::sync::BoxFuture;
use crate::{
    Address, ChannelBuilder, ConfigError, ConnectionError, Next, Reply, ServeError, Status,
};

type Companion = Box<dyn FnOnce(Address, Stopping) -> BoxFuture<()> + Send + Sync>;
type ErrorHook = Box<dyn Fn(&Address, &ConnectionError) + Send + Sync>;

/// Serves one or more services on one address.
#[must_use]
pub struct Server {
    router: Router,
    builtins: Builtins,
    middleware: Chain<ServerCall>,
    companions: Vec<Companion>,
    settings: Settings,
    max_connections: usize,
    max_connection_age: Duration,
    shutdown_delay: Duration,
    shutdown_grace: Duration,
    on_error: Option<ErrorHook>,
    #[cfg(feature = "tls")]
    tls: Option<crate::tls::ServerTls>,
    /// Holds the recorder of the test that built the server, and nothing else.
    context: Context,
}

/// A client of `service`, connected in memory: for tests. Calls take the same path as over TCP.
pub fn local<S: Service>(service: S) -> S::Client {
    let client = Server::new().service(service).local().and_then(ChannelBuilder::connect);
    client.expect("the default options are valid")
}

impl Server {
    /// A server with no services yet.
    pub fn new() -> Self {
        Server {
            router: Router::default(),
            builtins: Builtins::new(),
            middleware: Chain::default(),
            companions: Vec::new(),
            settings: Settings::new(Side::Server),
            max_connections: 16_384,
            max_connection_age: Duration::from_secs(300),
            shutdown_delay: Duration::ZERO,
            shutdown_grace: Duration::from_secs(20),
            on_error: None,
            #[cfg(feature = "tls")]
            tls: None,
            context: Context::current().detached(),
        }
    }

    /// Adds a service.
    pub fn service(mut self, service: impl Service) -> Self {
        self.router.add(service.routes());
        self
    }

    /// The handle that sets what this server tells health checks.
    pub fn health(&self) -> Health {
        self.builtins.health.clone()
    }

    /// Leaves out the reflection service, which shows the server's protos to any caller.
    pub fn without_reflection(mut self) -> Self {
        self.builtins.disable_reflection();
        self
    }

    /// Runs `middleware` around every handler. The first one added is outermost.
    ///
    /// ```
    /// use spanwire::{Server, ServerCall, Status};
    ///
    /// #[derive(Clone)]
    /// struct User(String);
    ///
    /// let server = Server::new().middleware(|call: ServerCall, next| async move {
    ///     match call.metadata().get("authorization") {
    ///         Some("Bearer abc") => call.insert(User("admin".into())),
    ///         _ => return Err(Status::unauthenticated("the token is missing or wrong")),
    ///     }
    ///     next.run(call).await
    /// });
    /// ```
    pub fn middleware<F>(
        mut self,
        middleware: impl Fn(ServerCall, Next<ServerCall>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Reply, Status>> + Send + 'static,
    {
        self.middleware.push(middleware);
        self
    }

    /// Runs `task` from when the server begins to serve, with the address on which it listens.
    ///
    /// Shutdown first tells the task, and goes on taking calls until the task has ended or the
    /// [grace](Self::shutdown_grace) has run out. So a task can register the server somewhere, and
    /// withdraw it before clients are turned away. A [`local`](Self::local) server runs no tasks.
    pub fn alongside<F>(
        mut self,
        task: impl FnOnce(Address, Stopping) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.companions.push(Box::new(|address, stopping| Box::pin(task(address, stopping))));
        self
    }

    /// The largest request that is accepted. The default is 8 MiB.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.settings.max_message = bytes;
        self
    }

    /// How many calls may be queued or running. More are refused. The default is 65,536.
    pub fn max_calls(mut self, calls: usize) -> Self {
        self.settings.max_calls = calls;
        self
    }

    /// How many bytes of requests and replies may wait in memory. A connection that has a quarter of
    /// this unread is made to wait, and past all of it calls are refused. The default is 1 GiB.
    pub fn max_buffered(mut self, bytes: usize) -> Self {
        self.settings.max_buffered = bytes;
        self
    }

    /// How many connections may be open. More are closed at once. The default is 16,384.
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.max_connections = connections;
        self
    }

    /// After about this long, a client is asked to finish its calls and reconnect, so that new
    /// replicas behind one address get traffic. The default is 5 minutes, give or take a quarter.
    pub fn max_connection_age(mut self, age: Duration) -> Self {
        self.max_connection_age = age;
        self
    }

    /// How far a stream of requests may run ahead of its handler. The default is 512 KiB.
    pub fn stream_window(mut self, bytes: usize) -> Self {
        self.settings.stream_window = bytes;
        self
    }

    /// A client that is silent for this long is pinged, and has as long again to answer. The
    /// default is 60 s.
    pub fn keepalive(mut self, period: Duration) -> Self {
        self.settings.keepalive = period;
        self
    }

    /// How long a new connection may take over TLS and the handshake. The default is 10 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.settings.handshake_timeout = timeout;
        self
    }

    /// How long to go on serving, with health checks failing, before shutdown turns clients away:
    /// time for a load balancer to notice. The default is none.
    pub fn shutdown_delay(mut self, delay: Duration) -> Self {
        self.shutdown_delay = delay;
        self
    }

    /// How long shutdown then waits for calls to finish before it cancels them. The default is 20 s.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.shutdown_grace = grace;
        self
    }

    /// Reports connections that end in a fault, such as a bad frame or a failed TLS handshake. The
    /// default prints at most one line a second on standard error.
    pub fn on_connection_error(
        mut self,
        report: impl Fn(&Address, &ConnectionError) + Send + Sync + 'static,
    ) -> Self {
        self.on_error = Some(Box::new(report));
        self
    }

    /// Records no spans for this server's calls. Handlers still run in their caller's trace.
    pub fn untraced(mut self) -> Self {
        self.settings.traced = false;
        self
    }

    /// Compresses replies of 512 bytes and more with zstd, or with gzip over gRPC, for clients
    /// that can read them.
    #[cfg(any(feature = "zstd", feature = "grpc"))]
    pub fn compress(mut self) -> Self {
        self.settings.compress = true;
        self
    }

    /// Accepts only TLS.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: crate::tls::ServerTls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Serves on `address`, which is `host:port` or `unix:PATH`, until SIGTERM or Ctrl-C. Then it
    /// lets running calls finish, unless the grace runs out or a second signal comes.
    pub async fn serve(self, address: impl ToString) -> Result<(), ServeError> {
        self.bind(address).await?.serve().await
    }

    /// Like [`serve`](Self::serve), but until `stop` is ready. It installs no signal handler.
    pub async fn serve_until(
        self,
        address: impl ToString,
        stop: impl Future,
    ) -> Result<(), ServeError> {
        self.bind(address).await?.serve_until(stop).await
    }

    /// Listens on `address` without serving yet, so that a free port (port 0) can be learned.
    pub async fn bind(mut self, address: impl ToString) -> Result<BoundServer, ServeError> {
        self.check()?;
        self.add_builtins();
        let listener = Listener::bind(address.to_string()).await?;
        Ok(BoundServer::new(self, listener))
    }

    /// Serves connections that the caller accepts, as on a port that it shares with HTTP. It must be
    /// called within a tokio runtime, and runs no [`alongside`](Self::alongside) tasks.
    pub fn acceptor(mut self) -> Result<Acceptor, ConfigError> {
        self.check()?;
        self.add_builtins();
        Ok(Acceptor(Shared::new(Arc::new(self))))
    }

    /// Serves in memory, for tests, for as long as the channel that this builds is in use.
    pub fn local(mut self) -> Result<ChannelBuilder, ConfigError> {
        self.check()?;
        self.add_builtins();
        let server = Arc::new(self);
        Ok(ChannelBuilder::in_memory(move || {
            let (near, far) = tokio::io::duplex(256 * 1024);
            // Anew for each connection: the runtime of the last one may have shut down.
            Shared::new(server.clone()).accept(Box::new(far), Address::Memory);
            Box::new(near)
        }))
    }

    fn add_builtins(&mut self) {
        let own: Vec<_> = self.router.services().map(|(name, _)| name).collect();
        for routes in self.builtins.routes(&own) {
            self.router.add(routes);
        }
        self.builtins.describe(self.router.services());
    }

    fn check(&self) -> Result<(), ConfigError> {
        self.settings.check()?;
        self.router.check()?;
        ConfigError::unless(self.max_connections > 0, "max_connections", "expected at least 1")?;
        Settings::check_period(self.max_connection_age, "max_connection_age")
    }
}

impl Default for Server {
    fn default() -> Self {
        Server::new()
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let services: Vec<_> = self.router.services().map(|(name, _)| name).collect();
        f.debug_struct("Server").field("services", &services).finish_non_exhaustive()
    }
}
