//! Writes spans as OTLP JSON.
//!
//! It differs from protobuf's own JSON mapping in that IDs are hex and enums are numbers. Fields
//! that hold their default are left out.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

use super::group::group;
use crate::{Attributes, Event, Link, Resource, Scope, Span, SpanStatus, Value};

/// Writes spans as one OTLP JSON document on one line, grouped by resource and scope. It is also a
/// valid body for an OTLP/HTTP export request.
pub fn write_json<'a>(
    spans: impl IntoIterator<Item = &'a Span>,
    out: impl Write,
) -> io::Result<()> {
    let resources = group(spans, |span| &*span.resource);
    let resources: Vec<_> = resources.into_iter().map(Json).collect();
    let mut serializer = serde_json::Serializer::new(out);
    Ok(serializer.collect_map([("resourceSpans", resources)])?)
}

/// Part of the model, serialized as OTLP has it.
struct Json<T>(T);

/// Defines the JSON object for a type. A field whose value is `None` is left out.
macro_rules! object {
    ($type:ty, |$this:pat_param| { $($name:literal: $value:expr,)* }) => {
        impl Serialize for Json<$type> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let $this = &self.0;
                let mut object = serializer.serialize_map(None)?;
                $(if let Some(value) = $value {
                    object.serialize_entry($name, &value)?;
                })*
                object.end()
            }
        }
    };
}

object!((&Resource, Vec<&Span>), |(resource, spans)| {
    "resource": Some(Json(*resource)),
    "scopeSpans": Some(by_scope(spans)),
    "schemaUrl": text(&resource.schema_url),
});

object!(&Resource, |resource| {
    "attributes": list(&resource.attributes),
    "droppedAttributesCount": number(resource.dropped_attributes),
});

object!((&Scope, Vec<&Span>), |(scope, spans)| {
    "scope": Some(Json(*scope)),
    "spans": list(spans.iter().copied()),
    "schemaUrl": text(&scope.schema_url),
});

object!(&Scope, |scope| {
    "name": text(&scope.name),
    "version": text(&scope.version),
    "attributes": list(&scope.attributes),
    "droppedAttributesCount": number(scope.dropped_attributes),
});

object!(&Span, |span| {
    "traceId": text(span.trace_id.to_string()),
    "spanId": text(span.span_id.to_string()),
    "parentSpanId": span.parent_id.map(|id| id.to_string()),
    "traceState": text(crate::w3c::weight::trace_state(span)),
    "flags": number(span.flags),
    "name": text(&*span.name),
    "kind": number(span.kind as u32),
    "startTimeUnixNano": text(span.start.to_string()),
    "endTimeUnixNano": text(span.end().to_string()),
    "attributes": list(&span.attributes),
    "droppedAttributesCount": number(span.dropped_attributes),
    "events": list(&span.events),
    "droppedEventsCount": number(span.dropped_events),
    "links": list(&span.links),
    "droppedLinksCount": number(span.dropped_links),
    "status": (span.status != SpanStatus::Unset).then_some(Json(&span.status)),
});

object!(&SpanStatus, |status| {
    "message": if let SpanStatus::Error(message) = status { text(message) } else { None },
    "code": number(match status {
        SpanStatus::Unset => 0,
        SpanStatus::Ok => 1,
        SpanStatus::Error(_) => 2,
    }),
});

object!(&Event, |event| {
    "timeUnixNano": text(event.time.to_string()),
    "name": text(&*event.name),
    "attributes": list(&event.attributes),
    "droppedAttributesCount": number(event.dropped_attributes),
});

object!(&Link, |link| {
    "traceId": text(link.trace_id.to_string()),
    "spanId": text(link.span_id.to_string()),
    "traceState": text(&link.trace_state),
    "flags": number(link.flags),
    "attributes": list(&link.attributes),
    "droppedAttributesCount": number(link.dropped_attributes),
});

object!(&(Arc<str>, Value), |(key, value)| {
    "key": Some(&**key),
    "value": Some(Json(value)),
});

object!(&Vec<Value>, |values| {
    "values": list(*values),
});

object!(&Attributes, |attributes| {
    "values": list(*attributes),
});

impl Serialize for Json<&Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        match self.0 {
            Value::Empty => Ok(()),
            Value::Bool(value) => object.serialize_entry("boolValue", value),
            // As text, since many readers hold JSON's numbers as floats.
            Value::Int(value) => object.serialize_entry("intValue", &value.to_string()),
            Value::Float(value) => match *value {
                f64::INFINITY => object.serialize_entry("doubleValue", "Infinity"),
                f64::NEG_INFINITY => object.serialize_entry("doubleValue", "-Infinity"),
                _ if value.is_nan() => object.serialize_entry("doubleValue", "NaN"),
                _ => object.serialize_entry("doubleValue", value),
            },
            Value::Str(value) => object.serialize_entry("stringValue", &**value),
            Value::Bytes(value) => {
                object.serialize_entry("bytesValue", &BASE64_STANDARD.encode(value))
            }
            Value::Array(values) => object.serialize_entry("arrayValue", &Json(values)),
            Value::Map(attributes) => object.serialize_entry("kvlistValue", &Json(attributes)),
        }?;
        object.end()
    }
}

fn by_scope<'a>(spans: &[&'a Span]) -> Vec<Json<(&'a Scope, Vec<&'a Span>)>> {
    group(spans.iter().copied(), |span| &*span.scope).into_iter().map(Json).collect()
}

fn list<T>(items: impl IntoIterator<Item = T>) -> Option<Vec<Json<T>>> {
    Some(items.into_iter().map(Json).collect::<Vec<_>>()).filter(|list| !list.is_empty())
}

fn text<'a>(text: impl Into<Cow<'a, str>>) -> Option<Cow<'a, str>> {
    Some(text.into()).filter(|text| !text.is_empty())
}

fn number(number: u32) -> Option<u32> {
    (number != 0).then_some(number)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{SpanId, SpanKind, TraceId};

    fn written(spans: &[Span]) -> serde_json::Value {
        let mut bytes = Vec::new();
        write_json(spans, &mut bytes).unwrap();
        serde_json::from_slice(&bytes).unwrap()
    }

    fn span(id: u64) -> Span {
        Span::new(TraceId::new(0xa).unwrap(), SpanId::new(id).unwrap(), "work")
    }

    fn attribute(key: &str, value: &str) -> Attributes {
        vec![(key.into(), Value::Str(value.into()))]
    }

    fn resource(service: &str) -> Arc<Resource> {
        Arc::new(Resource { attributes: attribute("service.name", service), ..Resource::default() })
    }

    #[test]
    fn every_field_is_written() {
        let attributes = attribute("k", "v");
        let full = Span {
            parent_id: SpanId::new(2),
            kind: SpanKind::Client,
            start: 10,
            duration: 5,
            status: SpanStatus::Error("no".into()),
            weight: 0.0,
            attributes: attributes.clone(),
            events: vec![Event {
                time: 12,
                name: "e".into(),
                attributes: attributes.clone(),
                dropped_attributes: 1,
            }],
            links: vec![Link {
                trace_id: TraceId::new(0xb).unwrap(),
                span_id: SpanId::new(3).unwrap(),
                trace_state: "c=d".into(),
                flags: 1,
                attributes: attributes.clone(),
                dropped_attributes: 2,
            }],
            dropped_attributes: 3,
            dropped_events: 4,
            dropped_links: 5,
            trace_state: "a=b".into(),
            flags: 256,
            resource: Arc::new(Resource {
                attributes: attributes.clone(),
                dropped_attributes: 6,
                schema_url: "r".into(),
            }),
            scope: Arc::new(Scope {
                name: "lib".into(),
                version: "1".into(),
                attributes,
                dropped_attributes: 7,
                schema_url: "s".into(),
            }),
            ..span(1)
        };
        let kv = json!([{"key": "k", "value": {"stringValue": "v"}}]);
        let expected = json!({"resourceSpans": [{
            "resource": {"attributes": kv, "droppedAttributesCount": 6},
            "schemaUrl": "r",
            "scopeSpans": [{
                "scope": {"name": "lib", "version": "1", "attributes": kv, "droppedAttributesCount": 7},
                "schemaUrl": "s",
                "spans": [{
                    "traceId": "0000000000000000000000000000000a", "spanId": "0000000000000001",
                    "parentSpanId": "0000000000000002", "traceState": "spanwire=w:0,a=b",
                    "flags": 256, "name": "work", "kind": 3,
                    "startTimeUnixNano": "10", "endTimeUnixNano": "15",
                    "attributes": kv, "droppedAttributesCount": 3,
                    "events": [{"timeUnixNano": "12", "name": "e", "attributes": kv, "droppedAttributesCount": 1}],
                    "droppedEventsCount": 4,
                    "links": [{
                        "traceId": "0000000000000000000000000000000b", "spanId": "0000000000000003",
                        "traceState": "c=d", "flags": 1, "attributes": kv, "droppedAttributesCount": 2,
                    }],
                    "droppedLinksCount": 5,
                    "status": {"code": 2, "message": "no"},
                }],
            }],
        }]});
        assert_eq!(written(&[full]), expected);
    }

    #[test]
    fn values_are_written_exactly() {
        for (value, expected) in [
            (Value::Empty, "{}"),
            (Value::Bool(false), r#"{"boolValue":false}"#),
            (Value::Int(i64::MAX), r#"{"intValue":"9223372036854775807"}"#),
            (Value::Float(0.1), r#"{"doubleValue":0.1}"#),
            (Value::Float(f64::NAN), r#"{"doubleValue":"NaN"}"#),
            (Value::Float(f64::INFINITY), r#"{"doubleValue":"Infinity"}"#),
            (Value::Float(f64::NEG_INFINITY), r#"{"doubleValue":"-Infinity"}"#),
            (Value::Str("".into()), r#"{"stringValue":""}"#),
            (Value::Bytes(vec![0xff]), r#"{"bytesValue":"/w=="}"#),
            (Value::Array(vec![Value::Empty]), r#"{"arrayValue":{"values":[{}]}}"#),
            (
                Value::Map(vec![("k".into(), Value::Empty)]),
                r#"{"kvlistValue":{"values":[{"key":"k","value":{}}]}}"#,
            ),
        ] {
            assert_eq!(serde_json::to_string(&Json(&value)).unwrap(), expected);
        }
    }

    #[test]
    fn spans_of_equal_resources_are_grouped() {
        let spans = [(1, "a"), (2, "b"), (3, "a")]
            .map(|(id, service)| Span { resource: resource(service), ..span(id) });
        let [one, two, three] = spans.each_ref().map(Json);
        let group = |index: usize, spans| {
            json!({
                "resource": Json(&*resource(["a", "b"][index])),
                "scopeSpans": [{"scope": {}, "spans": spans}],
            })
        };
        let expected = json!({"resourceSpans": [group(0, vec![one, three]), group(1, vec![two])]});
        assert_eq!(written(&spans), expected);
    }

    #[test]
    #[ignore = "needs ../shared"]
    fn the_example_of_the_specification_is_reproduced() {
        let path =
            concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/data/otlp-examples/trace.json");
        let mut example: serde_json::Value =
            serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let fields = &mut example["resourceSpans"][0]["scopeSpans"][0]["spans"][0];
        let mut id = |name: &str| {
            let lower = fields[name].as_str().unwrap().to_lowercase();
            fields[name] = lower.as_str().into();
            lower
        };
        let span = Span {
            parent_id: id("parentSpanId").parse().ok(),
            kind: SpanKind::Server,
            start: 1_544_712_660_000_000_000,
            duration: 1_000_000_000,
            attributes: attribute("my.span.attr", "some value"),
            resource: resource("my.service"),
            scope: Arc::new(Scope {
                name: "my.library".into(),
                version: "1.0.0".into(),
                attributes: attribute("my.scope.attribute", "some scope attribute"),
                ..Scope::default()
            }),
            ..Span::new(
                id("traceId").parse().unwrap(),
                id("spanId").parse().unwrap(),
                "I'm a server span",
            )
        };
        assert_eq!(written(&[span]), example);
    }
}
