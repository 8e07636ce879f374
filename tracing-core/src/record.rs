//! A finished span on its way to the log.

use std::borrow::Cow;

use crate::SpanKind;
use crate::clock::Ticks;
use crate::log::MAX_NAME;
use crate::notes::cut;
use crate::transport::SharedAttributes;

/// The part that has a fixed size. A root's parent is 0.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Record {
    pub(crate) trace: [u64; 2],
    pub(crate) span: u64,
    pub(crate) parent: u64,
    pub(crate) start: Ticks,
    pub(crate) end: Ticks,
    pub(crate) weight: f32,
    pub(crate) flags: u8,
    pub(crate) call: Option<CallRecord>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct CallRecord {
    pub(crate) code: u8,
    pub(crate) request_bytes: u64,
    pub(crate) response_bytes: u64,
    pub(crate) wait_ns: u64,
}

/// The part that many spans have in common, which is copied and stored once for them all.
pub(crate) struct Shape<'a> {
    pub(crate) kind: SpanKind,
    /// A borrowed name never changes, so its address identifies it.
    pub(crate) name: &'a Cow<'static, str>,
    pub(crate) shared: &'a SharedAttributes,
}

impl Shape<'_> {
    /// Replaces `bytes` with the kind, the name's length, the name, and the attributes as notes.
    pub(crate) fn pack(&self, bytes: &mut Vec<u8>) {
        let name = cut(self.name, MAX_NAME);
        bytes.clear();
        bytes.extend_from_slice(&[self.kind as u8, name.len() as u8]);
        bytes.extend_from_slice(name.as_bytes());
        bytes.extend_from_slice(self.shared.bytes());
    }

    /// The kind, name and attributes that [`pack`](Self::pack) wrote.
    pub(crate) fn unpack(bytes: &[u8]) -> (u8, &[u8], &[u8]) {
        let (name, attributes) = bytes[2..].split_at(bytes[1].into());
        (bytes[0], name, attributes)
    }
}
