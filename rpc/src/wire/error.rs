//! The ways in which a connection ends badly.

use std::io;
use std::time::Duration;

use crate::error::Size;

/// Why a connection failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectionError {
    /// The socket failed.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// The peer closed the connection.
    #[error("the peer closed the connection")]
    Closed,
    /// The peer closed the connection and gave this reason.
    #[error("the peer closed the connection: {0}")]
    GoneAway(String),
    /// The peer did not answer in time.
    #[error("the peer did not answer within {0:?}")]
    Silent(Duration),
    /// The peer's first bytes are not spanwire's preface.
    #[error("the peer does not speak spanwire: its first bytes are not the preface")]
    NotSpanwire,
    /// The peer speaks HTTP.
    #[error("the peer speaks HTTP, not spanwire")]
    Http,
    /// The server speaks gRPC, and was called on the native wire.
    #[error(
        "the peer speaks HTTP/2, as gRPC servers do; to call one, start its address with \
         `grpc://` or `grpcs://`, and turn on spanwire's `grpc` feature"
    )]
    GrpcServer,
    /// The client speaks gRPC, and the server was built without it.
    #[error("the peer speaks gRPC; to serve that, turn on spanwire's `grpc` feature")]
    GrpcClient,
    /// The server does not speak gRPC.
    #[error("the peer does not speak gRPC: {0}")]
    NotGrpc(&'static str),
    /// The peer broke the rules of HTTP/2.
    #[error("HTTP/2 failed: {0}")]
    Http2(String),
    /// A gRPC client starts and resets calls faster than any has reason to.
    #[error("the peer started and reset over {0} calls within a second")]
    TooManyResets(usize),
    /// The peer speaks TLS, and this end does not.
    #[error("the peer speaks TLS and this end does not; give both ends `tls`, or neither")]
    UnexpectedTls,
    /// The TLS handshake failed.
    #[error("TLS failed: {0}")]
    Tls(String),
    /// The two ends have no version of the wire in common.
    #[error("the peer speaks wire versions {lowest} to {highest}, and this release speaks {ours}")]
    Version {
        /// The oldest version that the peer speaks.
        lowest: u16,
        /// The newest.
        highest: u16,
        /// The version of this release.
        ours: u16,
    },
    /// A frame claims to be longer than any may be.
    #[error("a frame of {length} bytes exceeds the limit of {limit}")]
    FrameTooLong {
        /// The length that it claims.
        length: usize,
        /// The limit for its kind.
        limit: usize,
    },
    /// The connection ended inside a frame.
    #[error("the connection ended in the middle of a frame")]
    Truncated,
    /// This part of a frame cannot be read.
    #[error("the peer sent a malformed {0}")]
    Malformed(&'static str),
    /// The peer sent this at a point where the protocol forbids it.
    #[error("the peer sent {0}")]
    OutOfTurn(&'static str),
    /// The peer sent more than flow control allowed.
    #[error("the peer sent a message without credit for it")]
    NoCredit,
    /// A client holds much of the server's buffer with replies, and takes none of them.
    #[error("the peer left {} of replies unread for {period:?}", Size(*bytes))]
    NotReading {
        /// How much was waiting.
        bytes: usize,
        /// For how long at least.
        period: Duration,
    },
    /// The server has as many connections as it may.
    #[error("the server is at its limit of {0} connections; raise it with `max_connections`")]
    TooManyConnections(usize),
}

impl ConnectionError {
    /// Whether the peer just left or fell silent, as peers do every day.
    pub(crate) fn is_departure(&self) -> bool {
        matches!(self, Self::Io(_) | Self::Closed | Self::Silent(_))
    }
}
