//! How numbers and text are stored, and how stored bytes are compressed and checked.

mod values;

use std::cell::RefCell;

use xxhash_rust::xxh3::xxh3_64;
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::get_frame_content_size;

pub(crate) use self::values::{encode_origin, put_value, take_origin, take_value};
use crate::repository::StoreError;

/// Stored bytes are not what was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Damaged;

pub(crate) type Decoded<T> = Result<T, Damaged>;

impl From<Damaged> for StoreError {
    fn from(_: Damaged) -> Self {
        StoreError::Unreadable(
            "some stored traces are damaged; restore the data folder, or move it to start afresh"
                .into(),
        )
    }
}

/// Appends encoded values.
pub(crate) trait Put {
    fn number(&mut self, number: u64);
    fn sized(&mut self, bytes: &[u8]);
    /// A checksum and `bytes`, compressed if asked, which [`Take::packed`] reads back.
    fn packed(&mut self, bytes: &[u8], compress: bool);

    #[inline]
    fn count(&mut self, count: usize) {
        self.number(count as u64);
    }

    /// Small if `number` is near zero when read as signed.
    #[inline]
    fn signed(&mut self, number: u64) {
        self.number(number << 1 ^ (number as i64 >> 63) as u64);
    }
}

impl Put for Vec<u8> {
    #[inline]
    fn number(&mut self, mut number: u64) {
        while number > 127 {
            self.push(number as u8 | 128);
            number >>= 7;
        }
        self.push(number as u8);
    }

    #[inline]
    fn sized(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.extend_from_slice(bytes);
    }

    fn packed(&mut self, bytes: &[u8], compress: bool) {
        thread_local!(static ZSTD: RefCell<Option<Compressor<'static>>> = Compressor::new(1).ok().into());
        // A fuzzer edits plain bytes to more effect.
        let compress = compress && !cfg!(fuzzing);
        let compressed = (compress
            .then(|| ZSTD.with_borrow_mut(|zstd| zstd.as_mut()?.compress(bytes).ok())))
        .flatten()
        .filter(|compressed| compressed.len() < bytes.len());
        let stored = compressed.as_deref().unwrap_or(bytes);
        self.extend_from_slice(&checksum(stored, bytes.len()));
        self.count(bytes.len());
        self.sized(stored);
    }
}

fn checksum(stored: &[u8], len: usize) -> [u8; 4] {
    // A fuzzer could never guess it, and would reach no decoder.
    if cfg!(fuzzing) {
        return [0; 4];
    }
    ((xxh3_64(stored) ^ len as u64) as u32).to_le_bytes()
}

/// Reads encoded values off the front of a slice.
pub(crate) trait Take<'a> {
    fn bytes(&mut self, len: usize) -> Decoded<&'a [u8]>;
    fn number(&mut self) -> Decoded<u64>;

    #[inline]
    fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        self.bytes(N)?.try_into().map_err(|_| Damaged)
    }

    #[inline]
    fn int<T: TryFrom<u64>>(&mut self) -> Decoded<T> {
        self.number()?.try_into().map_err(|_| Damaged)
    }

    fn at_most(&mut self, limit: u64) -> Decoded<u64> {
        Some(self.number()?).filter(|&number| number <= limit).ok_or(Damaged)
    }

    #[inline]
    fn signed(&mut self) -> Decoded<u64> {
        self.number().map(|number| number >> 1 ^ (number & 1).wrapping_neg())
    }

    #[inline]
    fn sized(&mut self) -> Decoded<&'a [u8]> {
        let len = self.int()?;
        self.bytes(len)
    }

    fn text(&mut self) -> Decoded<&'a str> {
        str::from_utf8(self.sized()?).map_err(|_| Damaged)
    }

    /// A count, and then that many items.
    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Decoded<T>) -> Decoded<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }

    fn packed(&mut self) -> Decoded<std::borrow::Cow<'a, [u8]>> {
        thread_local!(static ZSTD: RefCell<Decompressor<'static>> = RefCell::default());
        let (sum, len, stored) = (self.array()?, self.int()?, self.sized()?);
        if sum != checksum(stored, len) || len > u32::MAX as usize {
            return Err(Damaged);
        }
        if stored.len() == len {
            return Ok(stored.into());
        }
        if get_frame_content_size(stored).ok() != Some(Some(len as u64)) {
            return Err(Damaged);
        }
        ZSTD.with_borrow_mut(|zstd| zstd.decompress(stored, len)).map(Into::into).or(Err(Damaged))
    }
}

impl<'a> Take<'a> for &'a [u8] {
    #[inline]
    fn bytes(&mut self, len: usize) -> Decoded<&'a [u8]> {
        self.split_off(..len).ok_or(Damaged)
    }

    #[inline(always)]
    fn number(&mut self) -> Decoded<u64> {
        let (mut number, mut shift) = (0, 0);
        while let ([byte, rest @ ..], ..64) = (*self, shift) {
            *self = rest;
            number |= u64::from(byte & 127) << shift;
            if *byte < 128 {
                return Ok(number);
            }
            shift += 7;
        }
        Err(Damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_that_the_compressed_bytes_do_not_have_is_refused() {
        let (stored, len) = (zstd::bulk::compress(&[7; 100], 1).unwrap(), 1 << 30);
        let mut packed = checksum(&stored, len).to_vec();
        packed.count(len);
        packed.sized(&stored);
        assert_eq!((&packed[..]).packed(), Err(Damaged));
    }

    #[test]
    fn any_flipped_bit_in_packed_bytes_is_noticed() {
        for compress in [false, true] {
            let (text, mut packed) = ("spans ".repeat(20), Vec::new());
            packed.packed(text.as_bytes(), compress);
            assert_eq!((&packed[..]).packed().as_deref(), Ok(text.as_bytes()));
            for bit in 0..packed.len() * 8 {
                let mut damaged = packed.clone();
                damaged[bit / 8] ^= 1 << (bit % 8);
                assert_eq!((&damaged[..]).packed(), Err(Damaged), "bit {bit}");
            }
        }
    }
}
