//! The names that a search can use: services, operations, hosts, and attribute keys and values.

use std::collections::BTreeSet;

use spanwire_trace::SpanKind;

use super::cluster::Cluster;
use super::minutes::Windows;
use super::read::WINDOW_SPANS;
use super::sql::{self, Fields};
use crate::repository::{Completions, Operation, Result, TimeRange};

/// Completion looks at about this many of the latest spans.
const RECENT_SPANS: u64 = 3 * WINDOW_SPANS;

fn of_service(column: &str, service: Option<&str>) -> String {
    service.map_or(sql::TRUE.into(), |name| format!("{column} = {}", sql::text(name)))
}

fn texts(cluster: &Cluster, sql: &str) -> Result<Vec<String>> {
    let found = cluster.gather(|db| db.select(sql, |row| row.string()))?;
    Ok(BTreeSet::from_iter(found).into_iter().collect())
}

pub(super) fn services(cluster: &Cluster) -> Result<Vec<String>> {
    texts(cluster, "SELECT DISTINCT service FROM names")
}

pub(super) fn hosts(cluster: &Cluster, service: Option<&str>) -> Result<Vec<String>> {
    let condition = sql::all(["isNotNull(host)", &of_service("short_service", service)]);
    texts(cluster, &format!("SELECT DISTINCT ifNull(host, '') FROM origins WHERE {condition}"))
}

pub(super) fn operations(cluster: &Cluster, service: Option<&str>) -> Result<Vec<Operation>> {
    let sql =
        format!("SELECT DISTINCT name, kind FROM names WHERE {}", of_service("service", service));
    let found = cluster.gather(|db| db.select(&sql, |row| Ok((row.string()?, row.u8()?))))?;
    let operation =
        |(name, kind): (_, u8)| Operation { name, kind: SpanKind::from_number(kind.into()) };
    Ok(BTreeSet::from_iter(found).into_iter().map(operation).collect())
}

pub(super) fn attribute_keys(cluster: &Cluster, prefix: &str, limit: usize) -> Result<Vec<String>> {
    complete(cluster, "attributes.key AS word", sql::TRUE, prefix, limit)
}

pub(super) fn attribute_values(
    cluster: &Cluster,
    key: &str,
    prefix: &str,
    limit: usize,
) -> Result<Vec<String>> {
    let arrays = "attributes.key AS k, attributes.type AS t, attributes.value AS word";
    let condition = format!("k = {} AND t IN ('text', 'int', 'float', 'bool')", sql::text(key));
    complete(cluster, arrays, &condition, prefix, limit)
}

/// The first of the values of `word`, which is among the `arrays`, in recent spans and in origins.
fn complete(
    cluster: &Cluster,
    arrays: &str,
    condition: &str,
    prefix: &str,
    limit: usize,
) -> Result<Vec<String>> {
    let recent = Windows::new(cluster, TimeRange::ALL)?.next(RECENT_SPANS).unwrap_or_default();
    let starts = format!("startsWith(word, {})", sql::text(prefix));
    let mut words = Completions::new(prefix, limit);
    for (table, rows) in [("spans", &*sql::in_seconds(recent)), ("origins", sql::TRUE)] {
        let sql = format!(
            "SELECT word FROM {table} ARRAY JOIN {arrays} WHERE {}
             GROUP BY word ORDER BY word LIMIT {}",
            sql::all([rows, condition, &starts]),
            limit.min(u32::MAX as usize),
        );
        texts(cluster, &sql)?.iter().for_each(|word| words.offer(word));
    }
    Ok(words.into_sorted())
}
