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

#[derive(Debug, Clone, Default)]
pub(crate) struct Baggage(Vec<(Arc<str>, Arc<str>)>);

impl Baggage {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub(crate) fn insert(&mut self, key: &str, value: &str) -> Result<(), BaggageError> {
        let others = || self.iter().filter(|item| item.0 != key);
        let bytes = others().chain([(key, value)]).map(|(k, v)| k.len() + v.len()).sum();
        if bytes > MAX_BYTES {
            return Err(BaggageError::TooLarge(bytes));
        }
        if others().count() >= MAX_ITEMS {
            return Err(BaggageError::TooManyItems);
        }
        let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
        if key.is_empty() || !key.chars().all(is_token) {
            return Err(BaggageError::InvalidKey(key.into()));
        }
        match self.0.iter_mut().find(|item| *item.0 == *key) {
            Some(item) => item.1 = value.into(),
            None => self.0.push((key.into(), value.into())),
        }
        Ok(())
    }
}
