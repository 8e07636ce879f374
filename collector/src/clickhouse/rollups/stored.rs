//! The table `rollups`: what was counted for each minute, and a row that says when.

use std::collections::BTreeMap;

use super::Key;
use super::count::{self, widened};
use crate::clickhouse::cluster::local_nanos;
use crate::clickhouse::connection::Connection;
use crate::clickhouse::minutes::{self, Minute};
use crate::clickhouse::sql::{self, Fields};
use crate::codec::{Put, Take};
use crate::repository::{REACH, Result, RollupQuery, Stats, TimeRange};

/// The column `series`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Build = 0,
    Method = 1,
    Call = 2,
}

/// A minute of one shard whose stored rollups may be out of date.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::clickhouse) struct Stale {
    pub(super) minute: Minute,
    /// If spans were only written near it, their number: some may be the parents that it lacks.
    pub(super) only_nearby: Option<u64>,
}

/// What is known of a shard's minutes.
pub(super) struct Ledger {
    pub(super) stale: Vec<Stale>,
    /// For each of those: how many spans were written near it, and the version of its rollups.
    stamps: BTreeMap<u32, (u64, u64)>,
}

impl Ledger {
    pub(super) fn read(db: &Connection, range: TimeRange) -> Result<Ledger> {
        let sql = format!(
            "SELECT minute, written, nearby, version FROM rollups FINAL WHERE {}",
            sql::all(["series = 'build'", &minutes::overlapping(range)])
        );
        let builds = db.select(&sql, |row| Ok((row.u32()?, [row.u64()?, row.u64()?, row.u64()?])));
        let builds: BTreeMap<_, _> = builds?.into_iter().collect();
        let all = minutes::read(db, widened(range, REACH))?;
        let mut ledger = Ledger { stale: Vec::new(), stamps: BTreeMap::new() };
        for &minute in all.iter().filter(|it| minutes::range(it.number).overlaps(range)) {
            let reach = widened(minutes::range(minute.number), REACH);
            let [first, last] = [reach.start, reach.end].map(minutes::number);
            let near = all[all.partition_point(|it| it.number < first)..].iter();
            let nearby = near.take_while(|it| it.number <= last).map(|it| it.written).sum();
            let [written, was_nearby, version] =
                builds.get(&minute.number).copied().unwrap_or_default();
            if written != minute.written || ![0, nearby].contains(&was_nearby) {
                let only_nearby = (written == minute.written).then_some(nearby);
                ledger.stale.push(Stale { minute, only_nearby });
                ledger.stamps.insert(minute.number, (nearby, version));
            }
        }
        Ok(ledger)
    }

    /// Counts some of the stale minutes afresh, and stores the result in one insert.
    ///
    /// The spans are read after the ledger was, so at worst a minute is counted again in vain.
    pub(super) fn build(
        &self,
        first: &Connection,
        db: &Connection,
        group: &[Minute],
    ) -> Result<()> {
        let (calls, methods) = (count::calls(first, db, group)?, count::methods(db, group)?);
        // A row that is no longer counted, as when spans have expired, is replaced by an empty one.
        let sql = format!(
            "SELECT DISTINCT series = 'call', minute, caller, service, name, detail FROM rollups
             WHERE series != 'build' AND minute IN ({})",
            sql::list(group.iter().map(|minute| minute.number))
        );
        let before = db.select(&sql, |row| {
            let kind = if row.u8()? == 0 { Kind::Method } else { Kind::Call };
            Ok(((kind, (row.u32()?, Key::take(row)?)), Stats::default()))
        })?;
        let mut rows: BTreeMap<_, _> = before.into_iter().collect();
        rows.extend(methods.stats.into_iter().map(|(key, stats)| ((Kind::Method, key), stats)));
        rows.extend(calls.stats.into_iter().map(|(key, stats)| ((Kind::Call, key), stats)));
        rows.extend(
            group.iter().map(|it| ((Kind::Build, (it.number, Key::default())), Stats::default())),
        );

        let (mut out, now) = (Vec::new(), local_nanos());
        // A large insert is not atomic, so the rows that say that a minute is done go last.
        for ((kind, (number, key)), stats) in rows.into_iter().rev() {
            let at = group.binary_search_by_key(&number, |it| it.number).or(Err(db.damaged()))?;
            let (minute, (nearby, version)) = (group[at], self.stamps[&number]);
            out.extend(minute.arrived.to_le_bytes());
            out.push(kind as u8);
            out.extend(number.to_le_bytes());
            key.put(&mut out);
            put_stats(&mut out, &stats);
            let nearby = if calls.incomplete.contains(&number) { nearby } else { 0 };
            // Later than the last whatever this host's clock says, and unlike another collector's.
            let version = now.max(version + 1 + now % 1_000_000);
            out.extend([minute.written, nearby, version].map(u64::to_le_bytes).as_flattened());
        }
        db.insert("rollups", out)
    }
}

fn put_stats(out: &mut Vec<u8>, stats: &Stats) {
    out.count(stats.buckets.len());
    out.extend(stats.buckets.iter().flat_map(|bucket| bucket.to_le_bytes()));
    out.count(stats.units.len());
    out.extend(stats.units.iter().flat_map(|units| units.to_le_bytes()));
    out.extend(stats.failed_units.to_le_bytes());
    // As three columns, whose sums do not overflow.
    out.extend(stats.unit_nanos.to_le_bytes());
}

/// The stored rollups that a query wants, summed by the first minute of each step.
pub(super) fn read(
    db: &Connection,
    kind: Kind,
    query: &RollupQuery,
    except: &[Minute],
) -> Result<Vec<((u32, Key), Stats)>> {
    let series = if kind == Kind::Call { "series = 'call'" } else { "series = 'method'" };
    let mut conditions = vec![series.into(), minutes::overlapping(query.range)];
    if !except.is_empty() {
        let except = sql::numbers("UInt32", except.iter().map(|minute| minute.number));
        conditions.push(format!("minute NOT IN {except}"));
    }
    if let Some(name) = query.service.as_deref().map(sql::text) {
        let caller = (kind == Kind::Call).then(|| format!("caller = {name}"));
        conditions.push(sql::any(caller.into_iter().chain([format!("service = {name}")])));
    }
    let step = if query.step_minutes == 0 { u32::MAX } else { query.step_minutes };
    let sql = format!(
        "SELECT toUInt32(intDiv(minute, {step}) * {step}) AS step, caller, service, name, detail,
            sumMap(buckets, units), sum(failed), sum(nanos_low), sum(nanos_middle), sum(nanos_high)
         FROM rollups FINAL WHERE {} GROUP BY step, caller, service, name, detail",
        sql::all(conditions)
    );
    db.select(&sql, |row| {
        let key = (row.u32()?, Key::take(row)?);
        let (buckets, units, failed_units) =
            (row.list(Fields::u32)?, row.list(Fields::u64)?, row.u64()?);
        let [low, middle, high] = [row.u64()?, row.u64()?, row.u64()?].map(u128::from);
        let unit_nanos = (high << 64).saturating_add((middle << 32) + low);
        Ok((key, Stats { buckets, units, failed_units, unit_nanos }))
    })
}
