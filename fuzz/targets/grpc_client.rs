//! A client of gRPC.
#![no_main]

use spanwire_fuzz::wire::{Grpc, Script, against_client};

libfuzzer_sys::fuzz_target!(|input: (Vec<(u8, u16)>, Script<Grpc<false>>)| against_client(input));
