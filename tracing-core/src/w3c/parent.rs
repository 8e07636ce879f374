//! The `traceparent` header: `version-trace-span-flags`, in lower-case hex.

use crate::place::{RANDOM_ID, SAMPLED};
use crate::transport::Header;
use crate::{SpanId, TraceId};

pub(super) const LENGTH: usize = 55;
/// The other flags are reserved, and must not be passed on.
const KNOWN_FLAGS: u8 = SAMPLED | RANDOM_ID;

#[derive(Clone, Copy)]
pub(super) struct Parent {
    pub(super) trace_id: TraceId,
    pub(super) span_id: SpanId,
    pub(super) flags: u8,
}

pub(super) fn parse(value: &[u8]) -> Option<Parent> {
    let (known, rest) = value.trim_ascii().split_first_chunk::<LENGTH>()?;
    // A later version may add fields.
    let ends_well = match hex(&known[..2])? {
        0 => rest.is_empty(),
        0xff => false,
        _ => matches!(rest.first(), None | Some(b'-')),
    };
    if !ends_well || [known[2], known[35], known[52]] != *b"---" {
        return None;
    }
    Some(Parent {
        trace_id: TraceId::new(hex(&known[3..35])?)?,
        span_id: SpanId::new(hex(&known[36..52])? as u64)?,
        flags: hex(&known[53..])? as u8 & KNOWN_FLAGS,
    })
}

pub(super) fn write(header: Header, text: &mut [u8; LENGTH]) -> &str {
    text.fill(b'-');
    write_hex(&[0], &mut text[..2]);
    write_hex(&header.trace_id.to_bytes(), &mut text[3..35]);
    write_hex(&header.span_id.to_bytes(), &mut text[36..52]);
    write_hex(&[header.flags & KNOWN_FLAGS], &mut text[53..]);
    str::from_utf8(text).expect("hex digits are text")
}

/// Unlike `from_str_radix`, it refuses capitals and a sign, as the standard does.
fn hex(digits: &[u8]) -> Option<u128> {
    digits.iter().try_fold(0, |value, &digit| match digit {
        b'0'..=b'9' => Some(value << 4 | u128::from(digit - b'0')),
        b'a'..=b'f' => Some(value << 4 | u128::from(digit - b'a' + 10)),
        _ => None,
    })
}

fn write_hex(bytes: &[u8], digits: &mut [u8]) {
    for (byte, pair) in bytes.iter().zip(digits.as_chunks_mut().0) {
        *pair = [byte >> 4, byte & 15].map(|half| b"0123456789abcdef"[usize::from(half)]);
    }
}
