//! Per-minute statistics of methods and calls.
//!
//! Nothing is summed on insert, which would count a resend twice. A minute's rollups are
//! [counted](count) from its distinct spans, on the shard that has them, and [stored] once writes to
//! it have stopped. Doing so again, by any collector, only replaces them. A query counts the minutes
//! that have changed since.

mod count;
mod stored;

use std::collections::BTreeMap;

use spanwire_trace::SpanKind;

pub(super) use self::stored::Stale;
use self::stored::{Kind, Ledger};
use super::cluster::Cluster;
use super::connection::Connection;
use super::sql::Fields;
use super::stats::points;
use crate::codec::{Decoded, Put};
use crate::repository::{Call, MINUTE, Method, Result, RollupQuery, Series, Stats, TimeRange};

/// How many spans a query counts again only because parents that they lacked may have come.
const SECOND_LOOK: u64 = 200_000;

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// Empty for a method.
    caller: String,
    service: String,
    name: String,
    /// A method's kind, or a call's `encrypted`.
    detail: u8,
}

impl Key {
    fn take(row: &mut &[u8]) -> Decoded<Key> {
        Ok(Key {
            caller: row.string()?,
            service: row.string()?,
            name: row.string()?,
            detail: row.u8()?,
        })
    }

    fn put(&self, row: &mut Vec<u8>) {
        [&self.caller, &self.service, &self.name]
            .iter()
            .for_each(|text| row.sized(text.as_bytes()));
        row.push(self.detail);
    }
}

pub(super) fn methods(cluster: &Cluster, query: &RollupQuery) -> Result<Vec<Series<Method>>> {
    read(cluster, Kind::Method, query, |Key { service, name, detail, .. }| Method {
        service,
        name,
        kind: SpanKind::from_number(detail.into()),
    })
}

pub(super) fn calls(cluster: &Cluster, query: &RollupQuery) -> Result<Vec<Series<Call>>> {
    read(cluster, Kind::Call, query, |Key { caller, service, name, detail }| Call {
        caller,
        callee: service,
        name,
        encrypted: (detail != 0).then_some(detail == 2),
    })
}

fn read<K>(
    cluster: &Cluster,
    kind: Kind,
    query: &RollupQuery,
    name: fn(Key) -> K,
) -> Result<Vec<Series<K>>> {
    let mut sum = BTreeMap::<Key, BTreeMap<u64, Stats>>::new();
    for ((minute, key), stats) in cluster.gather(|db| read_shard(db, kind, query))? {
        let is_part = |it: &str| it == key.service || kind == Kind::Call && it == key.caller;
        if query.service.as_deref().is_none_or(is_part) {
            let step = minute - minute.checked_rem(query.step_minutes).unwrap_or(minute);
            sum.entry(key).or_default().entry(u64::from(step) * MINUTE).or_default().merge(&stats);
        }
    }
    let series =
        sum.into_iter().map(|(key, steps)| Series { key: name(key), points: points(steps) });
    Ok(series.filter(|series| !series.points.is_empty()).collect())
}

fn read_shard(
    db: &Connection,
    kind: Kind,
    query: &RollupQuery,
) -> Result<Vec<((u32, Key), Stats)>> {
    let (mut changed, mut again) = (Vec::new(), 0);
    for Stale { minute, only_nearby } in Ledger::read(db, query.range)?.stale.into_iter().rev() {
        again += only_nearby.map_or(0, |_| minute.written);
        if only_nearby.is_none() || kind == Kind::Call && again <= SECOND_LOOK {
            changed.push(minute);
        }
    }
    changed.reverse();
    let mut found = stored::read(db, kind, query, &changed)?;
    for group in count::groups(&changed) {
        let counted = match kind {
            Kind::Call => count::calls(db, db, group)?,
            _ => count::methods(db, group)?,
        };
        found.extend(counted.stats);
    }
    Ok(found)
}

/// Stores the rollups of a shard's stale minutes. Given those that were stale a while ago, it
/// stores only the ones that no write has touched since, and leaves the work to any collector that
/// is already at it. It returns those that it did not store.
pub(super) fn build(db: &Connection, earlier: Option<&[Stale]>) -> Result<Vec<Stale>> {
    let ledger = Ledger::read(db, TimeRange::ALL)?;
    let is_quiet = |stale: &&Stale| {
        earlier.is_none_or(|earlier| {
            let at = earlier.binary_search_by_key(&stale.minute.number, |it| it.minute.number);
            at.is_ok_and(|at| earlier[at] == **stale)
        })
    };
    let (quiet, busy): (Vec<Stale>, _) = ledger.stale.iter().partition(is_quiet);
    let quiet: Vec<_> = quiet.iter().map(|stale| stale.minute).collect();
    let first = if earlier.is_some() { db.exclusive("rollups") } else { db.clone() };
    count::groups(&quiet).try_for_each(|group| ledger.build(&first, db, group))?;
    Ok(busy)
}
