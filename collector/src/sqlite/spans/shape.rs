//! What similar spans have in common, as a list of steps that rebuild one from its values.

use std::sync::Arc;

use foldhash::HashMap;
use spanwire_trace::{Event, Link, Span, SpanId, SpanKind, SpanStatus, TraceId, Value, keys};
use xxhash_rust::xxh3::xxh3_64;

use super::Spans;
use super::origin::{blank_span, take_value};
use crate::filter::Field;
use crate::sqlite::codec::{Damaged, Decoded, Take};

/// A shape's bytes are its kind, flags and name, and then steps that each start with one of these.
pub(super) mod tag {
    /// An attribute, of the last event or link if there was one. Its key follows.
    pub(in super::super) const FALSE: u8 = 0;
    pub(in super::super) const TRUE: u8 = 1;
    pub(in super::super) const INT: u8 = 2;
    pub(in super::super) const FLOAT: u8 = 3;
    pub(in super::super) const TEXT: u8 = 4;
    pub(in super::super) const NESTED: u8 = 5;
    /// Its dropped attributes follow. Its values are its time in the span and its name.
    pub(in super::super) const EVENT: u8 = 6;
    /// Its flags and dropped attributes follow. Its values are its IDs, in three, and its state.
    pub(in super::super) const LINK: u8 = 7;
    pub(in super::super) const OK: u8 = 8;
    /// Its value is the message.
    pub(in super::super) const ERROR: u8 = 9;
    pub(in super::super) const TRACE_STATE: u8 = 10;
    /// The span's dropped attributes, events and links follow.
    pub(in super::super) const DROPPED: u8 = 11;
}

pub(in crate::sqlite) struct Shape {
    pub(super) bytes: Box<[u8]>,
    /// Its name, kind, status, flags and dropped counts, in a span with nothing else.
    pub(in crate::sqlite) bare: Span,
    /// Its boolean attributes, which need no slot.
    pub(in crate::sqlite) flags: Vec<(Arc<str>, bool)>,
    pub(in crate::sqlite) slots: Box<[Arc<Slot>]>,
    /// Where its steps start among its bytes, and how many of the first are attributes.
    first_step: usize,
    own_attributes: usize,
    /// Which of its bytes says that it has a `tracestate`, and that one's slot.
    pub(super) trace_state: Option<(usize, usize)>,
}

/// The place of one value in a shape.
pub(in crate::sqlite) struct Slot {
    pub(in crate::sqlite) kind: SlotType,
    /// What a filter calls it, if anything.
    pub(in crate::sqlite) field: Option<Field>,
    /// The hash of an attribute's key, or else a number for its part in the span.
    pub(in crate::sqlite) key_hash: u64,
    key: Arc<str>,
}

impl Slot {
    /// The `key_hash` of an attribute with this key.
    pub(in crate::sqlite) fn hash(key: &str) -> u64 {
        xxh3_64(key.as_bytes())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::sqlite) enum SlotType {
    Int,
    /// A float, or part of an ID.
    Bits,
    /// The number of a text.
    Text,
    /// The number of a text that encodes any other value.
    Nested,
}

impl SlotType {
    #[inline]
    pub(in crate::sqlite) fn is_text(self) -> bool {
        matches!(self, SlotType::Text | SlotType::Nested)
    }
}

/// What shapes share. Optional attributes and lists of events make thousands from a few slots.
pub(super) struct Vocabulary {
    /// By the bytes of their step.
    attributes: HashMap<Box<[u8]>, Arc<Slot>>,
    event: [Arc<Slot>; 2],
    link: [Arc<Slot>; 4],
    error: Arc<Slot>,
    trace_state: Arc<Slot>,
    blank: Span,
    /// The slots of the shape being read.
    slots: Vec<Arc<Slot>>,
}

impl Default for Vocabulary {
    fn default() -> Self {
        use SlotType::{Bits, Int, Text};
        let slot = |tag: u8, kind, field| {
            let key_hash = u64::from(tag) * 4 + kind as u64;
            Arc::new(Slot { kind, field, key_hash, key: Arc::default() })
        };
        Vocabulary {
            attributes: HashMap::default(),
            event: [slot(tag::EVENT, Int, None), slot(tag::EVENT, Text, Some(Field::Event))],
            link: [Bits, Bits, Bits, Text].map(|kind| slot(tag::LINK, kind, None)),
            error: slot(tag::ERROR, Text, Some(Field::Message)),
            trace_state: slot(tag::TRACE_STATE, Text, None),
            blank: blank_span(),
            slots: Vec::new(),
        }
    }
}

impl Vocabulary {
    /// The slot for an attribute's step. A boolean's serves only for its key.
    fn attribute(&mut self, step: &[u8]) -> Decoded<Arc<Slot>> {
        if let Some(slot) = self.attributes.get(step) {
            return Ok(slot.clone());
        }
        let input = &mut &*step;
        let kind = match input.int()? {
            tag::FLOAT => SlotType::Bits,
            tag::TEXT => SlotType::Text,
            tag::NESTED => SlotType::Nested,
            _ => SlotType::Int,
        };
        let key = input.text()?;
        let (field, key_hash) = (Some(Field::Attribute(key.into())), Slot::hash(key));
        let slot = Arc::new(Slot { kind, field, key_hash, key: key.into() });
        self.attributes.insert(step.into(), slot.clone());
        Ok(slot)
    }
}

enum Step {
    /// With its tag.
    Attribute(u8),
    Event {
        dropped: u32,
    },
    Link {
        flags: u32,
        dropped: u32,
    },
    Ok,
    Error,
    TraceState,
    Dropped([u32; 3]),
}

impl Step {
    #[inline]
    fn read(input: &mut &[u8]) -> Decoded<Step> {
        Ok(match input.array()? {
            [tag @ tag::FALSE..=tag::NESTED] => input.sized().map(|_| Step::Attribute(tag))?,
            [tag::EVENT] => Step::Event { dropped: input.int()? },
            [tag::LINK] => Step::Link { flags: input.int()?, dropped: input.int()? },
            [tag::OK] => Step::Ok,
            [tag::ERROR] => Step::Error,
            [tag::TRACE_STATE] => Step::TraceState,
            [tag::DROPPED] => Step::Dropped([input.int()?, input.int()?, input.int()?]),
            _ => return Err(Damaged),
        })
    }
}

impl Shape {
    pub(super) fn decode(bytes: &[u8], vocabulary: &mut Vocabulary) -> Decoded<Shape> {
        let input = &mut &*bytes;
        let (kind, flags) = (SpanKind::from_number(input.int()?), input.int()?);
        let mut shape = Shape {
            bytes: bytes.into(),
            bare: Span { kind, flags, name: input.text()?.into(), ..vocabulary.blank.clone() },
            flags: Vec::new(),
            slots: Box::default(),
            first_step: bytes.len() - input.len(),
            own_attributes: 0,
            trace_state: None,
        };
        let (mut slots, mut is_own) = (std::mem::take(&mut vocabulary.slots), true);
        while let rest @ [_, ..] = *input {
            let step = Step::read(input)?;
            is_own &= matches!(step, Step::Attribute(_));
            shape.own_attributes += usize::from(is_own);
            match step {
                Step::Attribute(tag) => {
                    let slot = vocabulary.attribute(&rest[..rest.len() - input.len()])?;
                    match tag {
                        tag::FALSE | tag::TRUE => {
                            shape.flags.push((slot.key.clone(), tag == tag::TRUE))
                        }
                        _ => slots.push(slot),
                    }
                }
                Step::Event { .. } => slots.extend_from_slice(&vocabulary.event),
                Step::Link { .. } => slots.extend_from_slice(&vocabulary.link),
                Step::Ok => shape.bare.status = SpanStatus::Ok,
                Step::Error => {
                    slots.push(vocabulary.error.clone());
                    shape.bare.status = SpanStatus::Error(String::new());
                }
                Step::TraceState => {
                    shape.trace_state = Some((bytes.len() - rest.len(), slots.len()));
                    slots.push(vocabulary.trace_state.clone());
                }
                Step::Dropped(counts) => {
                    let Span { dropped_attributes, dropped_events, dropped_links, .. } =
                        &mut shape.bare;
                    [*dropped_attributes, *dropped_events, *dropped_links] = counts;
                }
            }
        }
        shape.slots = slots.drain(..).collect();
        vocabulary.slots = slots;
        Ok(shape)
    }

    /// Whether its spans say that their connection was encrypted, or was not.
    pub(in crate::sqlite) fn encrypted(&self) -> Option<bool> {
        self.flags.iter().find(|(key, _)| **key == *keys::ENCRYPTED).map(|&(_, flag)| flag)
    }

    /// Completes a bare span of this shape.
    pub(super) fn fill(&self, span: &mut Span, spans: &Spans, values: &[u64]) -> Decoded<()> {
        let (mut values, mut flags) = (self.slots.iter().zip(values), self.flags.iter());
        let mut next_slot = || values.next().ok_or(Damaged);
        span.attributes.reserve_exact(self.own_attributes);
        let mut attributes = &mut span.attributes;
        let steps = &mut &self.bytes[self.first_step..];
        while !steps.is_empty() {
            let mut next = || next_slot().map(|(_, &value)| value);
            match Step::read(steps)? {
                Step::Attribute(tag::FALSE | tag::TRUE) => {
                    let (key, flag) = flags.next().ok_or(Damaged)?;
                    attributes.push((key.clone(), Value::Bool(*flag)));
                }
                Step::Attribute(_) => {
                    let (slot, &value) = next_slot()?;
                    let value = match slot.kind {
                        SlotType::Int => Value::Int(value as i64),
                        SlotType::Bits => Value::Float(f64::from_bits(value)),
                        SlotType::Text => Value::Str(spans.str(value)?.into()),
                        SlotType::Nested => take_value(&mut spans.text(value))?,
                    };
                    attributes.push((slot.key.clone(), value));
                }
                Step::Event { dropped } => {
                    let event = span.events.push_mut(Event {
                        time: span.start.wrapping_add(next()?),
                        name: spans.str(next()?)?.into(),
                        attributes: Vec::new(),
                        dropped_attributes: dropped,
                    });
                    attributes = &mut event.attributes;
                }
                Step::Link { flags, dropped } => {
                    let trace_id = u128::from(next()?) << 64 | u128::from(next()?);
                    let link = span.links.push_mut(Link {
                        trace_id: TraceId::new(trace_id).ok_or(Damaged)?,
                        span_id: SpanId::new(next()?).ok_or(Damaged)?,
                        trace_state: spans.str(next()?)?.into(),
                        flags,
                        attributes: Vec::new(),
                        dropped_attributes: dropped,
                    });
                    attributes = &mut link.attributes;
                }
                Step::Error => span.status = SpanStatus::Error(spans.str(next()?)?.into()),
                Step::TraceState => span.trace_state = spans.str(next()?)?.into(),
                Step::Ok | Step::Dropped(_) => {}
            }
        }
        Ok(())
    }
}
