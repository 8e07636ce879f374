//! gRPC, as steps of a script. HTTP/2 is the `h2` crate's to parse, so its frames are mostly right,
//! and the faults are in gRPC's headers and messages.

use std::io::Write;

use arbitrary::Arbitrary;
use flate2::{Compression, write::GzEncoder};
use spanwire::prost::Message;

use super::{Hello, NAMES, Protocol, payload};

const MAGIC: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const WINDOW: u8 = 8;
const END_HEADERS: u8 = 4;
const MAX_FRAME: usize = 16 << 10;

/// Each with a sound value, which a script may replace.
const FIELDS: [(&str, &str); 12] = [
    ("grpc-timeout", "30m"),
    ("grpc-encoding", "gzip"),
    ("grpc-accept-encoding", "identity,gzip"),
    ("grpc-status", "14"),
    ("grpc-message", "no%20way"),
    ("grpc-status-details-bin", "CA4aBgoBdBIBdg"),
    ("content-type", "application/grpc+proto"),
    ("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"),
    ("tracestate", "ot=th:8"),
    ("baggage", "a=b"),
    ("plain", "text"),
    ("data-bin", "AP8,AQ=="),
];

#[derive(Debug, Clone, Arbitrary)]
pub enum Grpc<const IS_CLIENT: bool> {
    /// A request, or the start of the next reply.
    Open {
        method: u8,
        end: bool,
        fields: Vec<(u8, Option<Vec<u8>>)>,
    },
    Trailers {
        stream: u8,
        ok: bool,
        fields: Vec<(u8, Option<Vec<u8>>)>,
    },
    Message {
        stream: u8,
        end: bool,
        gzip: bool,
        size: u16,
        cut: u16,
        whole: bool,
    },
    Data {
        stream: u8,
        end: bool,
        bytes: Vec<u8>,
    },
    Window {
        stream: Option<u8>,
        power: u8,
    },
    Reset {
        stream: u8,
        code: u8,
    },
    Frame {
        stream: u8,
        kind: u8,
        flags: u8,
        body: Vec<u8>,
    },
}

impl<const IS_CLIENT: bool> Protocol for Grpc<IS_CLIENT> {
    const GRPC: bool = true;

    fn preface(hello: &Hello) -> Vec<u8> {
        // The most streams, the first window, and the longest list of headers.
        let settings = [3, 4, 6].into_iter().zip(hello.limits).flat_map(|(id, power)| {
            [0, id].into_iter().chain((i32::MAX >> (power % 32)).to_be_bytes())
        });
        let settings = frame(0, SETTINGS, 0, &Vec::from_iter(settings));
        let acknowledgement = frame(0, SETTINGS, 1, &[]).repeat(usize::from(hello.features % 2));
        [if IS_CLIENT { MAGIC } else { &[] }, &settings, &acknowledgement].concat()
    }

    fn bytes(&self, opened: &mut u8) -> Vec<u8> {
        let id = |stream: u8| stream % 6 * 2 + 1;
        match *self {
            Grpc::Open { method, end, ref fields } => {
                let path = format!("/{}", NAMES[usize::from(method) % NAMES.len()]);
                let request = [(":method", "POST"), (":scheme", "http"), (":path", &path)];
                let status = [(":status", ["200", "200", "200", "503"][usize::from(method % 4)])];
                let own = if IS_CLIENT { &request[..] } else { &status };
                let own = [own, &[("content-type", "application/grpc"), ("te", "trailers")]];
                *opened += 1;
                headers(*opened * 2 - 1, end, &own.concat(), fields)
            }
            Grpc::Trailers { stream, ok, ref fields } => {
                headers(id(stream), true, &[("grpc-status", "0")][..usize::from(ok)], fields)
            }
            Grpc::Message { stream, end, gzip, size, cut, whole } => {
                let message = message(size, gzip);
                let (first, rest) = message.split_at(message.len().min(cut.into()));
                let pieces =
                    first.chunks(MAX_FRAME).chain(rest.chunks(MAX_FRAME).filter(|_| whole));
                let last = frame(id(stream), DATA, 1, &[]).repeat(end.into());
                pieces.flat_map(|piece| frame(id(stream), DATA, 0, piece)).chain(last).collect()
            }
            Grpc::Data { stream, end, ref bytes } => frame(id(stream), DATA, end.into(), bytes),
            Grpc::Window { stream, power } => {
                frame(stream.map_or(0, id), WINDOW, 0, &(1u32 << (power % 31)).to_be_bytes())
            }
            Grpc::Reset { stream, code } => frame(id(stream), RESET, 0, &[0, 0, 0, code % 16]),
            Grpc::Frame { stream, kind, flags, ref body } => {
                frame(stream % 8, kind % 12, flags, body)
            }
        }
    }

    /// What spanwire sends is encoded by `h2`.
    fn check(_: &[u8]) {}
}

fn frame(stream: u8, kind: u8, flags: u8, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, stream], body].concat()
}

/// Every field is an HPACK literal, with a length that fits one byte.
fn headers(stream: u8, end: bool, own: &[(&str, &str)], more: &[(u8, Option<Vec<u8>>)]) -> Vec<u8> {
    let more = more.iter().map(|(field, value)| {
        let (name, sound) = FIELDS[usize::from(*field) % FIELDS.len()];
        (name, value.as_deref().unwrap_or(sound.as_bytes()))
    });
    let mut block = Vec::new();
    for (name, value) in own.iter().map(|&(name, value)| (name, value.as_bytes())).chain(more) {
        let value = &value[..value.len().min(126)];
        block.extend(
            [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value].concat(),
        );
    }
    frame(stream, HEADERS, END_HEADERS | u8::from(end), &block)
}

fn message(size: u16, gzip: bool) -> Vec<u8> {
    let mut bytes = payload(size.into()).encode_to_vec();
    if gzip {
        let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
        packed.write_all(&bytes).unwrap();
        bytes = packed.finish().unwrap();
    }
    [&[gzip.into()][..], &(bytes.len() as u32).to_be_bytes(), &bytes].concat()
}
