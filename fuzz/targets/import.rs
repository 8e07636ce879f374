//! Files in Jaeger's, Zipkin's and OTLP's JSON.
#![no_main]

use std::io::Read;

use libfuzzer_sys::fuzz_target;
use spanwire_collector::import;
use spanwire_fuzz::{Trickle, spans, within_memory};
use spanwire_trace::Span;

fuzz_target!(|file: &[u8]| {
    let (spans, outcome) = within_memory(256 * file.len() + (96 << 10), || read(file));
    // A second import must store nothing new, however the file arrives.
    let again = read(Trickle(file));
    spans::assert_same(&again.0, &spans);
    assert_eq!(again.1, outcome);
    assert!(!outcome.contains(char::is_control), "{outcome:?}");
    spans::check_kept(&spans);
    spans::through_otlp(&spans);
});

/// The spans, and what the user is told.
fn read(file: impl Read) -> (Vec<Span>, String) {
    let mut spans = Vec::new();
    let outcome = import::read(file, |batch| {
        spans.extend_from_slice(batch);
        Ok(())
    });
    (spans, outcome.map_or_else(|error| error.to_string(), |rejected| rejected.reason))
}
