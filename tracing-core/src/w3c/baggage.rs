//! The `baggage` header: a list of `key=value;property`, with percent-encoded values.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::{members, trim};
use crate::baggage::{is_property, split};

/// Peers need not take a longer header, and one that refuses it would fail the call.
const MAX_BYTES: usize = 8192;
/// `+` may stand as it is, but some readers take it for a space.
const ESCAPED: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b',').add(b';').add(b'\\').add(b'%').add(b'+');

/// Each item's key with its sound properties, and its value.
pub(super) fn parse(list: &str) -> impl Iterator<Item = (String, Cow<'_, str>)> {
    members(list).filter_map(|member| {
        let mut parts = member.split(';');
        let (key, value) = parts.next()?.split_once('=')?;
        let tidy = |part: &str| part.splitn(2, '=').map(trim).collect::<Vec<_>>().join("=");
        let properties = parts.map(tidy).filter(|property| is_property(property));
        let label = properties.fold(trim(key).to_owned(), |label, next| label + ";" + &next);
        Some((label, percent_decode_str(trim(value)).decode_utf8_lossy()))
    })
}

/// The items that fit.
pub(super) fn write<'a>(items: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let mut list = String::new();
    for (label, value) in items {
        let (before, (key, properties)) = (list.len(), split(label));
        list.extend([if before == 0 { "" } else { "," }, key, "="]);
        list.extend(utf8_percent_encode(value, ESCAPED));
        list.push_str(properties);
        if list.len() > MAX_BYTES {
            list.truncate(before);
        }
    }
    list
}
