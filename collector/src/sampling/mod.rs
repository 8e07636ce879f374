//! The second stage of sampling: which recorded traces are stored. `docs/sampling.md` is its manual.
//!
//! Collectors keep the setting and the wanted traces in the repository, each through its `Board`.
//! Whoever holds spans has a `Follower`, which consults a board and gives each span its weight: an
//! agent for its logs, and a collector's `Gate` for what arrives as OTLP.
//!
//! ```no_run
//! use spanwire_collector::sampling::{self, Change};
//!
//! # fn example(store: &dyn spanwire_collector::Repository) -> Result<(), Box<dyn std::error::Error>> {
//! sampling::change(store, Change { keep: Some("1%".parse()?), rescue: None })?;
//! println!("{:?} were missed", sampling::status(store)?.recent.missed);
//! # Ok(())
//! # }
//! ```

mod allowance;
mod board;
mod budget;
mod feed;
mod follower;
mod gate;
mod key;
mod plan;
mod protocol;
mod schedule;
mod setting;
mod sketch;
mod slow;
mod tally;
#[cfg(test)]
mod tests;
mod wants;

pub(crate) use self::board::Board;
pub use self::board::Status;
pub(crate) use self::follower::{Facts, Follower};
pub(crate) use self::gate::Gate;
pub(crate) use self::key::Key;
pub(crate) use self::protocol::{Orders, Report};
pub use self::setting::{Change, Keep, KeepError, MAX_RESCUE};
pub use self::tally::{Reason, Tally};
use crate::repository::Result;
use crate::{Repository, api};

pub(crate) const SECOND: u64 = 1_000_000_000;
/// The longest that a trace stays wanted.
pub(crate) const WANTED_FOR: u64 = 3600 * SECOND;
/// How far back even a busy or restarted agent can fetch spans.
pub(crate) const REACH: u64 = 15 * 60 * SECOND;

/// The setting, and what it has done lately.
pub fn status(repository: &dyn Repository) -> Result<Status> {
    Board::default().status(repository, api::now())
}

/// Changes the setting for every collector and agent of this repository, ten seconds from now.
pub fn change(repository: &dyn Repository, change: Change) -> Result<Status> {
    Board::default().change(repository, change, api::now())
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/sampling.md")]
struct Guide;
