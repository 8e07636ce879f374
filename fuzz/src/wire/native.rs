//! The native wire, as steps of a script. Most have a right head, so that a script gets far.

use arbitrary::Arbitrary;
use spanwire::prost::Message;
use spanwire::prost::encoding::uint32;

use super::{Hello, NAMES, Protocol, payload};

const OPEN: u8 = 1;
const MESSAGE: u8 = 2;
const BEGIN: u8 = 3;
const FRAGMENT: u8 = 4;
const END: u8 = 6;
const CREDIT: u8 = 8;
const GOAWAY: u8 = 11;
const ZSTD: u8 = 4;
const BATCH: u8 = 8;

#[derive(Debug, Clone, Arbitrary)]
pub enum Native {
    Open { method: u8, millis: u8, trace: Option<[u8; 29]>, extras: Vec<u8> },
    Message { stream: u8, flags: u8, size: u16 },
    Fragments { stream: u8, flags: u8, size: u16, cut: u16, whole: bool },
    Credit { stream: u8, power: u8 },
    Frame { stream: u8, kind: u8, flags: u8, body: Vec<u8> },
}

impl Protocol for Native {
    const GRPC: bool = false;

    fn preface(hello: &Hello) -> Vec<u8> {
        let mut body = Vec::new();
        uint32::encode(2, &hello.features.into(), &mut body);
        for (field, power) in (3..).zip(hello.limits) {
            uint32::encode(field, &(u32::MAX >> (power % 32)), &mut body);
        }
        [b"spanwire\r\n\x01\0\x01\0", &(body.len() as u16).to_le_bytes()[..], &body].concat()
    }

    fn bytes(&self, opened: &mut u8) -> Vec<u8> {
        match *self {
            Native::Open { method, millis, trace, ref extras } => {
                let name = NAMES[usize::from(method) % NAMES.len()].as_bytes();
                let micros = (u64::from(millis) * 1000).to_le_bytes();
                let length = (name.len() as u16).to_le_bytes();
                let body = [&trace.unwrap_or_default()[..], &micros, &length, name, extras];
                *opened += 1;
                frame(*opened, OPEN, 0, &body.concat())
            }
            Native::Message { stream, flags, size } => {
                frame(stream % 8, MESSAGE, flags, &message(size, flags))
            }
            Native::Fragments { stream, flags, size, cut, whole } => {
                let (stream, message) = (stream % 8, message(size, flags));
                let (first, rest) = message.split_at(message.len().min(cut.into()));
                let frames = [
                    frame(stream, BEGIN, flags, &(message.len() as u32).to_le_bytes()),
                    frame(stream, FRAGMENT, 0, first),
                    frame(stream, FRAGMENT, 0, rest),
                ];
                frames[..if whole && !rest.is_empty() { 3 } else { 2 }].concat()
            }
            Native::Credit { stream, power } => {
                frame(stream % 8, CREDIT, 0, &(u32::MAX >> (power % 32)).to_le_bytes())
            }
            Native::Frame { stream, kind, flags, ref body } => {
                frame(stream % 8, kind % 16, flags, body)
            }
        }
    }

    fn check(heard: &[u8]) {
        let frames = frames(heard);
        let opened = Vec::from_iter(frames.iter().filter(|frame| frame.1 == OPEN));
        assert!(opened.is_sorted_by(|a, b| a.0 < b.0));
        for (at, &(stream, kind)) in frames.iter().enumerate() {
            // A client may still cancel a call, or give credit for its replies.
            let silent = frames[at + 1..].iter().all(|later| later.0 != stream);
            let is_server = opened.is_empty();
            assert!(kind != END || silent || !is_server, "a frame follows its end: {frames:?}");
            assert!(kind != GOAWAY || stream == 0);
        }
    }
}

fn frame(stream: u8, kind: u8, flags: u8, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes()[..], &[stream, 0, 0, 0, kind, flags], body].concat()
}

/// A message with this many bytes in its one field, packed as the flags say.
fn message(size: u16, flags: u8) -> Vec<u8> {
    let plain = payload(size.into()).encode_to_vec();
    if flags & BATCH != 0 {
        [&(plain.len() as u16).to_le_bytes()[..], &plain].concat().repeat(1 + usize::from(size % 3))
    } else if flags & ZSTD != 0 {
        zstd::bulk::compress(&plain, 1).unwrap()
    } else {
        plain
    }
}

/// The stream and kind of each whole frame that spanwire sent after its preface.
fn frames(heard: &[u8]) -> Vec<(u32, u8)> {
    let Some([low, high, rest @ ..]) = heard.strip_prefix(b"spanwire\r\n\x01\0\x01\0") else {
        return Vec::new();
    };
    let mut rest = rest.get(u16::from_le_bytes([*low, *high]).into()..).unwrap_or_default();
    let mut frames = Vec::new();
    while let Some((&[a, b, c, d, e, f, g, h, kind, _], body)) = rest.split_first_chunk() {
        let length = u32::from_le_bytes([a, b, c, d]) as usize;
        assert!((OPEN..=GOAWAY).contains(&kind), "it sent a frame of kind {kind}");
        assert!(length <= if kind == FRAGMENT { 256 << 10 } else { 64 << 10 });
        frames.push((u32::from_le_bytes([e, f, g, h]), kind));
        rest = body.get(length..).unwrap_or_default();
    }
    frames
}
