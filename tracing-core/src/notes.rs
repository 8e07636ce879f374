//! What an open span has been told: annotations, attributes, links and its error, within caps.
//!
//! Notes are packed into one reusable buffer, so adding one allocates nothing. Each is a tag, the
//! lengths of its key (one byte) and value (two), then the key and the value.

use std::cell::RefCell;
use std::ops::Range;

use crate::clock::Ticks;
use crate::log::MAX_NAME;
use crate::scalar::Scalar;
use crate::transport::Header;

/// The most annotations, attributes and links that a span keeps, of each.
const MAX_COUNT: u32 = 128;
/// The most bytes that they take together.
const MAX_BYTES: usize = 16 * 1024;
const MAX_TEXT: usize = 2048;
const HEAD: usize = 4;
/// How many spare buffers a thread keeps.
const SPARES: usize = 64;

/// The kinds of note. The span log uses the same numbers.
pub(crate) mod tag {
    pub(crate) const BOOL: u8 = 1;
    pub(crate) const INT: u8 = 2;
    pub(crate) const FLOAT: u8 = 3;
    pub(crate) const STR: u8 = 4;
    /// The key holds the time.
    pub(crate) const EVENT: u8 = 5;
    pub(crate) const LINK: u8 = 6;
    pub(crate) const ERROR: u8 = 7;
    pub(crate) const TRACE_STATE: u8 = 8;
    /// The counts of attributes, events and links that were cut or left out.
    pub(crate) const DROPPED: u8 = 9;
}

thread_local! {
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    static POOL: RefCell<Vec<Box<Notes>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Notes {
    bytes: Vec<u8>,
    attributes: Tally,
    events: Tally,
    links: Tally,
    /// When the first note was made, where no span was open to receive it.
    pub(crate) since: Option<Ticks>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    kept: u32,
    dropped: u32,
}

impl Tally {
    /// Counts a note, and says whether it is kept.
    #[inline]
    fn admit(&mut self, fits: bool, whole: bool) -> bool {
        let keep = fits && self.kept < MAX_COUNT;
        self.kept += u32::from(keep);
        self.dropped = self.dropped.saturating_add(u32::from(!(keep && whole)));
        keep
    }
}

impl Notes {
    pub(crate) fn from_pool() -> Box<Notes> {
        POOL.try_with(|pool| pool.borrow_mut().pop()).ok().flatten().unwrap_or_default()
    }

    pub(crate) fn recycle(mut self: Box<Self>) {
        self.bytes.clear();
        *self = Notes { bytes: std::mem::take(&mut self.bytes), ..Notes::default() };
        let _ = POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            if pool.len() < SPARES {
                pool.push(self);
            }
        });
    }

    #[inline]
    pub(crate) fn annotate(&mut self, text: &str) {
        let kept = cut(text, MAX_TEXT);
        if self.events.admit(self.fits(8 + kept.len()), kept.len() == text.len()) {
            self.push(tag::EVENT, &Ticks::now().0.to_le_bytes(), kept.as_bytes());
        }
    }

    pub(crate) fn set(&mut self, key: &str, value: Scalar<'_>) {
        match value {
            Scalar::Bool(value) => self.put(tag::BOOL, key, &[value.into()], true),
            Scalar::Int(value) => self.put(tag::INT, key, &value.to_le_bytes(), true),
            Scalar::Float(value) => self.put(tag::FLOAT, key, &value.to_le_bytes(), true),
            Scalar::Unsigned(value) => match i64::try_from(value) {
                Ok(value) => self.set(key, Scalar::Int(value)),
                Err(_) => self.set(key, Scalar::Str(&value.to_string())),
            },
            Scalar::Str(text) => {
                let kept = cut(text, MAX_TEXT);
                self.put(tag::STR, key, kept.as_bytes(), kept.len() == text.len());
            }
        }
    }

    pub(crate) fn link(&mut self, other: Header) {
        let mut value = [other.flags; 25];
        value[..16].copy_from_slice(&other.trace_id.to_bytes());
        value[16..24].copy_from_slice(&other.span_id.to_bytes());
        if self.links.admit(self.fits(value.len()), true) {
            self.push(tag::LINK, &[], &value);
        }
    }

    /// The error is kept however full the span is.
    pub(crate) fn fail(&mut self, message: &str) {
        let kept = cut(message, MAX_TEXT);
        let cuts = u32::from(kept.len() < message.len());
        self.attributes.dropped = self.attributes.dropped.saturating_add(cuts);
        self.remove(|note| note.tag == tag::ERROR);
        self.push(tag::ERROR, &[], kept.as_bytes());
    }

    pub(crate) fn has_failed(&self) -> bool {
        iter(&self.bytes).any(|note| note.tag == tag::ERROR)
    }

    /// The flag is kept however full the span is.
    pub(crate) fn keep(&mut self) {
        let key = crate::keys::KEEP.as_bytes();
        let replaced = self.remove(|note| note.tag <= tag::STR && note.key == key);
        self.attributes.kept += u32::from(!replaced);
        self.push(tag::BOOL, key, &[1]);
    }

    pub(crate) fn attribute_count(&self) -> usize {
        self.attributes.kept as usize
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Adds what is known only at the end, and returns all of the notes.
    pub(crate) fn finish(&mut self, trace_state: &str) -> &[u8] {
        if !trace_state.is_empty() {
            self.push(tag::TRACE_STATE, &[], trace_state.as_bytes());
        }
        let dropped = [self.attributes.dropped, self.events.dropped, self.links.dropped];
        if dropped != [0; 3] {
            self.push(tag::DROPPED, &[], dropped.map(u32::to_le_bytes).as_flattened());
        }
        &self.bytes
    }

    fn put(&mut self, tag: u8, key: &str, value: &[u8], whole: bool) {
        let kept = cut(key, MAX_NAME).as_bytes();
        if self.remove(|note| note.tag <= tag::STR && note.key == kept) {
            self.attributes.kept -= 1;
        }
        let fits = self.fits(kept.len() + value.len());
        if self.attributes.admit(fits, whole && kept.len() == key.len()) {
            self.push(tag, kept, value);
        }
    }

    #[inline]
    fn fits(&self, size: usize) -> bool {
        self.bytes.len() + HEAD + size <= MAX_BYTES
    }

    #[inline]
    fn push(&mut self, tag: u8, key: &[u8], value: &[u8]) {
        let [low, high] = (value.len() as u16).to_le_bytes();
        self.bytes.extend_from_slice(&[tag, key.len() as u8, low, high]);
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
    }

    fn remove(&mut self, matches: impl Fn(&Note<'_>) -> bool) -> bool {
        let found = iter(&self.bytes).find(matches).map(|note| note.place);
        found.map(|place| self.bytes.drain(place)).is_some()
    }
}

pub(crate) struct Note<'a> {
    pub(crate) tag: u8,
    pub(crate) key: &'a [u8],
    pub(crate) value: &'a [u8],
    place: Range<usize>,
}

/// The notes that a [`Notes`] packed into `bytes`.
#[inline]
pub(crate) fn iter(bytes: &[u8]) -> impl Iterator<Item = Note<'_>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end;
        let (&[tag, key_len, low, high], rest) = bytes.get(start..)?.split_first_chunk()?;
        let (key, rest) = rest.split_at_checked(key_len.into())?;
        let value = rest.get(..u16::from_le_bytes([low, high]).into())?;
        end += HEAD + key.len() + value.len();
        Some(Note { tag, key, value, place: start..end })
    })
}

/// As many whole characters of `text` as fit in `max` bytes.
#[inline]
pub(crate) fn cut(text: &str, max: usize) -> &str {
    if text.len() <= max { text } else { &text[..text.floor_char_boundary(max)] }
}
