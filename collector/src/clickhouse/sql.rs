//! Values written into SQL, and read from its results. Users' text gets in through [`text`] alone.

use std::fmt::{Display, Write};

use spanwire_trace::{SpanKind, TraceId};

use crate::codec::{Damaged, Decoded, Take};
use crate::repository::TimeRange;

pub(super) const SECOND: u64 = 1_000_000_000;
pub(super) const TRUE: &str = "1";
pub(super) const FALSE: &str = "0";

/// A string literal, with every byte that could mean something written in hex.
pub(super) fn text(text: &str) -> String {
    let mut literal = String::from("'");
    for byte in text.bytes() {
        match byte.is_ascii_alphanumeric() || b" ._-/:".contains(&byte) {
            true => literal.push(byte.into()),
            false => _ = write!(literal, "\\x{byte:02X}"),
        }
    }
    literal + "'"
}

pub(super) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut list = String::new();
    items.into_iter().for_each(|item| _ = write!(list, ",{item}"));
    list.split_off(list.len().min(1))
}

/// What follows `IN`, for one or more numbers of this type. Thousands of literals are slow to parse.
pub(super) fn numbers(of_type: &str, numbers: impl IntoIterator<Item = impl Display>) -> String {
    set(&format!("to{of_type}(?)"), numbers)
}

/// The same for trace IDs.
pub(super) fn trace_ids(ids: impl IntoIterator<Item = TraceId>) -> String {
    set("toFixedString(unhex(?), 16)", ids)
}

fn set(convert: &str, items: impl IntoIterator<Item = impl Display>) -> String {
    let items = list(items);
    let each = |item: &str| convert.replace('?', item);
    match items.contains(',') {
        true => format!("(SELECT {})", each(&format!("arrayJoin(splitByChar(',', '{items}'))"))),
        false => format!("({})", each(&format!("'{items}'"))),
    }
}

pub(super) fn all(conditions: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    join(conditions, " AND ", [TRUE, FALSE])
}

pub(super) fn any(conditions: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    join(conditions, " OR ", [FALSE, TRUE])
}

pub(super) fn not(condition: &str) -> String {
    match condition {
        TRUE => FALSE.into(),
        FALSE => TRUE.into(),
        _ => format!("not({condition})"),
    }
}

fn join(
    conditions: impl IntoIterator<Item = impl AsRef<str>>,
    operator: &str,
    [neutral, decisive]: [&str; 2],
) -> String {
    let conditions: Vec<_> = conditions.into_iter().collect();
    let parts: Vec<_> = conditions.iter().map(AsRef::as_ref).filter(|&it| it != neutral).collect();
    match parts[..] {
        _ if parts.contains(&decisive) => decisive.into(),
        [] => neutral.into(),
        [only] => only.into(),
        _ => format!("({})", parts.join(operator)),
    }
}

/// The column `time` of a span that starts then. All times after 2106 share the last second.
pub(super) fn second(start: u64) -> u32 {
    (start / SECOND).try_into().unwrap_or(u32::MAX)
}

/// A row's `time` is one of this range's seconds.
pub(super) fn in_seconds(range: TimeRange) -> String {
    between("time", [range.start, range.end].map(|it| second(it).into()), u32::MAX.into())
}

/// A span starts in this range.
pub(super) fn starts_in(range: TimeRange) -> String {
    all([in_seconds(range), between("start", [range.start, range.end], u64::MAX)])
}

/// For an unsigned column that goes up to `most`.
pub(super) fn between(column: &str, [low, high]: [u64; 2], most: u64) -> String {
    let low = (low > 0).then(|| format!("{column} >= {low}"));
    all(low.into_iter().chain((high < most).then(|| format!("{column} <= {high}"))))
}

/// Reads the fields of RowBinary that have a fixed size. [`Take`] reads its strings and arrays.
pub(super) trait Fields<'a>: Take<'a> {
    fn u8(&mut self) -> Decoded<u8> {
        self.array().map(u8::from_le_bytes)
    }

    fn u32(&mut self) -> Decoded<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Decoded<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn f32(&mut self) -> Decoded<f32> {
        self.array().map(f32::from_le_bytes)
    }

    fn string(&mut self) -> Decoded<String> {
        self.text().map(String::from)
    }

    fn kind(&mut self) -> Decoded<SpanKind> {
        Ok(SpanKind::from_number(self.u8()?.into()))
    }

    fn trace_id(&mut self) -> Decoded<TraceId> {
        TraceId::from_bytes(self.array()?).ok_or(Damaged)
    }
}

impl<'a> Fields<'a> for &'a [u8] {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_has_no_byte_that_could_end_it() {
        assert_eq!(text("a'b\\\0é {x}"), r"'a\x27b\x5C\x00\xC3\xA9 \x7Bx\x7D'");
    }
}
