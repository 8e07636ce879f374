//! Turns back into fields the tags that stand for them in Jaeger's and Zipkin's formats.

use std::sync::Arc;

use spanwire_trace::{Attributes, Scope, Span, SpanKind, SpanStatus, Value, w3c};

/// Moves the kind, status, scope and `tracestate` out of the span's attributes.
pub(super) fn lift(span: &mut Span) {
    let tags = &mut span.attributes;
    span.kind = take(tags, "span.kind", kind).unwrap_or(span.kind);

    let text = |text: &str| Some(text.to_owned());
    let mut either = |new, old| take(tags, new, text).or(take(tags, old, text)).unwrap_or_default();
    let name = either("otel.scope.name", "otel.library.name");
    let version = either("otel.scope.version", "otel.library.version");
    span.scope = Arc::new(Scope { name, version, ..Scope::default() });

    span.trace_state = take(tags, "w3c.tracestate", text).unwrap_or_default();
    span.weight = w3c::weight(&span.trace_state);

    let failed = take(tags, "otel.status_code", |code| match &*code.to_ascii_uppercase() {
        "ERROR" => Some(true),
        "OK" => Some(false),
        _ => None,
    });
    // Jaeger's is true or false. Zipkin's is the message, which may be empty.
    let error = take_value(tags, "error", |value| match value {
        Value::Bool(true) => Some(String::new()),
        Value::Str(text) if text.eq_ignore_ascii_case("true") => Some(String::new()),
        Value::Str(text) if !text.eq_ignore_ascii_case("false") => Some(text.to_string()),
        _ => None,
    });
    if error.is_some() || failed == Some(true) {
        let why = take(tags, "otel.status_description", text).or(error);
        span.status = SpanStatus::Error(why.unwrap_or_default());
    } else if failed == Some(false) {
        span.status = SpanStatus::Ok;
    }
}

pub(super) fn kind(name: &str) -> Option<SpanKind> {
    (1..=5).map(SpanKind::from_number).find(|kind| kind.as_str().eq_ignore_ascii_case(name))
}

/// Removes the first tag with this key, if it is text that `read` understands.
pub(super) fn take<T>(
    tags: &mut Attributes,
    key: &str,
    read: impl Fn(&str) -> Option<T>,
) -> Option<T> {
    take_value(tags, key, |value| read(value.as_str()?))
}

fn take_value<T>(
    tags: &mut Attributes,
    key: &str,
    read: impl Fn(&Value) -> Option<T>,
) -> Option<T> {
    let index = tags.iter().position(|(name, _)| **name == *key)?;
    let found = read(&tags[index].1)?;
    tags.remove(index);
    Some(found)
}

/// A value that is known only by its JSON type. A list or object stays JSON text.
pub(super) fn value(json: serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match json {
        Json::Null => Value::Empty,
        Json::Bool(flag) => Value::Bool(flag),
        Json::String(text) => Value::Str(text.into()),
        _ => (json.as_i64().map(Value::Int))
            .or(json.as_f64().filter(|_| json.is_f64()).map(Value::Float))
            .unwrap_or_else(|| Value::Str(json.to_string().into())),
    }
}
