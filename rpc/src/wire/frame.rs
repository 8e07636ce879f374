//! Frames: their common head, and the fixed fields of `OPEN`.

use std::time::Duration;

use bytes::Buf;
use spanwire_trace::transport::Header;
use spanwire_trace::{SpanId, TraceId};

use super::ConnectionError;

/// The longest body of any frame but a fragment.
const MAX_FRAME: usize = 64 * 1024;
/// The longest fragment.
pub(crate) const MAX_FRAGMENT: usize = 256 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FrameKind {
    /// From a later release. It is skipped.
    Unknown = 0,
    Open = 1,
    Message = 2,
    Begin = 3,
    Fragment = 4,
    Metadata = 5,
    End = 6,
    Cancel = 7,
    Credit = 8,
    Ping = 9,
    Pong = 10,
    GoAway = 11,
}

impl FrameKind {
    #[inline]
    fn from_byte(byte: u8) -> Self {
        use FrameKind::*;
        let known =
            [Open, Message, Begin, Fragment, Metadata, End, Cancel, Credit, Ping, Pong, GoAway];
        known.get(usize::from(byte).wrapping_sub(1)).copied().unwrap_or(Unknown)
    }
}

/// The flags of a `MESSAGE` or `BEGIN` frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Flags(u8);

impl Flags {
    pub(crate) const NONE: Flags = Flags(0);
    /// The sender's last message. From a server, the call has succeeded.
    pub(crate) const LAST: Flags = Flags(1);
    /// The message spends no credit.
    pub(crate) const FREE: Flags = Flags(2);
    /// The message is compressed: with zstd on the native wire.
    pub(crate) const COMPRESSED: Flags = Flags(4);
    /// The body is several small messages, each after its length.
    pub(crate) const BATCH: Flags = Flags(8);

    #[inline]
    pub(crate) fn has(self, flag: Flags) -> bool {
        self.0 & flag.0 != 0
    }

    #[inline]
    pub(crate) fn with(self, flag: Flags, set: bool) -> Flags {
        if set { Flags(self.0 | flag.0) } else { self }
    }
}

/// The first bytes of every frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Head {
    pub(crate) length: usize,
    pub(crate) stream: u32,
    pub(crate) kind: FrameKind,
    pub(crate) flags: Flags,
}

impl Head {
    pub(crate) const SIZE: usize = 10;

    #[inline]
    pub(crate) fn from_bytes([a, b, c, d, e, f, g, h, kind, flags]: [u8; Head::SIZE]) -> Self {
        Head {
            length: u32::from_le_bytes([a, b, c, d]) as usize,
            stream: u32::from_le_bytes([e, f, g, h]),
            kind: FrameKind::from_byte(kind),
            flags: Flags(flags),
        }
    }

    #[inline]
    pub(crate) fn to_bytes(self) -> [u8; Head::SIZE] {
        let [a, b, c, d] = (self.length as u32).to_le_bytes();
        let [e, f, g, h] = self.stream.to_le_bytes();
        [a, b, c, d, e, f, g, h, self.kind as u8, self.flags.0]
    }
}

/// One frame. A fragment has no `body` here: its bytes go straight to its message.
#[derive(Debug, PartialEq)]
pub(crate) struct Frame<'a> {
    pub(crate) head: Head,
    pub(crate) body: &'a [u8],
}

#[derive(Debug, PartialEq)]
pub(crate) enum Parsed<'a> {
    Frame(Frame<'a>),
    /// The input must be at least this long.
    Needs(usize),
}

impl<'a> Frame<'a> {
    /// Reads the frame that `bytes` starts with.
    #[inline]
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Parsed<'a>, ConnectionError> {
        let Some((&head, rest)) = bytes.split_first_chunk() else {
            return Ok(Parsed::Needs(Head::SIZE));
        };
        let head = Head::from_bytes(head);
        let (limit, body) = match head.kind {
            FrameKind::Fragment => (MAX_FRAGMENT, 0),
            _ => (MAX_FRAME, head.length),
        };
        if head.length > limit {
            return Err(ConnectionError::FrameTooLong { length: head.length, limit });
        }
        Ok(match rest.get(..body) {
            Some(body) => Parsed::Frame(Frame { head, body }),
            None => Parsed::Needs(Head::SIZE + body),
        })
    }

    /// How much of the input it took.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        Head::SIZE + self.body.len()
    }

    /// The number that the body starts with.
    pub(crate) fn number(&self, what: &'static str) -> Result<u32, ConnectionError> {
        { self.body }.try_get_u32_le().map_err(|_| ConnectionError::Malformed(what))
    }

    /// The body, as a protobuf message.
    pub(crate) fn fields<M>(&self, what: &'static str) -> Result<M, ConnectionError>
    where
        M: prost::Message + Default,
    {
        M::decode(self.body).map_err(|_| ConnectionError::Malformed(what))
    }
}

/// The body of an `OPEN` frame: a call's header.
#[derive(Debug, PartialEq)]
pub(crate) struct Open<'a> {
    pub(crate) trace: Option<Header>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) method: &'a [u8],
    /// An encoded [`Extras`](super::Extras).
    pub(crate) extras: &'a [u8],
}

impl<'a> Open<'a> {
    const FIXED: usize = 39;

    #[inline]
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let mut fixed = [0; Open::FIXED];
        if let Some(trace) = self.trace {
            fixed[..16].copy_from_slice(&trace.trace_id.to_bytes());
            fixed[16..24].copy_from_slice(&trace.span_id.to_bytes());
            fixed[24] = trace.flags;
            fixed[25..29].copy_from_slice(&trace.weight.to_le_bytes());
        }
        // Rounded up: zero means no deadline, and the server must not give up before the client.
        let micros = self.timeout.map_or(0, |left| {
            let whole = left.as_secs().saturating_mul(1_000_000);
            whole.saturating_add(left.subsec_nanos().div_ceil(1000).into()).max(1)
        });
        fixed[29..37].copy_from_slice(&micros.to_le_bytes());
        fixed[37..].copy_from_slice(&(self.method.len() as u16).to_le_bytes());
        out.extend_from_slice(&fixed);
        out.extend_from_slice(self.method);
        out.extend_from_slice(self.extras);
    }

    #[inline]
    pub(crate) fn parse(body: &'a [u8]) -> Result<Self, ConnectionError> {
        let malformed = || ConnectionError::Malformed("OPEN frame");
        let (mut fixed, rest) = body.split_at_checked(Open::FIXED).ok_or_else(malformed)?;
        let ids = TraceId::new(fixed.get_u128()).zip(SpanId::new(fixed.get_u64()));
        let (flags, weight, micros) = (fixed.get_u8(), fixed.get_f32_le(), fixed.get_u64_le());
        let name = usize::from(fixed.get_u16_le());
        let (method, extras) = rest.split_at_checked(name).ok_or_else(malformed)?;
        Ok(Open {
            trace: ids.map(|(trace_id, span_id)| Header { trace_id, span_id, flags, weight }),
            timeout: (micros != 0).then(|| Duration::from_micros(micros)),
            method,
            extras,
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_call_header_survives_the_wire_and_a_cut_one_is_refused() {
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..500 {
            let method = vec![b'm'; rng.random_range(0..40)];
            let open = Open {
                trace: rng.random_bool(0.8).then(|| Header {
                    trace_id: TraceId::new(rng.random()).unwrap(),
                    span_id: SpanId::new(rng.random()).unwrap(),
                    flags: rng.random(),
                    weight: rng.random_range(1.0..1e6),
                }),
                timeout: rng.random_bool(0.8).then(|| Duration::from_micros(rng.random())),
                method: &method,
                extras: &[1, 2, 3][..rng.random_range(0..4)],
            };
            let mut bytes = Vec::new();
            open.write(&mut bytes);
            assert_eq!(Open::parse(&bytes).unwrap(), open);
            let cut = rng.random_range(0..Open::FIXED + method.len());
            assert!(Open::parse(&bytes[..cut]).is_err());
        }
    }

    #[test]
    fn no_time_left_is_not_mistaken_for_no_deadline() {
        let mut bytes = Vec::new();
        Open { trace: None, timeout: Some(Duration::ZERO), method: b"", extras: b"" }
            .write(&mut bytes);
        assert_eq!(Open::parse(&bytes).unwrap().timeout, Some(Duration::from_micros(1)));
    }

    #[test]
    fn a_huge_length_is_refused_from_the_head_alone() {
        let head = [255, 255, 255, 255, 1, 0, 0, 0, FrameKind::Message as u8, 0];
        assert_eq!(
            Frame::parse(&head).unwrap_err().to_string(),
            "a frame of 4294967295 bytes exceeds the limit of 65536"
        );
    }
}
