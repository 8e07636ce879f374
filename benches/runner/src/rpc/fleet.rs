//! The processes of one measurement.

use std::time::Duration;

use anyhow::{Context, Result};
use harness::control::{Usage, cores};
use harness::rpc::{Certificates, Command, Role};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::cases::{Case, Cores, Layout, Subject};
use super::start;
use crate::worker::{Launch, Worker};

pub struct Fleet {
    pub client: Worker,
    pub servers: Vec<Worker>,
    _sockets: TempDir,
}

impl Fleet {
    pub fn start(case: &Case, subject: &Subject) -> Result<Fleet> {
        let cores = cores()?;
        let (server_core, client_core) = match case.cores {
            Cores::OneEach => (cores.first(), cores.last()),
            Cores::Shared => (cores.last(), cores.last()),
            Cores::All => (None, None),
        };
        let launch = |program, core: Option<&usize>| Launch {
            program,
            subject: subject.name,
            core: core.copied(),
            sample: Some(if subject.standing.spans_per_call() > 0 { "all" } else { "off" }),
            keep_heap: true,
        };
        let sockets = TempDir::new()?;
        let role = Role {
            tls: case.tls.then(certificates).transpose()?,
            socket: case.unix.then(|| sockets.path().join("socket")),
            sharded: matches!(case.layout, Layout::Shards(_)),
            ..case.role.clone()
        };
        let (count, connections) = match case.layout {
            Layout::Chain(servers) | Layout::Shards(servers) => (servers, 1),
            Layout::Connections(connections) => (1, connections),
        };
        let (mut servers, mut addresses) = (Vec::new(), Vec::<String>::new());
        for _ in 0..count {
            let calls = if role.sharded { Vec::new() } else { std::mem::take(&mut addresses) };
            let first = addresses.first().cloned();
            let role = Role { serves: true, calls, first, ..role.clone() };
            let (server, address) = start(launch(subject.programs[0], server_core), role)?;
            servers.push(server);
            addresses.push(address.context("the server has no address")?);
        }
        // Servers that share keys out by themselves have one address.
        addresses.dedup();
        let calls = std::iter::repeat_n(addresses, connections).flatten().collect();
        let (client, _) = start(launch(subject.programs[1], client_core), Role { calls, ..role })?;
        Ok(Fleet { client, servers, _sockets: sockets })
    }

    pub fn server_cpu(&mut self) -> Result<Duration> {
        let cpu = |server: &mut Worker| Ok(server.ask::<Usage>(&Command::Usage)?.cpu);
        self.servers.iter_mut().map(cpu).sum()
    }
}

fn certificates() -> Result<Certificates> {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "benchmark authority");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new(["127.0.0.1".into()])?.signed_by(&key, &authority)?;
    let (certificate, key) = (certificate.pem(), key.serialize_pem());
    Ok(Certificates { authority: authority.pem(), certificate, key })
}
