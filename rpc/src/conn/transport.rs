//! What stands between a connection's mux and its socket: one of the two wires.

use std::task::{Context, Poll};

#[cfg(feature = "grpc")]
use super::grpc::Bridge;
use super::native::Native;
use super::{Conn, Io, Mux, Role};
use crate::ConnectionError;
use crate::sync::BoxFuture;

/// The protocol that a connection speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wire {
    Native,
    #[cfg(feature = "grpc")]
    Grpc,
}

impl Wire {
    /// Its name in spans.
    pub(crate) fn name(self) -> &'static str {
        if self == Wire::Native { "spanwire" } else { "grpc" }
    }

    /// Its name in a TLS handshake.
    #[cfg(feature = "tls")]
    pub(crate) fn alpn(self) -> Vec<u8> {
        if self == Wire::Native { "spanwire" } else { "h2" }.into()
    }
}

pub(crate) enum Transport {
    Native(Native),
    #[cfg(feature = "grpc")]
    Grpc(Box<Bridge>),
}

macro_rules! either {
    ($transport:expr, $wire:ident => $action:expr) => {
        match $transport {
            Transport::Native($wire) => $action,
            #[cfg(feature = "grpc")]
            Transport::Grpc($wire) => $action,
        }
    };
}

impl Transport {
    /// The native wire, after its preface.
    pub(crate) fn native(io: Io) -> Self {
        Transport::Native(Native::new(io))
    }

    /// Gives the mux what has arrived. Returns whether anything had.
    #[inline]
    pub(super) fn read(
        &mut self,
        conn: &Conn,
        role: &mut impl Role,
        cx: &mut Context<'_>,
    ) -> Result<bool, ConnectionError> {
        either!(self, wire => wire.read(conn, role, cx))
    }

    /// Takes the next batch from the mux, once the last one is written.
    #[inline]
    pub(super) fn load(&mut self, mux: &mut Mux) {
        either!(self, wire => wire.load(mux));
    }

    /// Writes the batch.
    #[inline]
    pub(super) fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ConnectionError>> {
        either!(self, wire => wire.poll_write(cx))
    }

    /// Whether writing has left something to tell the mux.
    #[inline]
    pub(super) fn has_news(&self) -> bool {
        match self {
            Transport::Native(_) => false,
            #[cfg(feature = "grpc")]
            Transport::Grpc(bridge) => bridge.has_news(),
        }
    }

    /// Whether all that it took from the mux has gone to the socket.
    pub(super) fn is_empty(&self) -> bool {
        either!(self, wire => wire.is_empty())
    }

    /// Whether a full socket has taken bytes since the last call, which shows that the peer reads.
    pub(super) fn take_progress(&mut self) -> bool {
        either!(self, wire => wire.take_progress())
    }

    /// Asks the peer for a sign of life. Returns `false` if the wire does not allow that now.
    pub(super) fn ping(&mut self, mux: &mut Mux) -> bool {
        either!(self, wire => wire.ping(mux))
    }

    /// Gives back memory that a burst left behind.
    pub(super) fn shrink(&mut self) {
        either!(self, wire => wire.shrink());
    }

    /// Tells the peer how the connection ended, and waits for it to close its side.
    pub(super) fn farewell(
        self,
        mux: &mut Mux,
        result: &Result<(), ConnectionError>,
    ) -> BoxFuture<()> {
        either!(self, wire => Box::pin(wire.farewell(mux, result)))
    }
}
