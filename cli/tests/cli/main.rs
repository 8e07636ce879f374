//! Tests of the `spanwire` command and of what it prints.

#[cfg(unix)]
mod agent;
mod call;
mod call_server;
mod files;
mod host;
mod serve;
mod shards;
mod shell;
mod trace;
mod waterfall;
mod why;
