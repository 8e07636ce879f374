//! Finds the blocks in a stream of bytes, and steps over damage.

use std::io::{self, Read};

use super::Block;
use super::format::{ENVELOPE_LEN, Envelope, MAGIC};

const READ_AHEAD: usize = 16 * 1024;

/// A stretch of a log.
#[derive(Debug, Clone)]
pub enum Entry {
    /// A whole block.
    Block(Block),
    /// Bytes that are not one. Reading goes on after them.
    Damaged(Damage),
}

/// Bytes that had to be skipped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("skipped {len} bytes at offset {offset}: {}", if *torn { "a block was cut short" } else { "they are corrupt" })]
#[non_exhaustive]
pub struct Damage {
    /// Where they start.
    pub offset: u64,
    /// How many there are.
    pub len: u64,
    /// Whether the log ends inside the block that they start, as after a crash in mid-write.
    pub torn: bool,
}

/// An iterator over a log's [entries](Entry). It holds about one block in memory.
#[derive(Debug)]
pub struct Blocks<R> {
    source: R,
    buffer: Vec<u8>,
    /// How much of the buffer has been consumed.
    used: usize,
    offset: u64,
    /// Whether the source may still grow, so that a partial block at its end is no damage.
    live: bool,
    /// Once the source has run dry it is not read again: what a writer adds later could make the
    /// partial block before it look corrupt.
    ended: bool,
}

enum Found {
    Block(Envelope),
    /// The start of a block, and then the end of the source.
    Partial,
    Junk,
}

impl<R: Read> Blocks<R> {
    /// Reads a complete log, such as a byte slice of blocks that were sent over a network.
    pub fn new(source: R) -> Self {
        Blocks::resume(source, 0, false)
    }

    pub(super) fn resume(source: R, offset: u64, live: bool) -> Self {
        Blocks { source, buffer: Vec::new(), used: 0, offset, live, ended: false }
    }

    /// The offset after the last entry, from which to go on later. A block that is still being
    /// written lies beyond it.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether the file's writer could still add to it when it was opened. If not, the end of the
    /// iterator is the end of the file for good.
    pub fn is_live(&self) -> bool {
        self.live
    }

    fn read_entry(&mut self) -> io::Result<Option<Entry>> {
        if self.fill(1)?.is_empty() {
            return Ok(None);
        }
        let offset = self.offset;
        let torn = match self.look()? {
            Found::Block(envelope) => {
                let bytes = self.fill(envelope.block_len())?[..envelope.block_len()].to_vec();
                self.consume(bytes.len());
                return Ok(Some(Entry::Block(Block::new(envelope, bytes, offset))));
            }
            Found::Partial if self.live => return Ok(None),
            Found::Partial => true,
            Found::Junk => false,
        };
        self.skip_to_envelope()?;
        Ok(Some(Entry::Damaged(Damage { offset, len: self.offset - offset, torn })))
    }

    fn look(&mut self) -> io::Result<Found> {
        let bytes = self.fill(ENVELOPE_LEN)?;
        let Some(envelope) = Envelope::parse(bytes) else {
            return Ok(if is_partial_envelope(bytes) { Found::Partial } else { Found::Junk });
        };
        Ok(match self.fill(envelope.block_len())?.get(ENVELOPE_LEN..envelope.block_len()) {
            Some(payload) if crc32fast::hash(payload) == envelope.payload_crc => {
                Found::Block(envelope)
            }
            Some(_) => Found::Junk,
            None => Found::Partial,
        })
    }

    /// A damaged block's length is not trusted, since a torn one is shorter than it says.
    fn skip_to_envelope(&mut self) -> io::Result<()> {
        let live = self.live;
        self.consume(1);
        loop {
            let bytes = self.fill(ENVELOPE_LEN)?;
            let found = bytes.starts_with(&MAGIC) && Envelope::parse(bytes).is_some();
            if found || bytes.is_empty() || (live && is_partial_envelope(bytes)) {
                return Ok(());
            }
            let junk = 1 + bytes[1..].iter().take_while(|&&byte| byte != MAGIC[0]).count();
            self.consume(junk);
        }
    }

    /// The unconsumed bytes: at least `len` of them, unless the source has ended.
    fn fill(&mut self, len: usize) -> io::Result<&[u8]> {
        if self.buffer.len() - self.used < len && !self.ended {
            self.buffer.drain(..self.used);
            self.used = 0;
            let wanted = len - self.buffer.len() + READ_AHEAD;
            // With no room, reading starts with a few bytes and doubles.
            self.buffer.reserve(wanted);
            self.ended =
                self.source.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)? < wanted;
        }
        Ok(&self.buffer[self.used..])
    }

    fn consume(&mut self, len: usize) {
        self.used += len;
        self.offset += len as u64;
    }
}

fn is_partial_envelope(bytes: &[u8]) -> bool {
    bytes.len() < ENVELOPE_LEN && bytes.iter().zip(MAGIC).all(|(&byte, magic)| byte == magic)
}

/// It ends after an I/O error.
impl<R: Read> Iterator for Blocks<R> {
    type Item = io::Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read_entry()
            .inspect_err(|_| (self.used, self.ended) = (self.buffer.len(), true))
            .transpose()
    }
}
