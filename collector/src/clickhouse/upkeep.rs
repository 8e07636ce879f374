//! What every collector does from time to time. All of it can be done twice, or at the same moment.

use std::io::Write;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use super::schema::EXPIRING;
use super::{Shared, rollups};
use crate::repository::Result;

const INTERVAL: Duration = Duration::from_secs(10);

/// Its threads end after this is dropped, once the server has answered what they last asked.
pub(super) struct Upkeep {
    _stop: Vec<SyncSender<()>>,
}

impl Upkeep {
    pub(super) fn start(shared: &Arc<Shared>) -> Result<Upkeep> {
        let (all, mut failing) = (shared.clone(), 0);
        let mut stops = vec![every(move || report("apply retention", expire(&all), &mut failing))?];
        // Rollups take longer, and must hold up neither retention nor each other.
        for db in shared.cluster.shards.clone() {
            let (mut stale, mut failing) = (Vec::new(), 0);
            stops.push(every(move || match rollups::build(&db, Some(&stale)) {
                // Another collector is building them.
                Err(error) if error.to_string().contains("Code: 216") => {}
                built => report("store rollups", built.map(|left| stale = left), &mut failing),
            })?);
        }
        Ok(Upkeep { _stop: stops })
    }
}

fn every(mut round: impl FnMut() + Send + 'static) -> Result<SyncSender<()>> {
    let (stop, stopped) = sync_channel(0);
    super::spawn("spanwire-store", move || {
        while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
            round();
        }
    })?;
    Ok(stop)
}

/// Nothing else would show a missing grant until the disk was full. A job that fails three times
/// running is reported, once.
fn report(job: &str, outcome: Result<()>, failures: &mut u32) {
    *failures = if outcome.is_err() { failures.saturating_add(1) } else { 0 };
    if let (Err(error), 3) = (outcome, failures) {
        _ = writeln!(std::io::stderr(), "spanwire: cannot {job}, and will keep trying: {error}");
    }
}

fn expire(shared: &Shared) -> Result<()> {
    shared.cluster.refresh()?;
    shared.retention.refresh(&shared.cluster)?;
    shared.retention.apply(&shared.cluster)
}

/// All of it now, and the merges that the servers would get to in their own time.
pub(super) fn maintain(shared: &Shared) -> Result<()> {
    expire(shared)?;
    shared.cluster.gather(|db| {
        rollups::build(db, None)?;
        EXPIRING.iter().map(|table| db.execute(&format!("OPTIMIZE TABLE {table} FINAL"))).collect()
    })?;
    Ok(())
}
