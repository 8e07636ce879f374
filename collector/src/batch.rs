//! Gathers a stream of spans into writes of a bounded size.

use std::sync::Arc;

use spanwire_trace::{Attributes, Resource, Scope, Span, SpanStatus, Value};

/// A batch is written when it has this many spans,
pub(crate) const MAX_SPANS: usize = 8192;
/// or takes about this much memory beside them.
const MAX_BYTES: usize = 8 << 20;
/// What an attribute, event or link takes, without its text.
const PART_BYTES: usize = 64;

/// Hands spans to `write` a batch at a time. After a write fails, it drops the rest.
pub(crate) struct Batcher<W, E> {
    write: W,
    spans: Vec<Span>,
    bytes: usize,
    origin_bytes: usize,
    failure: Option<E>,
}

impl<W: FnMut(&[Span]) -> Result<(), E>, E> Batcher<W, E> {
    pub(crate) fn new(write: W) -> Self {
        Batcher { write, spans: Vec::new(), bytes: 0, origin_bytes: 0, failure: None }
    }

    pub(crate) fn push(&mut self, span: Span) {
        self.bytes += span_size(&span);
        let same_origin = |last: &Span| {
            Arc::ptr_eq(&last.resource, &span.resource) && Arc::ptr_eq(&last.scope, &span.scope)
        };
        if !self.spans.last().is_some_and(same_origin) {
            let bytes = origin_size(&span.resource, &span.scope);
            self.bytes += bytes;
            self.origin_bytes = self.origin_bytes.saturating_add(bytes);
        }
        self.spans.push(span);
        if self.spans.len() == MAX_SPANS || self.bytes >= MAX_BYTES {
            self.flush();
        }
    }

    /// What the resources and scopes so far take. A resource is sent once for all its scopes, and
    /// stored with each, so this can be far more than was read.
    pub(crate) fn origin_bytes(&self) -> usize {
        self.origin_bytes
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub(crate) fn failure(&self) -> Option<&E> {
        self.failure.as_ref()
    }

    /// Writes what is left.
    pub(crate) fn finish(mut self) -> Result<(), E> {
        self.flush();
        self.failure.map_or(Ok(()), Err)
    }

    fn flush(&mut self) {
        if !self.spans.is_empty() && !self.has_failed() {
            self.failure = (self.write)(&self.spans).err();
        }
        self.spans.clear();
        self.bytes = 0;
    }
}

/// About the memory that a span's own attributes, events, links and texts take.
pub(crate) fn span_size(span: &Span) -> usize {
    let events = span.events.iter().map(|it| PART_BYTES + it.name.len() + size(&it.attributes));
    let links =
        span.links.iter().map(|it| PART_BYTES + it.trace_state.len() + size(&it.attributes));
    let message = if let SpanStatus::Error(message) = &span.status { message.len() } else { 0 };
    size(&span.attributes) + events.chain(links).sum::<usize>() + span.trace_state.len() + message
}

pub(crate) fn origin_size(resource: &Resource, scope: &Scope) -> usize {
    let texts = [&resource.schema_url, &scope.name, &scope.version, &scope.schema_url];
    let texts: usize = texts.iter().map(|text| text.len()).sum();
    texts + size(&resource.attributes) + size(&scope.attributes)
}

fn size(attributes: &Attributes) -> usize {
    attributes.iter().map(|(key, value)| key.len() + value_size(value)).sum()
}

fn value_size(value: &Value) -> usize {
    let contents = match value {
        Value::Str(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::Array(items) => items.iter().map(value_size).sum(),
        Value::Map(attributes) => size(attributes),
        _ => 0,
    };
    PART_BYTES + contents
}
