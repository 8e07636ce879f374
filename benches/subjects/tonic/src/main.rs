//! tonic with large flow-control windows and frames: `tonic` bare, and `tonic-otel` with an
//! OpenTelemetry span on each side of every call.

mod otel;

use std::iter::{RepeatN, repeat_n};
use std::sync::LazyLock;

use anyhow::Result;
use bench::bench_client::BenchClient;
use bench::bench_server::{Bench, BenchServer};
use bench::{Count, Digest, Order, Payload, Repetition};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use harness::control::Recorded;
use harness::relay::Relay;
use harness::rpc::{LOOPBACK, Role, Subject, TOKEN};
use harness::work::Job;
use otel::{Method, Tracing};
use tokio::net::UnixListener;
use tonic::codec::CompressionEncoding::Zstd;
use tonic::metadata::MetadataValue;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{
    Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig,
};
use tonic::{Request, Response, Status, Streaming};

mod bench {
    tonic::include_proto!("bench");
}

const ECHO: Method = "bench.Bench/Echo";
const REPEAT: Method = "bench.Bench/Repeat";
const WORK: Method = "bench.Bench/Work";

static ORDER: LazyLock<Order> = LazyLock::new(harness::order::Order::sample_as);

// HTTP/2's small defaults would throttle the large messages.
const STREAM_WINDOW: u32 = 8 << 20;
const CONNECTION_WINDOW: u32 = 32 << 20;
const FRAME: u32 = 1 << 20;

fn main() -> Result<()> {
    harness::rpc::main(|setup| match setup.subject.as_str() {
        "tonic-otel" | "tonic-otel-to-spanwire" => Ok(Tonic(Tracing::into_folder(&setup.logs)?)),
        _ => Ok(Tonic(Tracing::OFF)),
    })
}

struct Tonic(Tracing);

/// Only the methods of the `rpc` suite are traced.
struct Handlers {
    tracing: Tracing,
    next: Option<Client>,
    relay: Relay,
}

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Bench for Handlers {
    type ChatStream = Streaming<Payload>;
    type RepeatStream = stream::Iter<RepeatN<Result<Payload, Status>>>;

    async fn echo(&self, request: Request<Payload>) -> Reply<Payload> {
        let _span = self.tracing.server_span(ECHO, &request);
        Ok(Response::new(request.into_inner()))
    }

    async fn repeat(&self, request: Request<Repetition>) -> Reply<Self::RepeatStream> {
        let _span = self.tracing.server_span(REPEAT, &request);
        let Repetition { data, count } = request.into_inner();
        Ok(Response::new(stream::iter(repeat_n(Ok(Payload { data }), count as usize))))
    }

    async fn work(&self, request: Request<bench::Job>) -> Reply<Digest> {
        let _span = self.tracing.server_span(WORK, &request);
        let bench::Job { rounds, block_us } = request.into_inner();
        Ok(Response::new(Digest { value: Job { rounds, block_us }.run() }))
    }

    async fn relay(&self, request: Request<Payload>) -> Reply<Payload> {
        let data = self.relay.run(self.next.clone(), request.into_inner().data).await;
        let data = data.map_err(|error| Status::internal(error.to_string()))?;
        Ok(Response::new(Payload { data }))
    }

    async fn review(&self, request: Request<Order>) -> Reply<Order> {
        Ok(Response::new(request.into_inner()))
    }

    async fn upload(&self, request: Request<Streaming<Payload>>) -> Reply<Count> {
        let (mut requests, mut messages) = (request.into_inner(), 0);
        while requests.message().await?.is_some() {
            messages += 1;
        }
        Ok(Response::new(Count { messages }))
    }

    async fn chat(&self, request: Request<Streaming<Payload>>) -> Reply<Self::ChatStream> {
        Ok(Response::new(request.into_inner()))
    }
}

impl Subject for Tonic {
    type Client = Client;

    async fn serve(&self, role: &Role, next: Option<Client>) -> Result<String> {
        let mut server = Server::builder()
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME);
        if let Some(tls) = &role.tls {
            let identity = Identity::from_pem(&tls.certificate, &tls.key);
            server = server.tls_config(ServerTlsConfig::new().identity(identity))?;
        }
        let mut bench = BenchServer::new(Handlers { tracing: self.0, next, relay: role.relay });
        if role.compress {
            bench = bench.send_compressed(Zstd).accept_compressed(Zstd);
        }
        if let Some(path) = &role.socket {
            let listener = UnixListener::bind(path)?;
            let incoming = stream::poll_fn(move |cx| {
                listener.poll_accept(cx).map(|accepted| Some(accepted.map(|(socket, _)| socket)))
            });
            tokio::spawn(server.serve_with_incoming(bench, incoming));
            return Ok(path.display().to_string());
        }
        let incoming = TcpIncoming::bind(LOOPBACK.parse()?)?.with_nodelay(Some(true));
        let address = incoming.local_addr()?.to_string();
        if role.token {
            let check = |request: Request<()>| match request.metadata().get(TOKEN.0) {
                Some(token) if token == TOKEN.1 => Ok(request),
                _ => Err(Status::unauthenticated("wrong token")),
            };
            tokio::spawn(
                server.serve_with_incoming(InterceptedService::new(bench, check), incoming),
            );
        } else {
            tokio::spawn(server.serve_with_incoming(bench, incoming));
        }
        Ok(address)
    }

    async fn connect(&self, role: &Role, address: &str) -> Result<Client> {
        let endpoint = match &role.tls {
            None if role.socket.is_some() => Endpoint::from_shared(format!("unix://{address}"))?,
            None => Endpoint::from_shared(format!("http://{address}"))?,
            Some(tls) => Endpoint::from_shared(format!("https://{address}"))?.tls_config(
                ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&tls.authority)),
            )?,
        };
        let endpoint = endpoint
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME);
        let mut bench = BenchClient::new(endpoint.connect().await?);
        if role.compress {
            bench = bench.send_compressed(Zstd).accept_compressed(Zstd);
        }
        Ok(Client { bench, tracing: self.0, token: role.token })
    }

    fn flush(&self) -> Result<()> {
        self.0.flush()
    }

    fn read_back(&self) -> Result<Recorded> {
        self.0.read_back()
    }
}

#[derive(Clone)]
struct Client {
    bench: BenchClient<Channel>,
    tracing: Tracing,
    /// Whether to add the token, which is all that an interceptor would do.
    token: bool,
}

impl harness::load::Client for Client {
    async fn echo(&mut self, data: Bytes) -> Result<Bytes> {
        let (mut request, _span) = self.tracing.client_span(ECHO, Payload { data });
        if self.token {
            request.metadata_mut().insert(TOKEN.0, MetadataValue::from_static(TOKEN.1));
        }
        Ok(self.bench.echo(request).await?.into_inner().data)
    }

    async fn work(&mut self, Job { rounds, block_us }: Job) -> Result<u64> {
        let (request, _span) = self.tracing.client_span(WORK, bench::Job { rounds, block_us });
        Ok(self.bench.work(request).await?.into_inner().value)
    }

    async fn relay(&mut self, data: Bytes) -> Result<Bytes> {
        Ok(self.bench.relay(Payload { data }).await?.into_inner().data)
    }

    async fn review(&mut self) -> Result<bool> {
        Ok(self.bench.review(ORDER.clone()).await?.into_inner() == *ORDER)
    }

    async fn upload(&mut self, data: Bytes, count: u32) -> Result<u32> {
        let requests = stream::iter(repeat_n(Payload { data }, count as usize));
        Ok(self.bench.upload(requests).await?.into_inner().messages)
    }

    async fn chat(
        &mut self,
        requests: impl Stream<Item = Bytes> + Send + 'static,
        mut each: impl FnMut(Bytes) -> Result<()> + Send,
    ) -> Result<()> {
        let mut replies =
            self.bench.chat(requests.map(|data| Payload { data })).await?.into_inner();
        while let Some(reply) = replies.message().await? {
            each(reply.data)?;
        }
        Ok(())
    }

    async fn repeat(
        &mut self,
        data: Bytes,
        count: u32,
        mut each: impl FnMut(&[u8]) -> Result<()> + Send,
    ) -> Result<()> {
        let (request, _span) = self.tracing.client_span(REPEAT, Repetition { data, count });
        let mut messages = self.bench.repeat(request).await?.into_inner();
        while let Some(message) = messages.message().await? {
            each(&message.data)?;
        }
        Ok(())
    }
}
