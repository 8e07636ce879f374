//! The key-value pairs that travel beside a request or a reply.

use std::fmt;

use crate::Status;
use crate::error::Size;
use crate::wire::Pair;

/// The most metadata that a request or a reply may carry.
const MAX_SIZE: usize = 16 * 1024;
/// What each entry counts for beside its key and value, so that empty ones are bounded too.
const ENTRY_SIZE: usize = 32;

/// Key-value pairs beside a request or a reply, 16 KiB at most.
///
/// Keys are made of ASCII letters, digits, `-`, `_` and `.`, and their case is ignored. A key may
/// repeat. Metadata is never recorded in a span, and `Debug` prints only the keys.
#[derive(Clone, Default, PartialEq)]
pub struct Metadata(pub(crate) Vec<Pair>);

impl Metadata {
    #[cfg(feature = "grpc")]
    pub(crate) const MAX_ENTRIES: usize = MAX_SIZE / ENTRY_SIZE;

    /// No entries.
    pub const fn new() -> Self {
        Metadata(Vec::new())
    }

    /// The key's first value, if it is text.
    pub fn get(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.get_bytes(key)?).ok()
    }

    /// The key's first value.
    pub fn get_bytes(&self, key: &str) -> Option<&[u8]> {
        self.iter().find(|(k, _)| k.eq_ignore_ascii_case(key)).map(|(_, value)| value)
    }

    /// Gives the key this one value.
    pub fn insert(&mut self, key: &str, value: impl Into<Vec<u8>>) {
        self.remove(key);
        self.append(key, value);
    }

    /// Gives the key one more value.
    pub fn append(&mut self, key: &str, value: impl Into<Vec<u8>>) {
        self.push(key, value.into(), false);
    }

    pub(crate) fn push(&mut self, key: &str, value: Vec<u8>, trailer: bool) {
        self.0.push(Pair { key: key.to_ascii_lowercase(), value, trailer });
    }

    /// Removes all of the key's values.
    pub fn remove(&mut self, key: &str) {
        self.0.retain(|pair| !pair.key.eq_ignore_ascii_case(key));
    }

    /// The entries, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().map(|pair| (&*pair.key, &*pair.value))
    }

    /// Those of a reply's entries that the server sent as
    /// [trailers](crate::ServerCall::reply_trailer).
    pub fn trailers(&self) -> Metadata {
        Metadata(self.0.iter().filter(|pair| pair.trailer).cloned().collect())
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn size(&self) -> usize {
        self.iter().map(|(key, value)| key.len() + value.len() + ENTRY_SIZE).sum()
    }

    pub(crate) fn is_key(key: &str) -> bool {
        let allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.');
        !key.is_empty() && key.bytes().all(allowed)
    }

    /// Whether it may cross the wire.
    pub(crate) fn check(&self) -> Result<(), Status> {
        let size = self.size();
        if size > MAX_SIZE {
            return Err(Status::resource_exhausted(format!(
                "metadata of {} exceeds the {} limit; put large values in the message",
                Size(size),
                Size(MAX_SIZE)
            )));
        }
        match self.iter().find(|(key, _)| !Metadata::is_key(key)) {
            Some((key, _)) => Err(Status::invalid_argument(format!(
                "{key:?} is not a metadata key: use ASCII letters, digits, `-`, `_` and `.`"
            ))),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Metadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(|(key, _)| key)).finish()
    }
}
