//! Spans in the compact form that the store works on.
//!
//! A span is a fixed [`Row`] that points to its [`Origin`] (resource and scope), to its [`Shape`]
//! (name, kind, keys and all else that similar spans repeat) and to one value for each of the
//! shape's slots. A [`Span`] is built only for a caller who asked for it.

mod builder;
mod columns;
mod dictionary;
mod origin;
mod shape;
mod texts;

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use spanwire_trace::{Span, SpanId, TraceId};

pub(super) use self::builder::Builder;
pub(super) use self::columns::Encoder;
pub(super) use self::dictionary::{Catalog, Dictionary};
pub(super) use self::origin::Origin;
pub(super) use self::shape::{Shape, Slot, SlotType};
use self::texts::Texts;
use super::codec::{Damaged, Decoded};
use crate::filter::ValueRef;

#[derive(Debug, Clone, Copy)]
pub(super) struct Row {
    pub(super) trace: TraceId,
    pub(super) span: SpanId,
    pub(super) parent: Option<SpanId>,
    pub(super) start: u64,
    pub(super) duration: u64,
    pub(super) weight: f32,
    pub(super) origin: u32,
    pub(super) shape: u32,
    /// Where its values start.
    values: u32,
}

impl Row {
    /// What it says without a dictionary.
    fn fixed(&self) -> impl Eq + Hash {
        (self.trace, self.span, self.parent, self.start, self.duration, self.weight.to_bits())
    }

    pub(super) fn end(&self) -> u64 {
        self.start.saturating_add(self.duration)
    }
}

/// Rows, with what they point to. Those read without [`Detail::Values`] have no values or texts.
#[derive(Default)]
pub(super) struct Spans {
    pub(super) dictionary: Arc<Dictionary>,
    pub(super) rows: Vec<Row>,
    values: Vec<u64>,
    texts: Texts,
    /// A few bits of each row's trace ID, which are quicker to look through than the rows.
    trace_bits: OnceLock<Vec<u32>>,
}

/// How much of some spans is needed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Detail {
    Rows,
    Values,
}

impl Spans {
    #[inline]
    pub(super) fn origin(&self, row: &Row) -> &Origin {
        &self.dictionary.origins[row.origin as usize]
    }

    #[inline]
    pub(super) fn shape(&self, row: &Row) -> &Shape {
        &self.dictionary.shapes[row.shape as usize]
    }

    /// The row's slots, each with its value.
    #[inline]
    pub(super) fn slots(&self, row: &Row) -> impl Iterator<Item = (&Slot, u64)> {
        self.shape(row)
            .slots
            .iter()
            .map(Arc::as_ref)
            .zip(self.values[row.values as usize..].iter().copied())
    }

    #[inline]
    pub(super) fn value(&self, row: &Row, slot: usize) -> u64 {
        self.values[row.values as usize + slot]
    }

    #[inline]
    pub(super) fn text(&self, value: u64) -> &[u8] {
        self.texts.get(value as usize)
    }

    pub(super) fn text_count(&self) -> usize {
        self.texts.len()
    }

    /// Shows what a slot's value stands for.
    #[inline]
    pub(super) fn with_value<T>(
        &self,
        kind: SlotType,
        value: u64,
        show: impl FnOnce(ValueRef<'_>) -> T,
    ) -> Decoded<T> {
        Ok(match kind {
            SlotType::Int => show(ValueRef::Int(value as i64)),
            SlotType::Bits => show(ValueRef::Float(f64::from_bits(value))),
            SlotType::Text => show(ValueRef::Str(self.str(value)?)),
            SlotType::Nested => show(ValueRef::Other(&origin::take_value(&mut self.text(value))?)),
        })
    }

    #[inline]
    fn str(&self, value: u64) -> Decoded<&str> {
        str::from_utf8(self.text(value)).or(Err(Damaged))
    }

    pub(super) fn rows_of(&self, trace: TraceId) -> impl Iterator<Item = &Row> {
        const STRIDE: usize = 32;
        let bits =
            |id: TraceId| (id.get() >> 96 ^ id.get() >> 64 ^ id.get() >> 32 ^ id.get()) as u32;
        let all = self.trace_bits.get_or_init(|| self.rows.iter().map(|r| bits(r.trace)).collect());
        let wanted = bits(trace);
        (all.chunks(STRIDE).zip(self.rows.chunks(STRIDE)))
            .filter(move |(bits, _)| bits.contains(&wanted))
            .flat_map(|(_, rows)| rows)
            .filter(move |row| row.trace == trace)
    }

    /// The row's span without its attributes, events, links and messages.
    pub(super) fn bare_span(&self, row: &Row) -> Span {
        let (origin, shape) = (self.origin(row), self.shape(row));
        Span {
            trace_id: row.trace,
            span_id: row.span,
            parent_id: row.parent,
            start: row.start,
            duration: row.duration,
            weight: row.weight,
            resource: origin.resource.clone(),
            scope: origin.scope.clone(),
            ..shape.bare.clone()
        }
    }

    pub(super) fn span(&self, row: &Row) -> Decoded<Span> {
        let mut span = self.bare_span(row);
        self.shape(row).fill(&mut span, self, &self.values[row.values as usize..])?;
        Ok(span)
    }

    /// Whether two rows are equal in every bit but their `tracestate`.
    pub(super) fn same(&self, row: &Row, other: &Spans, twin: &Row) -> bool {
        row.fixed() == twin.fixed()
            && self.origin(row).bytes == other.origin(twin).bytes
            && self.compared_shape(row).eq(other.compared_shape(twin))
            && self.compared_slots(row).zip(other.compared_slots(twin)).all(
                |((slot, a), (_, b))| {
                    if slot.kind.is_text() { self.text(a) == other.text(b) } else { a == b }
                },
            )
    }

    /// A hash that is equal for rows that are the [`same`](Self::same).
    pub(super) fn fingerprint(&self, row: &Row, hasher: &impl BuildHasher) -> u64 {
        let mut hasher = hasher.build_hasher();
        (row.fixed(), self.origin(row).hash).hash(&mut hasher);
        self.compared_shape(row).for_each(|byte| byte.hash(&mut hasher));
        for (slot, value) in self.compared_slots(row) {
            if slot.kind.is_text() {
                self.text(value).hash(&mut hasher)
            } else {
                value.hash(&mut hasher)
            }
        }
        hasher.finish()
    }

    fn compared_shape(&self, row: &Row) -> impl Iterator<Item = &u8> {
        let shape = self.shape(row);
        except(shape.bytes.iter(), shape.trace_state.map(|(byte, _)| byte))
    }

    fn compared_slots(&self, row: &Row) -> impl Iterator<Item = (&Slot, u64)> {
        except(self.slots(row), self.shape(row).trace_state.map(|(_, slot)| slot))
    }

    /// About how much memory it takes.
    pub(super) fn size(&self) -> usize {
        size_of_val(&self.rows[..]) + size_of_val(&self.values[..]) + self.texts.size()
    }
}

fn except<T>(items: impl Iterator<Item = T>, index: Option<usize>) -> impl Iterator<Item = T> {
    items.enumerate().filter(move |&(at, _)| Some(at) != index).map(|(_, item)| item)
}
