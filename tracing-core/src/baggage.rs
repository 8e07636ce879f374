//! Baggage: a few key-value pairs that travel with a request to everything it calls.

use std::sync::Arc;

pub(crate) const MAX_ITEMS: usize = 64;
const MAX_BYTES: usize = 8 * 1024;

/// Why an item could not be added to the baggage.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BaggageError {
    /// The key could not be written in a W3C `baggage` header.
    #[error("{0:?} is not a baggage key: use ASCII letters, digits and any of !#$%&'*+-.^_`|~")]
    InvalidKey(String),
    /// There would be more than 64 items.
    #[error("baggage already has its limit of {MAX_ITEMS} items; send the rest in the message")]
    TooManyItems,
    /// Keys and values would take this many bytes, which is more than 8 KiB.
    #[error("baggage of {0} bytes exceeds the {MAX_BYTES}-byte limit; send it in the message")]
    TooLarge(usize),
}

/// Labels and values. A label is a key and any W3C properties that came with it, as in `user;ttl=5`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Baggage(Vec<(Arc<str>, Arc<str>)>);

impl Baggage {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labelled().map(|(label, value)| (split(label).0, value))
    }

    pub(crate) fn labelled(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(label, value)| (&**label, &**value))
    }

    pub(crate) fn insert(&mut self, key: &str, value: &str) -> Result<(), BaggageError> {
        if key.contains(';') {
            return Err(BaggageError::InvalidKey(key.into()));
        }
        self.insert_labelled(key, value)
    }

    pub(crate) fn insert_labelled(&mut self, label: &str, value: &str) -> Result<(), BaggageError> {
        let (key, properties) = split(label);
        let others = || self.labelled().filter(|item| split(item.0).0 != key);
        let bytes = others().chain([(label, value)]).map(|(k, v)| k.len() + v.len()).sum();
        if bytes > MAX_BYTES {
            return Err(BaggageError::TooLarge(bytes));
        }
        if others().count() >= MAX_ITEMS {
            return Err(BaggageError::TooManyItems);
        }
        if !is_token(key) || !properties.split(';').skip(1).all(is_property) {
            return Err(BaggageError::InvalidKey(label.into()));
        }
        match self.0.iter_mut().find(|item| split(&item.0).0 == key) {
            Some(item) => *item = (label.into(), value.into()),
            None => self.0.push((label.into(), value.into())),
        }
        Ok(())
    }
}

/// A label's key, and its properties with a `;` before each.
pub(crate) fn split(label: &str) -> (&str, &str) {
    label.split_at(label.find(';').unwrap_or(label.len()))
}

pub(crate) fn is_property(text: &str) -> bool {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    is_token(key) && value.bytes().all(|it| it.is_ascii_graphic() && !br#"",;\"#.contains(&it))
}

fn is_token(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
    !text.is_empty() && text.chars().all(is_allowed)
}
