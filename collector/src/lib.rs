//! The agent, trace repository and query API of spanwire.
//!
//! A [`Repository`] keeps spans and finds them again, by trace ID or with a [`Filter`].
//! [`SqliteStore`] is the one that needs nothing installed, and [`ClickHouseStore`] is for a fleet.

pub mod agent;
pub mod analysis;
pub mod api;
mod batch;
mod clickhouse;
mod codec;
pub mod filter;
#[doc(hidden)]
pub mod http_client;
pub mod import;
pub mod repository;
pub mod sampling;
pub mod server;
mod skew;
mod sqlite;

pub use clickhouse::{ClickHouseOptions, ClickHouseStore};
pub use filter::Filter;
pub use repository::{Repository, StoreError};
pub use skew::Adjusted;
#[cfg(fuzzing)]
pub use sqlite::fuzzing;
pub use sqlite::{SqliteStore, StoreOptions};

#[cfg(doctest)]
#[doc = concat!(include_str!("../../docs/search.md"), include_str!("../../docs/storage.md"))]
struct StorageManual;
