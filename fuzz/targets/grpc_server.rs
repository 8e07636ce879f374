//! A server of gRPC.
#![no_main]

use spanwire_fuzz::wire::{Grpc, Script, against_server};

libfuzzer_sys::fuzz_target!(|input: Script<Grpc<true>>| against_server(input));
