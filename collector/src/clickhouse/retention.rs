//! How long and how much is kept. Rows are partitioned by when they arrived, never by the times in
//! them, and go a partition at a time.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::cluster::Cluster;
use super::connection::Connection;
use super::schema::EXPIRING;
use super::sql::Fields;
use crate::StoreOptions;
use crate::codec::Put;
use crate::repository::{Result, Usage};

const DAY: u64 = 86_400;
const DEFAULT_AGE: u64 = 14 * DAY;
const MAX_AGE: &str = "max_age_seconds";
const MAX_BYTES: &str = "max_bytes";

/// The limits, as they were last read from the store.
pub(super) struct Retention {
    seconds: AtomicU64,
    bytes: AtomicU64,
}

struct Partition {
    table: String,
    /// The second at which its period ends.
    end: u32,
    rows: u64,
    bytes: u64,
}

impl Retention {
    pub(super) fn open(cluster: &Cluster) -> Result<Retention> {
        let retention = Retention { seconds: 0.into(), bytes: 0.into() };
        retention.refresh(cluster).map(|()| retention)
    }

    /// Saves the limits that are given, and the others as they were, on every shard. If one shard
    /// alone had them, its loss would bring back the default age and expire the others' spans.
    pub(super) fn save(cluster: &Cluster, limits: StoreOptions) -> Result<()> {
        let mut wanted = latest_settings(cluster)?;
        let age = limits.max_age.map(|age| age.as_secs());
        for (name, value) in [(MAX_AGE, age), (MAX_BYTES, limits.max_bytes)] {
            let before = wanted.get(name).copied();
            if let Some(value) = value.filter(|&value| before.is_none_or(|it| it.0 != value)) {
                wanted.insert(name.into(), (value, before.map_or(1, |it| it.1 + 1)));
            }
        }
        cluster.shards.iter().try_for_each(|db| {
            let (saved, mut rows) = (BTreeMap::from_iter(settings(db)?), Vec::new());
            for (name, (value, version)) in wanted.iter().filter(|it| saved.get(it.0) != Some(it.1))
            {
                rows.sized(name.as_bytes());
                rows.extend([*value, *version].map(u64::to_le_bytes).as_flattened());
            }
            db.insert("settings", rows)
        })
    }

    pub(super) fn refresh(&self, cluster: &Cluster) -> Result<()> {
        let saved = latest_settings(cluster)?;
        self.seconds.store(saved.get(MAX_AGE).map_or(DEFAULT_AGE, |it| it.0), Relaxed);
        self.bytes.store(saved.get(MAX_BYTES).map_or(u64::MAX, |it| it.0), Relaxed);
        Ok(())
    }

    /// The column `arrived` of a row that is written `now`: the end of the period that it is in.
    pub(super) fn period_end(&self, now: u32) -> u32 {
        let age = self.seconds.load(Relaxed);
        let days = (age / DAY / 200).clamp(1, 30);
        let period = (age / 14).clamp(1, days * DAY);
        ((u64::from(now) / period + 1) * period).try_into().unwrap_or(u32::MAX)
    }

    /// Drops the same periods from every shard.
    pub(super) fn apply(&self, cluster: &Cluster) -> Result<()> {
        let (now, mut periods) = (cluster.now(), BTreeMap::<u32, u64>::new());
        for partition in cluster.gather(partitions)? {
            if EXPIRING.contains(&&*partition.table) {
                *periods.entry(partition.end).or_default() += partition.bytes;
            }
        }
        let mut last = u64::from(now).saturating_sub(self.seconds.load(Relaxed)) as u32;
        let mut bytes: u64 = periods.values().sum();
        // The last period, and one that collectors may still be filling, stay whatever their size.
        periods.pop_last();
        while bytes > self.bytes.load(Relaxed)
            && let Some((end, size)) = periods.pop_first().filter(|&(end, _)| end < now)
        {
            (last, bytes) = (last.max(end), bytes - size);
        }
        cluster.gather(|db| {
            let found = partitions(db)?;
            let limits = EXPIRING.map(|table| (table, last)).into_iter().chain([("notes", now)]);
            for (table, last) in limits {
                for Partition { end, .. } in
                    found.iter().filter(|it| it.table == table && it.end <= last)
                {
                    db.execute(&format!(
                        "ALTER TABLE {table} DROP PARTITION {end}{}",
                        any_size(db)
                    ))?;
                }
            }
            Ok(Vec::<()>::new())
        })?;
        Ok(())
    }
}

/// By default a server refuses to drop a partition of over 50 GB.
fn any_size(db: &Connection) -> &'static str {
    if db.is_current { " SETTINGS max_partition_size_to_drop = 0" } else { "" }
}

/// Each with its value and version.
fn settings(db: &Connection) -> Result<Vec<(String, (u64, u64))>> {
    let sql = "SELECT name, value, version FROM settings FINAL";
    db.quick().select(sql, |row| Ok((row.string()?, (row.u64()?, row.u64()?))))
}

/// Of equal versions, the one that keeps more.
fn latest_settings(cluster: &Cluster) -> Result<BTreeMap<String, (u64, u64)>> {
    let (mut all, mut latest) = (cluster.gather(settings)?, BTreeMap::new());
    all.sort_by_key(|&(_, (value, version))| (version, value));
    latest.extend(all);
    Ok(latest)
}

fn partitions(db: &Connection) -> Result<Vec<Partition>> {
    let sql = format!(
        "SELECT table, toUInt32OrZero(partition) AS until, sum(rows), sum(bytes_on_disk)
         FROM system.parts WHERE database = '{}' AND active GROUP BY table, until",
        db.address.database
    );
    db.quick().select(&sql, |row| {
        Ok(Partition { table: row.string()?, end: row.u32()?, rows: row.u64()?, bytes: row.u64()? })
    })
}

pub(super) fn usage(cluster: &Cluster) -> Result<Usage> {
    let all = cluster.gather(partitions)?;
    let spans = all.iter().filter(|it| it.table == "spans").map(|it| it.rows).sum();
    Ok(Usage { spans, bytes: all.iter().map(|it| it.bytes).sum() })
}
