//! One connection that many calls share, the same at both ends.
//!
//! Calls put frames into a [`Mux`] and take messages out of it, under one lock. A [`Driver`] task
//! moves bytes between the mux and the socket, through the [`Transport`] of the connection's wire.

mod buffer;
mod compress;
mod credit;
mod driver;
#[cfg(feature = "grpc")]
pub(crate) mod grpc;
#[cfg(feature = "grpc")]
mod gzip;
mod inbox;
mod keepalive;
mod mux;
mod native;
mod opening;
mod pace;
mod peer;
mod pieces;
mod pump;
mod reader;
mod receive;
mod registry;
mod rope;
mod send;
mod settings;
mod stream;
mod transport;
mod vigil;
mod writer;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) use self::driver::{Driver, Role};
pub(crate) use self::inbox::Inbox;
pub(crate) use self::mux::Mux;
pub(crate) use self::opening::{Key, Opening};
pub(crate) use self::pace::{FULL_BYTES, FULL_REPLIES};
pub use self::peer::Peer;
pub(crate) use self::peer::Security;
pub(crate) use self::pieces::Pieces;
pub(crate) use self::pump::{Pump, SLICE_NANOS};
pub(crate) use self::registry::{ALL, Registry};
pub(crate) use self::rope::Rope;
pub(crate) use self::send::{Outgoing, Sent};
pub(crate) use self::settings::Settings;
pub(crate) use self::stream::{Failure, Fate, Label, Stream};
pub(crate) use self::transport::{Transport, Wire};
use crate::error::Size;
use crate::message::Encode;
use crate::sync::lock;
use crate::wire::{FEATURE_ZSTD, Hello, MAX_INLINE};
use crate::{Metadata, Status};

/// A socket, or something that behaves like one.
pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(crate) type Io = Box<dyn Socket>;

/// Every TCP socket comes through here. The driver does the batching, so Nagle's only adds delay.
pub(crate) fn tcp(socket: tokio::net::TcpStream) -> std::io::Result<Io> {
    socket.set_nodelay(true)?;
    Ok(Box::new(socket))
}

/// Which end of a call this is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Side {
    Client,
    Server,
}

impl Side {
    pub(crate) fn other(self) -> Side {
        if self == Side::Client { Side::Server } else { Side::Client }
    }

    pub(crate) fn name(self) -> &'static str {
        ["client", "server"][self as usize]
    }

    /// What the messages to this side are called.
    pub(crate) fn receives(self) -> &'static str {
        ["reply", "request"][self as usize]
    }

    /// The status for a message to this side that is over its limit.
    pub(crate) fn too_large(self, size: usize, limit: usize) -> Status {
        Status::resource_exhausted(format!(
            "{} of {} exceeds the {}'s {} limit; raise it with `max_message_size`",
            self.receives(),
            Size(size),
            self.name(),
            Size(limit)
        ))
    }
}

/// The part of a connection that calls hold.
pub(crate) struct Conn {
    mux: Mutex<Mux>,
    pub(crate) side: Side,
    pub(crate) wire: Wire,
    pub(crate) peer: Peer,
    max_received: usize,
    max_sent: usize,
    /// A batch counts as one message, so it has to fit the limit for one, and well within a window.
    max_batch: usize,
    compress: AtomicBool,
}

impl Conn {
    /// A native connection, whose peer has sent this preface.
    pub(crate) fn new(side: Side, peer: Peer, settings: &Settings, theirs: &Hello) -> Self {
        let compress = settings.compress && theirs.features & FEATURE_ZSTD != 0;
        Conn::on(Wire::Native, side, peer, &settings.hello(side), theirs, compress)
    }

    fn on(
        wire: Wire,
        side: Side,
        peer: Peer,
        ours: &Hello,
        theirs: &Hello,
        compress: bool,
    ) -> Self {
        Conn {
            mux: Mutex::new(Mux::new(wire, side, ours, theirs)),
            side,
            wire,
            peer,
            max_received: ours.max_message as usize,
            max_sent: theirs.max_message as usize,
            max_batch: MAX_INLINE.min(theirs.max_message.min(theirs.stream_window / 4) as usize),
            compress: compress.into(),
        }
    }

    /// In gRPC each call says what it can read. One that cannot ends compression for them all.
    #[cfg(feature = "grpc")]
    fn stop_compressing(&self) {
        self.compress.store(false, Relaxed);
    }

    /// Whether reply metadata may cross this connection.
    pub(crate) fn check_reply(&self, metadata: &Metadata) -> Result<(), Status> {
        #[cfg(feature = "grpc")]
        if self.wire == Wire::Grpc {
            grpc::check_reply(metadata)?;
        }
        metadata.check()
    }

    /// Changes the mux, and wakes the driver if that gave it work.
    #[inline]
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Mux) -> T) -> T {
        let mut mux = lock(&self.mux);
        let result = change(&mut mux);
        let driver = mux.driver_to_wake();
        drop(mux);
        if let Some(driver) = driver {
            driver.wake();
        }
        result
    }

    /// Changes the mux. The caller must [`wake`](Self::wake) the driver before it yields.
    ///
    /// Tokio runs a woken task on the waker's thread, after the waker, and lets no other thread
    /// steal it. Waking the driver before running more of the application's code would tie the
    /// whole connection to that code.
    #[inline]
    pub(crate) fn quietly<T>(&self, change: impl FnOnce(&mut Mux) -> T) -> T {
        change(&mut lock(&self.mux))
    }

    pub(crate) fn wake(&self) {
        self.update(|_| ());
    }

    /// Does the slow part of sending, which needs no lock.
    #[inline]
    pub(crate) fn prepare<'a>(&self, message: &'a dyn Encode) -> Result<Outgoing<'a>, Status> {
        self.prepare_sized(message, message.size())
    }

    /// The same, for a caller that has had to measure the message.
    #[inline]
    pub(crate) fn prepare_sized<'a>(
        &self,
        message: &'a dyn Encode,
        size: usize,
    ) -> Result<Outgoing<'a>, Status> {
        if size > self.max_sent {
            return Err(self.side.other().too_large(size, self.max_sent));
        }
        let compress = size >= compress::MIN_SIZE && self.compress.load(Relaxed);
        if size <= MAX_INLINE && !compress {
            return Ok(Outgoing::Small(message, size));
        }
        Ok(Outgoing::encode(message, size, compress.then_some(self.wire)))
    }

    /// Decodes the next message of `inbox`, if it has one.
    #[inline]
    pub(crate) fn decode<M>(&self, inbox: &mut Inbox) -> Option<Result<M, Status>>
    where
        M: prost::Message + Default,
    {
        let decoded = match inbox.pop()? {
            inbox::Message::Packed(bytes) => M::decode(inbox::Slice(bytes)),
            inbox::Message::Whole { bytes, compressed: false } => M::decode(bytes),
            inbox::Message::Whole { bytes, compressed: true } => {
                match compress::inflate(self.wire, &bytes, self.side, self.max_received) {
                    Ok(bytes) => M::decode(bytes),
                    Err(status) => return Some(Err(status)),
                }
            }
        };
        Some(decoded.map_err(|error| self.undecodable(&error)))
    }

    /// Decodes the one message of a side that is not a stream.
    #[inline]
    pub(crate) fn decode_only<M>(&self, inbox: &mut Inbox) -> Result<M, Status>
    where
        M: prost::Message + Default,
    {
        match self.decode(inbox) {
            Some(message) if inbox.is_empty() => message,
            Some(_) => Err(self.undecodable(&"there are several, and the method takes one")),
            None => Err(self.undecodable(&"the stream ended without one")),
        }
    }

    /// Refills the empty `inbox` with a stream's messages. `false` is the stream's clean end.
    pub(crate) fn poll_refill(
        &self,
        id: u32,
        inbox: &mut Inbox,
        cx: &mut Context<'_>,
    ) -> Poll<Result<bool, Status>> {
        let (taken, granted) = self.update(|mux| (mux.poll_take(id, inbox, cx), mux.is_dirty()));
        if granted && matches!(taken, Poll::Ready(Ok(true))) {
            // The driver was woken to return credit: let it run before the messages are handled.
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        taken
    }

    #[cold]
    fn undecodable(&self, cause: &dyn std::fmt::Display) -> Status {
        Status::internal(format!("cannot decode the {}: {cause}", self.side.receives()))
    }
}
