//! Reads whole traces: one by its ID, or all those that have a selected span.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;
use spanwire_trace::{Trace, TraceId};

use super::Shared;
use super::index::{Topic, trace_key};
use super::limits::Limits;
use super::scan::Scan;
use super::segment::Segment;
use super::snapshot::{Place, View};
use super::spans::Detail;
use crate::repository::{Result, Selection};

/// The spans that these places have of a trace, if they have any.
pub(super) fn trace(view: View<'_>, id: TraceId, places: &[Place]) -> Result<Option<Trace>> {
    let mut all = Vec::new();
    for &place in places {
        let spans = view.spans(place, Detail::Values)?;
        for row in spans.rows_of(id) {
            all.push(spans.span(row)?);
        }
    }
    Ok((!all.is_empty()).then(|| Trace::new(all)))
}

/// About how many spans are read at a time.
const PORTION: usize = 2048;

/// Goes through the store a segment at a time, last first. It holds no transaction between portions,
/// or SQLite's log would grow for as long as its caller stalls.
///
/// The journal and the last small segments may be merged meanwhile, so their traces are listed at
/// the start. Any other trace is given at the last place that has a selected span of it.
pub(super) struct Bulk<'a> {
    shared: &'a Shared,
    scan: Scan,
    listed: HashSet<TraceId>,
    /// The IDs of the other segments that are yet to be looked at, and of the last of them all.
    segments: Vec<i64>,
    last_settled: i64,
    /// The traces selected in the current segment, or the listed ones. The next is last.
    pending: Vec<(Place, TraceId)>,
    /// Where the index has them, and the number of the layout in which it does.
    found: Option<(i64, Vec<(u32, Place)>)>,
    ready: VecDeque<Trace>,
    /// It starts small, for a caller who wants only a few.
    portion: usize,
}

impl<'a> Bulk<'a> {
    pub(super) fn new(shared: &'a Shared, selection: &Selection, limits: &Limits) -> Result<Self> {
        let reader = shared.reader()?;
        let view = reader.view();
        let (all, mut spans) = (&view.layout().segments, 0);
        let is_settled = |segment: &Arc<Segment>| {
            spans += segment.spans;
            spans >= limits.segment_spans
        };
        let (settled, young) =
            all.split_at(all.iter().rposition(is_settled).map_or(0, |at| at + 1));
        let mut bulk = Bulk {
            shared,
            scan: Scan::new(view, selection)?,
            listed: HashSet::default(),
            segments: settled.iter().map(|segment| segment.id).collect(),
            last_settled: settled.last().map_or(0, |segment| segment.id),
            pending: Vec::new(),
            found: None,
            ready: VecDeque::new(),
            portion: 1,
        };
        let places = bulk.scan.places_in(view, young)?;
        bulk.select(view, places)?;
        bulk.listed.extend(bulk.pending.iter().map(|&(_, id)| id));
        Ok(bulk)
    }

    /// Makes the traces that are selected at these places pending, each at the last of them.
    fn select(&mut self, view: View<'_>, places: Vec<Place>) -> Result<()> {
        let mut seen = HashSet::default();
        for place in places.into_iter().rev() {
            let opened =
                self.scan.open_with(view, place, |detail| view.spans_once(place, detail))?;
            let ids = opened.selected().rev().map(|row| row.trace);
            let new = ids.filter(|&id| seen.insert(id) && !self.listed.contains(&id));
            self.pending.extend(new.map(|id| (place, id)));
        }
        self.pending.reverse();
        self.found = None;
        Ok(())
    }

    fn read_portion(&mut self) -> Result<()> {
        let reader = self.shared.reader()?;
        let view = reader.view();
        if self.pending.is_empty()
            && let Some(segment) = self.segments.pop().and_then(|id| view.layout().segment(id))
        {
            let parts = self.scan.blocks(view, segment)?;
            self.select(view, parts.into_iter().map(|part| part.place).collect())?;
        }
        let found = match self.found.take() {
            Some((layout, found)) if layout == view.layout().number => found,
            _ => {
                let keys = self.pending.iter().map(|&(_, id)| trace_key(id)).collect();
                view.find(Topic::Trace, keys, |_| true)?
            }
        };
        let mut spans = 0;
        while spans < self.portion
            && let Some((place, id)) = self.pending.pop()
        {
            let places = view.places_among(id, &found);
            let settled = &places[..places.partition_point(|it| it.segment <= self.last_settled)];
            if !self.scan.selects_later(view, id, place, settled)?
                && let Some(trace) = trace(view, id, &places)?
            {
                spans += trace.spans().len();
                self.ready.push_back(trace);
            }
        }
        self.found = Some((view.layout().number, found));
        self.portion = (2 * self.portion).min(PORTION);
        Ok(())
    }
}

/// It ends after an error.
impl Iterator for Bulk<'_> {
    type Item = Result<Trace>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() && !(self.pending.is_empty() && self.segments.is_empty()) {
            if let Err(error) = self.read_portion() {
                (self.segments, self.pending, self.ready) = Default::default();
                return Some(Err(error));
            }
        }
        self.ready.pop_front().map(Ok)
    }
}
