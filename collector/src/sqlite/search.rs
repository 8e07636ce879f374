//! Finds one page of traces, opening the most promising places first and stopping once nothing
//! that is left can get onto the page.

use std::collections::{BTreeMap, BinaryHeap};

use foldhash::HashSet;
use spanwire_trace::{Trace, TraceId};

use super::scan::Scan;
use super::segment::Extent;
use super::snapshot::{Place, View};
use super::spans::Row;
use crate::repository::{Cursor, Order, Page, Result, Search, SpanSummary, TraceSummary};

/// With more traces than this in waiting, the best are read early, to rule out the rest.
const MAX_WAITING: usize = 50_000;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Unopened {
    /// By its position in the layout.
    Segment(usize),
    Part(Place),
}

struct Searcher<'a> {
    view: View<'a>,
    search: &'a Search,
    scan: Scan,
    /// Each with the highest key that a span in it can have.
    unopened: BinaryHeap<(u64, Unopened)>,
    /// Traces, each with the key that one place gives it.
    waiting: BinaryHeap<Cursor>,
    read: HashSet<TraceId>,
    page: BTreeMap<Cursor, TraceSummary>,
}

pub(super) fn search(view: View<'_>, search: &Search) -> Result<Page> {
    search.check()?;
    if search.limit == 0 {
        return Ok(Page::default());
    }
    let mut searcher = Searcher {
        view,
        search,
        scan: Scan::new(view, &search.selection)?,
        unopened: BinaryHeap::new(),
        waiting: BinaryHeap::new(),
        read: HashSet::default(),
        page: BTreeMap::new(),
    };
    for part in searcher.scan.entries(view).collect::<Vec<_>>() {
        searcher.offer(part.extent, Unopened::Part(part.place));
    }
    for (at, segment) in view.layout().segments.iter().enumerate() {
        if searcher.scan.admits_segment(segment) {
            searcher.offer(segment.extent, Unopened::Segment(at));
        }
    }
    while searcher.step()? {}
    Ok(Page { next: searcher.floor(), traces: searcher.page.into_values().rev().collect() })
}

impl Searcher<'_> {
    /// What a trace must beat to get onto the page, once that is full.
    fn floor(&self) -> Option<Cursor> {
        self.page.keys().next().copied().filter(|_| self.page.len() == self.search.limit)
    }

    fn offer(&mut self, extent: Extent, unopened: Unopened) {
        let (lowest, highest) = match self.search.order {
            Order::Newest => {
                (extent.starts.start, extent.starts.end.min(self.search.selection.range.end))
            }
            Order::Slowest => (0, extent.longest),
        };
        if self.search.after.is_none_or(|after| lowest <= after.key) {
            self.unopened.push((highest, unopened));
        }
    }

    /// Whether there was anything left to do.
    fn step(&mut self) -> Result<bool> {
        let floor = self.floor();
        if self.waiting.peek().copied() < floor {
            self.waiting.clear();
        }
        let unopened = self.unopened.peek().map(|&(key, _)| key);
        let unopened = unopened.filter(|&key| floor.is_none_or(|floor| key >= floor.key));
        if let Some(&best) = self.waiting.peek()
            && (Some(best.key) > unopened || self.waiting.len() > MAX_WAITING)
        {
            self.waiting.pop();
            if self.read.insert(best.trace_id) {
                self.read_trace(best.trace_id)?;
            }
            return Ok(true);
        }
        match unopened.and_then(|_| self.unopened.pop()) {
            Some((_, Unopened::Segment(at))) => {
                for part in self.scan.blocks(self.view, &self.view.layout().segments[at])? {
                    self.offer(part.extent, Unopened::Part(part.place));
                }
            }
            Some((_, Unopened::Part(place))) => self.open(place, floor)?,
            None => return Ok(false),
        }
        Ok(true)
    }

    fn open(&mut self, place: Place, floor: Option<Cursor>) -> Result<()> {
        let opened = self.scan.open(self.view, place)?;
        let selected: Vec<_> = opened.selected().collect();
        for rows in selected.chunk_by(|a, b| a.trace == b.trace) {
            let cursor =
                rows.iter().copied().min_by_key(|row| self.rank(row)).map(|r| self.cursor(r));
            self.waiting.extend(cursor.filter(|&c| Some(c) > floor && self.is_unseen(c)));
        }
        Ok(())
    }

    fn read_trace(&mut self, id: TraceId) -> Result<()> {
        let (mut spans, mut best) = (Vec::new(), None::<(Row, usize)>);
        for place in self.view.places_of(id)? {
            let opened = self.scan.open(self.view, place)?;
            for row in opened.spans.rows_of(id) {
                if best.is_none_or(|(best, _)| self.rank(row) < self.rank(&best))
                    && opened.selects(row)
                {
                    best = Some((*row, spans.len()));
                }
                spans.push(opened.spans.bare_span(row));
            }
        }
        let Some((cursor, at)) = best.map(|(row, at)| (self.cursor(&row), at)) else {
            return Ok(());
        };
        if self.is_unseen(cursor) && Some(cursor) > self.floor() {
            let matched = SpanSummary::from(&spans[at]);
            self.page.extend(TraceSummary::new(Trace::new(spans), matched).map(|s| (cursor, s)));
            if self.page.len() > self.search.limit {
                self.page.pop_first();
            }
        }
        Ok(())
    }

    fn rank(&self, row: &Row) -> impl Ord + use<> {
        self.search.order.rank(row.start, row.duration, row.span)
    }

    fn cursor(&self, row: &Row) -> Cursor {
        self.search.order.cursor(row.start, row.duration, row.trace)
    }

    /// Whether it comes after the pages before this one.
    fn is_unseen(&self, cursor: Cursor) -> bool {
        self.search.after.is_none_or(|after| cursor < after)
    }
}
