//! What every store of traces can do. Times and durations are nanoseconds, times since the Unix
//! epoch.

mod completions;
mod note;
mod query;
mod rollup;
mod sample;
#[cfg(test)]
pub(crate) mod suite;
mod summary;

use spanwire_trace::log::Block;
use spanwire_trace::{Span, SpanKind, Trace, TraceId};

pub(crate) use self::completions::Completions;
pub use self::note::Note;
pub use self::query::{Cursor, Order, Page, Search, Selection, TimeRange};
pub use self::rollup::{Call, Method, Point, RollupQuery, Series, Stats};
pub(crate) use self::rollup::{MAX_SERVICE, MINUTE, REACH, is_call, short_service};
pub use self::sample::Sampled;
pub(crate) use self::sample::lot;
pub use self::summary::{ServiceSummary, SpanSummary, TraceSummary};

/// The result of a repository's method.
pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Whole traces, read as they are asked for.
pub type Traces<'a> = Box<dyn Iterator<Item = Result<Trace>> + Send + 'a>;

/// A store of traces. Every method blocks: call it from `spawn_blocking` in async code.
///
/// Traces come back with their times as recorded. [`Adjusted`](crate::Adjusted) corrects them for
/// clock skew.
pub trait Repository: Send + Sync {
    /// Stores spans. Once it returns they are durable and can be found. If it fails, some of
    /// them may have been stored.
    ///
    /// A span that is already stored, equal in every field, is left out, so a resend changes
    /// nothing. Its `tracestate` is not compared, since OTLP writes the weight into that. Different
    /// spans that share an ID are all kept.
    fn write(&self, spans: &[Span]) -> Result<Written>;

    /// As [`write`](Self::write), for the spans in blocks of a span log. If a block cannot be
    /// decoded, nothing is stored and the error is [`StoreError::Invalid`].
    fn write_blocks(&self, blocks: &[Block]) -> Result<Written>;

    /// How many writes are worth running at once. A store that joins them into one wants many.
    fn writes_at_once(&self) -> usize {
        3
    }

    /// Every stored span of one trace, or `None` if there is none.
    fn trace(&self, id: TraceId) -> Result<Option<Trace>>;

    /// One page of the traces that have a selected span.
    fn search(&self, search: &Search) -> Result<Page>;

    /// Every trace that has a selected span, whole and once, roughly the last stored first.
    fn traces(&self, selection: &Selection) -> Result<Traces<'_>>;

    /// The selected spans' statistics for each `step` of time that has any, oldest first. It reads
    /// the spans, so it takes any filter and is slower than the rollups. Steps count from the
    /// epoch; a step of 0 gives one point, at time 0.
    fn distribution(&self, selection: &Selection, step: u64) -> Result<Vec<Point>>;

    /// Up to `traces` of those that [`traces`](Self::traces) gives, and fewer where they would have
    /// over about `spans` spans together. Each has the same chance, and the same question gets the
    /// same answer. A large store overrides this, so as not to read them all.
    fn sample(&self, selection: &Selection, traces: usize, spans: usize) -> Result<Sampled<Trace>> {
        sample::from_all(self.traces(selection)?, traces, spans)
    }

    /// The [`distribution`](Self::distribution) in a random part of the store that is spread over
    /// the range and has about `spans` spans, selected or not. Its counts are not scaled up.
    fn sample_distribution(
        &self,
        selection: &Selection,
        step: u64,
        _spans: usize,
    ) -> Result<Sampled<Point>> {
        Ok(Sampled { items: self.distribution(selection, step)?, fraction: 1.0 })
    }

    /// Rollups of spans by service, name and kind, in that order.
    fn methods(&self, query: &RollupQuery) -> Result<Vec<Series<Method>>>;

    /// Rollups of calls by caller and callee, in that order. A call is a span whose parent is in
    /// another service, or a server or consumer span under a client or producer span. Its time,
    /// duration, status and weight are the callee's.
    fn calls(&self, query: &RollupQuery) -> Result<Vec<Series<Call>>>;

    /// The services that have spans, sorted.
    fn services(&self) -> Result<Vec<String>>;

    /// The span names and kinds of one service or of all, sorted and distinct.
    fn operations(&self, service: Option<&str>) -> Result<Vec<Operation>>;

    /// The hosts of one service or of all, sorted and distinct.
    fn hosts(&self, service: Option<&str>) -> Result<Vec<String>>;

    /// For completion: up to `limit` attribute keys of recent spans that start with `prefix`,
    /// sorted.
    fn attribute_keys(&self, prefix: &str, limit: usize) -> Result<Vec<String>>;

    /// For completion: up to `limit` values of `key` in recent spans that start with `prefix`,
    /// as text, sorted.
    fn attribute_values(&self, key: &str, prefix: &str, limit: usize) -> Result<Vec<String>>;

    /// Stores notes for every connection to this store to read. Once it returns they are durable.
    /// If it fails, some of them may have been stored. A fleet posts a few a second.
    fn post_notes(&self, notes: &[Note]) -> Result<()>;

    /// The first `limit` notes on `topic` whose time is `since` or later and that have not expired,
    /// in order of time and then of text. Notes that are equal in every field are given once. It
    /// fails rather than leave some out. Each collector asks a few times a second.
    fn notes(&self, topic: &str, since: u64, limit: usize) -> Result<Vec<Note>>;

    /// What tells this store from every other, and from one that was in its place before: random
    /// text, chosen when it was made. It is cheap. Agents keep a cursor for each.
    fn id(&self) -> Result<String>;

    /// How much is stored. It is cheap, and serves as a health check.
    fn usage(&self) -> Result<Usage>;

    /// Does now what the store otherwise does in its own time: compacts, applies retention and
    /// frees the disk.
    fn maintain(&self) -> Result<()>;
}

/// What a write did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Written {
    /// How many spans were new.
    pub stored: u64,
    /// How many were there already. In ClickHouse, two processes that write a span at the same
    /// moment may both count it as new. It is still found and counted once.
    pub duplicates: u64,
}

/// What a store holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Usage {
    /// How many spans.
    pub spans: u64,
    /// How many bytes of disk.
    pub bytes: u64,
}

/// Something that a service does.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Operation {
    /// The name of its spans.
    pub name: String,
    /// Their kind.
    pub kind: SpanKind,
}

/// Why a repository did not do what was asked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The store is down, busy or full. The same request may work later: HTTP's 503.
    #[error("{0}")]
    Unavailable(String),
    /// The request is at fault and will never work: HTTP's 400.
    #[error("{0}")]
    Invalid(String),
    /// The stored data is damaged, or in a format that this release does not read.
    #[error("{0}")]
    Unreadable(String),
}
