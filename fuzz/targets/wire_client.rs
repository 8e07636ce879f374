//! A client of the native wire.
#![no_main]

use spanwire_fuzz::wire::{Native, Script, against_client};

libfuzzer_sys::fuzz_target!(|input: (Vec<(u8, u16)>, Script<Native>)| against_client(input));
