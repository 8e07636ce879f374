//! Attributes' values, resources and scopes as bytes.

use std::sync::Arc;

use spanwire_trace::{Attributes, Resource, Scope, Value};

use super::{Damaged, Decoded, Put, Take};

pub(crate) fn encode_origin(resource: &Resource, scope: &Scope) -> Vec<u8> {
    let mut out = Vec::with_capacity(256);
    put_attributes(&mut out, &resource.attributes);
    out.number(resource.dropped_attributes.into());
    for text in [&resource.schema_url, &scope.name, &scope.version, &scope.schema_url] {
        out.sized(text.as_bytes());
    }
    put_attributes(&mut out, &scope.attributes);
    out.number(scope.dropped_attributes.into());
    out
}

pub(crate) fn take_origin(input: &mut &[u8]) -> Decoded<(Arc<Resource>, Arc<Scope>)> {
    let resource = Arc::new(Resource {
        attributes: take_attributes(input)?,
        dropped_attributes: input.int()?,
        schema_url: input.text()?.into(),
    });
    let scope = Arc::new(Scope {
        name: input.text()?.into(),
        version: input.text()?.into(),
        schema_url: input.text()?.into(),
        attributes: take_attributes(input)?,
        dropped_attributes: input.int()?,
    });
    Ok((resource, scope))
}

fn put_attributes(out: &mut Vec<u8>, attributes: &Attributes) {
    out.count(attributes.len());
    for (key, value) in attributes {
        out.sized(key.as_bytes());
        put_value(out, value);
    }
}

fn take_attributes(input: &mut &[u8]) -> Decoded<Attributes> {
    input.list(|input| Ok((input.text()?.into(), take_value(input)?)))
}

pub(crate) fn put_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Empty => out.push(0),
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
            items.iter().for_each(|item| put_value(out, item));
        }
        Value::Map(attributes) => {
            out.push(8);
            put_attributes(out, attributes);
        }
    }
}

pub(crate) fn take_value(input: &mut &[u8]) -> Decoded<Value> {
    Ok(match input.number()? {
        0 => Value::Empty,
        flag @ (1 | 2) => Value::Bool(flag == 2),
        3 => Value::Int(input.signed()? as i64),
        4 => Value::Float(f64::from_le_bytes(input.array()?)),
        5 => Value::Str(input.text()?.into()),
        6 => Value::Bytes(input.sized()?.into()),
        7 => Value::Array(input.list(take_value)?),
        8 => Value::Map(take_attributes(input)?),
        _ => return Err(Damaged),
    })
}
