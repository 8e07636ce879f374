//! What every subject shares: the load loops, the payloads, and the messages between the runner
//! and the processes that it starts. It knows no RPC or tracing library, so a change to one
//! subject rebuilds that subject alone.

pub mod allocations;
pub mod control;
pub mod load;
pub mod open;
pub mod order;
pub mod payload;
pub mod production;
pub mod relay;
pub mod rpc;
pub mod shard;
pub mod span;
pub mod stats;
pub mod store;
pub mod work;
