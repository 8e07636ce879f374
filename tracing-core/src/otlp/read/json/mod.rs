//! Reads OTLP JSON. Beyond what OTLP prescribes, it takes what protobuf's own JSON mapping writes:
//! `snake_case` names, enums by name, and IDs in base64.

mod scalars;

use std::sync::Arc;

use serde::Deserialize;

use self::scalars::{Base64, Enum, Id, Number, Text, null_as_default};
use super::{BAD_PARENT_ID, BAD_SPAN_ID, BAD_TRACE_ID, MAX_DEPTH, MAX_PARTS, ReadError, Rejected};
use crate::w3c::weight;
use crate::{Attributes, Event, Link, Resource, Scope, Span, SpanId, SpanKind, TraceId, Value};

/// Reads one OTLP JSON document, and gives each span to `sink`.
///
/// A span without valid IDs, or past a limit, is left out and counted. Unknown fields are skipped.
///
/// ```
/// let json = br#"{"resourceSpans": [{"scopeSpans": [{"spans": [
///     {"traceId": "5B8EFFF798038103D269B633813FC60C", "spanId": "EEE19B7EC3C1B174", "name": "pay"}
/// ]}]}]}"#;
/// let mut spans = Vec::new();
/// spanwire_trace::otlp::read_json(json, |span| spans.push(span))?;
/// assert_eq!(&*spans[0].name, "pay");
/// # Ok::<(), spanwire_trace::otlp::ReadError>(())
/// ```
pub fn read_json(json: &[u8], mut sink: impl FnMut(Span)) -> Result<Rejected, ReadError> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    // A derived struct would also read a list, such as an empty one of Zipkin's.
    if json.trim_ascii_start().starts_with(b"[") {
        return Err(ReadError::Json("expected an object with `resourceSpans`, not a list".into()));
    }
    let request: Request =
        serde_json::from_slice(json).map_err(|error| ReadError::Json(error.to_string()))?;
    let mut rejected = Rejected::default();
    for resource_spans in request.resource_spans {
        rejected.merge(resource_spans.read(&mut sink)?);
    }
    Ok(rejected)
}

/// One item of `resourceSpans`, for reading a document too large for memory an item at a time.
#[derive(Deserialize)]
pub struct JsonResourceSpans(Box<ResourceSpans>);

impl JsonResourceSpans {
    /// Gives each span to `sink`, as [`read_json`] does.
    pub fn read(self, mut sink: impl FnMut(Span)) -> Result<Rejected, ReadError> {
        let ResourceSpans { resource, scope_spans, schema_url } = *self.0;
        let resource = Arc::new(Resource {
            attributes: Parts::default().attributes(resource.attributes, 0)?,
            dropped_attributes: resource.dropped_attributes_count.0,
            schema_url: schema_url.0,
        });
        let mut rejected = Rejected::default();
        for ScopeSpans { scope, spans, schema_url } in scope_spans {
            let scope = Arc::new(Scope {
                name: scope.name.0,
                version: scope.version.0,
                attributes: Parts::default().attributes(scope.attributes, 0)?,
                dropped_attributes: scope.dropped_attributes_count.0,
                schema_url: schema_url.0,
            });
            for span in spans {
                match span {
                    CheckedSpan::Valid(ids, span) => {
                        let name: Arc<str> = span.name.0.as_str().into();
                        match span.into_span(ids, name.clone(), &resource, &scope) {
                            Ok(span) => sink(span),
                            Err(excess) => rejected.add(&name, excess),
                        }
                    }
                    CheckedSpan::Invalid(name, fault) => rejected.add(&name, fault),
                }
            }
        }
        Ok(rejected)
    }
}

/// Defines messages in which any field may be missing or null, and has either spelling.
macro_rules! messages {
    ($($name:ident { $($(#[$meta:meta])* $field:ident $(or $alias:literal)?: $type:ty,)* })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, expecting = "an object")]
        struct $name {$(
            $(#[$meta])*
            $(#[serde(alias = $alias)])?
            #[serde(deserialize_with = "null_as_default")]
            $field: $type,
        )*}
    )*};
}

messages! {
    Request {
        resource_spans or "resourceSpans": Vec<JsonResourceSpans>,
    }
    ResourceSpans {
        resource: JsonResource,
        #[serde(alias = "instrumentationLibrarySpans")]
        scope_spans or "scopeSpans": Vec<ScopeSpans>,
        schema_url or "schemaUrl": Text,
    }
    JsonResource {
        attributes: Vec<KeyValue>,
        dropped_attributes_count or "droppedAttributesCount": Number<u32>,
    }
    ScopeSpans {
        #[serde(alias = "instrumentationLibrary")]
        scope: JsonScope,
        spans: Vec<CheckedSpan>,
        schema_url or "schemaUrl": Text,
    }
    JsonScope {
        name: Text,
        version: Text,
        attributes: Vec<KeyValue>,
        dropped_attributes_count or "droppedAttributesCount": Number<u32>,
    }
    JsonSpan {
        trace_id or "traceId": Id,
        span_id or "spanId": Id,
        parent_span_id or "parentSpanId": Id,
        trace_state or "traceState": Text,
        flags: Number<u32>,
        name: Text,
        kind: Enum,
        start_time_unix_nano or "startTimeUnixNano": Number<u64>,
        end_time_unix_nano or "endTimeUnixNano": Number<u64>,
        attributes: Vec<KeyValue>,
        dropped_attributes_count or "droppedAttributesCount": Number<u32>,
        events: Vec<JsonEvent>,
        dropped_events_count or "droppedEventsCount": Number<u32>,
        links: Vec<JsonLink>,
        dropped_links_count or "droppedLinksCount": Number<u32>,
        status: Status,
    }
    Status {
        message: Text,
        code: Enum,
    }
    JsonEvent {
        time_unix_nano or "timeUnixNano": Number<u64>,
        name: Text,
        attributes: Vec<KeyValue>,
        dropped_attributes_count or "droppedAttributesCount": Number<u32>,
    }
    JsonLink {
        trace_id or "traceId": Id,
        span_id or "spanId": Id,
        trace_state or "traceState": Text,
        flags: Number<u32>,
        attributes: Vec<KeyValue>,
        dropped_attributes_count or "droppedAttributesCount": Number<u32>,
    }
    KeyValue {
        key: Text,
        value: AnyValue,
    }
    Variants {
        string_value or "stringValue": Option<Text>,
        bool_value or "boolValue": Option<bool>,
        int_value or "intValue": Option<Number<i64>>,
        double_value or "doubleValue": Option<Number<f64>>,
        bytes_value or "bytesValue": Option<Base64>,
        array_value or "arrayValue": Option<ArrayValue>,
        kvlist_value or "kvlistValue": Option<KeyValueList>,
    }
    ArrayValue {
        values: Vec<Option<AnyValue>>,
    }
    KeyValueList {
        values: Vec<KeyValue>,
    }
}

/// A value whose size and depth are yet to be checked.
#[derive(Deserialize)]
#[serde(from = "Variants")]
enum AnyValue {
    Plain(Value),
    Array(Vec<Option<AnyValue>>),
    Map(Vec<KeyValue>),
}

impl Default for AnyValue {
    fn default() -> Self {
        AnyValue::Plain(Value::Empty)
    }
}

impl From<Variants> for AnyValue {
    fn from(value: Variants) -> Self {
        (value.string_value.map(|text| Value::Str(text.0.into())))
            .or(value.bool_value.map(Value::Bool))
            .or(value.int_value.map(|number| Value::Int(number.0)))
            .or(value.double_value.map(|number| Value::Float(number.0)))
            .or(value.bytes_value.map(|bytes| Value::Bytes(bytes.0)))
            .map(AnyValue::Plain)
            .or(value.array_value.map(|array| AnyValue::Array(array.values)))
            .or(value.kvlist_value.map(|map| AnyValue::Map(map.values)))
            .unwrap_or_default()
    }
}

/// Checked as it is parsed, so that a long list of empty objects takes little memory.
#[derive(Deserialize)]
#[serde(from = "JsonSpan")]
enum CheckedSpan {
    Valid((TraceId, SpanId), Box<JsonSpan>),
    Invalid(String, #[serde(skip)] &'static str),
}

impl From<JsonSpan> for CheckedSpan {
    fn from(span: JsonSpan) -> Self {
        match span.ids() {
            Ok(ids) => CheckedSpan::Valid(ids, Box::new(span)),
            Err(fault) => CheckedSpan::Invalid(span.name.0, fault),
        }
    }
}

impl JsonSpan {
    fn ids(&self) -> Result<(TraceId, SpanId), &'static str> {
        let trace_id = self.trace_id.trace().ok_or(BAD_TRACE_ID)?;
        let span_id = self.span_id.span().ok_or(BAD_SPAN_ID)?;
        if self.parent_span_id.span().is_none() && !self.parent_span_id.is_zero() {
            return Err(BAD_PARENT_ID);
        }
        Ok((trace_id, span_id))
    }

    fn into_span(
        self,
        (trace_id, span_id): (TraceId, SpanId),
        name: Arc<str>,
        resource: &Arc<Resource>,
        scope: &Arc<Scope>,
    ) -> Result<Span, ReadError> {
        const KINDS: [&str; 6] = ["", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"];
        let (start, duration) =
            super::timing(self.start_time_unix_nano.0, self.end_time_unix_nano.0);
        let mut parts = Parts::default();
        let sent_links = self.links.len();
        let links = self.links.into_iter().filter_map(|link| parts.link(link).transpose());
        let links: Vec<_> = links.collect::<Result<_, _>>()?;
        let code = self.status.code.number(&["", "OK", "ERROR"]);
        Ok(Span {
            trace_id,
            span_id,
            parent_id: self.parent_span_id.span(),
            name,
            kind: SpanKind::from_number(self.kind.number(&KINDS)),
            start,
            duration,
            status: super::status(code, self.status.message.0),
            weight: weight(&self.trace_state.0),
            attributes: parts.attributes(self.attributes, 0)?,
            events: self.events.into_iter().map(|e| parts.event(e)).collect::<Result<_, _>>()?,
            dropped_attributes: self.dropped_attributes_count.0,
            dropped_events: self.dropped_events_count.0,
            dropped_links: (self.dropped_links_count.0)
                .saturating_add((sent_links - links.len()) as u32),
            links,
            trace_state: self.trace_state.0,
            flags: self.flags.0,
            resource: resource.clone(),
            scope: scope.clone(),
        })
    }
}

/// Converts the parts of one span, and counts them.
#[derive(Default)]
struct Parts(usize);

impl Parts {
    fn event(&mut self, event: JsonEvent) -> Result<Event, ReadError> {
        self.count()?;
        Ok(Event {
            time: event.time_unix_nano.0,
            name: event.name.0.into(),
            attributes: self.attributes(event.attributes, 0)?,
            dropped_attributes: event.dropped_attributes_count.0,
        })
    }

    fn link(&mut self, link: JsonLink) -> Result<Option<Link>, ReadError> {
        self.count()?;
        let Some((trace_id, span_id)) = link.trace_id.trace().zip(link.span_id.span()) else {
            return Ok(None);
        };
        Ok(Some(Link {
            trace_id,
            span_id,
            trace_state: link.trace_state.0,
            flags: link.flags.0,
            attributes: self.attributes(link.attributes, 0)?,
            dropped_attributes: link.dropped_attributes_count.0,
        }))
    }

    fn attributes(&mut self, pairs: Vec<KeyValue>, depth: usize) -> Result<Attributes, ReadError> {
        pairs
            .into_iter()
            .map(|pair| Ok((pair.key.0.into(), self.value(pair.value, depth)?)))
            .collect()
    }

    fn value(&mut self, value: AnyValue, depth: usize) -> Result<Value, ReadError> {
        self.count()?;
        match value {
            AnyValue::Plain(value) => Ok(value),
            _ if depth == MAX_DEPTH => Err(ReadError::TooDeep),
            AnyValue::Array(items) => {
                let items = items.into_iter().map(|v| self.value(v.unwrap_or_default(), depth + 1));
                items.collect::<Result<_, _>>().map(Value::Array)
            }
            AnyValue::Map(pairs) => self.attributes(pairs, depth + 1).map(Value::Map),
        }
    }

    fn count(&mut self) -> Result<(), ReadError> {
        self.0 += 1;
        if self.0 > MAX_PARTS { Err(ReadError::TooManyParts) } else { Ok(()) }
    }
}
