//! A write buffer that refers to large `bytes` fields where they are, in place of copying them.
//!
//! That saves one of the three copies that a message takes on its way: about a third of the time of
//! a 1 MiB call.

#![expect(unsafe_code, reason = "prost encodes into a `BufMut`, which is an unsafe trait")]

use std::collections::VecDeque;
use std::ops::Range;

use bytes::buf::UninitSlice;
use bytes::{Buf, BufMut, Bytes};

use super::buffer::Buffer;
use crate::message::Encode;

/// Copying anything smaller is cheaper than keeping track of it.
const MIN_SHARED: usize = 4 * 1024;

#[derive(Default)]
pub(crate) struct Rope {
    pub(super) own: Vec<u8>,
    /// Each goes before the byte of `own` at its offset.
    shared: Vec<(usize, Bytes)>,
    shared_len: usize,
    /// How long it will be, if that is known.
    planned: usize,
}

impl Rope {
    /// For a message of this size.
    pub(super) fn planned(size: usize) -> Self {
        Rope { own: Vec::with_capacity(size.min(MIN_SHARED)), planned: size, ..Rope::default() }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.own.len() + self.shared_len
    }

    /// Whether all of it is in `own`.
    #[inline]
    pub(super) fn is_flat(&self) -> bool {
        self.shared.is_empty()
    }

    pub(super) fn append(&mut self, bytes: Bytes) {
        if bytes.len() < MIN_SHARED {
            return self.put_slice(&bytes);
        }
        self.shared_len += bytes.len();
        self.shared.push((self.own.len(), bytes));
    }

    #[inline]
    fn reserve(&mut self, more: usize) {
        if more > self.own.capacity() - self.own.len() {
            self.grow(more);
        }
    }

    /// Takes a large buffer only once it is needed: the pool's are better left, warm, to readers.
    #[cold]
    fn grow(&mut self, more: usize) {
        let planned = self.planned.saturating_sub(self.shared_len);
        if planned < self.own.len() + more {
            return self.own.reserve(more);
        }
        let mut larger = Buffer::with_capacity(planned);
        larger.0.extend_from_slice(&self.own);
        std::mem::swap(&mut self.own, &mut larger.0);
    }

    /// Adds a message of this size, if it is too small to have a shared field. Returns its place.
    #[inline]
    pub(crate) fn write_flat(&mut self, message: &dyn Encode, size: usize) -> Option<Range<usize>> {
        let start = self.own.len();
        (size < MIN_SHARED).then(|| {
            message.write(self);
            start..self.own.len()
        })
    }

    /// The message that [`write_flat`](Self::write_flat) put in this place.
    #[inline]
    pub(crate) fn flat(&self, place: Range<usize>) -> impl Encode {
        Flat(&self.own[place])
    }

    /// Runs `write`, and takes back what it wrote if it panics.
    #[inline]
    pub(super) fn atomically(&mut self, write: impl FnOnce(&mut Rope)) {
        struct Undo<'a>(&'a mut Rope, [usize; 3]);

        impl Drop for Undo<'_> {
            fn drop(&mut self) {
                self.0.truncate(self.1);
            }
        }

        let lengths = [self.own.len(), self.shared.len(), self.shared_len];
        let undo = Undo(self, lengths);
        write(undo.0);
        std::mem::forget(undo);
    }

    #[inline]
    fn truncate(&mut self, [own, shared, shared_len]: [usize; 3]) {
        self.own.truncate(own);
        self.shared.truncate(shared);
        self.shared_len = shared_len;
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.truncate([0; 3]);
    }

    pub(super) fn shrink(&mut self) {
        self.own.shrink_to(self.own.len() * 2);
        self.shared.shrink_to_fit();
    }

    /// Its bytes after the first `skip`, in order.
    pub(super) fn slices(&self, mut skip: usize) -> impl Iterator<Item = &[u8]> {
        let cuts = self.shared.iter().map(|(at, bytes)| (*at, &bytes[..]));
        let pairs = cuts.chain([(self.own.len(), &[][..])]).scan(0, |from, (at, shared)| {
            Some([&self.own[std::mem::replace(from, at)..at], shared])
        });
        pairs.flatten().filter_map(move |slice| {
            let skipped = skip.min(slice.len());
            skip -= skipped;
            Some(&slice[skipped..]).filter(|rest| !rest.is_empty())
        })
    }

    /// Its bytes, in order.
    pub(super) fn freeze(self) -> VecDeque<Bytes> {
        let (mut own, mut from, mut pieces) = (Buffer(self.own).freeze(), 0, VecDeque::new());
        for (at, shared) in self.shared {
            pieces.extend([own.split_to(at - std::mem::replace(&mut from, at)), shared]);
        }
        pieces.push_back(own);
        pieces
    }
}

// SAFETY: the three methods that the trait's contract is about are those of `own`, unchanged.
unsafe impl BufMut for Rope {
    #[inline]
    fn remaining_mut(&self) -> usize {
        self.own.remaining_mut()
    }

    #[inline]
    unsafe fn advance_mut(&mut self, count: usize) {
        // SAFETY: the caller has filled this much of `chunk_mut`, which is `own`'s.
        unsafe { self.own.advance_mut(count) }
    }

    #[inline]
    fn chunk_mut(&mut self) -> &mut UninitSlice {
        self.own.chunk_mut()
    }

    #[inline]
    fn put_slice(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len());
        self.own.extend_from_slice(bytes);
    }

    #[inline]
    fn put<B: Buf>(&mut self, mut source: B) {
        // prost passes a `Bytes`, which shares, or a slice, which would be copied to a new buffer.
        // The size tells them apart, and a wrong guess costs only that copy.
        if size_of::<B>() == size_of::<Bytes>() && source.remaining() >= MIN_SHARED {
            self.append(source.copy_to_bytes(source.remaining()));
        } else {
            self.reserve(source.remaining());
            self.own.put(source);
        }
    }
}

struct Flat<'a>(&'a [u8]);

impl Encode for Flat<'_> {
    fn size(&self) -> usize {
        self.0.len()
    }

    fn write(&self, rope: &mut Rope) {
        rope.own.extend_from_slice(self.0);
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::conn::Pieces;

    #[derive(Message)]
    struct Fields {
        #[prost(bytes = "bytes", repeated, tag = "1")]
        shared: Vec<Bytes>,
        #[prost(bytes = "vec", tag = "2")]
        owned: Vec<u8>,
    }

    #[test]
    fn a_rope_holds_what_a_vector_would_however_it_is_cut() {
        let mut rng = SmallRng::seed_from_u64(3);
        for _ in 0..100 {
            let mut field = || vec![rng.random::<u8>(); rng.random_range(0..2 * MIN_SHARED)];
            let message =
                Fields { shared: (0..4).map(|_| field().into()).collect(), owned: field() };
            let (mut rope, plain) = (Rope::default(), message.encode_to_vec());
            message.encode_raw(&mut rope);
            let large = message.shared.iter().filter(|field| field.len() >= MIN_SHARED);
            assert!(large.map(|field| field.as_ptr()).eq(rope.shared.iter().map(|s| s.1.as_ptr())));

            let (mut pieces, mut moved) = (Pieces::encode(&message, plain.len()), Rope::default());
            assert_eq!(pieces.join(), plain);
            while pieces.len() > 0 {
                pieces.move_to(&mut moved, rng.random_range(1..3 * MIN_SHARED));
            }
            let skip = rng.random_range(0..=plain.len());
            assert_eq!(moved.slices(skip).collect::<Vec<_>>().concat(), plain[skip..]);
        }
    }

    #[test]
    fn bytes_written_in_place_follow_a_shared_field() {
        let mut rope = Rope::default();
        rope.put(Bytes::from(vec![1; MIN_SHARED]));
        // This one goes through `chunk_mut` and `advance_mut`.
        rope.put_bytes(2, 3);
        assert_eq!(rope.slices(MIN_SHARED - 1).collect::<Vec<_>>(), [&[1][..], &[2, 2, 2]]);
    }
}
