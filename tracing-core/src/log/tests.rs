//! Tests of the format as a whole: encoding, decoding and reading.

use std::borrow::Cow;

use rand::rngs::SmallRng;
use rand::{Rng, RngExt, SeedableRng};

use super::format::{ENVELOPE_LEN, Envelope, MAX_OWN_PAYLOAD, VERSION};
use super::*;
use crate::clock::Ticks;
use crate::notes::Notes;
use crate::record::{CallRecord, Record, Shape};
use crate::scalar::Scalar;
use crate::timeline::{Anchor, Rate, Timeline};
use crate::transport::{STATUS_NAMES, SharedAttributes};
use crate::{Span, SpanId, SpanKind, SpanStatus, TraceId, Value, keys};

/// A number whose length in bits is evenly spread.
fn number(rng: &mut SmallRng) -> u64 {
    rng.next_u64() >> rng.random_range(1..64)
}

/// Adds a random span to `builder`, and returns what should be read back.
fn push_random(builder: &mut BlockBuilder, rng: &mut SmallRng) -> Span {
    let name = Cow::Borrowed(["", "a.B/C", "é"][rng.random_range(0..3)]);
    // Few traces, some of which end in the same byte.
    let trace = [rng.random_range(1..4), rng.random_range(0..4) << 7];
    let trace_id = TraceId::new(u128::from(trace[0]) << 64 | u128::from(trace[1])).unwrap();
    let mut span = Span::new(trace_id, SpanId::new(rng.next_u64()).unwrap(), &*name);
    span.parent_id = SpanId::new(number(rng));
    span.kind = SpanKind::from_number(rng.random_range(1..4));
    (span.start, span.duration) = (number(rng), number(rng));
    (span.flags, span.weight) = [(3, 1.0), (3, 1.0), (1, 2.5), (0, 0.0)][rng.random_range(0..4)];

    let mut expect = |key: &str, value| span.attributes.push((key.into(), value));
    let (mut call, mut shared) = (None, SharedAttributes::default());
    if span.kind != SpanKind::Internal {
        let [request_bytes, response_bytes, wait_ns] = [(); 3].map(|()| number(rng));
        let (code, port) = (rng.random_range(0..17), rng.random_range(0..3));
        call = Some(CallRecord { code, request_bytes, response_bytes, wait_ns });
        expect(keys::RPC_METHOD, Value::Str(span.name.clone()));
        expect(keys::RPC_STATUS, Value::Str(STATUS_NAMES[usize::from(code)].into()));
        expect(keys::REQUEST_SIZE, Value::Int(request_bytes as i64));
        expect(keys::RESPONSE_SIZE, Value::Int(response_bytes as i64));
        if span.kind == SpanKind::Server {
            expect(keys::WAIT, Value::Int(wait_ns as i64));
        }
        shared = shared.with(keys::PEER_PORT, port);
        expect(keys::PEER_PORT, Value::Int(port));
    }
    let mut notes = Notes::default();
    if rng.random() {
        let (key, value) = (rng.random_range(0..200).to_string(), !number(rng) as i64);
        notes.set(&key, Scalar::Int(value));
        expect(&key, Value::Int(value));
        notes.fail(&key);
        span.status = SpanStatus::Error(key);
    }

    let record = Record {
        trace,
        span: span.span_id.get(),
        parent: span.parent_id.map_or(0, SpanId::get),
        start: Ticks(span.start),
        end: Ticks(span.end()),
        weight: span.weight,
        flags: span.flags as u8,
        call,
    };
    let mut packed = Vec::new();
    Shape { kind: span.kind, name: &name, shared: &shared }.pack(&mut packed);
    let shape = builder.shape(&packed);
    let timeline = Timeline::new(Anchor { ticks: 0, monotonic: 0, wall: 0 }, Rate::NANOSECOND);
    builder.push(&record, shape, notes.finish(""), &timeline);
    span
}

fn random_block(seed: u64) -> Vec<u8> {
    let (mut builder, mut rng) = (BlockBuilder::new(), SmallRng::seed_from_u64(seed));
    (0..4).for_each(|_| drop(push_random(&mut builder, &mut rng)));
    builder.finish(Counts::default()).to_vec()
}

fn sealed(version: u32, spans: u32, payload: &[u8]) -> Vec<u8> {
    let (payload_len, payload_crc) = (payload.len() as u32, crc32fast::hash(payload));
    [&Envelope { version, payload_len, spans, payload_crc }.to_bytes(), payload].concat()
}

fn only_block(bytes: &[u8]) -> Block {
    match &Blocks::new(bytes).map(Result::unwrap).collect::<Vec<_>>()[..] {
        [Entry::Block(block)] => block.clone(),
        other => panic!("{other:?}"),
    }
}

/// Each entry as what it is and its length, after checking that entries leave no gaps.
fn read(bytes: &[u8], live: bool) -> Vec<(&'static str, usize)> {
    let mut blocks = Blocks::resume(bytes, 0, live);
    let mut end = 0;
    let entries = blocks.by_ref().map(|entry| {
        let (what, offset, len) = match entry.unwrap() {
            Entry::Block(block) => ("block", block.offset(), block.bytes().len()),
            Entry::Damaged(Damage { offset, len, torn }) => {
                (if torn { "torn" } else { "corrupt" }, offset, len as usize)
            }
        };
        assert_eq!(offset, end);
        end += len as u64;
        (what, len)
    });
    let entries = entries.collect();
    assert_eq!(blocks.offset(), end);
    entries
}

#[test]
fn spans_are_read_back_exactly_from_each_block_alone() {
    let (mut builder, mut rng) = (BlockBuilder::new(), SmallRng::seed_from_u64(1));
    for written in 0..30 {
        let count = rng.random_range(1..400);
        let mut spans: Vec<_> = (0..count).map(|_| push_random(&mut builder, &mut rng)).collect();
        let block = only_block(builder.finish(Counts { written, dropped: 7 }));
        let decoded = block.spans().unwrap();
        for span in &mut spans {
            (span.resource, span.scope) = (decoded[0].resource.clone(), decoded[0].scope.clone());
        }
        assert_eq!((block.span_count(), &decoded), (count, &spans));

        let summary = block.summary().unwrap();
        assert_eq!((summary.spans_before, summary.dropped_before), (written, 7));
        assert_eq!(Some(summary.start), spans.iter().map(|span| span.start).min());
        assert_eq!(Some(summary.end), spans.iter().map(Span::end).max());

        let wanted = spans[0].trace_id;
        spans.retain(|span| span.trace_id == wanted);
        assert_eq!(block.spans_where(|trace| trace == wanted).unwrap(), spans);
    }
}

#[test]
fn excerpts_hold_the_chosen_spans_as_they_were_but_for_their_weights() {
    let mut rng = SmallRng::seed_from_u64(3);
    let (mut excerpts, mut expected) = (Excerpts::default(), Vec::new());
    for seed in 0..1500 {
        let block = only_block(&random_block(seed));
        let choose = |_| [None, Some(0.0), Some(100.0)][rng.random_range(0..3)];
        let weights: Vec<_> = (0..block.span_count()).map(choose).collect();
        excerpts.add(&block, &weights).unwrap();
        let spans = block.spans().unwrap().into_iter().zip(weights);
        expected.extend(spans.filter_map(|(span, weight)| Some(Span { weight: weight?, ..span })));
    }
    let blocks = excerpts.finish();
    assert!((2..20).contains(&blocks.len()), "{}", blocks.len());
    let read = blocks.iter().flat_map(|block| only_block(block.bytes()).spans().unwrap());
    assert!(read.eq(expected));
}

#[test]
fn any_corrupt_byte_costs_its_block_and_no_other() {
    let [a, b, c] = [1, 2, 3].map(random_block);
    for at in 0..b.len() {
        let mut log = [&a[..], &b, &c].concat();
        log[a.len() + at] ^= 1 << (at % 8);
        let expected = [("block", a.len()), ("corrupt", b.len()), ("block", c.len())];
        assert_eq!([read(&log, false), read(&log, true)], [expected; 2], "byte {at}");
    }
}

#[test]
fn a_partial_last_block_is_awaited_while_its_writer_lives_and_is_torn_afterwards() {
    let [a, b] = [1, 2].map(random_block);
    for len in 1..b.len() {
        let log = [&a, &b[..len]].concat();
        assert_eq!(read(&log, true), [("block", a.len())]);
        assert_eq!(read(&log, false), [("block", a.len()), ("torn", len)]);
    }
}

#[test]
fn a_block_that_follows_a_torn_one_is_read() {
    let [a, b] = [1, 2].map(random_block);
    for len in 1..a.len() {
        let entries = read(&[&a[..len], &b].concat(), false);
        assert_eq!((entries[0].1, &entries[1..]), (len, &[("block", b.len())][..]));
    }
}

#[test]
fn a_long_stretch_of_junk_is_one_piece_of_damage() {
    let block = random_block(1);
    for junk in [&[0; 4], b"\xffSPN"].map(|junk| junk.repeat(10_000)) {
        let log = [&junk[..], &block].concat();
        assert_eq!(read(&log, false), [("corrupt", 40_000), ("block", block.len())]);
    }
}

#[test]
fn an_envelope_that_claims_a_huge_payload_is_corrupt() {
    let huge = Envelope { version: VERSION, payload_len: u32::MAX, spans: 1, payload_crc: 0 };
    assert_eq!(read(&huge.to_bytes(), true), [("corrupt", ENVELOPE_LEN)]);
}

#[test]
fn a_block_of_a_newer_version_is_kept_whole_and_reported() {
    let bytes = sealed(VERSION + 1, 9, b"anything");
    let block = only_block(&bytes);
    assert_eq!((block.bytes(), block.span_count()), (&bytes[..], 9));
    assert_eq!(
        block.spans().unwrap_err().to_string(),
        "span block has format 2, and this release reads format 1; upgrade to read it"
    );
}

#[test]
fn a_malformed_payload_with_right_checksums_is_an_error() {
    let payload = random_block(1).split_off(ENVELOPE_LEN);
    let decode = |spans, payload: &[u8]| only_block(&sealed(VERSION, spans, payload)).spans();
    for len in 0..payload.len() {
        assert_eq!(decode(4, &payload[..len]), Err(DecodeError::Malformed));
    }
    for count in [3, 5, u32::MAX] {
        assert_eq!(decode(count, &payload), Err(DecodeError::Malformed));
    }
    let mut rng = SmallRng::seed_from_u64(2);
    for _ in 0..5000 {
        let mut mutated = payload.clone();
        for _ in 0..rng.random_range(1..4) {
            mutated[rng.random_range(0..payload.len())] = rng.random();
        }
        let count = decode(4, &mutated).map(|spans| spans.len());
        std::assert_matches!(count, Ok(4) | Err(DecodeError::Malformed));
    }
}

#[test]
fn a_payload_over_this_versions_limit_is_not_decoded() {
    let (mut builder, mut rng) = (BlockBuilder::new(), SmallRng::seed_from_u64(3));
    while !builder.is_full(MAX_OWN_PAYLOAD) {
        push_random(&mut builder, &mut rng);
    }
    let block = only_block(builder.finish(Counts::default()));
    assert!(block.span_count() < super::format::MAX_SPANS);
    assert_eq!(block.spans(), Err(DecodeError::Malformed));
}

#[test]
fn a_block_that_would_expand_past_what_a_writer_makes_is_not_decoded() {
    use super::format::{Output, has};
    use crate::notes::tag;

    let decodes = |key: usize, name: usize, shared_text: usize, attributes: usize| {
        let mut shared = vec![tag::STR, 0];
        shared.sized(&vec![b'v'; shared_text]);
        // A summary, and then two keys.
        let mut payload = [&[0; 40][..], &[2, 1, b'k']].concat();
        payload.sized(&vec![b'l'; key]);
        // An empty resource, and one shape.
        payload.extend([0, 1, SpanKind::Internal as u8]);
        payload.sized(&vec![b'n'; name]);
        payload.sized(&shared);
        payload.extend([&[has::NOTES, 0][..], &[1; 24], &[0, 0]].concat());
        payload.sized(&[tag::BOOL, 1, 1].repeat(attributes));
        only_block(&sealed(VERSION, 1, &payload)).spans().is_ok()
    };
    assert!(decodes(255, 255, 2047, 255));
    assert!(!decodes(256, 255, 2047, 255));
    assert!(!decodes(255, 256, 2047, 255));
    assert!(!decodes(255, 255, 2048, 255));
    assert!(!decodes(255, 255, 2047, 256));
}

#[test]
fn a_shared_attribute_that_a_reader_would_refuse_is_left_out() {
    let shared = SharedAttributes::default().with("a", "x".repeat(1500));
    assert_eq!(shared.clone().with("b", "x".repeat(1500)).bytes(), shared.bytes());
    assert_ne!(shared.clone().with("b", "x".repeat(500)).bytes(), shared.bytes());
}
