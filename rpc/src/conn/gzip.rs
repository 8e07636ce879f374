//! gzip, as gRPC uses it. `compress` describes these functions.

use std::io::{Read, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::Side;
use super::buffer::Buffer;
use crate::Status;

pub(super) fn deflate(plain: &[u8]) -> Option<Bytes> {
    let mut packed = Buffer::with_capacity(plain.len());
    let mut encoder = GzEncoder::new(&mut packed.0, Compression::fast());
    encoder.write_all(plain).and_then(|()| encoder.finish()).ok()?;
    (packed.0.len() < plain.len()).then(|| packed.freeze())
}

/// gzip ends with the size.
pub(super) fn declared_size(packed: &[u8]) -> Option<usize> {
    let size = packed.last_chunk().filter(|_| packed.starts_with(&[0x1f, 0x8b]))?;
    Some(u32::from_le_bytes(*size) as usize)
}

pub(super) fn inflate(packed: &[u8], to: Side, limit: usize) -> Result<Bytes, Status> {
    let corrupt =
        |cause: &str| Status::internal(format!("cannot decompress the {}: {cause}", to.receives()));
    let size = declared_size(packed).ok_or_else(|| corrupt("it is not gzip"))?;
    if size > limit {
        return Err(to.too_large(size, limit));
    }
    let mut plain = Buffer::with_capacity(size + 1);
    match MultiGzDecoder::new(packed).take(size as u64 + 1).read_to_end(&mut plain.0) {
        Ok(inflated) if inflated == size => Ok(plain.freeze()),
        Ok(_) => Err(corrupt("it holds more than the size that it ends with")),
        Err(error) => Err(corrupt(&error.to_string())),
    }
}
