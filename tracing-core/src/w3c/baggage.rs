//! The `baggage` header: a list of `key=value;property`, with percent-encoded values.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::{members, trim};

/// Peers need not take a longer header, and one that refuses it would fail the call.
const MAX_BYTES: usize = 8192;
/// `+` may stand as it is, but some readers take it for a space.
const ESCAPED: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b',').add(b';').add(b'\\').add(b'%').add(b'+');

/// The items, without their properties.
pub(super) fn parse(list: &str) -> impl Iterator<Item = (&str, Cow<'_, str>)> {
    members(list).filter_map(|member| {
        let (key, value) = member.split(';').next()?.split_once('=')?;
        Some((trim(key), percent_decode_str(trim(value)).decode_utf8_lossy()))
    })
}

/// The items that fit.
pub(super) fn write<'a>(items: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let mut list = String::new();
    for (key, value) in items {
        let before = list.len();
        list.extend([if before == 0 { "" } else { "," }, key, "="]);
        list.extend(utf8_percent_encode(value, ESCAPED));
        if list.len() > MAX_BYTES {
            list.truncate(before);
        }
    }
    list
}
