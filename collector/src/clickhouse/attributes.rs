//! Attributes as the three arrays `attributes.key`, `.type` and `.value`.
//!
//! Every value is text, as a filter spells it. A list is an entry that has its length, followed by
//! its items under the same key, so SQL finds them as it does any value.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use spanwire_trace::{Attributes, Value};

use super::sql::Fields;
use crate::codec::{Damaged, Decoded, Put, Take, put_value, take_value};

const TEXT: u8 = 0;
const INT: u8 = 1;
const FLOAT: u8 = 2;
const BOOL: u8 = 3;
const EMPTY: u8 = 4;
const BYTES: u8 = 5;
const LIST: u8 = 6;
const MAP: u8 = 7;
/// Far more than any reader of spans lets in.
const MAX_DEPTH: usize = 256;

/// The arrays of one row, while it is made.
#[derive(Default)]
pub(super) struct Flattened {
    keys: Vec<u8>,
    types: Vec<u8>,
    values: Vec<u8>,
}

impl Flattened {
    pub(super) fn add(&mut self, attributes: &Attributes) {
        attributes.iter().for_each(|(key, value)| self.push(key, value));
    }

    fn push(&mut self, key: &str, value: &Value) {
        let mut entry = |kind, text: &str| {
            self.keys.sized(key.as_bytes());
            self.types.push(kind);
            self.values.sized(text.as_bytes());
        };
        match value {
            Value::Str(text) => entry(TEXT, text),
            Value::Int(int) => entry(INT, itoa::Buffer::new().format(*int)),
            Value::Float(float) => entry(FLOAT, &float.to_string()),
            Value::Bool(flag) => entry(BOOL, if *flag { "true" } else { "false" }),
            Value::Empty => entry(EMPTY, ""),
            Value::Bytes(bytes) => entry(BYTES, &BASE64_STANDARD.encode(bytes)),
            Value::Array(items) => {
                entry(LIST, &format!("[{}]", items.len()));
                items.iter().for_each(|item| self.push(key, item));
            }
            Value::Map(_) => {
                let mut encoded = Vec::new();
                put_value(&mut encoded, value);
                entry(MAP, &BASE64_STANDARD.encode(encoded));
            }
        }
    }

    /// Moves the arrays to the end of a row.
    pub(super) fn finish(&mut self, row: &mut Vec<u8>) {
        let count = self.types.len();
        for array in [&mut self.keys, &mut self.types, &mut self.values] {
            row.count(count);
            row.append(array);
        }
    }
}

/// Reads the three arrays.
pub(super) fn take<'a>(row: &mut &'a [u8]) -> Decoded<Attributes> {
    let (keys, types): (Vec<&'a str>, _) = (row.list(Take::text)?, row.list(Fields::u8)?);
    let mut entries = keys.into_iter().zip(types).zip(row.list(Take::text)?);
    let mut attributes = Attributes::with_capacity(entries.len());
    while entries.len() > 0 {
        let (key, value) = take_entry(&mut entries, 0)?;
        attributes.push((Arc::from(key), value));
    }
    Ok(attributes)
}

fn take_entry<'a>(
    entries: &mut impl Iterator<Item = ((&'a str, u8), &'a str)>,
    depth: usize,
) -> Decoded<(&'a str, Value)> {
    let ((key, kind), text) = entries.next().ok_or(Damaged)?;
    let bytes = || BASE64_STANDARD.decode(text).or(Err(Damaged));
    let value = match kind {
        TEXT => Value::Str(text.into()),
        INT => Value::Int(text.parse().or(Err(Damaged))?),
        FLOAT => Value::Float(text.parse().or(Err(Damaged))?),
        BOOL => Value::Bool(text == "true"),
        EMPTY => Value::Empty,
        BYTES => Value::Bytes(bytes()?),
        LIST if depth < MAX_DEPTH => {
            let len: usize = text.trim_matches(['[', ']']).parse().or(Err(Damaged))?;
            let items = (0..len).map(|_| Ok(take_entry(entries, depth + 1)?.1));
            Value::Array(items.collect::<Decoded<_>>()?)
        }
        MAP => take_value(&mut &*bytes()?)?,
        _ => return Err(Damaged),
    };
    Ok((key, value))
}
