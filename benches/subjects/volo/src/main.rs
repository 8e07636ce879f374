//! volo-thrift with its unchecked codec: `volo` in its default mode, with a pooled connection for
//! each call in flight, and `volo-mux` multiplexed over one.

use std::net::SocketAddr;
use std::sync::LazyLock;

use anyhow::Result;
use bytes::Bytes;
use generated::volo_gen::bench::{self, BenchClient, BenchClientBuilder, BenchServer, Item, Order};
use harness::relay::Relay;
use harness::rpc::{LOOPBACK, Role, Subject};
use harness::work::Job;
use tokio::net::{TcpListener, UnixListener};
use volo::net::Address;
use volo::net::incoming::DefaultIncoming;
use volo_thrift::ServerError;

#[allow(unsafe_code)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/volo_gen.rs"));
}

static ORDER: LazyLock<Order> = LazyLock::new(|| {
    let harness::order::Order { id, address, items } = harness::order::Order::sample();
    let texts = |texts: Vec<String>| texts.into_iter().map(Into::into).collect();
    let item = |harness::order::Item { sku, title, tags, cents }| Item {
        sku: sku.into(),
        title: title.into(),
        tags: texts(tags),
        cents,
    };
    Order {
        id: id.into(),
        address: address.map(|to| bench::Address { name: to.name.into(), lines: texts(to.lines) }),
        items: items.into_iter().map(item).collect(),
    }
});

fn main() -> Result<()> {
    harness::rpc::main(|setup| Ok(Volo { multiplex: setup.subject == "volo-mux" }))
}

struct Handlers {
    next: Option<BenchClient>,
    relay: Relay,
}

impl bench::Bench for Handlers {
    async fn echo(&self, data: Bytes) -> Result<Bytes, ServerError> {
        Ok(data)
    }

    async fn work(&self, rounds: i32, block_us: i32) -> Result<i64, ServerError> {
        Ok(Job { rounds: rounds as u32, block_us: block_us as u32 }.run() as i64)
    }

    async fn relay(&self, data: Bytes) -> Result<Bytes, ServerError> {
        Ok(self.relay.run(self.next.clone(), data).await?)
    }

    async fn review(&self, order: Order) -> Result<Order, ServerError> {
        Ok(order)
    }
}

struct Volo {
    multiplex: bool,
}

impl Subject for Volo {
    type Client = BenchClient;

    async fn serve(&self, role: &Role, next: Option<BenchClient>) -> Result<String> {
        let server =
            BenchServer::new(Handlers { next, relay: role.relay }).multiplex(self.multiplex);
        if let Some(path) = &role.socket {
            tokio::spawn(server.run(DefaultIncoming::from(UnixListener::bind(path)?)));
            return Ok(path.display().to_string());
        }
        let listener = TcpListener::bind(LOOPBACK).await?;
        let address = listener.local_addr()?.to_string();
        tokio::spawn(server.run(DefaultIncoming::from(listener)));
        Ok(address)
    }

    async fn connect(&self, role: &Role, address: &str) -> Result<BenchClient> {
        let address = match role.socket {
            Some(_) => Address::from(std::os::unix::net::SocketAddr::from_pathname(address)?),
            None => Address::from(address.parse::<SocketAddr>()?),
        };
        let builder = BenchClientBuilder::new("bench").address(address);
        Ok(builder.multiplex(self.multiplex).rpc_timeout(None).build())
    }
}

impl harness::load::Client for BenchClient {
    async fn echo(&mut self, data: Bytes) -> Result<Bytes> {
        Ok(BenchClient::echo(self, data).await?)
    }

    async fn work(&mut self, job: Job) -> Result<u64> {
        Ok(BenchClient::work(self, job.rounds as i32, job.block_us as i32).await? as u64)
    }

    async fn relay(&mut self, data: Bytes) -> Result<Bytes> {
        Ok(BenchClient::relay(self, data).await?)
    }

    async fn review(&mut self) -> Result<bool> {
        Ok(BenchClient::review(self, ORDER.clone()).await? == *ORDER)
    }
}
