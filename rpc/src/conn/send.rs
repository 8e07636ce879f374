//! The mux's outgoing half: frames to write, and messages that must wait.
//!
//! Small messages are encoded straight into the write buffer. Large ones, and those without credit,
//! are parked with their stream and go out a fragment at a time, with small frames in between.

use std::task::{Context, Poll};

use bytes::BufMut;

use super::credit::cost;
use super::stream::{Parked, over};
use super::writer::Writer;
use super::{Mux, Pieces, Rope, Wire, buffer, compress};
use crate::message::Encode;
use crate::sync::register;
use crate::wire::{End, Flags, FrameKind, Head, MAX_FRAGMENT, MAX_INLINE, Pairs};
use crate::{Metadata, Status};

/// With this much waiting for the socket, streams hold back so that new calls are not stuck behind.
const STREAM_BACKLOG: usize = 256 * 1024;
/// A large message sends this many fragments before the next one gets a turn.
const FRAGMENTS_PER_TURN: u32 = 8;

/// A message that is ready for [`Mux::send`].
pub(crate) enum Outgoing<'a> {
    Small(&'a dyn Encode, usize),
    /// Small messages, each after its length. `payload` is their size without the lengths.
    Batch {
        messages: &'a [u8],
        payload: usize,
    },
    Encoded {
        pieces: Pieces,
        compressed: bool,
    },
}

impl<'a> Outgoing<'a> {
    /// A batch, unless there is only one message: that goes without its length.
    pub(super) fn batch(messages: &'a [u8], payload: usize) -> Self {
        let messages = if messages.len() == payload + 2 { &messages[2..] } else { messages };
        Outgoing::Batch { messages, payload }
    }

    /// With a wire, it is compressed as that wire does.
    pub(super) fn encode(
        message: &dyn Encode,
        size: usize,
        compress: Option<Wire>,
    ) -> Outgoing<'static> {
        let plain = Pieces::encode(message, size);
        match compress.and_then(|wire| compress::deflate(wire, &plain.join())) {
            Some(packed) => Outgoing::Encoded { pieces: packed.into(), compressed: true },
            None => Outgoing::Encoded { pieces: plain, compressed: false },
        }
    }

    pub(super) fn into_owned(self) -> Outgoing<'static> {
        let compressed = matches!(self, Outgoing::Encoded { compressed: true, .. });
        Outgoing::Encoded { pieces: self.into_pieces(), compressed }
    }

    fn into_pieces(self) -> Pieces {
        match self {
            Outgoing::Small(message, size) => Pieces::encode(message, size),
            Outgoing::Batch { messages, .. } => buffer::copy(messages).into(),
            Outgoing::Encoded { pieces, .. } => pieces,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Sent {
    Buffered,
    /// The stream may send nothing else until [`Mux::poll_unparked`] is ready.
    Parked,
}

/// Whole frames that wait for the socket.
#[derive(Default)]
pub(super) struct Outbox {
    bytes: Rope,
    messages: usize,
}

impl Outbox {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn messages(&self) -> usize {
        self.messages
    }

    #[inline]
    pub(super) fn frame(
        &mut self,
        stream: u32,
        kind: FrameKind,
        flags: Flags,
        body: impl FnOnce(&mut Rope),
    ) {
        self.bytes.atomically(|bytes| {
            let (at, start) = (bytes.own.len(), bytes.len() + Head::SIZE);
            bytes.put_slice(&[0; Head::SIZE]);
            body(bytes);
            let head = Head { length: bytes.len() - start, stream, kind, flags };
            bytes.own[at..at + Head::SIZE].copy_from_slice(&head.to_bytes());
        });
    }

    pub(super) fn fields(&mut self, stream: u32, kind: FrameKind, fields: &dyn Encode) {
        self.frame(stream, kind, Flags::NONE, |out| fields.write(out));
    }

    pub(super) fn raw(&mut self, stream: u32, kind: FrameKind, flags: Flags, body: &[u8]) {
        self.frame(stream, kind, flags, |out| out.put_slice(body));
    }

    /// Moves all frames to the empty `taker`.
    #[cfg(feature = "grpc")]
    pub(super) fn hand_over(&mut self, taker: &mut Rope) {
        self.messages = 0;
        std::mem::swap(&mut self.bytes, taker);
    }

    pub(super) fn shrink(&mut self) {
        self.bytes.shrink();
    }
}

impl Mux {
    /// Sends one message, or parks it. A `last` one ends this side of the stream.
    #[inline]
    pub(crate) fn send(
        &mut self,
        id: u32,
        message: Outgoing<'_>,
        last: bool,
    ) -> Result<Sent, Status> {
        let room = self.budget.saturating_sub(self.buffered());
        let stream = self.streams.get_mut(&id).ok_or_else(over)?;
        if stream.is_over(self.side) {
            return Err(stream.why_over());
        }
        let (size, payload, flags) = match &message {
            Outgoing::Small(_, size) => (*size, *size, Flags::NONE),
            Outgoing::Batch { messages, payload } => (
                messages.len(),
                *payload,
                Flags::NONE.with(Flags::BATCH, messages.len() > *payload),
            ),
            Outgoing::Encoded { pieces, compressed } => {
                (pieces.len(), pieces.len(), Flags::NONE.with(Flags::COMPRESSED, *compressed))
            }
        };
        // A handler that replies is done with its request, whose room the reply may need.
        let freed = if last { stream.forget_taken() } else { 0 };
        self.held -= freed;
        if size > room.saturating_add(freed).max(1024) {
            return Err(Mux::out_of_memory());
        }
        let free = !std::mem::replace(&mut stream.sent_any, true) && size <= MAX_INLINE;
        let flags = flags.with(Flags::LAST, last);
        stream.sent_bytes += payload as u64;
        if !free {
            let credit = stream.credit.is_left() && self.credit.is_left();
            if !credit || size > MAX_INLINE || self.out.len() > STREAM_BACKLOG {
                let rest = message.into_pieces();
                self.parked += rest.len();
                stream.parked = Some(Box::new(Parked { rest, flags, fragments: 0, queued: true }));
                self.sendable.push_back(id);
                self.dirty = true;
                return Ok(Sent::Parked);
            }
            stream.credit.spend(cost(size));
            self.credit.spend(cost(size));
        }
        self.out.messages += 1;
        self.out.frame(
            id,
            FrameKind::Message,
            flags.with(Flags::FREE, free),
            |out| match message {
                Outgoing::Small(message, _) => message.write(out),
                Outgoing::Batch { messages, .. } => out.put_slice(messages),
                Outgoing::Encoded { pieces, .. } => pieces.write(out),
            },
        );
        Ok(Sent::Buffered)
    }

    /// Waits until the stream's parked message has gone.
    pub(crate) fn poll_unparked(&mut self, id: u32, cx: &Context<'_>) -> Poll<Result<(), Status>> {
        let stream = self.streams.get_mut(&id).ok_or_else(over)?;
        if stream.parked.is_some() {
            register(&mut stream.writer, cx);
            return Poll::Pending;
        }
        Poll::Ready(if stream.is_over(self.side) { Err(stream.why_over()) } else { Ok(()) })
    }

    /// Sends reply metadata. Even an empty frame tells the client that its call has started, unless
    /// it is the `last` before the call's end.
    pub(crate) fn send_metadata(&mut self, id: u32, metadata: Metadata, last: bool) {
        if self.streams.get(&id).is_some_and(|stream| !stream.is_over(self.side)) {
            let (flags, pairs) = (Flags::NONE.with(Flags::LAST, last), Pairs { pairs: metadata.0 });
            self.out.frame(id, FrameKind::Metadata, flags, |out| pairs.write(out));
        }
    }

    /// Ends this side of a stream that has no parked message.
    pub(crate) fn send_end(&mut self, id: u32, end: &End) -> Result<(), Status> {
        let stream = self.streams.get(&id).ok_or_else(over)?;
        if stream.is_over(self.side) {
            return Err(stream.why_over());
        }
        self.out.fields(id, FrameKind::End, end);
        Ok(())
    }

    /// Answers a call that never got a stream.
    pub(crate) fn refuse(&mut self, id: u32, end: &End) {
        self.out.fields(id, FrameKind::End, end);
    }

    #[cold]
    pub(crate) fn out_of_memory() -> Status {
        Status::resource_exhausted("the server's buffers are full; raise `max_buffered`")
    }

    /// Gives the empty `writer` all small frames, and then as much of the parked messages as it wants.
    #[inline]
    pub(super) fn fill(&mut self, writer: &mut Writer) {
        let limit = self.out.len() + writer.appetite();
        while self.out.len() < limit
            && let Some(id) = self.sendable.pop_front()
        {
            self.unpark(id);
        }
        self.out.messages = 0;
        self.last_written = self.last_opened;
        writer.load(&mut self.out.bytes);
    }

    /// Moves a stream's parked message to the outbox, or the next fragment of it.
    fn unpark(&mut self, id: u32) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let Some(parked) = &mut stream.parked else { return };
        let size = parked.rest.len();
        let (mut kind, mut flags) = (FrameKind::Fragment, Flags::NONE);
        if parked.fragments == 0 {
            if !stream.credit.is_left() {
                parked.queued = false;
                return;
            }
            if !self.credit.is_left() {
                return self.starved.push(id);
            }
            stream.credit.spend(cost(size));
            self.credit.spend(cost(size));
            if size > MAX_INLINE {
                self.out.raw(id, FrameKind::Begin, parked.flags, &(size as u32).to_le_bytes());
            } else {
                (kind, flags) = (FrameKind::Message, parked.flags);
            }
        }
        // Even pieces: a few bytes left over would cost a write of their own.
        let piece = size.div_ceil(size.div_ceil(MAX_FRAGMENT).max(1));
        self.out.frame(id, kind, flags, |out| parked.rest.move_to(out, piece));
        self.parked -= piece;
        self.unparked = true;
        parked.fragments += 1;
        if parked.rest.len() == 0 {
            stream.parked = None;
            self.woken.extend(stream.writer.take());
        } else if parked.fragments % FRAGMENTS_PER_TURN == 0 {
            self.sendable.push_back(id);
        } else {
            self.sendable.push_front(id);
        }
    }

    /// Takes a `CREDIT` frame, for a stream or, with ID 0, for the connection.
    pub(super) fn grant(&mut self, id: u32, amount: u32) {
        if id == 0 {
            self.credit.grant(amount);
            self.sendable.extend(self.starved.drain(..));
        } else if let Some(stream) = self.streams.get_mut(&id) {
            stream.credit.grant(amount);
            if let Some(parked) = &mut stream.parked
                && !std::mem::replace(&mut parked.queued, true)
            {
                self.sendable.push_back(id);
            }
        }
    }

    /// Forgets streams that ended while they waited for credit which may never come.
    pub(super) fn prune_queues(&mut self) {
        if self.starved.len() + self.sendable.len() > 2 * self.streams.len() + 64 {
            self.starved.retain(|id| self.streams.contains_key(id));
            self.sendable.retain(|id| self.streams.contains_key(id));
        }
    }
}
