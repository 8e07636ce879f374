//! Finds the places that can have selected spans, and the selected spans at a place.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use spanwire_trace::TraceId;

use super::plan::{self, Plan};
use super::segment::{Extent, Segment};
use super::snapshot::{Place, View};
use super::spans::{Detail, Row, Spans};
use super::terms::{self, Blocks};
use crate::repository::{Point, Result, Selection, Stats, TimeRange};

pub(super) struct Scan {
    selection: Selection,
    candidates: Option<Blocks>,
    /// For the dictionary of each segment, and of each entry of the journal.
    plans: HashMap<Place, Arc<Plan>>,
    planned: usize,
}

/// A place, and limits on the selected spans in it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Part {
    pub(super) place: Place,
    pub(super) extent: Extent,
}

/// The spans at a place, ready to be asked which are selected.
pub(super) struct Opened {
    pub(super) spans: Arc<Spans>,
    plan: Arc<Plan>,
    range: TimeRange,
}

impl Opened {
    #[inline]
    pub(super) fn selects(&self, row: &Row) -> bool {
        self.range.contains(row.start) && self.plan.matches(&self.spans, row)
    }

    pub(super) fn selected(&self) -> impl DoubleEndedIterator<Item = &Row> {
        self.spans.rows.iter().filter(|row| self.selects(row))
    }
}

impl Scan {
    /// Plans are forgotten once they are for this many origins and shapes.
    const MAX_PLANNED: usize = 200_000;

    pub(super) fn new(view: View<'_>, selection: &Selection) -> Result<Scan> {
        let candidates = terms::candidates(view, &selection.filter)?;
        Ok(Scan { selection: selection.clone(), candidates, plans: HashMap::default(), planned: 0 })
    }

    /// The entries of the journal that can have a match, last first.
    pub(super) fn entries<'a>(&'a self, view: View<'a>) -> impl Iterator<Item = Part> {
        let entries = view.snapshot.journal.iter().enumerate().rev();
        entries.filter(|(_, entry)| self.admits(entry.extent)).map(|(block, entry)| Part {
            place: Place { segment: Place::JOURNAL, block },
            extent: entry.extent,
        })
    }

    /// Whether a segment can have a match, going by what is in memory.
    pub(super) fn admits_segment(&self, segment: &Segment) -> bool {
        self.candidates.as_ref().is_none_or(|blocks| blocks.has_segment(segment.id))
            && self.admits(segment.extent)
    }

    /// The blocks of a segment that can have a match, in order.
    pub(super) fn blocks(&mut self, view: View<'_>, segment: &Segment) -> Result<Vec<Part>> {
        if !self.admits_segment(segment) {
            return Ok(Vec::new());
        }
        let plan = self.plan(view, Place { segment: segment.id, block: 0 })?;
        let (contents, mut parts) = (view.contents(segment)?, Vec::new());
        for (block, (outline, peaks)) in
            segment.blocks.iter().zip(contents.block_peaks()).enumerate()
        {
            let (place, mut extent) = (Place { segment: segment.id, block }, outline.extent);
            if self.candidates.as_ref().is_none_or(|blocks| blocks.has(place))
                && self.admits(extent)
                && let Some(longest) = plan.longest_match(peaks.0, peaks.1)
            {
                extent.longest = extent.longest.min(longest);
                parts.push(Part { place, extent });
            }
        }
        Ok(parts)
    }

    /// Every place that can have a match, in order.
    pub(super) fn places(&mut self, view: View<'_>) -> Result<Vec<Place>> {
        self.places_in(view, &view.layout().segments)
    }

    /// The same in only these segments, and in the journal.
    pub(super) fn places_in(
        &mut self,
        view: View<'_>,
        segments: &[Arc<Segment>],
    ) -> Result<Vec<Place>> {
        let mut places: Vec<_> = self.entries(view).map(|part| part.place).collect();
        for segment in segments {
            places.extend(self.blocks(view, segment)?.iter().map(|part| part.place));
        }
        places.sort_unstable();
        Ok(places)
    }

    /// Whether one of a trace's `places` after this one has a selected span of it.
    pub(super) fn selects_later(
        &mut self,
        view: View<'_>,
        id: TraceId,
        place: Place,
        places: &[Place],
    ) -> Result<bool> {
        for &later in places.iter().filter(|&&other| other > place) {
            let opened = self.open(view, later)?;
            if opened.spans.rows_of(id).any(|row| opened.selects(row)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Reads as much as the filter needs, from the blocks that are kept at hand.
    pub(super) fn open(&mut self, view: View<'_>, place: Place) -> Result<Opened> {
        self.open_with(view, place, |detail| view.spans(place, detail))
    }

    /// Opens the spans that `read` gives when it is told how much of them the filter needs.
    pub(super) fn open_with(
        &mut self,
        view: View<'_>,
        place: Place,
        read: impl FnOnce(Detail) -> Result<Arc<Spans>>,
    ) -> Result<Opened> {
        let plan = self.plan(view, place)?;
        Ok(Opened { spans: read(plan.detail)?, plan, range: self.selection.range })
    }

    fn admits(&self, extent: Extent) -> bool {
        extent.starts.overlaps(self.selection.range)
            && plan::allows(&self.selection.filter, extent.longest)
    }

    fn plan(&mut self, view: View<'_>, place: Place) -> Result<Arc<Plan>> {
        let segment = view.layout().segment(place.segment);
        let owner = if segment.is_some() { Place { block: 0, ..place } } else { place };
        if let Some(plan) = self.plans.get(&owner) {
            return Ok(plan.clone());
        }
        let dictionary = match segment {
            Some(segment) => view.contents(segment)?.dictionary.clone(),
            None => view.spans(place, Detail::Rows)?.dictionary.clone(),
        };
        if self.planned > Self::MAX_PLANNED {
            (self.plans, self.planned) = Default::default();
        }
        self.planned += dictionary.origins.len() + dictionary.shapes.len();
        let plan = Arc::new(Plan::new(&self.selection.filter, &dictionary));
        Ok(self.plans.entry(owner).or_insert(plan).clone())
    }
}

pub(super) fn distribution(view: View<'_>, selection: &Selection, step: u64) -> Result<Vec<Point>> {
    let mut scan = Scan::new(view, selection)?;
    let places = scan.places(view)?;
    distribution_at(view, &mut scan, places, step)
}

pub(super) fn distribution_at(
    view: View<'_>,
    scan: &mut Scan,
    places: Vec<Place>,
    step: u64,
) -> Result<Vec<Point>> {
    let mut steps = BTreeMap::<u64, Stats>::new();
    for place in places {
        let opened = scan.open_with(view, place, |detail| view.spans_once(place, detail))?;
        let mut rows = opened.selected().peekable();
        while let Some(first) = rows.peek() {
            let time = first.start - first.start.checked_rem(step).unwrap_or(first.start);
            let stats = steps.entry(time).or_default();
            let in_step = |row: &&Row| step == 0 || (row.start >= time && row.start - time < step);
            while let Some(row) = rows.next_if(in_step) {
                stats.record(row.duration, opened.spans.shape(row).bare.failed(), row.weight);
            }
        }
    }
    steps.retain(|_, stats| !stats.buckets.is_empty());
    Ok(steps.into_iter().map(|(time, stats)| Point { time, stats }).collect())
}
