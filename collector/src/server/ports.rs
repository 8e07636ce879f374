//! The ports that a collector listens on.

use std::io;
use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpStream};

use super::Token;

/// Why a collector cannot listen.
#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    /// Other machines could reach the address, and there is no token.
    #[error(
        "listening on {0} needs a token, since other machines could reach it; set SPANWIRE_TOKEN \
         or give --token-file"
    )]
    NeedsToken(SocketAddr),
    /// The address is malformed, unknown or taken.
    #[error("cannot listen on {0}: {1}")]
    Io(String, io::Error),
}

/// Ports for a [`Server`](super::Server), and the token that guards them. Taking them first lets a
/// start fail before it has touched the repository.
#[derive(Debug)]
pub struct Ports {
    main: Port,
    grpc: Option<Port>,
    pub(super) token: Option<Token>,
}

#[derive(Debug)]
struct Port {
    listener: TcpListener,
    address: SocketAddr,
}

/// What a port's clients most likely speak. Either port serves both.
#[derive(Clone, Copy)]
pub(super) enum Expected {
    Http,
    Grpc,
}

impl Ports {
    /// Listens on `HOST:PORT`. Port 0 picks a free one. Any address but loopback needs a `token`,
    /// which every client is then asked for.
    pub async fn bind(address: &str, token: Option<Token>) -> Result<Ports, ListenError> {
        Ok(Ports { main: Port::bind(address, token.as_ref()).await?, grpc: None, token })
    }

    /// Also listens here, for exporters that send OTLP over gRPC to a port of its own.
    pub async fn bind_grpc(&mut self, address: &str) -> Result<(), ListenError> {
        self.grpc = Some(Port::bind(address, self.token.as_ref()).await?);
        Ok(())
    }

    /// The address of the main port.
    pub fn local_addr(&self) -> SocketAddr {
        self.main.address
    }

    /// The address of the port for gRPC, if there is one.
    pub fn grpc_addr(&self) -> Option<SocketAddr> {
        self.grpc.as_ref().map(|port| port.address)
    }

    pub(super) async fn accept(&self) -> io::Result<((TcpStream, SocketAddr), Expected)> {
        let grpc = async { Some(self.grpc.as_ref()?.listener.accept().await) };
        tokio::select! {
            accepted = self.main.listener.accept() => Ok((accepted?, Expected::Http)),
            Some(accepted) = grpc => Ok((accepted?, Expected::Grpc)),
        }
    }
}

impl Port {
    async fn bind(address: &str, token: Option<&Token>) -> Result<Port, ListenError> {
        let failed = |error| ListenError::Io(address.into(), error);
        let resolved: Vec<_> = tokio::net::lookup_host(address).await.map_err(failed)?.collect();
        let public = resolved.iter().find(|address| !address.ip().to_canonical().is_loopback());
        if let (Some(&public), None) = (public, token) {
            return Err(ListenError::NeedsToken(public));
        }
        let listener = TcpListener::bind(&*resolved).await.map_err(failed)?;
        Ok(Port { address: listener.local_addr().map_err(failed)?, listener })
    }
}
