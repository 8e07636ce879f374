//! One block of a log, and what can be asked of it.

use std::fmt;

use super::format::{ENVELOPE_LEN, Envelope, Input, VERSION};
use super::{SpanView, decode};
use crate::{Span, TraceId};

/// A block whose checksums are right. It may be of any version.
#[derive(Clone)]
pub struct Block {
    envelope: Envelope,
    bytes: Vec<u8>,
    offset: u64,
}

/// What a block says about itself. Reading it decodes no span.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The random ID of the process that wrote it.
    pub writer: u64,
    /// How many spans that process had written before. A jump means that blocks are missing.
    pub spans_before: u64,
    /// How many spans that process had dropped by then.
    pub dropped_before: u64,
    /// When its earliest span started, in nanoseconds since the Unix epoch.
    pub start: u64,
    /// When its latest span ended.
    pub end: u64,
}

/// Why a block with the right checksums cannot be decoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// A later release wrote it, in this version of the format.
    #[error(
        "span block has format {0}, and this release reads format {VERSION}; upgrade to read it"
    )]
    Newer(u32),
    /// Its contents break the format.
    #[error("span block is malformed although its checksums are right")]
    Malformed,
}

impl Block {
    pub(super) fn new(envelope: Envelope, bytes: Vec<u8>, offset: u64) -> Block {
        Block { envelope, bytes, offset }
    }

    /// Where it starts in its file.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// All of it, as it is stored. [`Blocks::new`](super::Blocks::new) reads such bytes back.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// How many spans it holds.
    pub fn span_count(&self) -> u32 {
        self.envelope.spans
    }

    /// Its writer and time range.
    pub fn summary(&self) -> Result<Summary, DecodeError> {
        decode::summary(&mut self.payload()?).ok_or(DecodeError::Malformed)
    }

    /// Its spans. Those of one thread are in the order that they ended.
    pub fn spans(&self) -> Result<Vec<Span>, DecodeError> {
        self.spans_where(|_| true)
    }

    /// Its spans whose trace is `wanted`, which is asked once for each span. Skipping a span is
    /// much cheaper than decoding it.
    pub fn spans_where(
        &self,
        wanted: impl FnMut(TraceId) -> bool,
    ) -> Result<Vec<Span>, DecodeError> {
        let mut spans = Vec::new();
        let keep = |span: &SpanView<'_>| spans.push(span.to_span());
        decode::visit(self.payload()?, self.span_count(), wanted, keep)
            .ok_or(DecodeError::Malformed)?;
        Ok(spans)
    }

    /// Shows its spans one by one, without allocating for each. Some may be shown before an error.
    pub fn visit(&self, show: impl FnMut(&SpanView<'_>)) -> Result<(), DecodeError> {
        decode::visit(self.payload()?, self.span_count(), |_| true, show)
            .ok_or(DecodeError::Malformed)
    }

    pub(super) fn payload(&self) -> Result<Input<'_>, DecodeError> {
        match self.envelope.version {
            VERSION => Ok(Input(&self.bytes[ENVELOPE_LEN..])),
            0 => Err(DecodeError::Malformed),
            newer => Err(DecodeError::Newer(newer)),
        }
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Block")
            .field("offset", &self.offset)
            .field("envelope", &self.envelope)
            .finish_non_exhaustive()
    }
}
