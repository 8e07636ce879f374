//! Every read and change of a SQLite store whose blobs were edited behind their checksums.
#![no_main]

use std::sync::{LazyLock, Mutex};

use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;
use spanwire_collector::fuzzing::Specimen;
use spanwire_collector::{Filter, StoreError};
use spanwire_fuzz::{spans, within_memory};

const FILTERS: [&str; 4] = ["", "count=7", "nested~a or duration>2ms", "service=shop and event"];

/// It stays open, and so usable, after its folder is gone.
static STORE: LazyLock<Mutex<Specimen>> = LazyLock::new(|| {
    Specimen::new(tempfile::tempdir().unwrap().path(), spans::varied()).unwrap().into()
});

#[derive(Debug, Arbitrary)]
struct Edit {
    blob: u8,
    at: u16,
    change: Change,
}

/// Most keep the blob's length, and with it the place of all that follows.
#[derive(Debug, Arbitrary)]
enum Change {
    Add(u8),
    Overwrite(Vec<u8>),
    Repeat { pattern: [u8; 2], times: u8 },
    Splice { remove: u8, insert: Vec<u8> },
}

fuzz_target!(|input: (u8, Vec<Edit>)| {
    let (store, (filter, edits)) = (STORE.lock().unwrap(), input);
    let (mut blobs, untouched) = (store.blobs(), edits.is_empty());
    for Edit { blob, at, change } in edits {
        let number = usize::from(blob) % blobs.len();
        let blob = &mut blobs[number];
        let at = usize::from(at) % (blob.len() + 1);
        let (remove, insert) = match change {
            Change::Add(step) => (1, vec![blob.get(at).unwrap_or(&0).wrapping_add(step)]),
            Change::Overwrite(bytes) => (bytes.len(), bytes),
            Change::Repeat { pattern, times } => {
                (2 * usize::from(times), pattern.repeat(times.into()))
            }
            Change::Splice { remove, insert } => (remove.into(), insert),
        };
        blob.splice(at..blob.len().min(at + remove), insert);
    }
    let filter: Filter = FILTERS[usize::from(filter) % FILTERS.len()].parse().unwrap();
    let outcomes = within_memory(4 << 20, || store.exercise(&blobs, &filter.into()));
    for outcome in outcomes.unwrap_or_else(|error| vec![Err(error)]) {
        match outcome {
            Err(StoreError::Unreadable(_)) if !untouched => {}
            outcome => outcome.unwrap(),
        }
    }
});
