//! What can follow the start of a key or a value.

use std::collections::BTreeSet;

use spanwire_trace::Value;

use crate::filter::ValueRef;

/// The first few of the texts that start a certain way.
pub(crate) struct Completions<'a> {
    prefix: &'a str,
    limit: usize,
    found: BTreeSet<String>,
}

impl<'a> Completions<'a> {
    pub(crate) fn new(prefix: &'a str, limit: usize) -> Self {
        Completions { prefix, limit, found: BTreeSet::new() }
    }

    pub(crate) fn into_sorted(self) -> Vec<String> {
        self.found.into_iter().collect()
    }

    pub(crate) fn offer(&mut self, text: &str) {
        if text.starts_with(self.prefix) && !self.found.contains(text) {
            self.found.insert(text.into());
            if self.found.len() > self.limit {
                self.found.pop_last();
            }
        }
    }

    pub(crate) fn offer_value(&mut self, value: ValueRef<'_>) {
        match value {
            ValueRef::Other(Value::Array(items)) => {
                items.iter().for_each(|item| self.offer_value(item.into()));
            }
            _ => value.text().into_iter().for_each(|text| self.offer(&text)),
        }
    }
}
