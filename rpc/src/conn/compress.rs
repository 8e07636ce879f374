//! Compression of single messages: zstd on the native wire, and gzip in gRPC.

use bytes::Bytes;

use super::{Side, Wire};
use crate::Status;

/// Smaller messages gain too little.
pub(super) const MIN_SIZE: usize = 512;

/// The compressed message, if that is smaller.
pub(super) fn deflate(wire: Wire, plain: &[u8]) -> Option<Bytes> {
    match wire {
        Wire::Native => codec::deflate(plain),
        #[cfg(feature = "grpc")]
        Wire::Grpc => super::gzip::deflate(plain),
    }
}

/// The size that a compressed message says it has.
pub(super) fn declared_size(wire: Wire, packed: &[u8]) -> Option<usize> {
    match wire {
        Wire::Native => codec::declared_size(packed),
        #[cfg(feature = "grpc")]
        Wire::Grpc => super::gzip::declared_size(packed),
    }
}

/// Inflates to no more than the declared size, so a message that lies gains nothing.
pub(super) fn inflate(wire: Wire, packed: &[u8], to: Side, limit: usize) -> Result<Bytes, Status> {
    match wire {
        Wire::Native => codec::inflate(packed, to, limit),
        #[cfg(feature = "grpc")]
        Wire::Grpc => super::gzip::inflate(packed, to, limit),
    }
}

#[cfg(feature = "zstd")]
mod codec {
    use std::cell::RefCell;

    use bytes::Bytes;
    use zstd::zstd_safe::{CCtx, DCtx, get_error_name, get_frame_content_size};

    use crate::Status;
    use crate::conn::Side;
    use crate::conn::buffer::Buffer;

    const LEVEL: i32 = 1;

    thread_local! {
        static DEFLATER: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
        static INFLATER: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
    }

    pub(in crate::conn) fn deflate(plain: &[u8]) -> Option<Bytes> {
        let mut packed = Buffer::with_capacity(plain.len());
        let size = DEFLATER.with_borrow_mut(|zstd| zstd.compress(&mut packed.0, plain, LEVEL));
        size.is_ok_and(|size| size < plain.len()).then(|| packed.freeze())
    }

    pub(in crate::conn) fn declared_size(packed: &[u8]) -> Option<usize> {
        let declared = get_frame_content_size(packed).ok().flatten()?;
        Some(usize::try_from(declared).unwrap_or(usize::MAX))
    }

    pub(in crate::conn) fn inflate(packed: &[u8], to: Side, limit: usize) -> Result<Bytes, Status> {
        let corrupt = |cause: &str| {
            Status::internal(format!("cannot decompress the {}: {cause}", to.receives()))
        };
        let size = declared_size(packed)
            .ok_or_else(|| corrupt("it is no zstd frame with a content size"))?;
        if size > limit {
            return Err(to.too_large(size, limit));
        }
        let mut plain = Buffer::with_capacity(size);
        match INFLATER.with_borrow_mut(|zstd| zstd.decompress(&mut plain.0, packed)) {
            Ok(inflated) if inflated == size => Ok(plain.freeze()),
            Ok(_) => Err(corrupt("it holds more than one zstd frame")),
            Err(code) => Err(corrupt(get_error_name(code))),
        }
    }
}

#[cfg(not(feature = "zstd"))]
mod codec {
    use bytes::Bytes;

    use crate::Status;
    use crate::conn::Side;

    pub(in crate::conn) fn deflate(_: &[u8]) -> Option<Bytes> {
        None
    }

    pub(in crate::conn) fn declared_size(_: &[u8]) -> Option<usize> {
        None
    }

    pub(in crate::conn) fn inflate(_: &[u8], to: Side, _: usize) -> Result<Bytes, Status> {
        Err(Status::unimplemented(format!(
            "the {} is compressed, and the {} was built without the `zstd` feature",
            to.receives(),
            to.name()
        )))
    }
}
