//! Reads the traces with the lowest lots. Within a second the table is in that order, so a busy
//! store has to read little else.

use spanwire_trace::Trace;

use super::minutes::Windows;
use super::read::Portion;
use super::sql::{self, Fields};
use super::{Shared, condition, stats};
use crate::repository::{Point, Result, Sampled, Selection};

const LOTS: u64 = 1 << 32;
/// How many spans are looked at first, for each trace that is wanted,
const SPANS_A_TRACE: u64 = 256;
/// and how many at most, however few of them are selected.
const MAX_SPANS: u64 = 50_000_000;

/// The lots below which about `spans` of `all` are.
fn lots_for(spans: u64, all: u64) -> u64 {
    (u128::from(LOTS) * u128::from(spans) / u128::from(all.max(1))).clamp(1, LOTS.into()) as u64
}

fn below(lots: u64) -> String {
    sql::between("lot", [0, lots - 1], LOTS - 1)
}

pub(super) fn traces(
    shared: &Shared,
    selection: &Selection,
    traces: usize,
    spans: usize,
) -> Result<Sampled<Trace>> {
    let condition = condition::of(&shared.cluster, &selection.filter)?.maybe;
    let all = Windows::new(&shared.cluster, selection.range)?.spans();
    let (wanted, most) = (traces.clamp(1, 1 << 24), lots_for(MAX_SPANS, all));
    let mut lots = lots_for(wanted as u64 * SPANS_A_TRACE, all).min(most);
    let (mut items, mut held, mut portion, mut from) = (Vec::new(), 0, Portion::new(), 0);
    let sampled = |items, lots: u64| Sampled { items, fraction: lots.max(1) as f64 / LOTS as f64 };
    loop {
        let range = sql::between("lot", [from, lots - 1], LOTS - 1);
        let sql = format!(
            "SELECT lot, trace_id FROM spans WHERE {} GROUP BY lot, trace_id
             ORDER BY lot LIMIT {}",
            sql::all([&sql::starts_in(selection.range), &range, &condition]),
            wanted + 2,
        );
        let mut found = (shared.cluster)
            .gather(|db| db.select(&sql, |row| Ok((u64::from(row.u32()?), row.trace_id()?))))?;
        found.sort_unstable();
        found.dedup();
        // There may be more with the lot at which the list was cut.
        let end = found.get(wanted + 1).map_or(lots, |&(lot, _)| lot.max(from + 1));
        let mut unread =
            found.iter().take_while(|&&(lot, _)| lot < end).map(|&(_, id)| id).peekable();
        while unread.peek().is_some() {
            let ids: Vec<_> = unread.by_ref().take(portion.0).collect();
            for (id, trace) in portion.read(shared, &ids)? {
                if !trace.spans().iter().any(|span| selection.matches(span)) {
                    continue;
                }
                held += trace.spans().len();
                // The lot of the first that is left out tells what share the others are.
                if !items.is_empty() && (items.len() == wanted || held > spans) {
                    return Ok(sampled(items, super::cluster::lot(id).into()));
                }
                items.push(trace);
            }
        }
        if end == most {
            return Ok(sampled(items, most));
        }
        (from, lots) = (end, if end == lots { (lots * 16).min(most) } else { lots });
    }
}

pub(super) fn distribution(
    shared: &Shared,
    selection: &Selection,
    step: u64,
    spans: usize,
) -> Result<Sampled<Point>> {
    let lots = lots_for(spans as u64, Windows::new(&shared.cluster, selection.range)?.spans());
    let items = stats::distribution(shared, selection, step, &below(lots))?;
    Ok(Sampled { items, fraction: lots as f64 / LOTS as f64 })
}
