//! spanwire through its generated code, with default settings. The runner sets the sampling.

use std::iter::repeat_n;
use std::path::PathBuf;

use anyhow::Result;
use bench::{Bench, BenchClient, BenchServer, Digest, Payload, Repetition};
use harness::control::Recorded;
use harness::rpc::{LOOPBACK, Role, Subject};
use harness::work::Job;
use spanwire::tls::{ClientTls, Pem, ServerTls};
use spanwire::{Bytes, Channel, Server, Status, Streaming};

spanwire::include_protos!();

fn main() -> Result<()> {
    harness::rpc::main(|setup| {
        let scheme = if setup.subject == "spanwire-grpc" { "grpc://" } else { "" };
        Ok(Spanwire { logs: setup.logs.clone(), scheme })
    })
}

struct Handlers {
    /// The tier below, which is given every job too.
    next: Option<BenchClient>,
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
            && next.work(job).await? != digest
        {
            return Err(Status::internal("the next tier's digest is wrong"));
        }
        Ok(digest)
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
        let handlers = Handlers { next: next.map(|client| client.0) };
        let mut server = Server::new().service(BenchServer::new(handlers));
        if let Some(tls) = &role.tls {
            server = server.tls(ServerTls::new(Pem::text(&tls.certificate), Pem::text(&tls.key))?);
        }
        let server = server.bind(LOOPBACK).await?;
        let address = server.address().to_string();
        tokio::spawn(server.serve_until(std::future::pending::<()>()));
        Ok(address)
    }

    async fn connect(&self, role: &Role, address: &str) -> Result<Client> {
        let mut channel = Channel::builder(&format!("{}{address}", self.scheme));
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

#[derive(Clone)]
struct Client(BenchClient);

impl harness::load::Client for Client {
    async fn echo(&mut self, data: Bytes) -> Result<Bytes> {
        Ok(self.0.echo(Payload { data }).await?.data)
    }

    async fn work(&mut self, Job { rounds, block_us }: Job) -> Result<u64> {
        Ok(self.0.work(bench::Job { rounds, block_us }).await?.value)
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
