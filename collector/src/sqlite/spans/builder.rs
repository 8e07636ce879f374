//! Turns spans into rows, and joins sets of rows.

use std::sync::Arc;

use foldhash::HashMap;
use spanwire_trace::log::{SpanView, ValueView};
use spanwire_trace::{Attributes, Link, Resource, Scope, Span, SpanKind, SpanStatus};

use super::dictionary::decoded_size;
use super::origin::put_value;
use super::shape::tag;
use super::texts::Interner;
use super::{Catalog, Origin, Row, Spans};
use crate::filter::ValueRef;
use crate::sqlite::codec::{Decoded, Put};

#[derive(Default)]
pub(in crate::sqlite) struct Builder {
    rows: Vec<Row>,
    values: Vec<u64>,
    origins: Interner,
    shapes: Interner,
    texts: Interner,
    /// The shape of the span being added.
    shape: Vec<u8>,
    /// Origins by the addresses of their parts, which are held so that no address is reused.
    known_origins: HashMap<(usize, usize), KnownOrigin>,
}

type KnownOrigin = (u32, Arc<Resource>, Arc<Scope>);

impl Builder {
    pub(in crate::sqlite) fn with_capacity(spans: usize) -> Self {
        let (rows, values) = (Vec::with_capacity(spans), Vec::with_capacity(spans * 6));
        Builder { rows, values, ..Builder::default() }
    }

    pub(in crate::sqlite) fn len(&self) -> usize {
        self.rows.len()
    }

    /// About how much memory its spans will take.
    pub(in crate::sqlite) fn size(&self) -> usize {
        size_of_val(&self.rows[..])
            + size_of_val(&self.values[..])
            + self.texts.texts.size()
            + decoded_size(self.origins.texts.len(), self.origins.texts.bytes.len())
            + decoded_size(self.shapes.texts.len(), self.shapes.texts.bytes.len())
    }

    pub(in crate::sqlite) fn push(&mut self, span: &Span) {
        let (origin, values) = (self.origin(&span.resource, &span.scope), self.values.len() as u32);
        self.begin(span.kind, span.flags, &span.name);
        self.attributes(&span.attributes);
        for event in &span.events {
            self.event(event.time.wrapping_sub(span.start), &event.name, event.dropped_attributes);
            self.attributes(&event.attributes);
        }
        span.links.iter().for_each(|link| self.link(link));
        match &span.status {
            SpanStatus::Unset => {}
            SpanStatus::Ok => self.shape.push(tag::OK),
            SpanStatus::Error(message) => self.text_step(tag::ERROR, message),
        }
        let dropped = [span.dropped_attributes, span.dropped_events, span.dropped_links];
        let shape = self.end(&span.trace_state, dropped);
        self.rows.push(Row {
            trace: span.trace_id,
            span: span.span_id,
            parent: span.parent_id,
            start: span.start,
            duration: span.duration,
            weight: span.weight,
            origin,
            shape,
            values,
        });
    }

    /// Adds the same row as [`push`](Self::push) would for the span that this is a view of.
    pub(in crate::sqlite) fn push_view(&mut self, span: &SpanView<'_>) {
        let (origin, values) = (self.origin(span.resource, span.scope), self.values.len() as u32);
        self.begin(span.kind, span.flags, span.name);
        for &(key, value) in &span.notes.attributes {
            let value = match value {
                ValueView::Bool(flag) => ValueRef::Bool(flag),
                ValueView::Int(int) => ValueRef::Int(int),
                ValueView::Float(float) => ValueRef::Float(float),
                ValueView::Str(text) => ValueRef::Str(text),
                ValueView::SharedStr(text) => ValueRef::Str(text),
                ValueView::Shared(value) => value.into(),
            };
            self.attribute(key, value);
        }
        for &(time, name) in &span.notes.events {
            self.event(time.wrapping_sub(span.start), name, 0);
        }
        span.notes.links.iter().for_each(|link| self.link(link));
        if let Some(message) = span.notes.error {
            self.text_step(tag::ERROR, message);
        }
        let shape = self.end(span.notes.trace_state, span.notes.dropped);
        let SpanView {
            trace_id: trace, span_id, parent_id: parent, start, duration, weight, ..
        } = *span;
        self.rows.push(Row {
            trace,
            span: span_id,
            parent,
            start,
            duration,
            weight,
            origin,
            shape,
            values,
        });
    }

    /// Adds rows that were built apart.
    pub(in crate::sqlite) fn append(&mut self, spans: &Spans) {
        let mut origins = vec![None; spans.dictionary.origins.len()];
        let mut shapes = vec![None; spans.dictionary.shapes.len()];
        let mut texts = vec![None; spans.texts.len()];
        for row in &spans.rows {
            let origin = *origins[row.origin as usize]
                .get_or_insert_with(|| self.origins.intern(&spans.origin(row).bytes));
            let shape = *shapes[row.shape as usize]
                .get_or_insert_with(|| self.shapes.intern(&spans.shape(row).bytes));
            self.rows.push(Row { origin, shape, values: self.values.len() as u32, ..*row });
            self.values.extend(spans.slots(row).map(|(slot, value)| {
                if !slot.kind.is_text() {
                    return value;
                }
                let intern = || self.texts.intern(spans.text(value));
                (*texts[value as usize].get_or_insert_with(intern)).into()
            }));
        }
    }

    pub(in crate::sqlite) fn finish(mut self, catalog: &Catalog) -> Decoded<Spans> {
        let dictionary = catalog.dictionary(self.origins.texts.iter(), self.shapes.texts.iter())?;
        self.values.shrink_to_fit();
        self.texts.texts.bytes.shrink_to_fit();
        Ok(Spans {
            dictionary: Arc::new(dictionary),
            rows: self.rows,
            values: self.values,
            texts: self.texts.texts,
            trace_bits: Default::default(),
        })
    }

    fn origin(&mut self, resource: &Arc<Resource>, scope: &Arc<Scope>) -> u32 {
        let addresses = (Arc::as_ptr(resource).addr(), Arc::as_ptr(scope).addr());
        let add = || {
            (self.origins.intern(&Origin::encode(resource, scope)), resource.clone(), scope.clone())
        };
        self.known_origins.entry(addresses).or_insert_with(add).0
    }

    #[inline]
    fn begin(&mut self, kind: SpanKind, flags: u32, name: &str) {
        self.shape.clear();
        self.shape.push(kind as u8);
        self.shape.number(flags.into());
        self.shape.sized(name.as_bytes());
    }

    fn attributes(&mut self, attributes: &Attributes) {
        for (key, value) in attributes {
            self.attribute(key, value.into());
        }
    }

    #[inline]
    fn attribute(&mut self, key: &str, value: ValueRef<'_>) {
        let (tag, value) = match value {
            ValueRef::Bool(flag) => (if flag { tag::TRUE } else { tag::FALSE }, None),
            ValueRef::Int(int) => (tag::INT, Some(int as u64)),
            ValueRef::Float(float) => (tag::FLOAT, Some(float.to_bits())),
            ValueRef::Str(text) => (tag::TEXT, Some(self.texts.intern(text.as_bytes()).into())),
            ValueRef::Other(value) => {
                let mut encoded = Vec::new();
                put_value(&mut encoded, value);
                (tag::NESTED, Some(self.texts.intern(&encoded).into()))
            }
        };
        self.shape.push(tag);
        self.shape.sized(key.as_bytes());
        if let Some(value) = value {
            self.values.push(value);
        }
    }

    fn event(&mut self, offset: u64, name: &str, dropped: u32) {
        self.values.push(offset);
        self.text_step(tag::EVENT, name);
        self.shape.number(dropped.into());
    }

    fn link(&mut self, link: &Link) {
        let trace = link.trace_id.get();
        self.values.extend([(trace >> 64) as u64, trace as u64, link.span_id.get()]);
        self.text_step(tag::LINK, &link.trace_state);
        self.shape.number(link.flags.into());
        self.shape.number(link.dropped_attributes.into());
        self.attributes(&link.attributes);
    }

    fn text_step(&mut self, tag: u8, text: &str) {
        self.shape.push(tag);
        self.values.push(self.texts.intern(text.as_bytes()).into());
    }

    /// The number of the finished shape.
    #[inline]
    fn end(&mut self, trace_state: &str, dropped: [u32; 3]) -> u32 {
        if !trace_state.is_empty() {
            self.text_step(tag::TRACE_STATE, trace_state);
        }
        if dropped != [0; 3] {
            self.shape.push(tag::DROPPED);
            dropped.into_iter().for_each(|count| self.shape.number(count.into()));
        }
        self.shapes.intern(&self.shape)
    }
}
