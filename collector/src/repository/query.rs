//! What a search asks for, and the page that it gets.

use std::fmt;
use std::str::FromStr;

use spanwire_trace::{Span, SpanId, TraceId};

use super::{StoreError, TraceSummary};
use crate::Filter;

/// A stretch of time, in nanoseconds since the Unix epoch. The default is all of time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimeRange {
    /// Its first instant.
    pub start: u64,
    /// Its last instant, which is part of it.
    pub end: u64,
}

impl TimeRange {
    /// All of time.
    pub const ALL: TimeRange = TimeRange { start: 0, end: u64::MAX };

    /// Whether `time` is in it.
    pub fn contains(self, time: u64) -> bool {
        (self.start..=self.end).contains(&time)
    }

    /// Whether an instant is in both.
    pub fn overlaps(self, other: TimeRange) -> bool {
        self.start.max(other.start) <= self.end.min(other.end)
    }
}

impl Default for TimeRange {
    fn default() -> Self {
        Self::ALL
    }
}

/// The spans that match a filter and start in a range. The default is every span.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// What one span must satisfy.
    pub filter: Filter,
    /// When it must start, by its own host's clock.
    pub range: TimeRange,
}

impl Selection {
    /// Whether it selects this span.
    pub fn matches(&self, span: &Span) -> bool {
        self.range.contains(span.start) && self.filter.matches(span)
    }
}

impl From<Filter> for Selection {
    fn from(filter: Filter) -> Self {
        Selection { filter, range: TimeRange::ALL }
    }
}

/// A search for traces. The default asks for the newest 20.
#[derive(Debug, Clone)]
pub struct Search {
    /// A trace is found if any of its spans is selected.
    pub selection: Selection,
    /// Which traces come first.
    pub order: Order,
    /// How many traces a page holds at most: up to [`MAX_LIMIT`](Self::MAX_LIMIT).
    pub limit: usize,
    /// [`Page::next`] of the page before, in the same search.
    pub after: Option<Cursor>,
}

impl Search {
    /// The largest page. A search for more is [`StoreError::Invalid`].
    pub const MAX_LIMIT: usize = 10_000;

    pub(crate) fn check(&self) -> Result<(), StoreError> {
        if self.limit > Self::MAX_LIMIT {
            return Err(StoreError::Invalid(format!(
                "a page of {} traces exceeds the limit of {}; ask for several pages",
                self.limit,
                Self::MAX_LIMIT
            )));
        }
        Ok(())
    }
}

impl Default for Search {
    fn default() -> Self {
        Search { selection: Selection::default(), order: Order::Newest, limit: 20, after: None }
    }
}

/// The order of a search's traces. Among equals, the higher trace ID comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Order {
    /// By the start of each trace's earliest selected span, latest first.
    #[default]
    Newest,
    /// By the duration of each trace's longest selected span, longest first.
    Slowest,
}

impl Order {
    /// Of a trace's selected spans, the one with the lowest rank places it.
    pub(crate) fn rank(self, start: u64, duration: u64, span: SpanId) -> impl Ord + use<> {
        match self {
            Order::Newest => (start, !duration, span),
            Order::Slowest => (!duration, start, span),
        }
    }

    /// The place that such a span gives its trace.
    pub(crate) fn cursor(self, start: u64, duration: u64, trace_id: TraceId) -> Cursor {
        Cursor { key: if self == Order::Newest { start } else { duration }, trace_id }
    }
}

/// A place in a search's order. It prints as URL-safe text, and parses back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    /// The start or the duration that placed the trace.
    pub key: u64,
    /// The trace.
    pub trace_id: TraceId,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.key, self.trace_id)
    }
}

impl FromStr for Cursor {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self, StoreError> {
        let parts = text.split_once('-');
        parts
            .and_then(|(key, id)| {
                Some(Cursor { key: key.parse().ok()?, trace_id: id.parse().ok()? })
            })
            .ok_or_else(|| {
                StoreError::Invalid(format!(
                    "{text:?} is not a cursor: pass one that a search gave"
                ))
            })
    }
}

/// Some of a search's traces.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Page {
    /// The traces, in the search's order.
    pub traces: Vec<TraceSummary>,
    /// Where the next page starts. It is there when this page is full, so the next may be empty.
    pub next: Option<Cursor>,
}
