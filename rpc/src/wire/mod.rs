//! The bytes on a connection, as `docs/wire.md` specifies them.

mod error;
mod fields;
mod frame;
pub(crate) mod preface;

pub use error::ConnectionError;
pub(crate) use fields::{End, Extras, FEATURE_CROWDED, FEATURE_ZSTD, GoAway, Hello, Pair, Pairs};
pub(crate) use frame::{Flags, Frame, FrameKind, Head, MAX_FRAGMENT, Open, Parsed};

/// The largest message that goes in one frame. A call's first message needs no credit up to here.
pub(crate) const MAX_INLINE: usize = 32 * 1024;
/// The largest message in a batch.
pub(crate) const MAX_BATCHED: usize = 1024;
