//! The HTTP server, on a real port and a real store.

mod access;
mod api;
mod down;
mod grpc;
mod ingest;
mod jaeger;
mod sampling;
mod slow;
mod ui;
mod views;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::Value as Json;
use spanwire_collector::server::Server;
use spanwire_collector::{Repository, SqliteStore, StoreOptions};
use spanwire_trace::{Resource, Span, SpanId, SpanKind, TraceId, Value};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

/// A whole minute, in 2027.
const ORIGIN: u64 = 1_800_000_000_000_000_000;
const MS: u64 = 1_000_000;

pub(crate) struct Collector {
    pub(crate) store: Arc<dyn Repository>,
    address: SocketAddr,
    client: Client,
    stop: Option<oneshot::Sender<()>>,
    _runtime: Runtime,
    _folder: TempDir,
}

impl Collector {
    pub(crate) fn start() -> Self {
        Self::with(Server::new)
    }

    fn with(server: impl FnOnce(Arc<dyn Repository>) -> Server) -> Self {
        let folder = TempDir::new().unwrap();
        let store = Arc::new(SqliteStore::open(folder.path(), StoreOptions::default()).unwrap());
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.unwrap();
        let listening = runtime.block_on(server(store.clone()).bind("127.0.0.1:0")).unwrap();
        let (address, (stop, stopped)) = (listening.local_addr(), oneshot::channel());
        runtime.spawn(listening.serve_until(async { stopped.await.unwrap_or_default() }));
        #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Collector { store, address, client, stop: Some(stop), _runtime: runtime, _folder: folder }
    }

    fn holding(spans: &[Span]) -> Self {
        let collector = Collector::start();
        collector.store.write(spans).unwrap();
        collector
    }

    fn request(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("http://{}{path}", self.address))
    }

    fn post(&self, path: &str, media_type: &str, body: impl Into<Vec<u8>>) -> RequestBuilder {
        let url = format!("http://{}{path}", self.address);
        self.client.post(url).header("content-type", media_type).body(body.into())
    }

    /// The body of a request that must succeed.
    pub(crate) fn get(&self, path: &str) -> Json {
        let (status, body) = answer(self.request(path));
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    /// A connection on which these bytes have been sent.
    fn open(&self, sent: &str) -> TcpStream {
        let mut socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        socket.write_all(sent.as_bytes()).unwrap();
        socket
    }

    fn spans(&self) -> u64 {
        self.store.usage().unwrap().spans
    }
}

fn answer(request: RequestBuilder) -> (u16, Json) {
    let reply = request.send().unwrap();
    (reply.status().as_u16(), serde_json::from_slice(&reply.bytes().unwrap()).unwrap())
}

/// What the server sends until it closes the connection.
fn rest(mut socket: TcpStream) -> String {
    let mut bytes = Vec::new();
    socket.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

fn post_head(length: usize) -> String {
    format!(
        "POST /v1/traces HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n\
         content-length: {length}\r\n\r\n"
    )
}

/// A span of a service that has a host to itself. Times are milliseconds from `ORIGIN`.
fn span(trace: u128, id: u64, service: &str, (from, to): (u64, u64)) -> Span {
    let attributes = [("service.name", service.to_owned()), ("host.name", format!("{service}-1"))];
    let attributes = attributes.map(|(key, text)| (key.into(), Value::Str(text.into()))).into();
    Span {
        start: ORIGIN + from * MS,
        duration: (to - from) * MS,
        resource: Arc::new(Resource { attributes, ..Resource::default() }),
        ..Span::new(TraceId::new(trace).unwrap(), SpanId::new(id).unwrap(), "work")
    }
}

/// Trace 1: `shop` calls `bank`, whose clock is behind.
fn skewed_call() -> [Span; 2] {
    let client = Span { kind: SpanKind::Client, ..span(1, 1, "shop", (1000, 1100)) };
    let (kind, parent_id) = (SpanKind::Server, Some(client.span_id));
    [client, Span { kind, parent_id, ..span(1, 2, "bank", (500, 580)) }]
}

fn otlp_json(spans: &[Span]) -> Vec<u8> {
    let mut json = Vec::new();
    spanwire_trace::otlp::write_json(spans, &mut json).unwrap();
    json
}

/// One field of each item of a list.
fn column(list: &Json, field: &str) -> Json {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}
