//! Accepts connections, tells HTTP from gRPC, lets go of slow ones, and drains the rest at the end.

use std::io::{self, Cursor};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use spanwire::Acceptor;
use spanwire::tls::ServerTls;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;

use super::ports::{Expected, ListenError, Ports};
use super::state::Collector;
use super::{Server, grpc, sampling};

/// Further clients wait in the kernel's queue.
pub(super) const MAX_CONNECTIONS: usize = 4096;
/// Bounds a request's head, and what a connection buffers.
const MAX_BUFFER: usize = 128 << 10;
/// How long requests under way get once the server stops.
const DRAIN: Duration = Duration::from_secs(10);
/// How long a client may go on sending a body that was refused.
const LINGER: Duration = Duration::from_secs(2);

/// A collector that has its port. Clients that connect wait until it serves.
pub struct Listening {
    ports: Ports,
    collector: Arc<Collector>,
    connection: Connection,
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

type Io = Box<dyn Socket>;

/// What each connection needs.
#[derive(Clone)]
struct Connection {
    router: Router,
    grpc: Arc<Acceptor>,
    tls: Option<ServerTls>,
    patience: Duration,
}

impl Server {
    /// Listens on `HOST:PORT`. Port 0 picks a free one.
    pub async fn bind(self, address: &str) -> Result<Listening, ListenError> {
        let ports = Ports::bind(address, self.token.clone()).await?;
        Ok(self.listen(ports))
    }

    /// Listens on ports that have been taken, with their token. It needs a tokio runtime.
    pub fn listen(mut self, ports: Ports) -> Listening {
        self.token = ports.token.clone().or(self.token);
        let collector = Collector::new(&self);
        let connection = Connection {
            router: self.routes(collector.clone()),
            grpc: Arc::new(grpc::acceptor(collector.clone(), self.token, DRAIN)),
            tls: self.tls,
            patience: self.patience,
        };
        Listening { ports, collector, connection }
    }
}

impl Listening {
    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.ports.local_addr()
    }

    /// That address as a URL, such as `http://127.0.0.1:4318`.
    pub fn url(&self) -> String {
        let secure = if self.connection.tls.is_some() { "s" } else { "" };
        format!("http{secure}://{}", self.local_addr())
    }

    /// Serves until `stop` completes, and then gives the requests under way ten seconds to end.
    pub async fn serve_until(self, stop: impl Future<Output = ()>) {
        let (mut stop, mut connections) = (pin!(stop), JoinSet::new());
        let (running, stopped) = watch::channel(());
        loop {
            tokio::select! {
                () = &mut stop => break,
                Some(_) = connections.join_next() => {}
                accepted = self.ports.accept(), if connections.len() < MAX_CONNECTIONS => {
                    if let Ok((client, expected)) = accepted {
                        let connection = self.connection.clone();
                        connections.spawn(connection.run(client, expected, stopped.clone()));
                    } else {
                        // Out of file descriptors, most likely: some must close first.
                        tokio::time::sleep(Duration::from_millis(50)).await;
                    }
                }
            }
        }
        drop((self.ports, running));
        let drained = async { while connections.join_next().await.is_some() {} };
        let _ = tokio::join!(timeout(DRAIN, drained), self.connection.grpc.shutdown());
        sampling::last_call(&self.collector).await;
    }
}

impl Connection {
    /// A connection's errors are its client's to report.
    async fn run(
        self,
        (socket, peer): (TcpStream, SocketAddr),
        expected: Expected,
        mut stopped: watch::Receiver<()>,
    ) -> io::Result<()> {
        let (socket, start) = tokio::select! {
            opened = timeout(self.patience, self.open(socket, expected)) => opened??,
            _ = stopped.changed() => return Ok(()),
        };
        // The starts of HTTP/2's preface and of spanwire's, which no HTTP/1 request has.
        if let b"PRI " | b"span" = &start {
            self.grpc.accept(socket, &start, peer);
            return Ok(());
        }
        let (read, write) = tokio::io::split(socket);
        self.speak(tokio::io::join(Cursor::new(start).chain(read), write), stopped).await
    }

    /// Gets as far as the client's first bytes.
    async fn open(&self, socket: TcpStream, expected: Expected) -> io::Result<(Io, [u8; 4])> {
        socket.set_nodelay(true)?;
        let mut socket = TimeoutWriter::new(socket);
        socket.set_timeout(Some(self.patience));
        let mut socket: Io = Box::new(Box::pin(socket));
        if let Some(tls) = &self.tls {
            let mut config = (*tls.rustls_config()).clone();
            // Here HTTP/2 is only for gRPC, and a browser would take it if it came first.
            match expected {
                Expected::Http => config.alpn_protocols.insert(0, b"http/1.1".into()),
                Expected::Grpc => config.alpn_protocols.push(b"http/1.1".into()),
            }
            socket = Box::new(TlsAcceptor::from(Arc::new(config)).accept(socket).await?);
        }
        let mut start = [0; 4];
        socket.read_exact(&mut start).await?;
        Ok((socket, start))
    }

    async fn speak(
        self,
        mut socket: impl AsyncRead + AsyncWrite + Unpin,
        mut stopped: watch::Receiver<()>,
    ) -> io::Result<()> {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.patience).max_buf_size(MAX_BUFFER);
        {
            let service = TowerToHyperService::new(self.router);
            let mut served = pin!(http.serve_connection(TokioIo::new(&mut socket), service));
            tokio::select! {
                served = &mut served => served.map_err(io::Error::other)?,
                _ = stopped.changed() => {
                    served.as_mut().graceful_shutdown();
                    return served.await.map_err(io::Error::other);
                }
            }
        }
        // Closing with bytes unread resets the connection, and the client would miss its refusal.
        socket.shutdown().await?;
        timeout(LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await?.map(drop)
    }
}
