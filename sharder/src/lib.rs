//! Routes calls by key, and moves keys between servers by their health and load.
//!
//! Clients and servers name a [`Target`]. A client adds `.key(..)` to its calls, and a server joins
//! as a [`Shard`], which can keep a [`Cache`] or any other [`State`] warm across moves. The
//! assigner, behind the feature of that name, decides which server holds which keys.
//!
//! This gives affinity, not exclusive ownership: around a pause or a partition, two servers can
//! both believe that they hold a key.

#[cfg(feature = "assigner")]
pub mod assigner;
mod assignment;
mod cache;
mod generated {
    include!("spanwire_protos.rs");
}
mod router;
mod server;
mod slices;
mod target;

pub use self::cache::Cache;
pub use self::generated::spanwire::shard::v1 as proto;
pub use self::proto::Entry;
pub use self::router::Router;
pub use self::server::{Change, Changes, Ownership, Pinned, Shard, ShardBuilder, State};
pub use self::slices::Slices;
pub use self::target::{TOKEN_VARIABLE, Target};
pub use spanwire::routing::key_hash;

#[cfg(doctest)]
#[doc = include_str!("../../docs/sharding.md")]
struct Manual;

/// No lock here is held while an application's code runs, so a poisoned one guards sound data.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Starts a task that belongs to no trace.
fn background(task: impl Future<Output = ()> + Send + 'static) -> tokio::task::JoinHandle<()> {
    spanwire::trace::Context::none().scope(|| tokio::spawn(task))
}

fn unix_millis() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
}
