//! Pairs spans with their parents, also when the two were stored apart.
//!
//! A pair belongs to the segment that got its second span, so it is found exactly once.

use foldhash::{HashMap, HashSet};
use spanwire_trace::{SpanId, TraceId};

use super::index::{Topic, trace_key};
use super::segment::{Extent, Segment};
use super::snapshot::{Place, View, distinct_places, if_readable};
use super::spans::{Detail, Row, Spans};
use crate::repository::{REACH, Result, TimeRange};

/// In a longer trace, parents are found by hashing.
const SHORT_TRACE: usize = 48;

/// Shows each parent and child among rows that are grouped by trace, and returns the rows whose
/// parent is missing.
pub(super) fn pair_within(rows: &[Row], mut show: impl FnMut(&Row, &Row)) -> Vec<usize> {
    let (mut orphans, mut first) = (Vec::new(), 0);
    for trace in rows.chunk_by(|a, b| a.trace == b.trace) {
        // Of spans that share an ID the first is the parent, as in a `Trace`.
        let by_id: Option<HashMap<_, _>> = (trace.len() > SHORT_TRACE)
            .then(|| trace.iter().rev().map(|row| (row.span, row)).collect());
        for (at, child) in trace.iter().enumerate() {
            let Some(id) = child.parent else { continue };
            let parent = match &by_id {
                Some(by_id) => by_id.get(&id).copied(),
                None => trace.iter().find(|row| row.span == id),
            };
            match parent {
                Some(parent) => show(parent, child),
                None => orphans.push(first + at),
            }
        }
        first += trace.len();
    }
    orphans
}

/// The earlier segments that may have the other end of a pair.
pub(super) struct Earlier<'a> {
    view: View<'a>,
    last: i64,
    times: TimeRange,
}

type Ids = (TraceId, SpanId);

impl<'a> Earlier<'a> {
    /// Those up to the ID `last` that are near these rows in time.
    pub(super) fn new(view: View<'a>, last: i64, rows: &[Row]) -> Self {
        let TimeRange { start, end } = Extent::of(rows).running();
        let times =
            TimeRange { start: start.saturating_sub(REACH), end: end.saturating_add(REACH) };
        Earlier { view, last, times }
    }

    /// What `describe` says of each earlier span that is the parent of one of the `orphans`.
    pub(super) fn parents<T>(
        &self,
        orphans: impl Iterator<Item = &'a Row>,
        mut describe: impl FnMut(&Spans, &Row) -> T,
    ) -> Result<HashMap<Ids, Option<T>>> {
        let wanted = orphans.filter_map(|row| Some(((row.trace, row.parent?), None)));
        let mut parents: HashMap<Ids, Option<T>> = wanted.collect();
        let keys = parents.keys().map(|&(trace, _)| trace_key(trace)).collect();
        self.scan(&self.find(Topic::Trace, keys)?, |spans, trace| {
            for row in trace {
                if let Some(parent @ None) = parents.get_mut(&(row.trace, row.span)) {
                    *parent = Some(describe(spans, row));
                }
            }
        })?;
        Ok(parents)
    }

    /// Each of the `rows` that is the missing parent of an earlier span, with what `describe` says
    /// of that span.
    pub(super) fn children<'r, T>(
        &self,
        rows: &'r [Row],
        mut describe: impl FnMut(&Spans, &Row) -> T,
    ) -> Result<Vec<(&'r Row, T)>> {
        let traces = || rows.chunk_by(|a, b| a.trace == b.trace);
        let found = self.find(Topic::Orphan, traces().map(|t| trace_key(t[0].trace)).collect())?;
        let waiting = traces()
            .filter(|t| found.binary_search_by_key(&trace_key(t[0].trace), |f| f.0).is_ok());
        let by_id: HashMap<Ids, &Row> =
            waiting.flatten().rev().map(|row| ((row.trace, row.span), row)).collect();
        let (mut pairs, mut taken) = (Vec::new(), HashSet::default());
        self.scan(&found, |spans, trace| {
            for row in trace {
                if let Some(&parent) = row.parent.and_then(|id| by_id.get(&(row.trace, id))) {
                    pairs.push((parent, describe(spans, row)));
                }
                // A new span with the ID of an earlier one does not get that one's children.
                if by_id.contains_key(&(row.trace, row.span)) {
                    taken.insert((row.trace, row.span));
                }
            }
        })?;
        pairs.retain(|(parent, _)| !taken.contains(&(parent.trace, parent.span)));
        Ok(pairs)
    }

    fn find(&self, topic: Topic, keys: Vec<u32>) -> Result<Vec<(u32, Place)>> {
        let near = |s: &Segment| s.id <= self.last && s.extent.running().overlaps(self.times);
        Ok(if_readable(self.view.find(topic, keys, near))?.unwrap_or_default())
    }

    /// Shows the rows of the traces that were found, a trace at a time.
    fn scan(&self, found: &[(u32, Place)], mut show: impl FnMut(&Spans, &[Row])) -> Result<()> {
        let keys: HashSet<u32> = found.iter().map(|&(key, _)| key).collect();
        for place in distinct_places(found) {
            if let Some(spans) = if_readable(self.view.spans_once(place, Detail::Rows))? {
                let traces = spans.rows.chunk_by(|a, b| a.trace == b.trace);
                let wanted = traces.filter(|trace| keys.contains(&trace_key(trace[0].trace)));
                wanted.for_each(|trace| show(&spans, trace));
            }
        }
        Ok(())
    }
}
