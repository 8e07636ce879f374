//! Notes, which the first shard keeps, in a partition for each hour in which some expire.

use super::cluster::{Cluster, local_nanos};
use super::sql::{self, Fields};
use crate::codec::Put;
use crate::repository::{Note, Result};

const HOUR: u32 = 3600;

pub(super) fn post(cluster: &Cluster, notes: &[Note]) -> Result<()> {
    let mut rows = Vec::new();
    for Note { topic, time, text, expires } in notes {
        rows.extend((sql::second(*expires) / HOUR + 1).saturating_mul(HOUR).to_le_bytes());
        rows.sized(topic.as_bytes());
        rows.extend(time.to_le_bytes());
        rows.sized(text.as_bytes());
        rows.extend(expires.to_le_bytes());
    }
    cluster.first().insert("notes", rows)
}

pub(super) fn read(cluster: &Cluster, topic: &str, since: u64, limit: usize) -> Result<Vec<Note>> {
    let sql = format!(
        "SELECT time, text, expires FROM notes WHERE topic = {} AND time >= {since} AND expires > {}
         GROUP BY time, text, expires ORDER BY time, text, expires LIMIT {}",
        sql::text(topic),
        local_nanos(),
        limit.min(u32::MAX as usize),
    );
    cluster.first().quick().select(&sql, |row| {
        Ok(Note { topic: topic.into(), time: row.u64()?, text: row.string()?, expires: row.u64()? })
    })
}
