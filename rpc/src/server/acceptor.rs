//! A server for connections that someone else accepts.

use std::fmt;
use std::io::Cursor;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::serve::Shared;
use crate::Address;
use crate::conn::Io;

/// Serves the connections that it is given, from [`Server::acceptor`](crate::Server::acceptor).
/// Dropping it closes them at once.
pub struct Acceptor(pub(super) Arc<Shared>);

impl Acceptor {
    /// Serves `socket` on a task of its own. `taken` is what has been read from it already, to
    /// tell its protocol: the native wire starts with `spanwire`, and gRPC with `PRI * HTTP/2.0`.
    ///
    /// Set `TCP_NODELAY` on a TCP socket first. The server's own `tls`, if it has any, runs on top
    /// of the socket, and is all that its [`Peer`](crate::Peer) knows of.
    pub fn accept(
        &self,
        socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        taken: &[u8],
        peer: impl Into<Address>,
    ) {
        let io: Io = if taken.is_empty() {
            Box::new(socket)
        } else {
            let (read, write) = tokio::io::split(socket);
            Box::new(tokio::io::join(Cursor::new(taken.to_vec()).chain(read), write))
        };
        self.0.accept(io, peer.into());
    }

    /// Turns clients away, and waits for running calls until the
    /// [grace](crate::Server::shutdown_grace) runs out. Connections that come later are closed.
    pub async fn shutdown(&self) {
        self.0.begin_shutdown();
        self.0.drain().await;
        self.0.finish().await;
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl fmt::Debug for Acceptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Acceptor").field(&self.0.server).finish()
    }
}
