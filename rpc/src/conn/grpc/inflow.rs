//! Cuts a stream's bytes into messages for the mux, however they were split on the way.
//!
//! Bytes move to the mux as soon as they arrive, so that its budget counts them. HTTP/2's window
//! opens again when the call takes them, and for a message that the call is waiting for. So a
//! stream holds about a window and one message, as on the native wire.

use std::task::{Context, Poll};

use h2::RecvStream;

use super::orders::PREFIX;
use crate::Status;
use crate::conn::{Mux, Stream};
use crate::wire::{Flags, MAX_BATCHED};

pub(super) struct Inflow {
    pub(super) body: RecvStream,
    splitter: Splitter,
    /// The bytes for which the window has not been opened again.
    owed: usize,
}

impl Inflow {
    /// `gzip` is whether the stream's headers allow compressed messages.
    pub(super) fn new(body: RecvStream, gzip: bool) -> Self {
        Inflow { body, splitter: Splitter { gzip, ..Splitter::default() }, owed: 0 }
    }

    /// Moves what has arrived to the mux. Ready at the end of the body.
    pub(super) fn poll(
        &mut self,
        id: u32,
        mux: &mut Mux,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), h2::Error>> {
        while let Poll::Ready(bytes) = self.body.poll_data(cx) {
            let Some(bytes) = bytes.transpose()? else { return Poll::Ready(Ok(())) };
            self.owed += bytes.len();
            if let Err(problem) = self.splitter.feed(&bytes, id, mux) {
                mux.stop(id, Status::internal(format!("a {} {problem}", mux.side.receives())));
            }
        }
        if mux.stream(id).is_some_and(|stream| stream.inbox.is_empty()) {
            self.open_window();
        }
        Poll::Pending
    }

    pub(super) fn open_window(&mut self) {
        if self.owed > 0 {
            // This fails only for more than was received.
            let _ = self.body.flow_control().release_capacity(std::mem::take(&mut self.owed));
        }
    }

    /// At the end of the body, fails the call if that came inside a message.
    pub(super) fn check_end(&self, id: u32, mux: &mut Mux) {
        if self.splitter.have > 0 || self.splitter.left > 0 {
            let what = mux.side.receives();
            mux.stop(id, Status::internal(format!("the stream ended in the middle of a {what}")));
        }
    }
}

/// Messages that spend no credit here, since their flow control is HTTP/2's.
impl Mux {
    /// Takes a message. Unless it is `whole`, fragments follow.
    fn take_in(&mut self, id: u32, size: usize, whole: Option<&[u8]>, flags: Flags) {
        self.screen(id, size);
        let Some(stream) = self.hold(id, size) else { return };
        let Some(message) = whole else { return stream.expect(size, flags) };
        stream.inbox.push(message, flags.has(Flags::COMPRESSED));
        if flags.has(Flags::COMPRESSED) {
            self.reserve_inflation(id, message);
        }
        self.delivered(id, size, size, flags);
    }

    /// Takes messages that are `size` bytes together.
    fn take_in_many(&mut self, id: u32, size: usize, messages: Small<'_>) {
        if self.buffered() + size > self.budget {
            self.turn_away(id);
        }
        let Some(stream) = self.hold(id, size) else { return };
        messages.for_each(|message| stream.inbox.push(message, false));
        self.delivered(id, size, size, Flags::NONE);
    }

    /// Counts bytes against a stream, unless it is over.
    fn hold(&mut self, id: u32, size: usize) -> Option<&mut Stream> {
        let stream = self.streams.get_mut(&id).filter(|stream| !stream.is_over(self.side))?;
        stream.held += size;
        self.held += size;
        Some(stream)
    }
}

#[derive(Default)]
struct Splitter {
    gzip: bool,
    /// The start of a prefix that a frame's end has cut.
    prefix: [u8; PREFIX],
    have: usize,
    /// How much of the current message is still to come.
    left: usize,
}

impl Splitter {
    fn feed(&mut self, mut bytes: &[u8], id: u32, mux: &mut Mux) -> Result<(), &'static str> {
        while !bytes.is_empty() {
            let piece;
            if self.left > 0 {
                (piece, bytes) = bytes.split_at(self.left.min(bytes.len()));
                self.left -= piece.len();
                if let Ok(Some(mut buffer)) = mux.begin_fragment(id, piece.len()) {
                    buffer.0.extend_from_slice(piece);
                    mux.end_fragment(id, buffer);
                }
                continue;
            }
            if self.have == 0 {
                let run = Small { rest: bytes, limit: MAX_BATCHED.min(mux.max_message) };
                let (count, size) =
                    run.clone().fold((0, 0), |sum, one| (sum.0 + 1, sum.1 + one.len()));
                if count > 1 {
                    mux.take_in_many(id, size, run);
                    bytes = &bytes[count * PREFIX + size..];
                    continue;
                }
            }
            (piece, bytes) = bytes.split_at((PREFIX - self.have).min(bytes.len()));
            self.prefix[self.have..][..piece.len()].copy_from_slice(piece);
            self.have = (self.have + piece.len()) % PREFIX;
            if self.have > 0 {
                break;
            }
            let [flag, length @ ..] = self.prefix;
            let flags = match flag {
                0 => Flags::NONE,
                1 if self.gzip => Flags::COMPRESSED,
                1 => return Err("is compressed, and `grpc-encoding` does not say gzip"),
                _ => return Err("lacks gRPC's prefix: its first byte is neither 0 nor 1"),
            };
            let size = u32::from_be_bytes(length) as usize;
            match bytes.split_off(..size) {
                Some(message) => mux.take_in(id, size, Some(message), flags),
                None => {
                    self.left = size;
                    mux.take_in(id, size, None, flags);
                }
            }
        }
        Ok(())
    }
}

/// The small, whole, uncompressed messages that some bytes start with.
#[derive(Clone)]
struct Small<'a> {
    rest: &'a [u8],
    limit: usize,
}

impl<'a> Iterator for Small<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (&[0, length @ ..], rest) = self.rest.split_first_chunk::<PREFIX>()? else {
            return None;
        };
        let size = Some(u32::from_be_bytes(length) as usize).filter(|&size| size <= self.limit)?;
        let message;
        (message, self.rest) = rest.split_at_checked(size)?;
        Some(message)
    }
}
