//! A span as a row of `spans`, and back.

use std::sync::Arc;

use spanwire_trace::{Event, Link, Span, SpanId, SpanStatus, TraceId, Value, keys};
use xxhash_rust::xxh3::xxh3_64;

use super::attributes::{self, Flattened};
use super::cluster::lot;
use super::sql::{Fields, second};
use crate::codec::{Damaged, Decoded, Put, Take};
use crate::repository::short_service;

/// The columns of a [`Key`].
pub(super) const KEY: &str = "time, lot, trace_id, start, span_id, fingerprint";
/// The columns that [`take`] reads.
pub(super) const COLUMNS: &str =
    "trace_id, start, span_id, parent_id, duration, name, kind, status,
    message, weight, origin, attributes.key, attributes.type, attributes.value, events.name,
    events.time, rest";

/// What orders the table, and tells a span from every other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    pub(super) time: u32,
    pub(super) lot: u32,
    pub(super) trace: TraceId,
    pub(super) start: u64,
    span: [u8; 8],
    /// A hash of the row without its `tracestate`. It only has to tell apart spans that agree in all
    /// the above.
    pub(super) fingerprint: u32,
}

impl Key {
    pub(super) fn take(row: &mut &[u8]) -> Decoded<Key> {
        let (time, lot, trace, start) = (row.u32()?, row.u32()?, row.trace_id()?, row.u64()?);
        Ok(Key { time, lot, trace, start, span: row.array()?, fingerprint: row.u32()? })
    }
}

/// Writes rows, and keeps its buffers between them.
#[derive(Default)]
pub(super) struct Encoder {
    attributes: Flattened,
    rest: Vec<u8>,
}

impl Encoder {
    /// Appends every column after `arrived`.
    pub(super) fn put(&mut self, row: &mut Vec<u8>, span: &Span, origin: u64) -> Key {
        let (first, time, lot) = (row.len(), second(span.start), lot(span.trace_id));
        row.extend(time.to_le_bytes());
        row.extend(lot.to_le_bytes());
        row.extend(span.trace_id.to_bytes());
        row.extend(span.start.to_le_bytes());
        row.extend(span.span_id.to_bytes());
        row.extend(span.parent_id.map_or([0; 8], SpanId::to_bytes));
        row.extend(span.duration.to_le_bytes());
        row.sized(short_service(span.service()).as_bytes());
        row.sized(span.name.as_bytes());
        let (status, message) = match &span.status {
            SpanStatus::Unset => (0, ""),
            SpanStatus::Ok => (1, ""),
            SpanStatus::Error(message) => (2, &**message),
        };
        row.extend([span.kind as u8, status]);
        row.sized(message.as_bytes());
        row.extend(span.weight.to_le_bytes());
        row.extend(origin.to_le_bytes());
        let encrypted = span.attributes.iter().find_map(|(key, value)| match value {
            Value::Bool(flag) if **key == *keys::ENCRYPTED => Some(1 + u8::from(*flag)),
            _ => None,
        });
        row.push(encrypted.unwrap_or(0));

        self.attributes.add(&span.attributes);
        span.events.iter().for_each(|event| self.attributes.add(&event.attributes));
        span.links.iter().for_each(|link| self.attributes.add(&link.attributes));
        self.attributes.finish(row);
        row.count(span.events.len());
        span.events.iter().for_each(|event| row.sized(event.name.as_bytes()));
        row.count(span.events.len());
        span.events.iter().for_each(|event| row.extend(event.time.to_le_bytes()));
        self.rest.clear();
        put_rest(&mut self.rest, span, "");
        let before_rest = row.len();
        row.sized(&self.rest);
        let fingerprint = xxh3_64(&row[first..]) as u32;
        if !span.trace_state.is_empty() {
            self.rest.clear();
            put_rest(&mut self.rest, span, &span.trace_state);
            row.truncate(before_rest);
            row.sized(&self.rest);
        }
        row.extend(fingerprint.to_le_bytes());
        let (trace, start) = (span.trace_id, span.start);
        Key { time, lot, trace, start, span: span.span_id.to_bytes(), fingerprint }
    }
}

/// What no filter looks at, and how many of the attributes belong to each event and link.
fn put_rest(out: &mut Vec<u8>, span: &Span, trace_state: &str) {
    for number in [span.flags, span.dropped_attributes, span.dropped_events, span.dropped_links] {
        out.number(number.into());
    }
    out.sized(trace_state.as_bytes());
    out.count(span.links.len());
    for link in span.links.iter().rev() {
        out.extend(link.trace_id.to_bytes());
        out.extend(link.span_id.to_bytes());
        out.sized(link.trace_state.as_bytes());
        out.number(link.flags.into());
        out.count(link.attributes.len());
        out.number(link.dropped_attributes.into());
    }
    for event in span.events.iter().rev() {
        out.count(event.attributes.len());
        out.number(event.dropped_attributes.into());
    }
}

/// A span that lacks its resource and scope, and the ID of its origin.
pub(super) fn take(row: &mut &[u8]) -> Decoded<(Span, u64)> {
    let (trace, start, id, parent) = (row.trace_id()?, row.u64()?, span_id(row)?, row.array()?);
    let (duration, mut span) = (row.u64()?, Span::new(trace, id, row.text()?));
    (span.start, span.duration) = (start, duration);
    (span.parent_id, span.kind) = (SpanId::from_bytes(parent), row.kind()?);
    span.status = match (row.u8()?, row.text()?) {
        (0, _) => SpanStatus::Unset,
        (1, _) => SpanStatus::Ok,
        (_, message) => SpanStatus::Error(message.into()),
    };
    span.weight = row.f32()?;
    let origin = row.u64()?;
    span.attributes = attributes::take(row)?;
    let names = row.list(|row| row.text().map(Arc::from))?;
    let event = |(name, time)| Event { time, name, attributes: Vec::new(), dropped_attributes: 0 };
    span.events = names.into_iter().zip(row.list(Fields::u64)?).map(event).collect();
    take_rest(&mut row.sized()?, &mut span)?;
    Ok((span, origin))
}

/// Links and events come last first, and take their attributes off the end of the span's.
fn take_rest(rest: &mut &[u8], span: &mut Span) -> Decoded<()> {
    (span.flags, span.dropped_attributes) = (rest.int()?, rest.int()?);
    (span.dropped_events, span.dropped_links) = (rest.int()?, rest.int()?);
    span.trace_state = rest.string()?;
    let all = &mut span.attributes;
    let mut last = |count| Ok(all.split_off(all.len().checked_sub(count).ok_or(Damaged)?));
    span.links = rest.list(|rest| {
        Ok(Link {
            trace_id: rest.trace_id()?,
            span_id: span_id(rest)?,
            trace_state: rest.string()?,
            flags: rest.int()?,
            attributes: last(rest.int()?)?,
            dropped_attributes: rest.int()?,
        })
    })?;
    span.links.reverse();
    for event in span.events.iter_mut().rev() {
        (event.attributes, event.dropped_attributes) = (last(rest.int()?)?, rest.int()?);
    }
    Ok(())
}

fn span_id(row: &mut &[u8]) -> Decoded<SpanId> {
    SpanId::from_bytes(row.array()?).ok_or(Damaged)
}
