//! Loom models of spanwire's concurrent structures. `build.rs` puts the product's own code in each,
//! so the product needs no switch for loom, and a model cannot drift from it.

#![cfg(test)]
#![allow(dropping_copy_types, reason = "stand-ins return less")]
#![allow(unused, unexpected_cfgs, private_interfaces, reason = "the code is out of its place")]

mod prelude;

include!(concat!(env!("OUT_DIR"), "/tests.rs"));
