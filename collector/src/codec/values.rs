//! Attributes' values, resources and scopes as bytes.

use std::sync::Arc;

use spanwire_trace::{Attributes, Resource, Scope, Value};

use super::{Damaged, Decoded, Put, Take};

/// Lists and maps that nest deeper are stored as empty values. No reader of spans gives any.
const MAX_DEPTH: usize = 64;

pub(crate) fn encode_origin(resource: &Resource, scope: &Scope) -> Vec<u8> {
    let mut out = Vec::with_capacity(256);
    put_attributes(&mut out, &resource.attributes, 0);
    out.number(resource.dropped_attributes.into());
    for text in [&resource.schema_url, &scope.name, &scope.version, &scope.schema_url] {
        out.sized(text.as_bytes());
    }
    put_attributes(&mut out, &scope.attributes, 0);
    out.number(scope.dropped_attributes.into());
    out
}

pub(crate) fn take_origin(input: &mut &[u8]) -> Decoded<(Arc<Resource>, Arc<Scope>)> {
    let resource = Arc::new(Resource {
        attributes: take_attributes(input, 0)?,
        dropped_attributes: input.int()?,
        schema_url: input.text()?.into(),
    });
    let scope = Arc::new(Scope {
        name: input.text()?.into(),
        version: input.text()?.into(),
        schema_url: input.text()?.into(),
        attributes: take_attributes(input, 0)?,
        dropped_attributes: input.int()?,
    });
    Ok((resource, scope))
}

fn put_attributes(out: &mut Vec<u8>, attributes: &Attributes, depth: usize) {
    out.count(attributes.len());
    for (key, value) in attributes {
        out.sized(key.as_bytes());
        put_nested(out, value, depth);
    }
}

fn take_attributes(input: &mut &[u8], depth: usize) -> Decoded<Attributes> {
    input.list(|input| Ok((input.text()?.into(), take_nested(input, depth)?)))
}

pub(crate) fn put_value(out: &mut Vec<u8>, value: &Value) {
    put_nested(out, value, 0);
}

fn put_nested(out: &mut Vec<u8>, value: &Value, depth: usize) {
    match value {
        Value::Empty => out.push(0),
        Value::Array(_) | Value::Map(_) if depth == MAX_DEPTH => out.push(0),
        Value::Bool(flag) => out.push(1 + u8::from(*flag)),
        Value::Int(int) => {
            out.push(3);
            out.signed(*int as u64);
        }
        Value::Float(float) => {
            out.push(4);
            out.extend_from_slice(&float.to_le_bytes());
        }
        Value::Str(text) => {
            out.push(5);
            out.sized(text.as_bytes());
        }
        Value::Bytes(bytes) => {
            out.push(6);
            out.sized(bytes);
        }
        Value::Array(items) => {
            out.push(7);
            out.count(items.len());
            items.iter().for_each(|item| put_nested(out, item, depth + 1));
        }
        Value::Map(attributes) => {
            out.push(8);
            put_attributes(out, attributes, depth + 1);
        }
    }
}

pub(crate) fn take_value(input: &mut &[u8]) -> Decoded<Value> {
    take_nested(input, 0)
}

fn take_nested(input: &mut &[u8], depth: usize) -> Decoded<Value> {
    Ok(match input.number()? {
        0 => Value::Empty,
        flag @ (1 | 2) => Value::Bool(flag == 2),
        3 => Value::Int(input.signed()? as i64),
        4 => Value::Float(f64::from_le_bytes(input.array()?)),
        5 => Value::Str(input.text()?.into()),
        6 => Value::Bytes(input.sized()?.into()),
        7 | 8 if depth == MAX_DEPTH => return Err(Damaged),
        7 => Value::Array(input.list(|input| take_nested(input, depth + 1))?),
        8 => Value::Map(take_attributes(input, depth + 1)?),
        _ => return Err(Damaged),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_is_written_can_be_read_and_deeper_nesting_is_damage() {
        let nested = |depth| (0..depth).fold(Value::Empty, |inner, _| Value::Array(vec![inner]));
        let mut bytes = Vec::new();
        put_value(&mut bytes, &nested(MAX_DEPTH + 1));
        assert_eq!(take_value(&mut &*bytes), Ok(nested(MAX_DEPTH)));
        for level in [&[7, 1][..], &[8, 1, 0]] {
            assert_eq!(take_value(&mut &*level.repeat(1 << 20)), Err(Damaged));
        }
    }
}
