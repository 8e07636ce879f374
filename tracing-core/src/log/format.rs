//! What the log's writer and reader agree on: the envelope, the limits, and how numbers are stored.

/// The version of the payloads that this release writes and reads.
pub(super) const VERSION: u32 = 1;
/// Its first byte is never part of UTF-8, so no annotation can pass for a block.
pub(super) const MAGIC: [u8; 4] = *b"\xffSPN";
pub(super) const ENVELOPE_LEN: usize = 24;
/// The limit for every version.
pub(super) const MAX_PAYLOAD: usize = 4 << 20;
/// This version's limit. With those that follow, it bounds what a block can expand to: a span refers
/// to its name, keys and shared attributes in a byte or two each.
pub(super) const MAX_OWN_PAYLOAD: usize = 256 << 10;
/// Where a block ends. The other half is for the span that crosses this, its shape and the resource.
pub(super) const HALF_PAYLOAD: usize = MAX_OWN_PAYLOAD / 2;
pub(super) const MAX_SPANS: u32 = 8192;
pub(crate) const MAX_NAME: usize = u8::MAX as usize;
pub(super) const MAX_ATTRIBUTES: usize = 256;
pub(crate) const MAX_SHARED_ATTRIBUTES: usize = 32;
/// What the keys and texts of shared attributes take together.
pub(crate) const MAX_SHARED_BYTES: usize = 2048;

/// The bits of a span's first byte, which say what it stores.
pub(super) mod has {
    /// One byte stands for the trace ID: that of the last span whose ID ended in this byte.
    pub(in crate::log) const KNOWN_TRACE: u8 = 1;
    pub(in crate::log) const PARENT: u8 = 1 << 1;
    /// Flags and weight, which otherwise are those of the span before.
    pub(in crate::log) const SAMPLING: u8 = 1 << 2;
    pub(in crate::log) const CALL: u8 = 1 << 3;
    pub(in crate::log) const CODE: u8 = 1 << 4;
    pub(in crate::log) const WAIT: u8 = 1 << 5;
    pub(in crate::log) const NOTES: u8 = 1 << 6;
}

/// What precedes the payload. It is the same in every version, so any block can be skipped or
/// forwarded.
#[derive(Debug, Clone, Copy)]
pub(super) struct Envelope {
    pub(super) version: u32,
    pub(super) payload_len: u32,
    pub(super) spans: u32,
    pub(super) payload_crc: u32,
}

impl Envelope {
    pub(super) fn to_bytes(self) -> [u8; ENVELOPE_LEN] {
        let Envelope { version, payload_len, spans, payload_crc } = self;
        let fields = [u32::from_le_bytes(MAGIC), version, payload_len, spans, payload_crc];
        let mut bytes = [0; ENVELOPE_LEN];
        let (checked, crc) = bytes.split_at_mut(ENVELOPE_LEN - 4);
        checked.copy_from_slice(fields.map(u32::to_le_bytes).as_flattened());
        crc.copy_from_slice(&crc32fast::hash(checked).to_le_bytes());
        bytes
    }

    /// The envelope at the start of `bytes`, if a whole and sound one is there.
    pub(super) fn parse(bytes: &[u8]) -> Option<Envelope> {
        let bytes = bytes.first_chunk::<ENVELOPE_LEN>()?;
        let field = |i: usize| u32::from_le_bytes(bytes.as_chunks().0[i]);
        let [version, payload_len, spans, payload_crc] = [1, 2, 3, 4].map(field);
        let envelope = Envelope { version, payload_len, spans, payload_crc };
        (payload_len as usize <= MAX_PAYLOAD && envelope.to_bytes() == *bytes).then_some(envelope)
    }

    pub(super) fn block_len(self) -> usize {
        ENVELOPE_LEN + self.payload_len as usize
    }
}

/// Something to append encoded values to.
pub(super) trait Output {
    fn put(&mut self, bytes: &[u8]);

    /// Seven bits a byte, lowest first, as in protobuf.
    #[inline]
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.put(&[value as u8 | 0x80]);
            value >>= 7;
        }
        self.put(&[value as u8]);
    }

    #[inline]
    fn signed(&mut self, value: i64) {
        self.varint((value << 1 ^ value >> 63) as u64);
    }

    #[inline]
    fn sized(&mut self, bytes: &[u8]) {
        self.varint(bytes.len() as u64);
        self.put(bytes);
    }
}

impl Output for Vec<u8> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// Bytes yet to be decoded. Each method gives `None` if they do not hold what it reads.
pub(super) struct Input<'a>(pub(super) &'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*array)
    }

    #[inline]
    pub(super) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub(super) fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    #[inline]
    pub(super) fn index(&mut self) -> Option<usize> {
        self.varint()?.try_into().ok()
    }

    #[inline]
    pub(super) fn signed(&mut self) -> Option<i64> {
        self.varint().map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
    }

    #[inline]
    pub(super) fn sized(&mut self) -> Option<&'a [u8]> {
        let len = self.index()?;
        self.0.split_off(..len)
    }

    pub(super) fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.sized()?).ok()
    }
}
