//! The scalars of OTLP JSON, each of which has more than one spelling.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde::de::{Deserialize, Deserializer, Error, Visitor};

use crate::{SpanId, TraceId};

pub(super) fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Text that may have been cut inside a character, as JavaScript cuts a pair of surrogates.
#[derive(Default)]
pub(super) struct Text(pub(super) String);

/// A number, in quotes or not.
#[derive(Default)]
pub(super) struct Number<T>(pub(super) T);

/// An enum's value, by number or by name.
#[derive(Default)]
pub(super) struct Enum(String);

/// Bytes, in either alphabet and with or without padding.
pub(super) struct Base64(pub(super) Vec<u8>);

/// An ID of any length, or `None` for text that is no ID. A missing one is zero.
pub(super) struct Id(Option<u128>);

impl Enum {
    /// Its number, given the last word of each value's name. An unknown name is 0.
    pub(super) fn number(&self, names: &[&str]) -> i32 {
        let word = self.0.rsplit('_').next().unwrap_or_default();
        let named = || names.iter().position(|name| name.eq_ignore_ascii_case(word)).unwrap_or(0);
        self.0.parse().unwrap_or_else(|_| named() as i32)
    }
}

impl Id {
    pub(super) fn trace(&self) -> Option<TraceId> {
        TraceId::new(self.0?)
    }

    pub(super) fn span(&self) -> Option<SpanId> {
        SpanId::new(self.0?.try_into().ok()?)
    }

    pub(super) fn is_zero(&self) -> bool {
        self.0 == Some(0)
    }
}

impl Default for Id {
    fn default() -> Self {
        Id(Some(0))
    }
}

impl FromStr for Base64 {
    type Err = base64::DecodeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let standard = text.trim_end_matches('=').replace('-', "+").replace('_', "/");
        BASE64_STANDARD_NO_PAD.decode(standard).map(Base64)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Asked for a string, the parser would fail the whole document.
        deserializer.deserialize_bytes(Text::default())
    }
}

impl Visitor<'_> for Text {
    type Value = Text;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Text, E> {
        Ok(Text(text.into()))
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Text, E> {
        let whole = str::from_utf8(bytes).map(String::from);
        Ok(Text(whole.unwrap_or_else(|_| String::from_utf8_lossy(bytes).into())))
    }
}

impl<'de, T: FromStr> Deserialize<'de> for Number<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Parse("a number in range", PhantomData)).map(Number)
    }
}

impl<'de> Deserialize<'de> for Enum {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Parse("a number or a name", PhantomData)).map(Enum)
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Parse("base64", PhantomData))
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Ok(Id(match text.trim() {
            "" => Some(0),
            hex if hex.bytes().all(|b| b.is_ascii_hexdigit()) => u128::from_str_radix(hex, 16).ok(),
            // Both lengths of ID are padded in base64, so neither can pass for hex.
            base64 if base64.ends_with('=') => (base64.parse::<Base64>().ok())
                .filter(|bytes| matches!(bytes.0.len(), 8 | 16))
                .map(|bytes| bytes.0.iter().fold(0, |id, &byte| id << 8 | u128::from(byte))),
            _ => None,
        }))
    }
}

/// Parses a string, or the digits of a number.
struct Parse<T>(&'static str, PhantomData<T>);

impl<T: FromStr> Visitor<'_> for Parse<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        let shown = &text[..text.floor_char_boundary(40)];
        text.trim().parse().map_err(|_| E::custom(format!("expected {}, not {shown:?}", self.0)))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}
