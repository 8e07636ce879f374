//! What similar spans have in common, as a list of steps that rebuild one from its values.

use std::sync::Arc;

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
    pub(in crate::sqlite) slots: Vec<Slot>,
    steps: Vec<Step>,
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

enum Step {
    Attribute(u8, Arc<str>),
    Event { dropped: u32 },
    Link { flags: u32, dropped: u32 },
    Error,
    TraceState,
}

impl Shape {
    pub(super) fn decode(bytes: &[u8]) -> Decoded<Shape> {
        let input = &mut &*bytes;
        let (kind, flags) = (SpanKind::from_number(input.int()?), input.int()?);
        let mut shape = Shape {
            bytes: bytes.into(),
            bare: Span { kind, flags, ..blank_span(input.text()?)? },
            flags: Vec::new(),
            slots: Vec::new(),
            steps: Vec::new(),
            trace_state: None,
        };
        while let Some(&next) = input.first() {
            if next == tag::TRACE_STATE {
                shape.trace_state = Some((bytes.len() - input.len(), shape.slots.len()));
            }
            shape.read_step(input)?;
        }
        Ok(shape)
    }

    fn read_step(&mut self, input: &mut &[u8]) -> Decoded<()> {
        use SlotType::*;
        let tag: u8 = input.int()?;
        let mut slot = |kind, field| {
            self.slots.push(Slot { kind, field, key_hash: u64::from(tag) * 4 + kind as u64 });
        };
        match tag {
            tag::FALSE..=tag::NESTED => {
                let key: Arc<str> = input.text()?.into();
                match tag.checked_sub(tag::INT) {
                    None => self.flags.push((key.clone(), tag == tag::TRUE)),
                    Some(kind) => self.slots.push(Slot {
                        kind: [Int, Bits, Text, Nested][usize::from(kind)],
                        field: Some(Field::Attribute(key.to_string())),
                        key_hash: xxh3_64(key.as_bytes()),
                    }),
                }
                self.steps.push(Step::Attribute(tag, key));
            }
            tag::EVENT => {
                slot(Int, None);
                slot(Text, Some(Field::Event));
                self.steps.push(Step::Event { dropped: input.int()? });
            }
            tag::LINK => {
                [Bits, Bits, Bits, Text].into_iter().for_each(|kind| slot(kind, None));
                self.steps.push(Step::Link { flags: input.int()?, dropped: input.int()? });
            }
            tag::OK => self.bare.status = SpanStatus::Ok,
            tag::ERROR => {
                slot(Text, Some(Field::Message));
                self.bare.status = SpanStatus::Error(String::new());
                self.steps.push(Step::Error);
            }
            tag::TRACE_STATE => {
                slot(Text, None);
                self.steps.push(Step::TraceState);
            }
            tag::DROPPED => {
                self.bare.dropped_attributes = input.int()?;
                self.bare.dropped_events = input.int()?;
                self.bare.dropped_links = input.int()?;
            }
            _ => return Err(Damaged),
        }
        Ok(())
    }

    /// Whether its spans say that their connection was encrypted, or was not.
    pub(in crate::sqlite) fn encrypted(&self) -> Option<bool> {
        self.flags.iter().find(|(key, _)| **key == *keys::ENCRYPTED).map(|&(_, flag)| flag)
    }

    /// Completes a bare span of this shape.
    pub(super) fn fill(&self, span: &mut Span, spans: &Spans, values: &[u64]) -> Decoded<()> {
        let mut values = values.iter().copied();
        let mut next = || values.next().ok_or(Damaged);
        let own = self.steps.iter().take_while(|step| matches!(step, Step::Attribute(..)));
        span.attributes.reserve_exact(own.count());
        let mut attributes = &mut span.attributes;
        for step in &self.steps {
            match *step {
                Step::Attribute(tag, ref key) => {
                    let value = match tag {
                        tag::INT => Value::Int(next()? as i64),
                        tag::FLOAT => Value::Float(f64::from_bits(next()?)),
                        tag::TEXT => Value::Str(spans.str(next()?)?.into()),
                        tag::NESTED => take_value(&mut spans.text(next()?))?,
                        flag => Value::Bool(flag == tag::TRUE),
                    };
                    attributes.push((key.clone(), value));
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
            }
        }
        Ok(())
    }
}
