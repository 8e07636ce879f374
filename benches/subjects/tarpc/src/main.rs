//! tarpc over its TCP transport with bincode, a task for each request as its examples have it.

use std::sync::LazyLock;

use anyhow::Result;
use bytes::Bytes;
use futures_util::StreamExt;
use harness::order::Order;
use harness::relay::Relay;
use harness::rpc::{LOOPBACK, Role, Subject};
use harness::work::Job;
use tarpc::context::{self, Context};
use tarpc::serde_transport::Transport;
use tarpc::server::{BaseChannel, Channel};
use tarpc::tokio_serde::formats::Bincode;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

static ORDER: LazyLock<Order> = LazyLock::new(Order::sample);

fn main() -> Result<()> {
    harness::rpc::main(|_| Ok(Tarpc))
}

#[tarpc::service]
trait Bench {
    async fn echo(data: Bytes) -> Bytes;
    async fn work(job: Job) -> u64;
    async fn relay(data: Bytes) -> Result<Bytes, String>;
    async fn review(order: Order) -> Order;
}

struct Tarpc;

#[derive(Clone)]
struct Handlers {
    next: Option<BenchClient>,
    relay: Relay,
}

impl Bench for Handlers {
    async fn echo(self, _: Context, data: Bytes) -> Bytes {
        data
    }

    async fn work(self, _: Context, job: Job) -> u64 {
        job.run()
    }

    async fn relay(self, _: Context, data: Bytes) -> Result<Bytes, String> {
        self.relay.run(self.next, data).await.map_err(|error| error.to_string())
    }

    async fn review(self, _: Context, order: Order) -> Order {
        order
    }
}

impl Subject for Tarpc {
    type Client = BenchClient;

    async fn serve(&self, role: &Role, next: Option<BenchClient>) -> Result<String> {
        let handlers = Handlers { next, relay: role.relay };
        if let Some(path) = &role.socket {
            let listener = UnixListener::bind(path)?;
            tokio::spawn(async move {
                while let Ok((socket, _)) = listener.accept().await {
                    tokio::spawn(answer(socket, handlers.clone()));
                }
            });
            return Ok(path.display().to_string());
        }
        let listener = TcpListener::bind(LOOPBACK).await?;
        let address = listener.local_addr()?.to_string();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true)?;
                tokio::spawn(answer(socket, handlers.clone()));
            }
            anyhow::Ok(())
        });
        Ok(address)
    }

    async fn connect(&self, role: &Role, address: &str) -> Result<BenchClient> {
        if role.socket.is_some() {
            return Ok(client(UnixStream::connect(address).await?));
        }
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Ok(client(socket))
    }
}

async fn answer(socket: impl AsyncRead + AsyncWrite + Send + 'static, handlers: Handlers) {
    BaseChannel::with_defaults(Transport::from((socket, Bincode::default())))
        .execute(handlers.serve())
        .for_each(|reply| async { drop(tokio::spawn(reply)) })
        .await;
}

fn client(socket: impl AsyncRead + AsyncWrite + Send + 'static) -> BenchClient {
    let transport = Transport::from((socket, Bincode::default()));
    BenchClient::new(tarpc::client::Config::default(), transport).spawn()
}

impl harness::load::Client for BenchClient {
    async fn echo(&mut self, data: Bytes) -> Result<Bytes> {
        Ok(BenchClient::echo(self, context::current(), data).await?)
    }

    async fn work(&mut self, job: Job) -> Result<u64> {
        Ok(BenchClient::work(self, context::current(), job).await?)
    }

    async fn relay(&mut self, data: Bytes) -> Result<Bytes> {
        BenchClient::relay(self, context::current(), data).await?.map_err(anyhow::Error::msg)
    }

    async fn review(&mut self) -> Result<bool> {
        Ok(BenchClient::review(self, context::current(), ORDER.clone()).await? == *ORDER)
    }
}
