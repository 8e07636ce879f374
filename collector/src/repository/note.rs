//! Small records that collectors leave for each other, since they share nothing but the store.

/// A record that is only ever added, and goes away by itself.
///
/// Collectors' clocks differ a little, and a store may show notes in another order than they were
/// posted. A reader that follows a topic therefore asks again for the last few seconds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Note {
    /// What it is about: one of a few short names.
    pub topic: String,
    /// When it was posted, by the poster's clock.
    pub time: u64,
    /// What it says, in up to a mebibyte.
    pub text: String,
    /// When it expires, or [`NEVER`](Self::NEVER). The limits on spans' age and size do not apply.
    pub expires: u64,
}

impl Note {
    /// The expiry of a note that lasts as long as the store.
    pub const NEVER: u64 = u64::MAX;
}
