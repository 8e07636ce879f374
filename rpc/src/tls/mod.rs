//! TLS and mutual TLS, on rustls.
//!
//! Certificates are PEM. Those that are given as files are read again when they change, so a renewal
//! needs no restart. A client always verifies its server.
//!
//! ```no_run
//! use spanwire::tls::{ClientTls, Pem, ServerTls};
//!
//! let ca = Pem::file("ca.pem");
//! let server = ServerTls::new(Pem::file("payments.pem"), Pem::file("payments.key"))?
//!     .require_clients_from(ca.clone())?;
//! let client = ClientTls::trusting(ca)?.identity(Pem::file("shop.pem"), Pem::file("shop.key"))?;
//! # Ok::<(), spanwire::tls::TlsError>(())
//! ```

mod pem;
mod reload;

use std::sync::Arc;
use std::{fmt, io};

use tokio_rustls::rustls::AlertDescription::NoApplicationProtocol;
use tokio_rustls::rustls::CertificateError::{BadSignature, UnknownIssuer};
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use tokio_rustls::rustls::{self, ClientConfig, CommonState, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub use self::pem::{Pem, TlsError};
use self::reload::Reloading;
use crate::ConnectionError;
use crate::conn::{Io, Security, Wire};

/// A server's certificate, and which clients it accepts.
#[derive(Clone)]
pub struct ServerTls {
    identity: (Pem, Pem),
    config: Arc<Reloading<ServerConfig>>,
}

impl ServerTls {
    /// Presents this certificate chain, leaf first, and accepts any client.
    pub fn new(chain: Pem, key: Pem) -> Result<Self, TlsError> {
        Self::build((chain, key), None)
    }

    /// Accepts only clients with a certificate from one of these authorities.
    pub fn require_clients_from(self, authorities: Pem) -> Result<Self, TlsError> {
        Self::build(self.identity, Some(authorities))
    }

    fn build(identity: (Pem, Pem), clients: Option<Pem>) -> Result<Self, TlsError> {
        let (chain, key) = identity.clone();
        let sources = [chain.clone(), key.clone()].into_iter().chain(clients.clone()).collect();
        let config = Reloading::new(sources, move || {
            let provider = provider();
            let builder = ServerConfig::builder_with_provider(provider.clone())
                .with_safe_default_protocol_versions()
                .map_err(|error| chain.error(error))?;
            let builder = match &clients {
                None => builder.with_no_client_auth(),
                Some(pem) => {
                    let verifier =
                        WebPkiClientVerifier::builder_with_provider(pem.roots()?.into(), provider);
                    builder.with_client_cert_verifier(
                        verifier.build().map_err(|error| pem.error(error))?,
                    )
                }
            };
            let config = builder.with_single_cert(chain.certificates()?, key.key()?);
            let mut config = config.map_err(|error| key.mismatch(&chain, error))?;
            config.alpn_protocols = vec![Wire::Native.alpn()];
            #[cfg(feature = "grpc")]
            config.alpn_protocols.push(Wire::Grpc.alpn());
            // Connections are long and few. Without resumption, each one checks a certificate.
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
            Ok(config)
        })?;
        Ok(ServerTls { identity, config: Arc::new(config) })
    }

    /// The rustls configuration as it is now, to serve another protocol with the same certificates.
    pub fn rustls_config(&self) -> Arc<ServerConfig> {
        self.config.current()
    }

    pub(crate) async fn accept(&self, io: Io) -> Result<(Io, Security), ConnectionError> {
        let stream = TlsAcceptor::from(self.config.current()).accept(io).await.map_err(failure)?;
        let security = security(stream.get_ref().1);
        Ok((Box::new(stream), security))
    }
}

/// Which servers a client trusts, and the certificate that it presents, if any.
#[derive(Clone)]
pub struct ClientTls {
    /// `None` is the system's authorities.
    authorities: Option<Pem>,
    server_name: Option<ServerName<'static>>,
    config: Arc<Reloading<ClientConfig>>,
}

impl ClientTls {
    /// Trusts the authorities that the operating system trusts.
    pub fn new() -> Result<Self, TlsError> {
        Self::build(None, None, None)
    }

    /// Trusts these authorities, and no others.
    pub fn trusting(authorities: Pem) -> Result<Self, TlsError> {
        Self::build(Some(authorities), None, None)
    }

    /// Presents this certificate chain, leaf first, to servers that ask.
    pub fn identity(self, chain: Pem, key: Pem) -> Result<Self, TlsError> {
        Self::build(self.authorities, Some((chain, key)), self.server_name)
    }

    /// Expects this name in every server's certificate, in place of the host in its address.
    pub fn server_name(mut self, name: &str) -> Result<Self, TlsError> {
        self.server_name = Some(server_name(name)?);
        Ok(self)
    }

    fn build(
        authorities: Option<Pem>,
        identity: Option<(Pem, Pem)>,
        server_name: Option<ServerName<'static>>,
    ) -> Result<Self, TlsError> {
        let trusted = authorities.clone();
        let sources = identity
            .clone()
            .into_iter()
            .flat_map(<[Pem; 2]>::from)
            .chain(trusted.clone())
            .collect();
        let config = Reloading::new(sources, move || {
            let builder = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .map_err(|error| TlsError::new("TLS", error))?
                .with_root_certificates(trusted.as_ref().map_or_else(system_roots, Pem::roots)?);
            Ok(match &identity {
                None => builder.with_no_client_auth(),
                Some((chain, key)) => builder
                    .with_client_auth_cert(chain.certificates()?, key.key()?)
                    .map_err(|error| key.mismatch(chain, error))?,
            })
        })?;
        Ok(ClientTls { authorities, server_name, config: Arc::new(config) })
    }

    pub(crate) async fn connect(
        &self,
        io: Io,
        host: &str,
        wire: Wire,
    ) -> Result<(Io, Security), ConnectionError> {
        let name = self.server_name.clone().map_or_else(|| server_name(host), Ok);
        let name =
            name.map_err(|error| ConnectionError::Tls(format!("{error}; set `server_name`")))?;
        let connector = TlsConnector::from(self.config.current());
        let stream = connector.with_alpn(vec![wire.alpn()]).connect(name, io).await;
        let stream = stream.map_err(|error| match cause(&error) {
            Some(rustls::Error::AlertReceived(NoApplicationProtocol)) => refused_wire(wire),
            _ => failure(error),
        })?;
        let security = security(stream.get_ref().1);
        Ok((Box::new(stream), security))
    }
}

impl fmt::Debug for ServerTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerTls").field("chain", &self.identity.0).finish_non_exhaustive()
    }
}

impl fmt::Debug for ClientTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientTls").field("authorities", &self.authorities).finish_non_exhaustive()
    }
}

/// The provider that the application installed, or else ring's, which builds with only a C compiler.
#[allow(deprecated, reason = "ring has no post-quantum key exchange; the docs say how to get one")]
fn provider() -> Arc<CryptoProvider> {
    let installed = CryptoProvider::get_default().cloned();
    installed.unwrap_or_else(|| Arc::new(rustls::crypto::ring::default_provider()))
}

fn server_name(name: &str) -> Result<ServerName<'static>, TlsError> {
    ServerName::try_from(name.trim().to_owned())
        .map_err(|_| TlsError::new(format_args!("{name:?}"), "it is no DNS name or IP address"))
}

fn system_roots() -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs) {
        (0, _) => Err(TlsError::new(
            "the system's authorities",
            "there are none; use `ClientTls::trusting`",
        )),
        _ => Ok(roots),
    }
}

fn security(session: &CommonState) -> Security {
    let leaf = session.peer_certificates().and_then(<[_]>::first);
    Security { encrypted: true, identity: leaf.and_then(identity) }
}

fn identity(certificate: &CertificateDer<'_>) -> Option<String> {
    let certificate = webpki::EndEntityCert::try_from(certificate).ok()?;
    certificate.valid_uri_names().chain(certificate.valid_dns_names()).next().map(Into::into)
}

fn cause(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

/// The error for a server that has refused the wire's ALPN name.
fn refused_wire(wire: Wire) -> ConnectionError {
    if wire == Wire::Native {
        let advice = "the server refuses spanwire's wire; if it speaks gRPC, start its address \
                      with `grpcs://`, and turn on spanwire's `grpc` feature";
        return ConnectionError::Tls(advice.into());
    }
    ConnectionError::NotGrpc("it refuses HTTP/2; a spanwire server needs the `grpc` feature")
}

/// Tells a handshake that failed from a peer that merely left.
fn failure(error: io::Error) -> ConnectionError {
    match cause(&error) {
        Some(rustls::Error::InvalidMessage(_)) => ConnectionError::Tls(
            "the peer does not speak TLS; give both ends `tls`, or neither".into(),
        ),
        Some(cause @ rustls::Error::InvalidCertificate(BadSignature | UnknownIssuer)) => {
            ConnectionError::Tls(format!(
                "{cause}; its certificate is not from an authority that this end trusts"
            ))
        }
        Some(cause) => ConnectionError::Tls(cause.to_string()),
        None => error.into(),
    }
}
