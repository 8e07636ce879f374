//! Makes one connection: the socket, TLS, and the handshake.

use std::io;

use tokio::net::TcpStream;

use super::resolve::Found;
use crate::address::Scheme;
use crate::conn::{Conn, Io, Peer, Security, Settings, Side, Transport, Wire};
use crate::wire::{FEATURE_CROWDED, preface};
use crate::{Address, ConfigError, ConnectionError};

pub(super) struct Dialer {
    pub(super) settings: Settings,
    pub(super) wire: Wire,
    pub(super) max_spares: usize,
    pub(super) memory: Option<Box<dyn Fn() -> Io + Send + Sync>>,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<crate::tls::ClientTls>,
}

impl Dialer {
    pub(super) fn new(settings: Settings) -> Self {
        Dialer {
            settings,
            wire: Wire::Native,
            max_spares: 8,
            memory: None,
            #[cfg(feature = "tls")]
            tls: None,
        }
    }

    /// Does as the scheme of `address` says, if this build can.
    pub(super) fn follow(&mut self, scheme: Scheme, address: &str) -> Result<(), ConfigError> {
        let bad = |problem| Err(ConfigError::Address { address: address.into(), problem });
        match scheme {
            Scheme::None => return Ok(()),
            _ if cfg!(not(feature = "grpc")) => return bad("gRPC needs spanwire's `grpc` feature"),
            #[cfg(not(feature = "tls"))]
            Scheme::Grpcs => return bad("`grpcs://` needs spanwire's `tls` feature"),
            #[cfg(feature = "tls")]
            Scheme::Grpcs if self.tls.is_none() => {
                let unusable = |error| ConfigError::Option { option: "tls", problem: error };
                let tls = crate::tls::ClientTls::new();
                self.tls = Some(tls.map_err(|error| unusable(error.to_string()))?);
            }
            _ => {}
        }
        #[cfg(feature = "grpc")]
        {
            self.wire = Wire::Grpc;
        }
        Ok(())
    }

    /// A `spare` is not made to a server that is crowded.
    pub(super) async fn dial(
        &self,
        server: &Found,
        spare: bool,
    ) -> Result<(Conn, Transport), ConnectionError> {
        let limit = self.settings.handshake_timeout;
        let dialling = async {
            let (mut io, security) =
                self.secure(self.socket(&server.address).await?, server).await?;
            let peer = |service: &str| {
                Peer::new(self.wire, server.address.clone(), Some(&server.host), service, security)
            };
            #[cfg(feature = "grpc")]
            if self.wire == Wire::Grpc {
                return crate::conn::grpc::connect(io, peer(""), &server.host, &self.settings)
                    .await;
            }
            let hello = preface::greet(&mut io, &self.settings.hello(Side::Client)).await?;
            if spare && hello.features & FEATURE_CROWDED != 0 {
                return Err(ConnectionError::Closed);
            }
            let conn = Conn::new(Side::Client, peer(&hello.service), &self.settings, &hello);
            Ok((conn, Transport::native(io)))
        };
        tokio::time::timeout(limit, dialling).await.map_err(|_| ConnectionError::Silent(limit))?
    }

    async fn socket(&self, address: &Address) -> io::Result<Io> {
        match (address, &self.memory) {
            (Address::Tcp(address), _) => crate::conn::tcp(TcpStream::connect(address).await?),
            #[cfg(unix)]
            (Address::Unix(path), _) => Ok(Box::new(tokio::net::UnixStream::connect(path).await?)),
            (Address::Memory, Some(accept)) => Ok(accept()),
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    async fn secure(&self, io: Io, server: &Found) -> Result<(Io, Security), ConnectionError> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.connect(io, &server.host, self.wire).await;
        }
        Ok((io, Security::default()))
    }
}
