//! Writes spans as OTLP protobuf. The numbers are those of the fields in OTLP's `.proto` files.

use super::group::group;
use crate::w3c::weight::trace_state;
use crate::{Attributes, Link, Span, SpanStatus, Value};

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
const SIZED: u64 = 2;
const FIXED32: u64 = 5;

/// The body of an OTLP/HTTP export request for these spans, grouped by resource and scope.
pub fn to_protobuf<'a>(spans: impl IntoIterator<Item = &'a Span>) -> Vec<u8> {
    let mut out = Out(Vec::new());
    for (resource, spans) in group(spans, |span| &*span.resource) {
        out.message(1, |out| {
            out.message(1, |out| {
                out.attributes(1, &resource.attributes, resource.dropped_attributes)
            });
            for (scope, spans) in group(spans, |span| &*span.scope) {
                out.message(2, |out| {
                    out.message(1, |out| {
                        out.text(1, &scope.name);
                        out.text(2, &scope.version);
                        out.attributes(3, &scope.attributes, scope.dropped_attributes);
                    });
                    spans.iter().for_each(|span| out.message(2, |out| out.span(span)));
                    out.text(3, &scope.schema_url);
                });
            }
            out.text(3, &resource.schema_url);
        });
    }
    out.0
}

struct Out(Vec<u8>);

impl Out {
    fn span(&mut self, span: &Span) {
        self.bytes(1, &span.trace_id.get().to_be_bytes());
        self.bytes(2, &span.span_id.get().to_be_bytes());
        self.text(3, &trace_state(span));
        if let Some(parent) = span.parent_id {
            self.bytes(4, &parent.get().to_be_bytes());
        }
        self.text(5, &span.name);
        self.count(6, span.kind as u32);
        self.fixed64(7, span.start);
        self.fixed64(8, span.end());
        self.attributes(9, &span.attributes, span.dropped_attributes);
        for event in &span.events {
            self.message(11, |out| {
                out.fixed64(1, event.time);
                out.text(2, &event.name);
                out.attributes(3, &event.attributes, event.dropped_attributes);
            });
        }
        self.count(12, span.dropped_events);
        span.links.iter().for_each(|link| self.message(13, |out| out.link(link)));
        self.count(14, span.dropped_links);
        match &span.status {
            SpanStatus::Unset => {}
            SpanStatus::Ok => self.message(15, |out| out.count(3, 1)),
            SpanStatus::Error(message) => self.message(15, |out| {
                out.text(2, message);
                out.count(3, 2);
            }),
        }
        self.flags(16, span.flags);
    }

    fn link(&mut self, link: &Link) {
        self.bytes(1, &link.trace_id.get().to_be_bytes());
        self.bytes(2, &link.span_id.get().to_be_bytes());
        self.text(3, &link.trace_state);
        self.attributes(4, &link.attributes, link.dropped_attributes);
        self.flags(6, link.flags);
    }

    /// Wherever OTLP has attributes, the next field counts those that were dropped.
    fn attributes(&mut self, field: u64, attributes: &Attributes, dropped: u32) {
        for (key, value) in attributes {
            self.message(field, |out| {
                out.text(1, key);
                out.message(2, |out| out.value(value));
            });
        }
        self.count(field + 1, dropped);
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::Empty => {}
            Value::Str(text) => self.bytes(1, text.as_bytes()),
            Value::Bool(value) => self.number(2, u64::from(*value)),
            Value::Int(value) => self.number(3, value.cast_unsigned()),
            Value::Float(value) => self.fixed64(4, value.to_bits()),
            Value::Array(values) => self.message(5, |out| {
                values.iter().for_each(|value| out.message(1, |out| out.value(value)));
            }),
            Value::Map(attributes) => self.message(6, |out| out.attributes(1, attributes, 0)),
            Value::Bytes(bytes) => self.bytes(7, bytes),
        }
    }

    /// Most messages are short, so the length gets one byte, and more only if it turns out to need.
    fn message(&mut self, field: u64, write: impl FnOnce(&mut Out)) {
        self.key(field, SIZED);
        let at = self.0.len();
        self.0.push(0);
        write(self);
        match self.0.len() - at - 1 {
            len @ ..0x80 => self.0[at] = len as u8,
            len => {
                let mut prefix = Out(Vec::new());
                prefix.varint(len as u64);
                self.0.splice(at..=at, prefix.0);
            }
        }
    }

    fn text(&mut self, field: u64, text: &str) {
        if !text.is_empty() {
            self.bytes(field, text.as_bytes());
        }
    }

    fn bytes(&mut self, field: u64, bytes: &[u8]) {
        self.message(field, |out| out.0.extend_from_slice(bytes));
    }

    fn count(&mut self, field: u64, count: u32) {
        if count != 0 {
            self.number(field, count.into());
        }
    }

    fn number(&mut self, field: u64, number: u64) {
        self.key(field, VARINT);
        self.varint(number);
    }

    fn fixed64(&mut self, field: u64, number: u64) {
        self.key(field, FIXED64);
        self.0.extend(number.to_le_bytes());
    }

    fn flags(&mut self, field: u64, flags: u32) {
        if flags != 0 {
            self.key(field, FIXED32);
            self.0.extend(flags.to_le_bytes());
        }
    }

    fn key(&mut self, field: u64, wire_type: u64) {
        self.varint(field << 3 | wire_type);
    }

    fn varint(&mut self, number: u64) {
        prost::encoding::encode_varint(number, &mut self.0);
    }
}
