//! Who is at the other end of a connection.

use std::fmt;
use std::sync::Arc;

use spanwire_trace::keys;
use spanwire_trace::transport::SharedAttributes;

use super::Wire;
use crate::Address;

/// The other end of a connection.
#[derive(Clone)]
pub struct Peer(Arc<Inner>);

struct Inner {
    address: Address,
    service: String,
    security: Security,
    attributes: SharedAttributes,
}

/// What TLS established, if it was used.
#[derive(Debug, Default)]
pub(crate) struct Security {
    pub(crate) encrypted: bool,
    pub(crate) identity: Option<String>,
}

impl Peer {
    /// `dialled` is the name by which a client knows its server.
    pub(crate) fn new(
        wire: Wire,
        address: Address,
        dialled: Option<&str>,
        service: &str,
        security: Security,
    ) -> Self {
        let service = shorten(service).to_owned();
        let mut attributes = SharedAttributes::default().with(keys::RPC_SYSTEM, wire.name());
        if !service.is_empty() {
            attributes = attributes.with(keys::PEER_SERVICE, &*service);
        }
        attributes = attributes.with(keys::ENCRYPTED, security.encrypted);
        attributes = match &address {
            Address::Tcp(socket) => attributes
                .with(keys::PEER_ADDRESS, socket.ip().to_canonical().to_string())
                .with(keys::PEER_PORT, i64::from(socket.port())),
            other => attributes.with(keys::PEER_ADDRESS, other.to_string()),
        };
        if let Some(name) = dialled {
            attributes = attributes.with(keys::SERVER_ADDRESS, name);
        }
        if let Some(identity) = &security.identity {
            attributes = attributes.with(keys::PEER_IDENTITY, &**identity);
        }
        Peer(Arc::new(Inner { address, service, security, attributes }))
    }

    /// Where it is.
    pub fn address(&self) -> &Address {
        &self.0.address
    }

    /// The service name that it gave, which over gRPC is empty. Nothing verifies this: authorise by
    /// [`identity`].
    ///
    /// [`identity`]: Self::identity
    pub fn service(&self) -> &str {
        &self.0.service
    }

    /// The name in its verified certificate: the first URI, such as a SPIFFE ID, or else the first
    /// DNS name.
    pub fn identity(&self) -> Option<&str> {
        self.0.security.identity.as_deref()
    }

    /// Whether the connection uses TLS.
    pub fn is_encrypted(&self) -> bool {
        self.0.security.encrypted
    }

    pub(crate) fn attributes(&self) -> &SharedAttributes {
        &self.0.attributes
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peer")
            .field("address", self.address())
            .field("service", &self.service())
            .field("identity", &self.identity())
            .field("encrypted", &self.is_encrypted())
            .finish()
    }
}

/// Bounds a name that goes into every span of a connection.
pub(super) fn shorten(name: &str) -> &str {
    &name[..name.floor_char_boundary(128)]
}
