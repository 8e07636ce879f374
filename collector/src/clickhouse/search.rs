//! Finds one page of traces.
//!
//! SQL gives the best of the spans that may be selected. Their traces are read, and placed by the
//! Rust evaluator, until no span that is left can put a trace onto the page.

use std::collections::BTreeMap;

use foldhash::HashSet;
use spanwire_trace::{Span, Trace, TraceId};

use super::minutes::Windows;
use super::read::{Portion, WINDOW_SPANS};
use super::sql::{self, Fields};
use super::{Shared, condition};
use crate::repository::{Cursor, Order, Page, Result, Search, TimeRange, TraceSummary};

/// How many spans are asked for at first, for each trace that is wanted, and at most.
const SPANS_A_TRACE: usize = 64;
const MAX_SPANS: usize = 200_000;

struct Searcher<'a> {
    shared: &'a Shared,
    search: &'a Search,
    condition: String,
    portion: Portion,
    read: HashSet<TraceId>,
    page: BTreeMap<Cursor, TraceSummary>,
}

pub(super) fn search(shared: &Shared, search: &Search) -> Result<Page> {
    search.check()?;
    if search.limit == 0 {
        return Ok(Page::default());
    }
    let mut searcher = Searcher {
        shared,
        search,
        condition: condition::of(&shared.cluster, &search.selection.filter)?.maybe,
        portion: Portion::new(),
        read: HashSet::default(),
        page: BTreeMap::new(),
    };
    let mut range = search.selection.range;
    if search.order == Order::Slowest {
        searcher.search_in(range)?;
    } else {
        range.end = search.after.map_or(range.end, |after| range.end.min(after.key));
        let (mut windows, mut spans) = (Windows::new(&shared.cluster, range)?, WINDOW_SPANS);
        while let Some(window) = windows.next(spans)
            && searcher.floor().is_none_or(|floor| floor.key <= window.end)
        {
            searcher.search_in(window)?;
            spans = spans.saturating_mul(16);
        }
    }
    Ok(Page { next: searcher.floor(), traces: searcher.page.into_values().rev().collect() })
}

impl Searcher<'_> {
    /// What a trace must beat to get onto the page, once that is full.
    fn floor(&self) -> Option<Cursor> {
        self.page.keys().next().copied().filter(|_| self.page.len() == self.search.limit)
    }

    fn search_in(&mut self, range: TimeRange) -> Result<()> {
        let (mut below, mut limit) = (self.search.after, self.search.limit * SPANS_A_TRACE);
        loop {
            limit = limit.min(MAX_SPANS);
            let spans = self.best_spans(range, below, limit)?;
            let mut unread = spans.iter().copied().peekable();
            while unread.peek().is_some_and(|&next| Some(next) > self.floor()) {
                // A trace can be placed lower than the span that found it, so a few more are read.
                let wanted = (self.search.limit - self.page.len() + 4).max(self.read.len() / 2);
                let new = unread.by_ref().map(|it| it.trace_id).filter(|&id| self.read.insert(id));
                let ids: Vec<_> = new.take(wanted.min(self.portion.0)).collect();
                for (_, trace) in self.portion.read(self.shared, &ids)? {
                    self.offer(trace);
                }
            }
            below = spans.last().copied();
            if spans.len() < limit || below <= self.floor() {
                return Ok(());
            }
            limit *= 8;
        }
    }

    /// The places that the first `limit` spans after `below` would give their traces, in order.
    fn best_spans(
        &self,
        range: TimeRange,
        below: Option<Cursor>,
        limit: usize,
    ) -> Result<Vec<Cursor>> {
        let column = if self.search.order == Order::Newest { "start" } else { "duration" };
        let below = below.map_or(sql::TRUE.into(), |Cursor { key, trace_id }| {
            format!(
                "({column} < {key} OR {column} = {key} AND \
                 trace_id < toFixedString(unhex('{trace_id}'), 16))"
            )
        });
        let sql = format!(
            "SELECT {column}, trace_id FROM spans WHERE {}
             ORDER BY {column} DESC, trace_id DESC LIMIT {limit}",
            sql::all([&sql::starts_in(range), &below, &self.condition])
        );
        let mut spans = self.shared.cluster.gather(|db| {
            db.select(&sql, |row| Ok(Cursor { key: row.u64()?, trace_id: row.trace_id()? }))
        })?;
        spans.sort_unstable_by(|a, b| b.cmp(a));
        spans.truncate(limit);
        Ok(spans)
    }

    fn offer(&mut self, trace: Trace) {
        let Search { selection, order, limit, after } = self.search;
        let selected = trace.spans().iter().filter(|span| selection.matches(span));
        let rank = |span: &&Span| order.rank(span.start, span.duration, span.span_id);
        let Some(span) = selected.min_by_key(rank) else { return };
        let (cursor, matched) =
            (order.cursor(span.start, span.duration, span.trace_id), span.into());
        if after.is_none_or(|after| cursor < after) && Some(cursor) > self.floor() {
            self.page.extend(TraceSummary::new(trace, matched).map(|summary| (cursor, summary)));
            if self.page.len() > *limit {
                self.page.pop_first();
            }
        }
    }
}
