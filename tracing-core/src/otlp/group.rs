//! Gathers spans under their resources and scopes, as OTLP nests them.

use std::hash::{Hash, Hasher};

use foldhash::HashMap;

use crate::{Attributes, Resource, Scope, Span};

pub(super) trait Owner: PartialEq {
    /// Hashes enough to tell most apart. Floats cannot be hashed.
    fn hash_part(&self, state: &mut impl Hasher);
}

impl Owner for Resource {
    fn hash_part(&self, state: &mut impl Hasher) {
        hash_values(&self.attributes, state);
    }
}

impl Owner for Scope {
    fn hash_part(&self, state: &mut impl Hasher) {
        (&self.name, &self.version).hash(state);
        hash_values(&self.attributes, state);
    }
}

fn hash_values(attributes: &Attributes, state: &mut impl Hasher) {
    attributes.iter().for_each(|(_, value)| (value.as_str(), value.as_int()).hash(state));
}

struct ByValue<'a, O>(&'a O);

impl<O: Owner> Hash for ByValue<'_, O> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash_part(state);
    }
}

impl<O: Owner> PartialEq for ByValue<'_, O> {
    fn eq(&self, other: &Self) -> bool {
        // One that holds a NaN is equal only to itself.
        std::ptr::eq(self.0, other.0) || self.0 == other.0
    }
}

impl<O: Owner> Eq for ByValue<'_, O> {}

/// The groups are in order of first appearance.
pub(super) fn group<'a, O: Owner>(
    spans: impl IntoIterator<Item = &'a Span>,
    owner: impl Fn(&'a Span) -> &'a O,
) -> Vec<(&'a O, Vec<&'a Span>)> {
    let mut groups: Vec<(&O, Vec<_>)> = Vec::new();
    let (mut numbers, mut number) = (HashMap::default(), 0);
    for span in spans {
        let owner = owner(span);
        if groups.get(number).is_none_or(|&(last, _)| !std::ptr::eq(last, owner)) {
            number = *numbers.entry(ByValue(owner)).or_insert_with(|| {
                groups.push((owner, Vec::new()));
                groups.len() - 1
            });
        }
        groups[number].1.push(span);
    }
    groups
}
