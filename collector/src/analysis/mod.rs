//! What the traces mean: the views of the web UI and of the command, written once above
//! [`Repository`]. `docs/analysis.md` describes each, and the JSON that it serializes to.
//!
//! ```no_run
//! use spanwire_collector::analysis::{self, Compare};
//! use spanwire_collector::{Filter, SqliteStore, StoreOptions};
//!
//! let store = SqliteStore::open("traces".as_ref(), StoreOptions::default())?;
//! let filter: Filter = "service=frontend".parse()?;
//! let selection = analysis::select(&store, filter, None, None)?;
//! println!("{}", analysis::why(&store, &selection, Compare::Slow)?.sentence);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod call;
mod complete;
mod figures;
mod histogram;
mod layout;
mod live;
mod map;
mod neighbours;
mod overview;
mod path;
mod patterns;
mod place;
mod recorded;
mod sample;
pub mod text;
mod users;
mod waterfall;
mod why;

pub use self::call::Call;
pub(crate) use self::complete::complete;
pub use self::figures::{Example, Figures, Period, Time};
pub(crate) use self::histogram::histogram;
pub use self::live::live;
pub(crate) use self::map::service_map;
pub(crate) use self::neighbours::neighbours;
pub(crate) use self::overview::overview;
pub use self::path::{Section, critical_path};
pub(crate) use self::patterns::{Rank, patterns};
pub use self::place::{Part, where_the_time_went};
pub use self::sample::Sample;
pub(crate) use self::users::users;
pub(crate) use self::waterfall::Waterfall;
pub use self::why::{Cause, Compare, Extra, Group, Reason, Verdict, Why, why};
use crate::repository::{Result, Search, Selection, TimeRange};
use crate::{Filter, Repository, StoreError};

const HOUR: u64 = 60 * figures::MINUTE;

/// What a view covers. With no start it is the hour before the end, and with neither, the last hour
/// that has matching spans, however long ago that was.
pub fn select(
    store: &dyn Repository,
    filter: Filter,
    start: Option<u64>,
    end: Option<u64>,
) -> Result<Selection> {
    let now = crate::api::now();
    let end = match (start, end) {
        (_, Some(end)) => end,
        (Some(start), None) => now.max(start),
        (None, None) => {
            let range = TimeRange { start: 0, end: now };
            let selection = Selection { filter: filter.clone(), range };
            let newest = store.search(&Search { selection, limit: 1, ..Search::default() })?;
            let last =
                newest.traces.first().map(|trace| trace.start.saturating_add(trace.duration));
            // Traces that began earlier may have ended later.
            last.map_or(now, |last| last.saturating_add(figures::MINUTE).min(now))
        }
    };
    let start = start.unwrap_or(end.saturating_sub(HOUR - 1));
    if start > end {
        return Err(StoreError::Invalid("the range starts after it ends; swap the two".into()));
    }
    Ok(Selection { filter, range: TimeRange { start, end } })
}
