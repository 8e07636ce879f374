//! Reads a random part of the places that can have selected spans, whatever the store's size.
//!
//! Every place has the same chance, and a trace belongs to its last place with a selected span, so
//! every trace has the same chance too.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use spanwire_trace::Trace;

use super::bulk;
use super::index::{Topic, trace_key};
use super::scan::{self, Scan};
use super::snapshot::{Place, View};
use crate::repository::{Point, Result, Sampled, Selection, lot};

/// Traces are drawn from this many places at a time, so that they are spread over time,
const ROUND_PLACES: usize = 250;
/// and no more often than this, however few of their spans are selected.
const MOST_ROUNDS: usize = 4;

pub(super) fn traces(
    view: View<'_>,
    selection: &Selection,
    traces: usize,
    spans: usize,
) -> Result<Sampled<Trace>> {
    let mut scan = Scan::new(view, selection)?;
    let mut places = scan.places(view)?;
    places.sort_by_cached_key(|&place| chance(place));
    let (mut found, mut opened) = (Vec::new(), 0);
    for round in places.chunks_mut(ROUND_PLACES).take(MOST_ROUNDS) {
        opened += round.len();
        // In order, so that a segment's dictionary is unpacked once.
        round.sort_unstable();
        for &place in &*round {
            let open = scan.open_with(view, place, |detail| view.spans_once(place, detail))?;
            let mut seen = foldhash::HashSet::default();
            let ids = open.selected().map(|row| row.trace).filter(|&id| seen.insert(id));
            found.extend(ids.map(|id| (lot(id), place, id)));
        }
        if found.len() >= traces {
            break;
        }
    }
    found.sort_unstable();
    let offered = found.len();
    found.truncate(traces);
    let index =
        view.find(Topic::Trace, found.iter().map(|it| trace_key(it.2)).collect(), |_| true)?;

    // Early rounds show how large the traces are. Each reads in order, so that a block is unpacked once.
    let (mut items, mut drawn, mut held) = (Vec::new(), 0, 0_usize);
    while drawn < found.len() && held < spans.max(1) {
        let room = (spans - held.min(spans)).saturating_mul(drawn) / held.max(1);
        let more = room.clamp(1, 48 * drawn + 1).min(found.len() - drawn);
        let round = &mut found[drawn..drawn + more];
        round.sort_unstable_by_key(|&(_, place, _)| place);
        for &(_, place, id) in &*round {
            let places = view.places_among(id, &index);
            if !scan.selects_later(view, id, place, &places)?
                && let Some(trace) = bulk::trace(view, id, &places)?
            {
                held += trace.spans().len();
                items.push(trace);
            }
        }
        drawn += more;
    }
    Ok(Sampled { items, fraction: share(opened, places.len()) * share(drawn, offered) })
}

/// One place at random from each run of places, so that no stretch of time is missed.
pub(super) fn distribution(
    view: View<'_>,
    selection: &Selection,
    step: u64,
    blocks: usize,
) -> Result<Sampled<Point>> {
    let mut scan = Scan::new(view, selection)?;
    let places = scan.places(view)?;
    let run = places.len().div_ceil(blocks.max(1)).max(1);
    let pick = |places: &[Place]| places.get((chance(places[0]) % run as u64) as usize).copied();
    let items = scan::distribution_at(
        view,
        &mut scan,
        places.chunks(run).filter_map(pick).collect(),
        step,
    )?;
    Ok(Sampled { items, fraction: share(1, run) })
}

/// A number that looks random, and is the same each time.
fn chance(place: Place) -> u64 {
    FixedState::default().hash_one(place)
}

fn share(part: usize, whole: usize) -> f64 {
    part.max(1) as f64 / whole.max(1) as f64
}
