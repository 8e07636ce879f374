//! The agent, and the exporter inside a service, with real processes, logs and sockets.

mod collector;
mod endpoint;
mod exporting;
mod failover;
mod faults;
#[cfg(target_os = "linux")]
mod fleet;
mod following;
mod host;
#[cfg(target_os = "linux")]
mod network;
#[cfg(target_os = "linux")]
mod outages;
mod sampling;
mod shipping;
#[cfg(target_os = "linux")]
mod tiers;
