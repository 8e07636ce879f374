//! Tests of the `spanwire` command and of what it prints.

#[cfg(unix)]
mod agent;
mod call;
mod call_server;
#[cfg(target_os = "linux")]
mod clickhouse;
mod files;
mod fleet;
mod host;
mod serve;
mod shards;
mod shell;
mod trace;
mod waterfall;
mod why;
