//! Per-minute statistics of methods and calls: computed once for each segment, summed on reading.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use spanwire_trace::SpanKind;

use super::calls::{Earlier, pair_within};
use super::codec::{Decoded, Put, Take};
use super::seal::{by_trace, gather};
use super::snapshot::View;
use super::spans::{Row, Spans};
use crate::repository::{
    Call, MINUTE, Method, Point, Result, RollupQuery, Series, Stats, TimeRange, is_call,
};

const METHODS: usize = 0;
const CALLS: usize = 1;

/// A caller, a service, a name, and a method's kind or whether a call was encrypted. A method's
/// caller is its own service.
type Key = (Arc<str>, Arc<str>, Arc<str>, u8);

/// Statistics by key and by minute.
#[derive(Default)]
pub(super) struct Table(BTreeMap<Key, BTreeMap<u64, Stats>>);

pub(super) struct Rollups {
    /// Of methods, and of calls.
    pub(super) tables: [Table; 2],
    /// The rows whose parent is stored nowhere.
    pub(super) orphans: Vec<usize>,
}

/// What a rollup needs of a span, with its names as numbers.
#[derive(Clone, Copy)]
struct End {
    service: u32,
    name: u32,
    kind: SpanKind,
    encrypted: u8,
    failed: bool,
    start: u64,
    duration: u64,
    weight: f32,
}

#[derive(Default)]
struct Names {
    numbers: HashMap<Arc<str>, u32>,
    names: Vec<Arc<str>>,
}

impl Names {
    fn number(&mut self, name: &Arc<str>) -> u32 {
        if let Some(&number) = self.numbers.get(name) {
            return number;
        }
        self.numbers.insert(name.clone(), self.names.len() as u32);
        self.names.push(name.clone());
        self.names.len() as u32 - 1
    }

    fn end(&mut self, spans: &Spans, row: &Row) -> End {
        let shape = spans.shape(row);
        End {
            service: self.number(&spans.origin(row).service),
            name: self.number(&shape.bare.name),
            kind: shape.bare.kind,
            encrypted: shape.encrypted().map_or(0, |flag| 1 + u8::from(flag)),
            failed: shape.bare.failed(),
            start: row.start,
            duration: row.duration,
            weight: row.weight,
        }
    }
}

/// Statistics by a [`Key`] in numbers, and by minute.
#[derive(Default)]
struct Tally(HashMap<(u32, u32, u32, u8, u32), Stats>);

impl Tally {
    #[inline]
    fn record(&mut self, caller: u32, span: &End, detail: u8) {
        let key = (caller, span.service, span.name, detail, (span.start / MINUTE) as u32);
        self.0.entry(key).or_default().record(span.duration, span.failed, span.weight);
    }

    #[inline]
    fn record_if_call(&mut self, parent: &End, child: &End) {
        if is_call((parent.service, parent.kind), (child.service, child.kind)) {
            self.record(parent.service, child, child.encrypted);
        }
    }

    fn into_table(self, names: &Names) -> Table {
        let (mut table, name) = (Table::default(), |n: u32| names.names[n as usize].clone());
        for ((caller, service, method, detail, minute), stats) in self.0 {
            if !stats.buckets.is_empty() {
                let key = (name(caller), name(service), name(method), detail);
                table.0.entry(key).or_default().insert(minute.into(), stats);
            }
        }
        table
    }
}

impl Rollups {
    /// Of spans that are grouped by trace, and were stored after the segment with the ID `last`.
    pub(super) fn new(view: View<'_>, spans: &Spans, last: i64) -> Result<Rollups> {
        let (mut names, mut methods, mut calls) = <(Names, Tally, Tally)>::default();
        let origins = &spans.dictionary.origins;
        let services: Vec<_> = origins.iter().map(|origin| names.number(&origin.service)).collect();
        let mut of_shape = vec![None; spans.dictionary.shapes.len()];
        for row in &spans.rows {
            of_shape[row.shape as usize].get_or_insert_with(|| names.end(spans, row));
        }
        let end = |row: &Row| {
            let Row { start, duration, weight, .. } = *row;
            let service = services[row.origin as usize];
            of_shape[row.shape as usize].map(|end| End { service, start, duration, weight, ..end })
        };
        for span in spans.rows.iter().filter_map(end) {
            methods.record(span.service, &span, span.kind as u8);
        }
        let mut pair = |parent: Option<End>, child: Option<End>| {
            parent.zip(child).map(|(parent, child)| calls.record_if_call(&parent, &child)).is_some()
        };
        let mut orphans =
            pair_within(&spans.rows, |parent, child| _ = pair(end(parent), end(child)));
        let earlier = Earlier::new(view, last, &spans.rows);
        let waiting = orphans.iter().map(|&at| &spans.rows[at]);
        let parents = earlier.parents(waiting, |spans, row| names.end(spans, row))?;
        orphans.retain(|&at| {
            let child = &spans.rows[at];
            !pair(child.parent.and_then(|id| *parents.get(&(child.trace, id))?), end(child))
        });
        for (parent, child) in earlier.children(&spans.rows, |spans, row| names.end(spans, row))? {
            pair(end(parent), Some(child));
        }
        Ok(Rollups { tables: [methods, calls].map(|tally| tally.into_table(&names)), orphans })
    }
}

impl Table {
    pub(super) fn encode(&self, packed: &mut Vec<u8>) {
        let mut out = Vec::new();
        for ((caller, service, name, detail), minutes) in &self.0 {
            [caller, service, name].into_iter().for_each(|text| out.sized(text.as_bytes()));
            out.push(*detail);
            out.count(minutes.len());
            let mut last = 0;
            for (&minute, stats) in minutes {
                out.number(minute - std::mem::replace(&mut last, minute));
                put_stats(&mut out, stats);
            }
        }
        packed.packed(&out, true);
    }

    /// Adds what the query wants of an encoded table, by the minute that each step starts at.
    fn add(&mut self, mut packed: &[u8], query: &RollupQuery) -> Decoded<()> {
        let minutes = query.range.start / MINUTE..=query.range.end / MINUTE;
        let (bytes, mut stats) = (packed.packed()?, Stats::default());
        let input = &mut &*bytes;
        while !input.is_empty() {
            let (caller, service) = (input.text()?, input.text()?);
            let wanted =
                query.service.as_deref().is_none_or(|name| name == caller || name == service);
            let key = (caller.into(), service.into(), input.text()?.into(), input.int()?);
            let (steps, mut minute) = (self.0.entry(key).or_default(), 0u64);
            for _ in 0..input.number()? {
                minute += input.at_most(u64::MAX / MINUTE - minute)?;
                take_stats(input, &mut stats)?;
                if wanted && minutes.contains(&minute) {
                    let into_step = minute.checked_rem(query.step_minutes.into()).unwrap_or(minute);
                    steps.entry(minute - into_step).or_default().merge(&stats);
                }
            }
        }
        Ok(())
    }
}

/// Weights are mostly whole, so the low bits that are zero in all of them are left out.
fn put_stats(out: &mut Vec<u8>, stats: &Stats) {
    let all =
        stats.units.iter().fold(u128::from(stats.failed_units), |all, &u| all | u128::from(u));
    let shift = (all | stats.unit_nanos).trailing_zeros().min(63);
    out.number(shift.into());
    out.number(stats.failed_units >> shift);
    out.number((stats.unit_nanos >> shift) as u64);
    out.number((stats.unit_nanos >> shift >> 64) as u64);
    out.count(stats.buckets.len());
    let mut last = 0;
    for (&bucket, &units) in stats.buckets.iter().zip(&stats.units) {
        out.number((bucket - std::mem::replace(&mut last, bucket)).into());
        out.number(units >> shift);
    }
}

fn take_stats(input: &mut &[u8], stats: &mut Stats) -> Decoded<()> {
    let shift = input.number()? % 64;
    stats.failed_units = input.number()? << shift;
    stats.unit_nanos = (u128::from(input.number()?) | u128::from(input.number()?) << 64) << shift;
    stats.buckets.clear();
    stats.units.clear();
    let mut bucket = 0u32;
    for _ in 0..input.number()? {
        bucket += input.at_most((Stats::LAST_BUCKET - bucket).into())? as u32;
        stats.buckets.push(bucket);
        stats.units.push(input.number()? << shift);
    }
    Ok(())
}

pub(super) fn methods(view: View<'_>, query: &RollupQuery) -> Result<Vec<Series<Method>>> {
    read(view, METHODS, query, |(_, service, name, kind)| Method {
        service: service.to_string(),
        name: name.to_string(),
        kind: SpanKind::from_number(kind.into()),
    })
}

pub(super) fn calls(view: View<'_>, query: &RollupQuery) -> Result<Vec<Series<Call>>> {
    read(view, CALLS, query, |(caller, callee, name, encrypted)| Call {
        caller: caller.to_string(),
        callee: callee.to_string(),
        name: name.to_string(),
        encrypted: (encrypted != 0).then_some(encrypted == 2),
    })
}

fn read<K>(
    view: View<'_>,
    table: usize,
    query: &RollupQuery,
    key: fn(Key) -> K,
) -> Result<Vec<Series<K>>> {
    let mut sum = Table::default();
    for segment in &view.layout().segments {
        let TimeRange { start, end } = segment.counted;
        let [start, end] = [start, end.saturating_add(1)].map(|at| at.saturating_mul(MINUTE));
        if (TimeRange { start, end }).overlaps(query.range) {
            sum.add(&segment.read(view.db, segment.rollups[table].clone())?, query)?;
        }
    }
    let recent = by_trace(gather(&view.snapshot.journal).finish(&view.memory.catalog)?);
    let mut packed = Vec::new();
    Rollups::new(view, &recent, i64::MAX)?.tables[table].encode(&mut packed);
    sum.add(&packed, query)?;
    let series = sum.0.into_iter().filter(|(_, steps)| !steps.is_empty()).map(|(names, steps)| {
        let points =
            steps.into_iter().map(|(minute, stats)| Point { time: minute * MINUTE, stats });
        Series { key: key(names), points: points.collect() }
    });
    Ok(series.collect())
}

impl Rollups {
    /// The first and last minute that it counts anything in. A call's can be before its segment's
    /// first span.
    pub(super) fn minutes(&self) -> TimeRange {
        let all = || self.tables.iter().flat_map(|table| table.0.values()).flat_map(|m| m.keys());
        TimeRange {
            start: all().copied().min().unwrap_or(0),
            end: all().copied().max().unwrap_or(0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sqlite::codec::Damaged;

    #[test]
    fn a_minute_or_a_bucket_past_the_last_is_damage() {
        let read = |minute, bucket| {
            let (mut table, mut stats, mut bytes) = (Table::default(), Stats::default(), vec![]);
            stats.add(bucket, 1);
            table.0.entry(Key::default()).or_default().insert(minute, stats);
            table.encode(&mut bytes);
            Table::default().add(&bytes, &RollupQuery::default())
        };
        let mut longest = Stats::default();
        longest.record(u64::MAX, false, 1.0);
        let (minute, bucket) = (u64::MAX / MINUTE, longest.buckets[0]);
        assert_eq!(read(minute, bucket), Ok(()));
        assert_eq!([read(minute + 1, bucket), read(minute, bucket + 1)], [Err(Damaged); 2]);
    }
}
