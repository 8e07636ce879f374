//! Reads OTLP's protobuf straight into spans, with no message structs in between.
//!
//! The field numbers are those of `opentelemetry/proto/trace/v1/trace.proto` and its imports.

use std::hash::BuildHasher;
use std::sync::Arc;

use super::wire::{Field, Fields};
use super::{BAD_PARENT_ID, BAD_SPAN_ID, BAD_TRACE_ID, MAX_DEPTH, MAX_PARTS, ReadError, Rejected};
use crate::w3c::weight;
use crate::{
    Attributes, Event, Link, Resource, Scope, Span, SpanId, SpanKind, SpanStatus, TraceId, Value,
};

type Result<T> = std::result::Result<T, ReadError>;

/// Reads an `ExportTraceServiceRequest`, and gives each span to `sink` as soon as it is read.
///
/// A span without valid IDs, or past a limit, is left out and counted. Unknown fields are skipped.
pub fn read_protobuf(message: &[u8], sink: impl FnMut(Span)) -> Result<Rejected> {
    let mut reader = Reader {
        sink,
        rejected: Rejected::default(),
        names: Texts::new(),
        values: Texts::new(),
        attributes: Vec::new(),
        parts: 0,
    };
    let mut fields = Fields(message);
    while let Some((number, field)) = fields.read()? {
        if number == 1 {
            reader.resource_spans(field)?;
        }
    }
    Ok(reader.rejected)
}

struct Reader<F> {
    sink: F,
    rejected: Rejected,
    /// Apart from the values, of which many are seen only once.
    names: Texts,
    values: Texts,
    /// Gathers a span's attributes, so that they are allocated once and at their size.
    attributes: Attributes,
    /// How many parts the current span, scope or resource has so far.
    parts: usize,
}

impl<F: FnMut(Span)> Reader<F> {
    /// Fields come in any order, so one pass finds what the spans share and another reads them.
    fn resource_spans(&mut self, message: Field<'_>) -> Result<()> {
        let (mut resource, mut fields) = (Resource::default(), message.message()?);
        self.parts = 0;
        while let Some((number, field)) = fields.read()? {
            match number {
                1 => self.resource(field.message()?, &mut resource)?,
                3 => resource.schema_url = field.string()?,
                _ => {}
            }
        }
        let (resource, mut fields) = (Arc::new(resource), message.message()?);
        while let Some((number, field)) = fields.read()? {
            if number == 2 {
                self.scope_spans(field, &resource)?;
            }
        }
        Ok(())
    }

    fn resource(&mut self, mut fields: Fields<'_>, resource: &mut Resource) -> Result<()> {
        while let Some((number, field)) = fields.read()? {
            match number {
                1 => resource.attributes.push(self.attribute(field, 0)?),
                2 => resource.dropped_attributes = field.count()?,
                _ => {}
            }
        }
        Ok(())
    }

    fn scope_spans(&mut self, message: Field<'_>, resource: &Arc<Resource>) -> Result<()> {
        let (mut scope, mut fields) = (Scope::default(), message.message()?);
        self.parts = 0;
        while let Some((number, field)) = fields.read()? {
            match number {
                1 => self.scope(field.message()?, &mut scope)?,
                3 => scope.schema_url = field.string()?,
                _ => {}
            }
        }
        let (scope, mut fields) = (Arc::new(scope), message.message()?);
        while let Some((number, field)) = fields.read()? {
            if number != 2 {
                continue;
            }
            match self.span(field.message()?, resource, &scope) {
                Err(excess @ (ReadError::TooDeep | ReadError::TooManyParts)) => {
                    self.rejected.add(&span_name(field.message()?)?, excess);
                }
                read => read?,
            }
        }
        Ok(())
    }

    fn scope(&mut self, mut fields: Fields<'_>, scope: &mut Scope) -> Result<()> {
        while let Some((number, field)) = fields.read()? {
            match number {
                1 => scope.name = field.string()?,
                2 => scope.version = field.string()?,
                3 => scope.attributes.push(self.attribute(field, 0)?),
                4 => scope.dropped_attributes = field.count()?,
                _ => {}
            }
        }
        Ok(())
    }

    fn span(
        &mut self,
        mut fields: Fields<'_>,
        resource: &Arc<Resource>,
        scope: &Arc<Scope>,
    ) -> Result<()> {
        let [mut trace, mut id, mut parent, mut name]: [&[u8]; 4] = [&[]; 4];
        let [mut start, mut end] = [0; 2];
        let [mut kind, mut flags, mut dropped_attributes] = [0; 3];
        let [mut dropped_events, mut dropped_links, mut invalid_links] = [0; 3];
        let (mut events, mut links) = (Vec::new(), Vec::new());
        let (mut status, mut trace_state) = (SpanStatus::Unset, String::new());
        self.parts = 0;
        self.attributes.clear();
        while let Some((number, field)) = fields.read()? {
            match number {
                1 => trace = field.bytes()?,
                2 => id = field.bytes()?,
                3 => trace_state = field.string()?,
                4 => parent = field.bytes()?,
                5 => name = field.bytes()?,
                6 => kind = field.count()?,
                7 => start = field.fixed64()?,
                8 => end = field.fixed64()?,
                9 => {
                    let attribute = self.attribute(field, 0)?;
                    self.attributes.push(attribute);
                }
                10 => dropped_attributes = field.count()?,
                11 => events.push(self.event(field.message()?)?),
                12 => dropped_events = field.count()?,
                13 => match self.link(field.message()?)? {
                    Some(link) => links.push(link),
                    None => invalid_links += 1,
                },
                14 => dropped_links = field.count()?,
                15 => status = read_status(field.message()?)?,
                16 => flags = field.fixed32()?,
                _ => {}
            }
        }
        let name = self.names.get(name);
        let (trace_id, span_id) = match (trace_id(trace), span_id(id)) {
            (Some(trace_id), Some(span_id)) if matches!(parent.len(), 0 | 8) => (trace_id, span_id),
            ids => {
                let fault = match ids {
                    (None, _) => BAD_TRACE_ID,
                    (_, None) => BAD_SPAN_ID,
                    _ => BAD_PARENT_ID,
                };
                self.rejected.add(&name, fault);
                return Ok(());
            }
        };
        let (start, duration) = super::timing(start, end);
        let mut attributes = Vec::with_capacity(self.attributes.len());
        attributes.append(&mut self.attributes);
        (self.sink)(Span {
            trace_id,
            span_id,
            parent_id: self::span_id(parent),
            name,
            kind: SpanKind::from_number(kind as i32),
            start,
            duration,
            status,
            weight: if trace_state.is_empty() { 1.0 } else { weight(&trace_state) },
            attributes,
            events,
            links,
            dropped_attributes,
            dropped_events,
            dropped_links: dropped_links.saturating_add(invalid_links),
            trace_state,
            flags,
            resource: resource.clone(),
            scope: scope.clone(),
        });
        Ok(())
    }

    fn event(&mut self, mut fields: Fields<'_>) -> Result<Event> {
        self.count_part()?;
        let mut event =
            Event { time: 0, name: Arc::default(), attributes: Vec::new(), dropped_attributes: 0 };
        while let Some((number, field)) = fields.read()? {
            match number {
                1 => event.time = field.fixed64()?,
                2 => event.name = self.values.get(field.bytes()?),
                3 => event.attributes.push(self.attribute(field, 0)?),
                4 => event.dropped_attributes = field.count()?,
                _ => {}
            }
        }
        Ok(event)
    }

    /// `None` if it points at no span.
    fn link(&mut self, mut fields: Fields<'_>) -> Result<Option<Link>> {
        self.count_part()?;
        let (mut trace, mut span, mut flags, mut dropped_attributes) = (None, None, 0, 0);
        let (mut trace_state, mut attributes) = (String::new(), Vec::new());
        while let Some((number, field)) = fields.read()? {
            match number {
                1 => trace = trace_id(field.bytes()?),
                2 => span = span_id(field.bytes()?),
                3 => trace_state = field.string()?,
                4 => attributes.push(self.attribute(field, 0)?),
                5 => dropped_attributes = field.count()?,
                6 => flags = field.fixed32()?,
                _ => {}
            }
        }
        let Some((trace_id, span_id)) = trace.zip(span) else { return Ok(None) };
        Ok(Some(Link { trace_id, span_id, trace_state, flags, attributes, dropped_attributes }))
    }

    fn attribute(&mut self, message: Field<'_>, depth: usize) -> Result<(Arc<str>, Value)> {
        self.count_part()?;
        let (mut key, mut value, mut fields) = (&[][..], Value::Empty, message.message()?);
        while let Some((number, field)) = fields.read()? {
            match number {
                1 => key = field.bytes()?,
                2 => value = self.value(field.message()?, depth)?,
                _ => {}
            }
        }
        Ok((self.names.get(key), value))
    }

    fn value(&mut self, mut fields: Fields<'_>, depth: usize) -> Result<Value> {
        let mut value = Value::Empty;
        while let Some((number, field)) = fields.read()? {
            value = match number {
                1 => Value::Str(self.values.get(field.bytes()?)),
                2 => Value::Bool(field.varint()? != 0),
                3 => Value::Int(field.varint()? as i64),
                4 => Value::Float(f64::from_bits(field.fixed64()?)),
                5 | 6 if depth == MAX_DEPTH => return Err(ReadError::TooDeep),
                5 => Value::Array(list(field, |item| {
                    self.count_part()?;
                    self.value(item.message()?, depth + 1)
                })?),
                6 => Value::Map(list(field, |item| self.attribute(item, depth + 1))?),
                7 => Value::Bytes(field.bytes()?.to_vec()),
                _ => continue,
            };
        }
        Ok(value)
    }

    fn count_part(&mut self) -> Result<()> {
        self.parts += 1;
        if self.parts > MAX_PARTS { Err(ReadError::TooManyParts) } else { Ok(()) }
    }
}

fn list<T>(message: Field<'_>, mut read: impl FnMut(Field<'_>) -> Result<T>) -> Result<Vec<T>> {
    let (mut items, mut fields) = (Vec::new(), message.message()?);
    while let Some((number, field)) = fields.read()? {
        if number == 1 {
            items.push(read(field)?);
        }
    }
    Ok(items)
}

fn span_name(mut fields: Fields<'_>) -> Result<String> {
    let mut name = String::new();
    while let Some((number, field)) = fields.read()? {
        if number == 5 {
            name = field.string()?;
        }
    }
    Ok(name)
}

fn read_status(mut fields: Fields<'_>) -> Result<SpanStatus> {
    let (mut code, mut message) = (0, String::new());
    while let Some((number, field)) = fields.read()? {
        match number {
            2 => message = field.string()?,
            3 => code = field.count()? as i32,
            _ => {}
        }
    }
    Ok(super::status(code, message))
}

fn trace_id(bytes: &[u8]) -> Option<TraceId> {
    match bytes.try_into() {
        // Bridges from Zipkin and Jaeger pass on 64-bit IDs as they are.
        Ok(short) => TraceId::new(u64::from_be_bytes(short).into()),
        Err(_) => TraceId::from_bytes(bytes.try_into().ok()?),
    }
}

fn span_id(bytes: &[u8]) -> Option<SpanId> {
    SpanId::from_bytes(bytes.try_into().ok()?)
}

/// Recent short texts, so that one that repeats is checked and allocated once.
struct Texts(Box<[Option<Arc<str>>; Texts::SLOTS]>);

impl Texts {
    const SLOTS: usize = 1024;
    const MAX_LEN: usize = 128;

    fn new() -> Self {
        Texts(Box::new([const { None }; Texts::SLOTS]))
    }

    fn get(&mut self, bytes: &[u8]) -> Arc<str> {
        let fresh = || match std::str::from_utf8(bytes) {
            Ok(text) => Arc::from(text),
            Err(_) => Arc::from(String::from_utf8_lossy(bytes)),
        };
        if bytes.len() > Self::MAX_LEN {
            return fresh();
        }
        let hash = foldhash::fast::FixedState::default().hash_one(bytes);
        match &mut self.0[hash as usize % Self::SLOTS] {
            Some(text) if text.as_bytes() == bytes => text.clone(),
            slot => slot.insert(fresh()).clone(),
        }
    }
}
