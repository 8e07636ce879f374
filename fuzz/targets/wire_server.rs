//! A server of the native wire.
#![no_main]

use spanwire_fuzz::wire::{Native, Script, against_server};

libfuzzer_sys::fuzz_target!(|input: Script<Native>| against_server(input));
