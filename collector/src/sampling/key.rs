//! The hash of a trace ID, which decides whether the trace is in the sample and stands for it.

use std::mem;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use foldhash::HashSet;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use spanwire_trace::TraceId;

use super::WANTED_FOR;

pub(crate) type Key = u64;

/// Every agent and collector must agree on it. Head sampling reads the ID's own bits, and the
/// stores' hashes have other seeds, so none of their choices tells anything of this one.
pub(crate) fn key(trace: TraceId) -> Key {
    xxhash_rust::xxh3::xxh3_64_with_seed(&trace.to_bytes(), u64::from_be_bytes(*b"stage 2."))
}

/// The share of all keys that are below this one.
pub(super) fn rank(key: Key) -> f64 {
    (key >> 11) as f64 / (1u64 << 53) as f64
}

/// A list that is written as one Base64 text.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Keys(pub(super) Vec<Key>);

impl Serialize for Keys {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes: Vec<u8> = self.0.iter().flat_map(|key| key.to_be_bytes()).collect();
        serializer.serialize_str(&STANDARD_NO_PAD.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for Keys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = STANDARD_NO_PAD.decode(String::deserialize(deserializer)?);
        match bytes.map_err(de::Error::custom)?.as_chunks() {
            (keys, []) => Ok(Keys(keys.iter().copied().map(Key::from_be_bytes).collect())),
            _ => Err(de::Error::custom("a key has eight bytes")),
        }
    }
}

/// A set that keeps a key while it is among the last `N` and was added within [`WANTED_FOR`], and
/// for at most as long again.
#[derive(Debug, Default)]
pub(super) struct Recent<const N: usize> {
    young: HashSet<Key>,
    old: HashSet<Key>,
    turned: u64,
}

impl<const N: usize> Recent<N> {
    pub(super) fn contains(&self, key: Key) -> bool {
        self.young.contains(&key) || self.old.contains(&key)
    }

    /// Whether it is new.
    pub(super) fn insert(&mut self, key: Key, now: u64) -> bool {
        if self.contains(key) {
            return false;
        }
        if self.young.len() >= N || now.abs_diff(self.turned) > WANTED_FOR {
            (self.old, self.turned) = (mem::take(&mut self.young), now);
        }
        self.young.insert(key)
    }
}
