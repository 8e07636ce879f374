//! Tests of the collector through its public API.

mod critical_path;
mod fixtures;
mod import;
mod server;
