//! Walks a JSON document as it is read, and tells the formats apart by their keys.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use spanwire_trace::Span;
use spanwire_trace::otlp::{JsonResourceSpans, Rejected};

use super::{Found, jaeger, zipkin};
use crate::StoreError;
use crate::batch::Batcher;

const EXPECTED: &str = "OTLP JSON (`resourceSpans`), Jaeger JSON (`data`, or `spans` and \
                        `processes`) or Zipkin v2 JSON (spans with `traceId` and `id`)";

type Write<'a> = Box<dyn FnMut(&[Span]) -> Result<(), StoreError> + 'a>;
pub(super) type Spans<'a> = Batcher<Write<'a>, StoreError>;

/// Where a file's spans go.
pub(super) struct Output<'o, 'a> {
    sink: Sink<'o, 'a>,
    rejected: Rejected,
    zipkin: zipkin::Window,
}

struct Sink<'o, 'a> {
    batcher: &'o mut Spans<'a>,
    spans: u64,
}

impl Sink<'_, '_> {
    fn push(&mut self, span: Span) {
        self.spans += 1;
        self.batcher.push(span);
    }
}

impl<'o, 'a> Output<'o, 'a> {
    pub(super) fn new(batcher: &'o mut Spans<'a>) -> Self {
        let sink = Sink { batcher, spans: 0 };
        Output { sink, rejected: Rejected::default(), zipkin: zipkin::Window::default() }
    }

    pub(super) fn finish(mut self) -> Result<Found, StoreError> {
        self.zipkin.finish(|span| self.sink.push(span));
        let found = Found { spans: self.sink.spans, rejected: self.rejected };
        self.sink.batcher.failure().cloned().map_or(Ok(found), Err)
    }

    /// Stops the parser. [`finish`](Self::finish) then gives the real error.
    fn check<E: Error>(&self) -> Result<(), E> {
        if self.sink.batcher.has_failed() { Err(E::custom("a write failed")) } else { Ok(()) }
    }
}

/// A document, a trace, a Zipkin span, or a list of these.
pub(super) struct Item<'i, 'o, 'a>(pub(super) &'i mut Output<'o, 'a>);

/// OTLP's list of `resourceSpans`.
struct Resources<'i, 'o, 'a>(&'i mut Output<'o, 'a>);

impl<'de> DeserializeSeed<'de> for Item<'_, '_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Item<'_, '_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(EXPECTED)
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Item(self.0))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let (output, mut is_wrapper) = (self.0, false);
        let (mut spans, mut processes, mut rest) = (None, None, serde_json::Map::new());
        while let Some(key) = object.next_key::<String>()? {
            match key.as_str() {
                // Tempo calls them batches.
                "resourceSpans" | "resource_spans" | "batches" => {
                    object.next_value_seed(Resources(output))?;
                    is_wrapper = true;
                }
                "data" | "result" => {
                    object.next_value_seed(Item(output))?;
                    is_wrapper = true;
                }
                // The OpenTelemetry Collector writes all signals to one file.
                "resourceLogs" | "resourceMetrics" => {
                    object.next_value::<IgnoredAny>()?;
                    is_wrapper = true;
                }
                "spans" => spans = object.next_value::<Option<Vec<jaeger::JaegerSpan>>>()?,
                "processes" => processes = object.next_value()?,
                "binaryAnnotations" => {
                    return Err(Error::custom("this is Zipkin v1 JSON; export it from /api/v2"));
                }
                _ => _ = rest.insert(key, object.next_value()?),
            }
        }
        let Output { sink, rejected, zipkin } = output;
        if let Some(spans) = spans {
            jaeger::convert(spans, processes.unwrap_or_default(), rejected, |s| sink.push(s));
        } else if rest.contains_key("traceId") && rest.contains_key("id") {
            let span = zipkin::ZipkinSpan::deserialize(serde_json::Value::Object(rest));
            let span = span.map_err(|why| Error::custom(format!("{why} in the span that ends")))?;
            zipkin.add(span, rejected, |span| sink.push(span));
        } else if !is_wrapper && !rest.is_empty() {
            return Err(Error::custom(format!("expected {EXPECTED} in the object that ends")));
        }
        output.check()
    }
}

impl<'de> DeserializeSeed<'de> for Resources<'_, '_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Resources<'_, '_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of resource spans")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<JsonResourceSpans>()? {
            let rejected = item.read(|span| self.0.sink.push(span)).map_err(Error::custom)?;
            self.0.rejected.merge(rejected);
            self.0.check()?;
        }
        Ok(())
    }
}
