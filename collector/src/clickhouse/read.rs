//! Reads spans, and whole traces.

use foldhash::HashMap;
use spanwire_trace::{Span, Trace, TraceId};

use super::bounds::Bounds;
use super::cluster::lot;
use super::minutes::Windows;
use super::row::{self, COLUMNS};
use super::sql::{self, Fields};
use super::{Shared, condition};
use crate::repository::{REACH, Result, Selection};

/// How many spans' worth of time is read at once.
pub(super) const WINDOW_SPANS: u64 = 100_000;
/// Whole traces are read about this many spans at a time.
const READ_SPANS: usize = 50_000;

/// The rows in the places that the index has for these traces, where it meets `also`.
pub(super) fn near_traces(ids: impl Iterator<Item = TraceId>, also: &str) -> String {
    let listed = sql::all([&format!("lot IN {}", sql::numbers("UInt32", ids.map(lot))), also]);
    format!("(time, lot) IN (SELECT time, lot FROM traces WHERE {listed})")
}

/// The rows of these traces, of which there must be one or more.
pub(super) fn of_traces(ids: &[TraceId]) -> String {
    let ids = ids.iter().copied();
    sql::all([near_traces(ids.clone(), sql::TRUE), format!("trace_id IN {}", sql::trace_ids(ids))])
}

/// The spans that meet a condition, each once.
pub(super) fn spans(shared: &Shared, condition: &str) -> Result<Vec<Span>> {
    // Leaving out repeats here is quicker than with FINAL.
    let sql = format!("SELECT {}, {COLUMNS} FROM spans WHERE {condition}", row::KEY);
    shared.cluster.gather(|db| {
        let mut rows = db.select(&sql, |row| Ok((row::Key::take(row)?, row::take(row)?)))?;
        rows.sort_unstable_by_key(|&(key, _)| key);
        rows.dedup_by_key(|&mut (key, _)| key);
        shared.origins.attach(db, rows.into_iter().map(|(_, span)| span).collect())
    })
}

/// Those of these traces that are stored, in the same order.
pub(super) fn traces(shared: &Shared, ids: &[TraceId]) -> Result<Vec<(TraceId, Trace)>> {
    let mut found = HashMap::<_, Vec<_>>::default();
    if !ids.is_empty() {
        for span in spans(shared, &of_traces(ids))? {
            found.entry(span.trace_id).or_default().push(span);
        }
    }
    Ok(ids.iter().filter_map(|&id| Some((id, Trace::new(found.remove(&id)?)))).collect())
}

/// How many traces to read at once. It starts small, and learns how large they are.
pub(super) struct Portion(pub(super) usize);

impl Portion {
    pub(super) fn new() -> Self {
        Portion(64)
    }

    pub(super) fn read(
        &mut self,
        shared: &Shared,
        ids: &[TraceId],
    ) -> Result<Vec<(TraceId, Trace)>> {
        let traces = traces(shared, ids)?;
        let spans: usize = traces.iter().map(|(_, trace)| trace.spans().len()).sum();
        self.0 = (READ_SPANS * ids.len() / spans.max(1)).clamp(1, (8 * self.0).min(4096));
        Ok(traces)
    }
}

/// Every trace that has a selected span, those with the latest first.
pub(super) struct Bulk<'a> {
    shared: &'a Shared,
    selection: Selection,
    condition: Bounds,
    windows: Windows,
    window_spans: u64,
    /// The rest of the window's traces, and of those that are read. The next is last.
    unread: Vec<TraceId>,
    ready: Vec<Trace>,
    portion: Portion,
    /// The traces that were given and that an earlier window may find again, with their starts.
    given: HashMap<TraceId, u64>,
}

impl<'a> Bulk<'a> {
    pub(super) fn new(shared: &'a Shared, selection: &Selection) -> Result<Self> {
        Ok(Bulk {
            shared,
            selection: selection.clone(),
            condition: condition::of(&shared.cluster, &selection.filter)?,
            windows: Windows::new(&shared.cluster, selection.range)?,
            window_spans: WINDOW_SPANS,
            unread: Vec::new(),
            ready: Vec::new(),
            portion: Portion::new(),
            given: HashMap::default(),
        })
    }

    /// Whether there was another window.
    fn open_window(&mut self) -> Result<bool> {
        let Some(window) = self.windows.next(self.window_spans) else { return Ok(false) };
        self.given.retain(|_, start| start.saturating_sub(REACH / 60) <= window.end);
        let sql = format!(
            "SELECT max(start), trace_id FROM spans WHERE {} GROUP BY trace_id",
            sql::all([&sql::starts_in(window), &self.condition.maybe])
        );
        let ask = |db: &super::Connection| db.select(&sql, |row| Ok((row.u64()?, row.trace_id()?)));
        let mut found = self.shared.cluster.gather(ask)?;
        // A filter that few spans match gets longer windows.
        self.window_spans = match found.len() < 5000 {
            true => (2 * self.window_spans).min(100 * WINDOW_SPANS),
            false => (self.window_spans / 2).max(WINDOW_SPANS),
        };
        found.sort_unstable();
        self.unread = found.into_iter().map(|(_, id)| id).collect();
        self.unread.retain(|id| !self.given.contains_key(id));
        Ok(true)
    }

    fn advance(&mut self) -> Result<Option<Trace>> {
        while self.ready.is_empty() && (!self.unread.is_empty() || self.open_window()?) {
            let ids = self.unread.split_off(self.unread.len().saturating_sub(self.portion.0));
            for (id, trace) in self.portion.read(self.shared, &ids)? {
                if trace.spans().iter().any(|span| self.selection.matches(span))
                    && self.given.insert(id, trace.start()).is_none()
                {
                    self.ready.push(trace);
                }
            }
        }
        Ok(self.ready.pop())
    }
}

impl Iterator for Bulk<'_> {
    type Item = Result<Trace>;

    /// It ends after an error.
    fn next(&mut self) -> Option<Result<Trace>> {
        let next = self.advance().transpose();
        if let Some(Err(_)) = next {
            self.unread.clear();
            self.windows.next(u64::MAX);
        }
        next
    }
}
