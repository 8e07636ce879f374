//! tonic with large flow-control windows and frames: `tonic` bare, and `tonic-otel` with an
//! OpenTelemetry span on each side of every call.

mod otel;

use std::iter::{RepeatN, repeat_n};

use anyhow::Result;
use bench::bench_client::BenchClient;
use bench::bench_server::{Bench, BenchServer};
use bench::{Digest, Payload, Repetition};
use bytes::Bytes;
use futures_util::stream;
use harness::control::Recorded;
use harness::rpc::{LOOPBACK, Role, Subject};
use harness::work::Job;
use otel::{Method, Tracing};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{
    Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig,
};
use tonic::{Request, Response, Status};

mod bench {
    tonic::include_proto!("bench");
}

const ECHO: Method = "bench.Bench/Echo";
const REPEAT: Method = "bench.Bench/Repeat";
const WORK: Method = "bench.Bench/Work";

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

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Bench for Tonic {
    type RepeatStream = stream::Iter<RepeatN<Result<Payload, Status>>>;

    async fn echo(&self, request: Request<Payload>) -> Reply<Payload> {
        let _span = self.0.server_span(ECHO, &request);
        Ok(Response::new(request.into_inner()))
    }

    async fn repeat(&self, request: Request<Repetition>) -> Reply<Self::RepeatStream> {
        let _span = self.0.server_span(REPEAT, &request);
        let Repetition { data, count } = request.into_inner();
        Ok(Response::new(stream::iter(repeat_n(Ok(Payload { data }), count as usize))))
    }

    async fn work(&self, request: Request<bench::Job>) -> Reply<Digest> {
        let _span = self.0.server_span(WORK, &request);
        let bench::Job { rounds, block_us } = request.into_inner();
        Ok(Response::new(Digest { value: Job { rounds, block_us }.run() }))
    }
}

impl Subject for Tonic {
    type Client = Client;

    async fn serve(&self, role: &Role, _: Option<Client>) -> Result<String> {
        let incoming = TcpIncoming::bind(LOOPBACK.parse()?)?.with_nodelay(Some(true));
        let address = incoming.local_addr()?.to_string();
        let mut server = Server::builder()
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME);
        if let Some(tls) = &role.tls {
            let identity = Identity::from_pem(&tls.certificate, &tls.key);
            server = server.tls_config(ServerTlsConfig::new().identity(identity))?;
        }
        tokio::spawn(server.serve_with_incoming(BenchServer::new(Tonic(self.0)), incoming));
        Ok(address)
    }

    async fn connect(&self, role: &Role, address: &str) -> Result<Client> {
        let endpoint = match &role.tls {
            None => Endpoint::from_shared(format!("http://{address}"))?,
            Some(tls) => Endpoint::from_shared(format!("https://{address}"))?.tls_config(
                ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&tls.authority)),
            )?,
        };
        let endpoint = endpoint
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME);
        Ok(Client { bench: BenchClient::new(endpoint.connect().await?), tracing: self.0 })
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
}

impl harness::load::Client for Client {
    async fn echo(&mut self, data: Bytes) -> Result<Bytes> {
        let (request, _span) = self.tracing.client_span(ECHO, Payload { data });
        Ok(self.bench.echo(request).await?.into_inner().data)
    }

    async fn work(&mut self, Job { rounds, block_us }: Job) -> Result<u64> {
        let (request, _span) = self.tracing.client_span(WORK, bench::Job { rounds, block_us });
        Ok(self.bench.work(request).await?.into_inner().value)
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
