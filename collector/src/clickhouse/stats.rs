//! Statistics of spans, which SQL counts into the buckets of [`Stats`].

use std::collections::BTreeMap;

use super::minutes::Windows;
use super::read::{self, WINDOW_SPANS};
use super::sql::{self, Fields};
use super::{Shared, condition};
use crate::codec::Decoded;
use crate::repository::{Point, Result, Selection, Stats};

/// The columns that [`query`] needs of its source.
pub(super) const MEASURES: &str = "start, duration, weight, status";

/// Groups the rows of `source` by `keys`. A row of the result has the keys, and then an [`Alike`].
pub(super) fn query(keys: &[&str], source: &str) -> String {
    let width = format!("greatest(bitShiftRight(roundToExp2(duration), {}), 1)", Stats::GROUPING);
    let named = keys.iter().enumerate().map(|(at, key)| format!("{key} AS key{at}"));
    format!(
        "SELECT {}, toUInt64(intDiv(duration, {width}) * {width}) AS bucket,
            toUInt8(status = 'error') AS is_error, weight, count(),
            sum(bitShiftRight(duration, 32)), sum(bitAnd(duration, 4294967295))
         FROM {source} GROUP BY {}, bucket, is_error, weight",
        sql::list(named),
        sql::list((0..keys.len()).map(|at| format!("key{at}"))),
    )
}

/// The spans that meet a condition and are counted, each once.
pub(super) fn counted(condition: &str) -> String {
    format!("spans FINAL WHERE {}", sql::all([condition, "weight > 0"]))
}

/// Spans that have the same bucket, status and weight.
#[derive(Clone, Copy)]
pub(super) struct Alike {
    bucket: u64,
    failed: bool,
    weight: f32,
    spans: u64,
    total: u128,
}

impl Alike {
    pub(super) fn take(row: &mut &[u8]) -> Decoded<Alike> {
        let (bucket, failed, weight, spans) = (row.u64()?, row.u8()? != 0, row.f32()?, row.u64()?);
        let total = (u128::from(row.u64()?) << 32) + u128::from(row.u64()?);
        Ok(Alike { bucket, failed, weight, spans, total })
    }

    pub(super) fn add_to(self, stats: &mut Stats) {
        stats.record_alike(self.bucket, self.failed, self.weight, self.spans, self.total);
    }
}

/// Of the selected spans that are also `among` those that meet this condition.
pub(super) fn distribution(
    shared: &Shared,
    selection: &Selection,
    step: u64,
    among: &str,
) -> Result<Vec<Point>> {
    let condition = condition::of(&shared.cluster, &selection.filter)?.and(among);
    let time = match step {
        0 => "bitAnd(start, 0)".into(),
        _ => format!("toUInt64(intDiv(start, {step}) * {step})"),
    };
    let sql =
        query(&[&time], &counted(&sql::all([&sql::starts_in(selection.range), &condition.sure])));
    let mut steps = BTreeMap::<u64, Stats>::new();
    let groups =
        shared.cluster.gather(|db| db.select(&sql, |row| Ok((row.u64()?, Alike::take(row)?))));
    groups?.into_iter().for_each(|(time, alike)| alike.add_to(steps.entry(time).or_default()));

    let doubtful = condition.doubtful();
    if doubtful != sql::FALSE {
        let sql = format!(
            "SELECT count() FROM spans WHERE {}",
            sql::all([&sql::starts_in(selection.range), &doubtful])
        );
        let count: u64 = shared.cluster.gather(|db| db.select(&sql, |row| row.u64()))?.iter().sum();
        let mut windows = Windows::new(&shared.cluster, selection.range)?;
        let size = (windows.spans() / count.max(1)).max(1).saturating_mul(WINDOW_SPANS);
        while count > 0
            && let Some(window) = windows.next(size)
        {
            let spans = read::spans(shared, &sql::all([&sql::starts_in(window), &doubtful]))?;
            for span in spans.iter().filter(|span| selection.matches(span)) {
                let time = span.start - span.start.checked_rem(step).unwrap_or(span.start);
                steps.entry(time).or_default().record(span.duration, span.failed(), span.weight);
            }
        }
    }
    Ok(points(steps))
}

/// The steps that have any weight.
pub(super) fn points(steps: BTreeMap<u64, Stats>) -> Vec<Point> {
    let steps = steps.into_iter().filter(|(_, stats)| !stats.buckets.is_empty());
    steps.map(|(time, stats)| Point { time, stats }).collect()
}
