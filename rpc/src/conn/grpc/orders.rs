//! Reads what the mux wants sent, and frames its messages as gRPC does.

use std::io::IoSlice;

use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use prost::Message;

use super::news::{News, Receipt};
use crate::conn::credit::cost;
use crate::conn::{Mux, Pieces, Rope};
use crate::wire::{End, Flags, FrameKind, Head, Pair, Pairs};

/// What goes before each message: whether it is compressed, and its length.
pub(super) const PREFIX: usize = 5;

/// What the mux asks of one stream, or of the connection.
pub(super) enum Order {
    Open,
    Send {
        payload: Payload,
        last: bool,
    },
    Metadata {
        pairs: Vec<Pair>,
        last: bool,
    },
    End(End),
    Cancel,
    /// The call has taken the messages that it had received.
    Taken,
    Drain,
}

/// A batch of the mux's output.
#[derive(Default)]
pub(super) struct Orders {
    frames: Rope,
    /// Messages that were parked. HTTP/2 does the cutting up, so they go whole.
    whole: Vec<(u32, Pieces, Flags)>,
    body: Vec<u8>,
}

impl Orders {
    /// Takes all that may be sent. The mux goes on counting it as parked: returns how much it is.
    pub(super) fn load(&mut self, mux: &mut Mux) -> usize {
        mux.out.hand_over(&mut self.frames);
        mux.parked += self.frames.len();
        let mut size = self.frames.len();
        while let Some(id) = mux.sendable.pop_front() {
            let Some(stream) = mux.streams.get_mut(&id) else { continue };
            if !stream.credit.is_left() {
                stream.parked.iter_mut().for_each(|parked| parked.queued = false);
            } else if let Some(parked) = stream.parked.take() {
                stream.credit.spend(cost(parked.rest.len()));
                mux.woken.extend(stream.writer.take());
                size += parked.rest.len();
                self.whole.push((id, parked.rest, parked.flags));
            }
        }
        size
    }

    /// Hands out the batch's orders, in order.
    pub(super) fn each(&mut self, news: &News, mut obey: impl FnMut(u32, Order)) {
        if self.frames.len() > 0 {
            let mut frames = Cursor { slice: &[], rest: self.frames.slices(0) };
            while let Some(head) = frames.head(&mut self.body) {
                if let Some(order) = frames.order(head, &mut self.body, news) {
                    obey(head.stream, order);
                }
            }
        }
        self.frames.clear();
        for (id, pieces, flags) in self.whole.drain(..) {
            let size = pieces.len();
            let order = match flags.has(Flags::BATCH) {
                true => unbatch(&pieces.join(), id, flags, news),
                false => send(prefix(flags, size).into(), pieces, id, size, flags, news),
            };
            obey(id, order);
        }
    }

    pub(super) fn shrink(&mut self) {
        self.frames.shrink();
        self.whole.shrink_to_fit();
        self.body = Vec::new();
    }
}

/// Reads through frames that the mux wrote, and so are sound.
struct Cursor<'a, I> {
    slice: &'a [u8],
    rest: I,
}

impl<'a, I: Iterator<Item = &'a [u8]>> Cursor<'a, I> {
    fn append(&mut self, mut count: usize, out: &mut Vec<u8>) -> Option<()> {
        while let Some(more) = count.checked_sub(self.slice.len()).filter(|&more| more > 0) {
            out.extend_from_slice(self.slice);
            (count, self.slice) = (more, self.rest.next()?);
        }
        out.extend_from_slice(self.slice.split_off(..count)?);
        Some(())
    }

    fn head(&mut self, scratch: &mut Vec<u8>) -> Option<Head> {
        scratch.clear();
        self.append(Head::SIZE, scratch)?;
        Some(Head::from_bytes(*scratch.first_chunk()?))
    }

    fn order(&mut self, head: Head, body: &mut Vec<u8>, news: &News) -> Option<Order> {
        let Head { length, stream, kind, flags } = head;
        if kind == FrameKind::Message && !flags.has(Flags::BATCH) {
            let mut framed = Vec::with_capacity(PREFIX + length);
            framed.extend_from_slice(&prefix(flags, length));
            self.append(length, &mut framed)?;
            return Some(send(framed, Pieces::default(), stream, length, flags, news));
        }
        body.clear();
        self.append(length, body)?;
        Some(match kind {
            FrameKind::Message => unbatch(body, stream, flags, news),
            FrameKind::Open => Order::Open,
            FrameKind::Metadata => {
                let pairs = Pairs::decode(&**body).ok()?.pairs;
                Order::Metadata { pairs, last: flags.has(Flags::LAST) }
            }
            FrameKind::End => Order::End(End::decode(&**body).ok()?),
            FrameKind::Cancel => Order::Cancel,
            FrameKind::Credit => Order::Taken,
            FrameKind::GoAway => Order::Drain,
            _ => return None,
        })
    }
}

fn prefix(flags: Flags, size: usize) -> [u8; PREFIX] {
    let [a, b, c, d] = (size as u32).to_be_bytes();
    [flags.has(Flags::COMPRESSED).into(), a, b, c, d]
}

fn unbatch(batch: &[u8], id: u32, flags: Flags, news: &News) -> Order {
    let (mut rest, mut framed) = (batch, Vec::with_capacity(batch.len() + batch.len() / 8));
    while let Ok(length) = rest.try_get_u16_le() {
        let message = rest.split_off(..usize::from(length)).unwrap_or_default();
        framed.extend_from_slice(&prefix(Flags::NONE, message.len()));
        framed.extend_from_slice(message);
    }
    send(framed, Pieces::default(), id, batch.len(), flags, news)
}

/// `size` is what the mux took the message's size to be.
fn send(front: Vec<u8>, rest: Pieces, id: u32, size: usize, flags: Flags, news: &News) -> Order {
    let last = flags.has(Flags::LAST);
    let credit = if last || flags.has(Flags::FREE) { 0 } else { cost(size) as u32 };
    let bytes = Bytes::from(front).chain(rest);
    let receipt = news.receipt(id, bytes.remaining(), credit);
    Order::Send { payload: Payload { bytes, receipt: Some(receipt) }, last }
}

/// Messages with their prefixes, which `h2` holds until it has written them.
pub(super) struct Payload {
    bytes: Chain<Bytes, Pieces>,
    receipt: Option<Receipt>,
}

impl Payload {
    pub(super) fn empty() -> Self {
        Payload { bytes: Bytes::new().chain(Pieces::default()), receipt: None }
    }
}

impl Buf for Payload {
    fn remaining(&self) -> usize {
        self.bytes.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.bytes.chunk()
    }

    fn chunks_vectored<'a>(&'a self, parts: &mut [IoSlice<'a>]) -> usize {
        self.bytes.chunks_vectored(parts)
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.receipt.iter().for_each(Receipt::progress);
    }
}
