//! An encoded message that is not in one buffer, to be sent from its front.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

use super::Rope;
use super::buffer::Buffer;
use crate::message::Encode;

#[derive(Default)]
pub(crate) struct Pieces {
    pieces: VecDeque<Bytes>,
    len: usize,
}

impl Pieces {
    pub(crate) fn encode(message: &dyn Encode, size: usize) -> Self {
        let mut rope = Rope::planned(size);
        message.write(&mut rope);
        Pieces { len: rope.len(), pieces: rope.freeze() }
    }

    /// All of it in one piece.
    pub(super) fn join(&self) -> Bytes {
        if let (1, Some(only)) = (self.pieces.len(), self.pieces.front()) {
            return only.clone();
        }
        let mut whole = Buffer::with_capacity(self.len);
        self.pieces.iter().for_each(|piece| whole.0.extend_from_slice(piece));
        whole.freeze()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Moves its first `count` bytes to the end of `rope`.
    pub(super) fn move_to(&mut self, rope: &mut Rope, mut count: usize) {
        while count > 0
            && let Some(front) = self.pieces.front_mut()
        {
            let piece = front.split_to(count.min(front.len()));
            if front.is_empty() {
                self.pieces.pop_front();
            }
            (count, self.len) = (count - piece.len(), self.len - piece.len());
            rope.append(piece);
        }
    }
}

impl Encode for Pieces {
    fn size(&self) -> usize {
        self.len
    }

    fn write(&self, rope: &mut Rope) {
        self.pieces.iter().for_each(|piece| rope.append(piece.clone()));
    }
}

impl Buf for Pieces {
    fn remaining(&self) -> usize {
        self.len
    }

    fn chunk(&self) -> &[u8] {
        self.pieces.iter().find(|piece| !piece.is_empty()).map_or(&[], |piece| piece)
    }

    fn chunks_vectored<'a>(&'a self, parts: &mut [IoSlice<'a>]) -> usize {
        let pieces = self.pieces.iter().filter(|piece| !piece.is_empty());
        parts.iter_mut().zip(pieces).map(|(part, piece)| *part = IoSlice::new(piece)).count()
    }

    fn advance(&mut self, mut count: usize) {
        self.len -= count;
        while let Some(front) = self.pieces.pop_front_if(|front| front.len() <= count) {
            count -= front.len();
        }
        if let Some(front) = self.pieces.front_mut() {
            front.advance(count);
        }
    }
}

impl From<Bytes> for Pieces {
    fn from(bytes: Bytes) -> Self {
        Pieces { len: bytes.len(), pieces: [bytes].into() }
    }
}
