//! Reads a file that may be compressed with gzip.

use std::io::{self, BufReader, Read};

use flate2::bufread::MultiGzDecoder;

const MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Traces shrink to a tenth or a fiftieth. A file that is made to fill the memory does far better.
const MAX_RATIO: u64 = 250;
/// Up to this size, any ratio is harmless.
const SMALL: u64 = 16 << 20;

/// What the source holds: its own bytes, unless they begin as gzip's do.
pub(crate) fn unpacked<'a>(mut source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut head = Vec::new();
    source.by_ref().take(MAGIC.len() as u64).read_to_end(&mut head)?;
    let (is_gzip, source) = (head == MAGIC, io::Cursor::new(head).chain(source));
    if !is_gzip {
        return Ok(Box::new(source));
    }
    let packed = BufReader::new(source).take(u64::MAX);
    Ok(Box::new(Bounded { decoder: MultiGzDecoder::new(packed), given: 0 }))
}

struct Bounded<R> {
    /// What is left of its limit tells how much it has taken.
    decoder: MultiGzDecoder<io::Take<BufReader<R>>>,
    given: u64,
}

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let taken = u64::MAX - self.decoder.get_ref().limit();
        if self.given > SMALL.max(taken.saturating_mul(MAX_RATIO)) {
            return Err(io::Error::other(format!(
                "it unpacks to over {MAX_RATIO} times its size; if you trust it, gunzip it first"
            )));
        }
        let len = (self.decoder.read(buffer))
            .map_err(|why| io::Error::new(why.kind(), format!("cannot unpack its gzip: {why}")))?;
        self.given += len as u64;
        Ok(len)
    }
}
