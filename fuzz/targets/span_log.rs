//! A span log: as it is, and with its lengths and checksums made right so that payloads are read.
#![no_main]

use std::io::Read;

use libfuzzer_sys::fuzz_target;
use spanwire_fuzz::{Trickle, spans, within_memory};
use spanwire_trace::log::{Block, Blocks, Entry, Excerpts};

const MAGIC: &[u8] = b"\xffSPN";
const ENVELOPE: usize = 24;

fuzz_target!(|log: &[u8]| {
    let log = if log.len().is_multiple_of(4) { log.to_vec() } else { mended(log) };
    let (stretches, blocks) = within_memory(64 * log.len() + (64 << 10), || read(&*log, &log));
    assert_eq!(read(Trickle(&log), &log).0, stretches);
    blocks.iter().for_each(check);
});

/// Makes a sound block of what lies between one magic number and the next.
fn mended(log: &[u8]) -> Vec<u8> {
    let (mut mended, mut end) = (log.to_vec(), log.len());
    for start in (0..log.len()).rev().filter(|&at| log[at..].starts_with(MAGIC)) {
        if let Some((envelope, payload)) = mended[start..end].split_at_mut_checked(ENVELOPE) {
            envelope[8..12].copy_from_slice(&(payload.len() as u32).to_le_bytes());
            envelope[16..20].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
            let checksum = crc32fast::hash(&envelope[..20]);
            envelope[20..].copy_from_slice(&checksum.to_le_bytes());
            end = start;
        }
    }
    mended
}

/// The length of each entry, and the blocks. Together the entries are the whole log.
fn read(source: impl Read, log: &[u8]) -> (Vec<u64>, Vec<Block>) {
    let (mut offset, mut lengths, mut blocks) = (0, Vec::new(), Vec::new());
    for entry in Blocks::new(source) {
        let (start, length) = match entry.unwrap() {
            Entry::Damaged(damage) => (damage.offset, damage.len),
            Entry::Block(block) => {
                assert!(log[block.offset() as usize..].starts_with(block.bytes()));
                let block = blocks.push_mut(block);
                (block.offset(), block.bytes().len() as u64)
            }
        };
        assert!(start == offset && length > 0);
        offset += length;
        lengths.push(length);
    }
    assert_eq!(offset, log.len() as u64);
    (lengths, blocks)
}

fn check(block: &Block) {
    // A span of 13 bytes may share 32 attributes.
    let decoded = within_memory(256 * block.bytes().len() + (16 << 10), || block.spans());
    assert_eq!(block.visit(|_| ()).err(), decoded.as_ref().err().copied());
    let Ok(mut all) = decoded else { return };
    assert_eq!(all.len(), block.span_count() as usize);
    block.summary().unwrap();
    spans::check_kept(&all);
    spans::through_otlp(&all);
    let weights =
        Vec::from_iter(all.iter().map(|s| (s.trace_id.get() % 2 == 0).then_some(s.weight)));
    all.retain(|span| span.trace_id.get() % 2 == 0);
    spans::assert_same(&block.spans_where(|id| id.get() % 2 == 0).unwrap(), &all);
    let mut excerpts = Excerpts::default();
    excerpts.add(block, &weights).unwrap();
    let copied = excerpts.finish().into_iter().flat_map(|block| block.spans().unwrap());
    spans::assert_same(&Vec::from_iter(copied), &all);
}
