//! spanwire through its generated code, with default settings. The runner sets the sampling.

use std::iter::repeat_n;
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::Result;
use bench::{Bench, BenchClient, BenchServer, Count, Digest, Order, Payload, Repetition};
use futures_util::{Stream, StreamExt};
use harness::control::Recorded;
use harness::relay::Relay;
use harness::rpc::{LOOPBACK, Role, Subject, TOKEN};
use harness::work::Job;
use spanwire::tls::{ClientTls, Pem, ServerTls};
use spanwire::{Bytes, Channel, Server, Status, Streaming};
use spanwire_shard::Target;
use spanwire_shard::assigner::Assigner;

spanwire::include_protos!();

static ORDER: LazyLock<Order> = LazyLock::new(harness::order::Order::sample_as);

fn main() -> Result<()> {
    harness::rpc::main(|setup| {
        let scheme = if setup.subject == "spanwire-grpc" { "grpc://" } else { "" };
        Ok(Spanwire { logs: setup.logs.clone(), scheme })
    })
}

struct Handlers {
    /// The tier below, which is given every job too.
    next: Option<Client>,
    relay: Relay,
}

impl Bench for Handlers {
    async fn echo(&self, payload: Payload) -> Result<Payload, Status> {
        Ok(payload)
    }

    async fn repeat(&self, request: Repetition) -> Result<Streaming<Payload>, Status> {
        Ok(Streaming::iter(repeat_n(Payload { data: request.data }, request.count as usize)))
    }

    async fn work(&self, job: bench::Job) -> Result<Digest, Status> {
        let digest = Digest { value: Job { rounds: job.rounds, block_us: job.block_us }.run() };
        if let Some(next) = &self.next
            && next.0.work(job).await? != digest
        {
            return Err(Status::internal("the next tier's digest is wrong"));
        }
        Ok(digest)
    }

    async fn relay(&self, Payload { data }: Payload) -> Result<Payload, Status> {
        let data = self.relay.run(self.next.clone(), data).await;
        Ok(Payload { data: data.map_err(|error| Status::internal(error.to_string()))? })
    }

    async fn review(&self, order: Order) -> Result<Order, Status> {
        Ok(order)
    }

    async fn upload(&self, mut requests: Streaming<Payload>) -> Result<Count, Status> {
        let mut messages = 0;
        while requests.recv().await?.is_some() {
            messages += 1;
        }
        Ok(Count { messages })
    }

    async fn chat(&self, requests: Streaming<Payload>) -> Result<Streaming<Payload>, Status> {
        Ok(requests)
    }
}

struct Spanwire {
    logs: PathBuf,
    /// What its client puts before an address.
    scheme: &'static str,
}

impl Subject for Spanwire {
    type Client = Client;

    async fn serve(&self, role: &Role, next: Option<Client>) -> Result<String> {
        let mut server =
            Server::new().service(BenchServer::new(Handlers { next, relay: role.relay }));
        if role.compress {
            server = server.compress();
        }
        if role.token {
            server = server.middleware(|call, next| async move {
                match call.metadata().get(TOKEN.0) == Some(TOKEN.1) {
                    true => next.run(call).await,
                    false => Err(Status::unauthenticated("wrong token")),
                }
            });
        }
        if role.sharded {
            return serve_shard(server, role.first.clone()).await;
        }
        if let Some(tls) = &role.tls {
            server = server.tls(ServerTls::new(Pem::text(&tls.certificate), Pem::text(&tls.key))?);
        }
        let server = server
            .bind(
                role.socket
                    .as_ref()
                    .map_or(LOOPBACK.into(), |path| format!("unix:{}", path.display())),
            )
            .await?;
        let address = server.address().to_string();
        tokio::spawn(server.serve_until(std::future::pending::<()>()));
        Ok(address)
    }

    async fn connect(&self, role: &Role, address: &str) -> Result<Client> {
        let mut channel = match role.sharded {
            true => Target::new(address, "bench")?.channel(),
            false => Channel::builder(&format!("{}{address}", self.scheme)),
        };
        if role.compress {
            channel = channel.compress();
        }
        if role.token {
            channel = channel.middleware(|mut call, next| {
                call.metadata_mut().insert(TOKEN.0, TOKEN.1);
                next.run(call)
            });
        }
        if let Some(tls) = &role.tls {
            channel = channel.tls(ClientTls::trusting(Pem::text(&tls.authority))?);
        }
        Ok(Client(channel.connect()?))
    }

    fn flush(&self) -> Result<()> {
        spanwire::trace::flush();
        Ok(())
    }

    fn read_back(&self) -> Result<Recorded> {
        span_spanwire::read_back(&self.logs)
    }
}

/// The first server also runs the assigner, whose address each returns.
async fn serve_shard(server: Server, assigner: Option<String>) -> Result<String> {
    let assigner = match assigner {
        Some(address) => address,
        None => {
            let assigner = Assigner::new().bind(LOOPBACK).await?;
            let address = assigner.address().to_string();
            tokio::spawn(assigner.serve());
            address
        }
    };
    let shard = Target::new(&assigner, "bench")?.shard().build();
    tokio::spawn(shard.attach(server).serve(LOOPBACK));
    Ok(assigner)
}

#[derive(Clone)]
struct Client(BenchClient);

impl harness::load::Client for Client {
    async fn echo(&mut self, data: Bytes) -> Result<Bytes> {
        Ok(self.0.echo(Payload { data }).await?.data)
    }

    async fn work(&mut self, Job { rounds, block_us }: Job) -> Result<u64> {
        Ok(self.0.work(bench::Job { rounds, block_us }).await?.value)
    }

    async fn relay(&mut self, data: Bytes) -> Result<Bytes> {
        Ok(self.0.relay(Payload { data }).await?.data)
    }

    async fn review(&mut self) -> Result<bool> {
        Ok(self.0.review(ORDER.clone()).await? == *ORDER)
    }

    async fn echo_by_key(&mut self, key: u64, data: Bytes) -> Result<Bytes> {
        Ok(self.0.echo(Payload { data }).key(key).await?.data)
    }

    async fn upload(&mut self, data: Bytes, count: u32) -> Result<u32> {
        let requests = futures_util::stream::iter(repeat_n(Payload { data }, count as usize));
        Ok(self.0.upload(requests).await?.messages)
    }

    async fn chat(
        &mut self,
        requests: impl Stream<Item = Bytes> + Send + 'static,
        mut each: impl FnMut(Bytes) -> Result<()> + Send,
    ) -> Result<()> {
        let mut replies = self.0.chat(requests.map(|data| Payload { data })).await?;
        while let Some(reply) = replies.recv().await? {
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
        let mut messages = self.0.repeat(Repetition { data, count }).await?;
        while let Some(message) = messages.recv().await? {
            each(&message.data)?;
        }
        Ok(())
    }
}
