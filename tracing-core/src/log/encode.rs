//! Encodes spans into a block.

use foldhash::HashMap;

use super::format::{ENVELOPE_LEN, Envelope, MAX_SPANS, Output, VERSION, has};
use crate::clock::Ticks;
use crate::notes::{self, tag};
use crate::record::{Record, Shape};
use crate::resource::PROCESS;
use crate::timeline::Timeline;

/// What became of the process's earlier spans.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Counts {
    pub(crate) written: u64,
    pub(crate) dropped: u64,
}

/// Builds one block after another, reusing its memory.
pub(crate) struct BlockBuilder {
    pub(super) keys: Table,
    shapes: Table,
    spans: Vec<u8>,
    state: State,
    scratch: Vec<u8>,
    block: Vec<u8>,
}

/// What the spans so far mean for the encoding of the next.
struct State {
    count: u32,
    earliest: u64,
    latest: u64,
    start: u64,
    flags: u8,
    weight: f32,
    traces: [[u64; 2]; 256],
}

impl State {
    const EMPTY: State = State {
        count: 0,
        earliest: u64::MAX,
        latest: 0,
        start: 0,
        flags: 0,
        weight: 0.0,
        traces: [[0; 2]; 256],
    };
}

impl BlockBuilder {
    pub(crate) fn new() -> BlockBuilder {
        BlockBuilder {
            keys: Table::default(),
            shapes: Table::default(),
            spans: Vec::new(),
            state: State::EMPTY,
            scratch: Vec::new(),
            block: Vec::new(),
        }
    }

    pub(crate) fn span_count(&self) -> u32 {
        self.state.count
    }

    #[inline]
    pub(crate) fn is_full(&self, size: usize) -> bool {
        self.state.count >= MAX_SPANS
            || self.spans.len() + self.shapes.encoded.len() + self.keys.encoded.len() >= size
    }

    /// The index in this block of a packed [`Shape`]. There are never more shapes than spans.
    pub(crate) fn shape(&mut self, packed: &[u8]) -> u16 {
        self.shapes.index(packed, |out| {
            let (kind, name, attributes) = Shape::unpack(packed);
            out.push(kind);
            out.sized(name);
            out.sized(encode_notes(attributes, &mut self.keys, &mut self.scratch, |_| 0));
        }) as u16
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, record: &Record, shape: u16, notes: &[u8], timeline: &Timeline) {
        let start = timeline.wall(record.start);
        let duration = timeline.wall(record.end).saturating_sub(start);
        self.push_fields(record, shape, (start, duration), !notes.is_empty());
        if !notes.is_empty() {
            let offset = |at| timeline.wall(at).saturating_sub(start);
            self.spans.sized(encode_notes(notes, &mut self.keys, &mut self.scratch, offset));
        }
    }

    /// Adds a span whose shape, start, duration and notes are as a block stores them.
    pub(super) fn push_encoded(
        &mut self,
        record: &Record,
        shape: &[u8],
        times: (u64, u64),
        notes: &[u8],
    ) {
        let shape = self.shapes.index(shape, |out| out.put(shape)) as u16;
        self.push_fields(record, shape, times, !notes.is_empty());
        if !notes.is_empty() {
            self.spans.sized(notes);
        }
    }

    #[inline(always)]
    fn push_fields(&mut self, record: &Record, shape: u16, times: (u64, u64), has_notes: bool) {
        let (state, (start, duration)) = (&mut self.state, times);
        let at = self.spans.len();
        self.spans.extend_from_slice(&[0; Fields::MAX]);
        let mut out = Fields { bytes: &mut self.spans[at..], len: 1 };
        let mut head = 0;

        out.varint(shape.into());
        let [high, low] = record.trace;
        let known = &mut state.traces[usize::from(low as u8)];
        if known[1] == low && known[0] == high {
            head |= has::KNOWN_TRACE;
            out.put(&[low as u8]);
        } else {
            *known = [high, low];
            out.put(&high.to_be_bytes());
            out.put(&low.to_be_bytes());
        }
        out.put(&record.span.to_be_bytes());
        if record.parent != 0 {
            head |= has::PARENT;
            out.put(&record.parent.to_be_bytes());
        }
        out.signed(start.wrapping_sub(state.start) as i64);
        out.varint(duration);
        if (record.flags, record.weight) != (state.flags, state.weight) {
            head |= has::SAMPLING;
            (state.flags, state.weight) = (record.flags, record.weight);
            out.put(&[record.flags]);
            out.put(&record.weight.to_le_bytes());
        }
        if let Some(call) = &record.call {
            head |= has::CALL;
            out.varint(call.request_bytes);
            out.varint(call.response_bytes);
            if call.code != 0 {
                head |= has::CODE;
                out.put(&[call.code]);
            }
            if call.wait_ns != 0 {
                head |= has::WAIT;
                out.varint(call.wait_ns);
            }
        }
        out.bytes[0] = if has_notes { head | has::NOTES } else { head };
        let len = at + out.len;
        self.spans.truncate(len);

        state.count += 1;
        state.start = start;
        state.earliest = state.earliest.min(start);
        state.latest = state.latest.max(start.saturating_add(duration));
    }

    /// Returns the block, and starts an empty one.
    pub(crate) fn finish(&mut self, counts: Counts) -> &[u8] {
        let mut resource = std::mem::take(&mut self.scratch);
        encode_notes(&PROCESS.resource, &mut self.keys, &mut resource, |_| 0);
        self.finish_as(PROCESS.writer, &resource, counts);
        self.scratch = resource;
        &self.block
    }

    /// As [`finish`](Self::finish), for any process. Its resource is encoded with these keys.
    pub(super) fn finish_as(&mut self, writer: u64, resource: &[u8], counts: Counts) -> &[u8] {
        let State { count, earliest, latest, .. } = self.state;
        let block = &mut self.block;
        block.clear();
        block.resize(ENVELOPE_LEN, 0);
        for number in [writer, counts.written, counts.dropped, earliest, latest] {
            block.put(&number.to_le_bytes());
        }
        self.keys.move_to(block);
        block.sized(resource);
        self.shapes.move_to(block);
        block.append(&mut self.spans);
        self.state = State::EMPTY;

        let (envelope, payload) = block.split_at_mut(ENVELOPE_LEN);
        let (payload_len, payload_crc) = (payload.len() as u32, crc32fast::hash(payload));
        let filled = Envelope { version: VERSION, payload_len, spans: count, payload_crc };
        envelope.copy_from_slice(&filled.to_bytes());
        block
    }
}

/// Room for the fields of one span, so that writing each needs no check for growth.
struct Fields<'a> {
    bytes: &'a mut [u8],
    len: usize,
}

impl Fields<'_> {
    /// Head, shape, three IDs, flags and weight, code, and five numbers of up to ten bytes.
    const MAX: usize = 1 + 3 + 32 + 5 + 1 + 50;
}

impl Output for Fields<'_> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.bytes[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }
}

/// Things that a block stores once and refers to by index.
#[derive(Default)]
pub(super) struct Table {
    indexes: HashMap<Box<[u8]>, u64>,
    encoded: Vec<u8>,
}

impl Table {
    pub(super) fn index(&mut self, item: &[u8], encode: impl FnOnce(&mut Vec<u8>)) -> u64 {
        if let Some(&index) = self.indexes.get(item) {
            return index;
        }
        let index = self.indexes.len() as u64;
        self.indexes.insert(item.into(), index);
        encode(&mut self.encoded);
        index
    }

    pub(super) fn move_to(&mut self, block: &mut Vec<u8>) {
        block.varint(self.indexes.len() as u64);
        block.append(&mut self.encoded);
        self.indexes.clear();
    }
}

/// Encodes `notes` in `out`. `offset` gives an event's time from the start of its span.
fn encode_notes<'a>(
    notes: &[u8],
    keys: &mut Table,
    out: &'a mut Vec<u8>,
    offset: impl Fn(Ticks) -> u64,
) -> &'a [u8] {
    let word = |bytes: &[u8]| bytes.first_chunk().copied().map_or(0, u64::from_le_bytes);
    out.clear();
    for note in notes::iter(notes) {
        out.push(note.tag);
        match note.tag {
            ..=tag::STR => out.varint(keys.index(note.key, |table| table.sized(note.key))),
            tag::EVENT => out.varint(offset(Ticks(word(note.key)))),
            _ => {}
        }
        match note.tag {
            tag::INT => out.signed(word(note.value) as i64),
            tag::STR | tag::EVENT | tag::ERROR | tag::TRACE_STATE => out.sized(note.value),
            _ => out.put(note.value),
        }
    }
    out
}
