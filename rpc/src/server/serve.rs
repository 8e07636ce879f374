//! A server's life: accepting connections, and shutting down without losing calls.

use std::mem::DropGuard;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use spanwire_trace::Context;
use spanwire_trace::transport::warn;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::lane::Lane;
use super::listener::Listener;
use super::load::Load;
use super::session::{Admission, Session};
use super::signals::Signals;
use super::{Companion, Server};
use crate::builtin::Stage;
use crate::client::jitter;
use crate::conn::{Conn, Driver, Io, Peer, Registry, Security, Side, Transport, Wire};
use crate::routing::Stopping;
use crate::spawn::background;
use crate::sync::lock;
use crate::wire::{FEATURE_CROWDED, preface};
use crate::{Address, ConnectionError, ServeError, Status};

const SHUTTING_DOWN: &str = "the server is shutting down";
/// The pause after `accept` fails, as when the process has no file descriptors left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// How long cancelled handlers get to drop, and so to record their spans.
const CANCEL_WAIT: Duration = Duration::from_secs(1);

/// A server that is listening, from [`Server::bind`].
#[must_use = "clients wait until the server is served"]
pub struct BoundServer {
    shared: Arc<Shared>,
    listener: Listener,
    companions: Vec<Companion>,
}

impl BoundServer {
    pub(super) fn new(mut server: Server, listener: Listener) -> Self {
        crate::metrics::serve_from_env();
        let companions = std::mem::take(&mut server.companions);
        BoundServer { shared: Shared::new(Arc::new(server)), listener, companions }
    }

    /// Where it listens.
    pub fn address(&self) -> &Address {
        &self.listener.address
    }

    /// As [`Server::serve`].
    pub async fn serve(self) -> Result<(), ServeError> {
        let mut signals = Signals::new().map_err(ServeError::Signals)?;
        let stop = async {
            signals.next().await;
            signals
        };
        self.run(stop, async |mut signals: Signals| signals.next().await).await;
        Ok(())
    }

    /// As [`Server::serve_until`].
    pub async fn serve_until(self, stop: impl Future) -> Result<(), ServeError> {
        self.run(async { _ = stop.await }, |()| std::future::pending::<()>()).await;
        Ok(())
    }

    /// Serves until `stop`. Then drains until that is done, or `hurry` is ready.
    async fn run<T, H: Future>(self, stop: impl Future<Output = T>, hurry: impl FnOnce(T) -> H) {
        let BoundServer { shared, listener, companions } = self;
        let (stopping, mut tasks) = (watch::Sender::new(false), JoinSet::new());
        for companion in companions {
            let task = companion(listener.address.clone(), Stopping(stopping.subscribe()));
            Context::none().scope(|| tasks.spawn(task));
        }
        // This also runs if the future is dropped.
        let close = DropGuard::new((), |()| shared.close());
        let stopped = shared.accept_until(&listener, stop).await;
        let drain = async {
            shared.begin_shutdown();
            stopping.send_replace(true);
            let ended = async { while tasks.join_next().await.is_some() {} };
            let _ =
                shared.accept_until(&listener, timeout(shared.server.shutdown_grace, ended)).await;
            if !shared.server.shutdown_delay.is_zero() {
                shared.accept_until(&listener, sleep(shared.server.shutdown_delay)).await;
            }
            drop(listener);
            shared.drain().await;
        };
        let hurry = hurry(stopped);
        tokio::select! {
            biased;
            _ = drain => {}
            _ = hurry => {}
        }
        DropGuard::dismiss(close);
        shared.finish().await;
    }
}

impl fmt::Debug for BoundServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BoundServer").field(self.address()).finish()
    }
}

/// What all of a server's connections share.
pub(super) struct Shared {
    pub(super) server: Arc<Server>,
    pub(super) load: Load,
    /// Calls whose handlers compute for long wait here, whichever connection they came on.
    pub(super) slow_lane: Arc<Lane>,
    connections: Registry,
    /// Each connection holds a receiver until its last handler has ended.
    draining: watch::Sender<bool>,
    last_warning: Mutex<Option<Instant>>,
}

impl Shared {
    pub(super) fn new(server: Arc<Server>) -> Arc<Self> {
        Arc::new(Shared {
            server,
            load: Load::default(),
            slow_lane: Lane::for_slow_calls(),
            connections: Registry::new(),
            draining: watch::Sender::new(false),
            last_warning: Mutex::new(None),
        })
    }

    async fn accept_until<T>(
        self: &Arc<Self>,
        listener: &Listener,
        stop: impl Future<Output = T>,
    ) -> T {
        let accepting = async {
            loop {
                match listener.accept().await {
                    Ok((io, address)) => self.accept(io, address),
                    Err(error) if is_of_one_connection(&error) => {}
                    Err(error) => {
                        self.warn(format_args!("cannot accept on {}: {error}", listener.address));
                        sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        };
        tokio::select! {
            biased;
            stopped = stop => stopped,
            never = accepting => never,
        }
    }

    pub(super) fn accept(self: &Arc<Self>, io: Io, address: Address) {
        let limit = self.server.max_connections;
        if self.draining.receiver_count() >= limit {
            return self.report(&address, &ConnectionError::TooManyConnections(limit));
        }
        background(self.clone().connection(io, address, self.draining.subscribe()));
    }

    async fn connection(
        self: Arc<Self>,
        io: Io,
        address: Address,
        mut draining: watch::Receiver<bool>,
    ) {
        // Boxed, so that an idle connection does not keep the handshake's memory.
        let greeted = Box::pin(async {
            let limit = self.server.settings.handshake_timeout;
            tokio::select! {
                greeted = timeout(limit, self.handshake(io, &address)) => {
                    greeted.unwrap_or(Err(ConnectionError::Silent(limit)))
                }
                _ = draining.wait_for(|draining| *draining) => Err(ConnectionError::Closed),
            }
        });
        let (conn, transport) = match greeted.await {
            Ok((conn, transport)) => (Arc::new(conn), transport),
            Err(error) => return self.report(&address, &error),
        };
        self.connections.insert(&conn);
        let _leave = DropGuard::new((), |()| self.connections.remove(&conn));
        if *draining.borrow() {
            conn.update(|mux| mux.drain(SHUTTING_DOWN));
        }
        let admission = Admission::new(Session::new(self.clone(), conn.clone(), draining));
        let age = jitter(self.server.max_connection_age);
        let mut driver = Driver::new(
            conn.clone(),
            transport,
            admission,
            self.server.settings.keepalive,
            Some(age),
        );
        let result = driver.run().await;
        if let Err(error) = &result {
            self.report(&address, error);
        }
        driver.farewell(&result).await;
    }

    async fn handshake(
        &self,
        io: Io,
        address: &Address,
    ) -> Result<(Conn, Transport), ConnectionError> {
        let (mut io, security) = self.secure(io).await?;
        let settings = &self.server.settings;
        let mut ours = settings.hello(Side::Server);
        if self.draining.receiver_count() > self.server.max_connections / 2 {
            ours.features |= FEATURE_CROWDED;
        }
        match preface::answer(&mut io, &ours).await {
            Ok(hello) => {
                let peer = Peer::new(Wire::Native, address.clone(), None, &hello.service, security);
                Ok((Conn::new(Side::Server, peer, settings, &hello), Transport::native(io)))
            }
            #[cfg(feature = "grpc")]
            Err(ConnectionError::GrpcClient) => {
                let peer = Peer::new(Wire::Grpc, address.clone(), None, "", security);
                crate::conn::grpc::accept(io, peer, settings).await
            }
            Err(error) => Err(error),
        }
    }

    async fn secure(&self, io: Io) -> Result<(Io, Security), ConnectionError> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.server.tls {
            return tls.accept(io).await;
        }
        Ok((io, Security::default()))
    }

    fn report(&self, address: &Address, error: &ConnectionError) {
        match &self.server.on_error {
            _ if error.is_departure() => {}
            Some(report) => report(address, error),
            None => self.warn(format_args!("closed the connection from {address}: {error}")),
        }
    }

    /// Prints at most one line a second, so that peers cannot flood the log.
    fn warn(&self, message: fmt::Arguments<'_>) {
        let (mut last, now) = (lock(&self.last_warning), Instant::now());
        if last.is_none_or(|last| now - last >= Duration::from_secs(1)) {
            *last = Some(now);
            warn(message);
        }
    }

    /// The first step of a shutdown, while calls are still accepted.
    pub(super) fn begin_shutdown(&self) {
        self.server.builtins.health.enter(Stage::Leaving);
    }

    /// Turns clients away, and waits for their calls for as long as the grace allows.
    pub(super) async fn drain(&self) {
        self.draining.send_replace(true);
        for conn in self.connections.list() {
            conn.update(|mux| mux.drain(SHUTTING_DOWN));
        }
        self.server.builtins.health.enter(Stage::Draining);
        let _ = timeout(self.server.shutdown_grace, self.draining.closed()).await;
    }

    /// Cancels the calls that are left, and writes out the spans.
    pub(super) async fn finish(&self) {
        self.close();
        let _ = timeout(CANCEL_WAIT, self.draining.closed()).await;
        let _ = tokio::task::spawn_blocking(spanwire_trace::flush).await;
    }

    pub(super) fn close(&self) {
        self.draining.send_replace(true);
        for conn in self.connections.list() {
            conn.update(|mux| mux.close(Status::unavailable(SHUTTING_DOWN)));
        }
    }
}

fn is_of_one_connection(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(error.kind(), ConnectionAborted | ConnectionReset | InvalidInput)
}
