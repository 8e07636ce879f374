//! The bytes that callers send, and the check that the same bytes came back.

use anyhow::{Result, ensure};
use bytes::Bytes;

use crate::work::mix;

/// One caller's message. Callers' messages differ, so a reply that reaches the wrong one fails.
pub struct Payload {
    bytes: Bytes,
    checks: u64,
}

/// Comparing every byte of every large reply would hide the differences between subjects.
const FULL_CHECK_EVERY: u64 = 64;
const EDGE: usize = 64;

impl Payload {
    pub fn new(size: usize, caller: usize) -> Payload {
        let mut bytes = Vec::with_capacity(size + 8);
        let mut state = caller as u64;
        while bytes.len() < size {
            state = mix(state);
            bytes.extend(state.to_le_bytes());
        }
        bytes.truncate(size);
        Payload { bytes: bytes.into(), checks: 0 }
    }

    /// A message that compresses as text does.
    pub fn text(size: usize, caller: usize) -> Payload {
        let text = words(caller).flat_map(|word| word.into_bytes().into_iter().chain(*b" "));
        Payload { bytes: text.take(size).collect(), checks: 0 }
    }

    pub fn bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    /// Compares the length and both ends of every reply, and the whole of every 64th.
    pub fn check(&mut self, reply: &[u8]) -> Result<()> {
        let sent = &self.bytes[..];
        ensure!(reply.len() == sent.len(), "sent {} bytes and got {}", sent.len(), reply.len());
        let same = if sent.len() <= 2 * EDGE || self.checks.is_multiple_of(FULL_CHECK_EVERY) {
            reply == sent
        } else {
            reply.starts_with(&sent[..EDGE]) && reply.ends_with(&sent[sent.len() - EDGE..])
        };
        self.checks += 1;
        ensure!(same, "the reply differs from the request");
        Ok(())
    }
}

/// Made-up words of three to ten letters, from a vocabulary of 256.
pub(crate) fn words(seed: usize) -> impl Iterator<Item = String> {
    let states = |from| std::iter::successors(Some(mix(from)), |&state| Some(mix(state)));
    states(seed as u64).map(move |state| {
        let letters = states(state >> 56).map(|state| char::from(b'a' + (state >> 56) as u8 % 26));
        letters.take(3 + (state >> 56) as usize % 8).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_damaged_or_misdelivered_reply_fails() {
        let mut payload = Payload::new(4096, 0);
        let good = payload.bytes();
        let mut damaged = good.to_vec();
        damaged[2000] ^= 1;
        assert!(payload.check(&damaged).is_err());
        assert!(payload.check(&good).is_ok());
        assert!(payload.check(&good[1..]).is_err());
        assert!(payload.check(&Payload::new(4096, 1).bytes()).is_err());
    }
}
