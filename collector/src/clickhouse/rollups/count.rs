//! Counts the methods and calls of some minutes from one shard's spans.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use spanwire_trace::{SpanKind, TraceId};

use super::Key;
use crate::clickhouse::condition::HAS_PARENT;
use crate::clickhouse::connection::Connection;
use crate::clickhouse::minutes::{self, Minute};
use crate::clickhouse::read::near_traces;
use crate::clickhouse::sql::{self, Fields, SECOND};
use crate::clickhouse::stats::{self, Alike, MEASURES};
use crate::codec::{Decoded, Take};
use crate::repository::{MINUTE, REACH, Result, Stats, TimeRange, is_call};

/// A join holds about this many spans in the server's memory.
const MAX_SPANS: u64 = 1_000_000;
const MAX_MINUTES: usize = 200;
/// Parents are first looked for this near in time. Only the others need the index.
const MARGIN: u64 = SECOND;
const MAX_LOOKUPS: usize = 20_000;

#[derive(Default)]
pub(super) struct Counted {
    pub(super) stats: BTreeMap<(u32, Key), Stats>,
    /// The minutes that have a span whose parent is missing.
    pub(super) incomplete: BTreeSet<u32>,
}

/// Cuts sorted minutes into groups that are counted together: several quiet ones, or one busy one.
pub(super) fn groups(minutes: &[Minute]) -> impl Iterator<Item = &[Minute]> {
    let (mut spans, mut count) = (0, 0);
    minutes.chunk_by(move |last, next| {
        (spans, count) = (spans + last.written, count + 1);
        let fits = spans + next.written <= MAX_SPANS && count < MAX_MINUTES;
        if !fits {
            (spans, count) = (0, 0);
        }
        fits
    })
}

/// The stretches of time that each query about a group reads.
fn portions(group: &[Minute]) -> Vec<Vec<TimeRange>> {
    if let [minute] = group {
        let (whole, parts) =
            (minutes::range(minute.number), minute.written.div_ceil(MAX_SPANS).clamp(1, 60));
        let edge = |part: u64| whole.start.checked_add(60 * part / parts * SECOND);
        let part = |part| {
            let end = edge(part + 1).map_or(u64::MAX, |next| next - 1);
            Some(vec![TimeRange { start: edge(part)?, end }])
        };
        return (0..parts).filter_map(part).collect();
    }
    let stretch = |run: &[Minute]| {
        let [first, last] = [run[0], run[run.len() - 1]].map(|it| minutes::range(it.number));
        TimeRange { start: first.start, end: last.end }
    };
    vec![group.chunk_by(|a, b| a.number + 1 == b.number).map(stretch).collect()]
}

pub(super) fn widened(range: TimeRange, by: u64) -> TimeRange {
    TimeRange { start: range.start.saturating_sub(by), end: range.end.saturating_add(by) }
}

fn minute_of_start() -> String {
    format!("toUInt32(intDiv(start, {MINUTE}))")
}

pub(super) fn methods(db: &Connection, group: &[Minute]) -> Result<Counted> {
    let mut counted = Counted::default();
    for ranges in portions(group) {
        let source = stats::counted(&sql::any(ranges.into_iter().map(sql::starts_in)));
        db.select(
            &stats::query(&[&minute_of_start(), "service", "name", "kind"], &source),
            |row| {
                let (minute, service, name, detail) =
                    (row.u32()?, row.string()?, row.string()?, row.u8()?);
                let key = Key { caller: String::new(), service, name, detail };
                Alike::take(row)?.add_to(counted.stats.entry((minute, key)).or_default());
                Ok(())
            },
        )?;
    }
    Ok(counted)
}

/// Spans that are alike, and would be calls alike.
struct Children {
    minute: u32,
    service: String,
    name: String,
    kind: SpanKind,
    encrypted: u8,
    alike: Alike,
}

type Ids = (TraceId, [u8; 8]);

/// The first query goes through `first`, which may be exclusive.
pub(super) fn calls(first: &Connection, db: &Connection, group: &[Minute]) -> Result<Counted> {
    let mut counted = Counted::default();
    for (at, ranges) in portions(group).into_iter().enumerate() {
        let near = sql::any(ranges.iter().map(|&range| sql::in_seconds(widened(range, MARGIN))));
        let within = sql::any(ranges.iter().copied().map(sql::starts_in));
        let source = format!(
            "(SELECT trace_id, parent_id, service, name, kind, encrypted, {MEASURES} FROM {})
             AS children ANY LEFT JOIN
             (SELECT trace_id, span_id AS parent_id, service AS caller,
                toUInt8(toInt8(kind) + 1) AS caller_kind FROM spans WHERE {near})
             AS parents USING (trace_id, parent_id)",
            stats::counted(&sql::all([&within, HAS_PARENT]))
        );
        let missing = "if(caller_kind = 0, concat(hex(trace_id), hex(parent_id)), '')";
        let minute = minute_of_start();
        let keys =
            ["caller", "caller_kind", missing, &minute, "service", "name", "kind", "encrypted"];
        let mut orphans = Vec::new();
        (if at == 0 { first } else { db }).select(&stats::query(&keys, &source), |row| {
            let (caller, kind, missing) = (row.text()?, row.u8()?, row.text()?);
            let children = Children::take(row)?;
            match ids(missing) {
                Some(ids) => orphans.push((ids, children)),
                None => {
                    counted.pair((caller, SpanKind::from_number(i32::from(kind) - 1)), children)
                }
            }
            Ok(())
        })?;
        let whole = TimeRange { start: ranges[0].start, end: ranges[ranges.len() - 1].end };
        let far = sql::all([sql::in_seconds(widened(whole, REACH)), sql::not(&near)]);
        while !orphans.is_empty() {
            let some = orphans.split_off(orphans.len().saturating_sub(MAX_LOOKUPS));
            counted.adopt(db, some, &far)?;
        }
    }
    Ok(counted)
}

fn ids(hex: &str) -> Option<Ids> {
    let (trace, span) = hex.split_at_checked(32)?;
    Some((trace.parse().ok()?, u64::from_str_radix(span, 16).ok()?.to_be_bytes()))
}

impl Children {
    fn take(row: &mut &[u8]) -> Decoded<Children> {
        let (minute, service, name) = (row.u32()?, row.string()?, row.string()?);
        let (kind, encrypted) = (row.kind()?, row.u8()?);
        Ok(Children { minute, service, name, kind, encrypted, alike: Alike::take(row)? })
    }
}

impl Counted {
    fn pair(&mut self, parent: (&str, SpanKind), children: Children) {
        let Children { minute, service, name, kind, encrypted, alike } = children;
        if is_call(parent, (&service, kind)) {
            let key = Key { caller: parent.0.into(), service, name, detail: encrypted };
            alike.add_to(self.stats.entry((minute, key)).or_default());
        }
    }

    /// Pairs spans with the parents that they have at the times that are `far`.
    fn adopt(&mut self, db: &Connection, orphans: Vec<(Ids, Children)>, far: &str) -> Result<()> {
        let wanted = orphans.iter().map(|((_, span), _)| u64::from_le_bytes(*span));
        let sql = format!(
            "SELECT trace_id, span_id, service, kind FROM spans
             WHERE {} AND reinterpretAsUInt64(span_id) IN {} ORDER BY start DESC",
            near_traces(orphans.iter().map(|((trace, _), _)| *trace), far),
            sql::numbers("UInt64", wanted),
        );
        let parents = db.select(&sql, |row| {
            Ok(((row.trace_id()?, row.array()?), (row.string()?, row.kind()?)))
        });
        let parents: HashMap<Ids, _> = parents?.into_iter().collect();
        for (ids, children) in orphans {
            match parents.get(&ids) {
                Some((service, kind)) => self.pair((service, *kind), children),
                None => _ = self.incomplete.insert(children.minute),
            }
        }
        Ok(())
    }
}
