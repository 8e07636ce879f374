//! Spans for tests.

use std::sync::Arc;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use spanwire_trace::log::{Block, Blocks, Entry};
use spanwire_trace::{
    Attributes, Event, Link, Resource, Scope, Span, SpanId, SpanKind, SpanStatus, TraceId, Value,
};

pub(crate) type Random = Xoshiro256PlusPlus;

pub(crate) use crate::repository::MINUTE;

pub(crate) fn id(trace: u128) -> TraceId {
    TraceId::new(trace).unwrap()
}

pub(crate) fn text(text: &str) -> Value {
    Value::Str(text.into())
}

pub(crate) fn attributes<const N: usize>(pairs: [(&str, Value); N]) -> Attributes {
    pairs.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

/// A span from `service@host/name`, its trace's, own and parent's IDs, and its start and end.
pub(crate) fn span(what: &str, [trace, own, parent]: [u64; 3], [start, end]: [u64; 2]) -> Span {
    let (process, name) = what.split_once('/').unwrap();
    let (service, host) = process.split_once('@').unwrap_or((process, "host"));
    let attributes = attributes([("service.name", text(service)), ("host.name", text(host))]);
    Span {
        parent_id: SpanId::new(parent),
        start,
        duration: end - start,
        resource: Arc::new(Resource { attributes, ..Resource::default() }),
        ..Span::new(id(trace.into()), SpanId::new(own).unwrap(), name)
    }
}

pub(crate) fn of_kind(kind: SpanKind, span: Span) -> Span {
    Span { kind, ..span }
}

/// The spans as sorted text, which compares equal whatever their order, and also with NaN.
pub(crate) fn described<'a>(spans: impl IntoIterator<Item = &'a Span>) -> Vec<String> {
    let mut all: Vec<_> = spans.into_iter().map(|span| format!("{span:?}")).collect();
    all.sort();
    all
}

/// A span in which every field is in use.
pub(crate) fn full_span() -> Span {
    let nested =
        Value::Map(attributes([("list", Value::Array(vec![Value::Empty, Value::Int(-1)]))]));
    let all = attributes([
        ("empty", Value::Empty),
        ("yes", Value::Bool(true)),
        ("no", Value::Bool(false)),
        ("least", Value::Int(i64::MIN)),
        ("zero", Value::Float(-0.0)),
        ("nan", Value::Float(f64::NAN)),
        ("twice", text("é\0\u{1b}")),
        ("twice", text("")),
        ("", Value::Bytes(vec![0, 255])),
        ("nested", nested),
    ]);
    let event =
        |time| Event { time, name: "retry".into(), attributes: all.clone(), dropped_attributes: 1 };
    let link = Link {
        trace_id: id(u128::MAX - 1),
        span_id: SpanId::new(7).unwrap(),
        trace_state: "c=d".into(),
        flags: 0x301,
        attributes: all.clone(),
        dropped_attributes: 2,
    };
    Span {
        trace_id: id(u128::MAX),
        kind: SpanKind::Consumer,
        status: SpanStatus::Error("out of stock".into()),
        weight: 2.5,
        attributes: all.clone(),
        events: vec![event(0), event(u64::MAX)],
        links: vec![link.clone(), link],
        dropped_attributes: 3,
        dropped_events: 4,
        dropped_links: u32::MAX,
        trace_state: "a=b".into(),
        flags: u32::MAX,
        resource: Arc::new(Resource {
            attributes: all.clone(),
            dropped_attributes: 5,
            schema_url: "r".into(),
        }),
        scope: Arc::new(Scope {
            name: "library".into(),
            version: "1.2".into(),
            attributes: all.clone(),
            dropped_attributes: 6,
            schema_url: "s".into(),
        }),
        ..span("any/full", [1, u64::MAX, 9], [1_000_001, 3_000_000])
    }
}

/// Traces across a few services and minutes, whose values are few enough to be hit by filters.
pub(crate) fn random_traces(seed: u64, traces: usize) -> Vec<Span> {
    let random = &mut Random::seed_from_u64(seed);
    let mut spans = Vec::new();
    for _ in 0..traces {
        let (trace, first) = (random.random_range(1..u64::MAX), spans.len());
        let start = random.random_range(1..300) * 1_000_000_000;
        let weight = *[1.0, 1.0, 16.0, 1.5, 0.0].choose(random).unwrap();
        for _ in 0..*[1, 2, 2, 5, 9, 9, 9, 60].choose(random).unwrap() {
            let parent = spans[first..].choose(random).map_or(0, |span: &Span| span.span_id.get());
            let [service, host, name] = [3, 2, 4].map(|count| random.random_range(0..count));
            let start = start + random.random_range(0..50) * 100_000_000;
            let times = [start, start + (random.random_range(0..8) << random.random_range(10..30))];
            let ids = [trace, random.random_range(1..u64::MAX), parent];
            let mut span = span(&format!("s{service}@h{host}/op{name}"), ids, times);
            (span.weight, span.kind) = (weight, SpanKind::from_number(random.random_range(1..4)));
            decorate(&mut span, random);
            spans.push(span);
        }
    }
    spans
}

fn decorate(span: &mut Span, random: &mut Random) {
    let attribute = |random: &mut Random| {
        let number = random.random_range(0..6);
        let value = match random.random_range(0..7) {
            0 => Value::Int(number),
            1 => Value::Float(number as f64 / 2.0),
            2 => Value::Bool(number > 2),
            3 => Value::Array(vec![Value::Int(number), text("v1"), Value::Bool(true)]),
            4 => text(&number.to_string()),
            _ => text(&format!("v{number}")),
        };
        ((*["a", "b", "spanwire.n", "tls.established"].choose(random).unwrap()).into(), value)
    };
    span.attributes = (0..random.random_range(0..3)).map(|_| attribute(random)).collect();
    match random.random_range(0..30) {
        0 => span.status = SpanStatus::Error(format!("v{}", random.random_range(0..3))),
        1 => span.status = SpanStatus::Ok,
        2 => Arc::make_mut(&mut span.resource).attributes.push(attribute(random)),
        3 => Arc::make_mut(&mut span.scope).attributes.push(attribute(random)),
        4 => span.attributes.push(("rare".into(), Value::Int(random.random_range(0..6)))),
        5 => {
            let attributes = vec![attribute(random)];
            span.events.push(Event {
                time: span.start,
                name: "v2".into(),
                attributes,
                dropped_attributes: 0,
            });
        }
        _ => {}
    }
}

/// A block as `docs/span-log.md` specifies it: a client span, and under it a failed server span
/// with notes of every kind. Without its `whole` payload it is malformed.
pub(crate) fn log_block(version: u32, trace: u8, whole: bool) -> Block {
    let sized = |bytes: &[u8]| [&[bytes.len() as u8], bytes].concat();
    let note = |key: u8, value: &str| [&[4, key][..], &sized(value.as_bytes())].concat();
    let notes = [
        &note(1, "us")[..],
        &[1, 2, 1, 2, 3, 9, 3, 3],
        &1.5f64.to_le_bytes(),
        &[5, 7, 2, b'h', b'i', 6],
        &[3; 25],
        &[7, 2, b'n', b'o', 8, 3, b'a', b'=', b'b', 9],
        &[1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0],
    ];
    let keys = ["service.name", "region", "cached", "items"].map(|key| sized(key.as_bytes()));
    let shape = |kind| [vec![kind], sized(b"shop.Cart/Add"), sized(&note(1, "eu"))].concat();
    let mut payload = [
        &[0; 40][..],
        &[4],
        &keys.concat(),
        &sized(&note(0, "cart")),
        &[2],
        &shape(3),
        &shape(2),
        &[0b1100, 0],
        &[trace; 16],
        &[1; 8],
        &[100, 90, 1],
        &4f32.to_le_bytes(),
        &[10, 20, 0b111_1011, 1, trace],
        &[2; 8],
        &[1; 8],
        &[4, 80, 10, 20, 14, 5],
        &sized(&notes.concat()),
    ]
    .concat();
    payload.truncate(payload.len() - usize::from(!whole));
    let fields = [version, payload.len() as u32, 2, crc32fast::hash(&payload)];
    let envelope = [b"\xffSPN", fields.map(u32::to_le_bytes).as_flattened()].concat();
    let bytes = [&envelope[..], &crc32fast::hash(&envelope).to_le_bytes(), &payload].concat();
    let Some(Ok(Entry::Block(block))) = Blocks::new(&bytes[..]).next() else { panic!("no block") };
    block
}
