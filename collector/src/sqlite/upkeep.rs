//! The thread that compacts the store, applies retention and frees the disk.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::database::pragma;
use super::writer::{is_expired, now};
use super::{Shared, notes};
use crate::repository::{Result, StoreError};

const INTERVAL: Duration = Duration::from_secs(1);
/// After this many milliseconds with no write, the store is tidied completely.
const IDLE_MS: i64 = 2000;
/// While writes go on, up to this many free pages are kept for them.
const SPARE_PAGES: i64 = 4096;

/// Stops its thread when it is dropped.
pub(super) struct Upkeep {
    stop: SyncSender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Upkeep {
    pub(super) fn start(shared: Arc<Shared>) -> Result<Upkeep> {
        let (stop, stopped) = sync_channel(1);
        // A failure is left for the next round. Writers meet the same one, and report it.
        let run = move || {
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                _ = round(&shared);
            }
            // A short command never sees a round, and the data must not grow for ever under it.
            if shared.writer().wrote {
                _ = maintain(&shared);
            }
        };
        let thread = thread::Builder::new().name("spanwire-store".into()).spawn(run);
        let failed = |error| StoreError::Unavailable(format!("cannot start a thread: {error}"));
        Ok(Upkeep { stop, thread: Some(thread.map_err(failed)?) })
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        _ = self.stop.send(());
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Takes the writer's lock only if there is something to do.
fn round(shared: &Shared) -> Result<()> {
    let reader = shared.reader()?;
    let view = reader.view();
    let (journal, layout) = (&view.snapshot.journal, view.layout());
    let last_write = (journal.last().map(|entry| entry.arrived))
        .or(layout.segments.last().map(|segment| segment.arrived[1]));
    let idle = last_write.is_none_or(|time| (now() - time).abs() >= IDLE_MS);
    let free_pages = pragma(view.db, "freelist_count")?;
    let untidy = !journal.is_empty() || free_pages > 0 || shared.file_sizes()[1] > 0;
    let expired = is_expired(view.db, layout, 0)?;
    drop(reader);
    if idle && (untidy || expired) {
        maintain(shared)
    } else if expired {
        shared.writer().expire(&shared.memory)
    } else if free_pages > SPARE_PAGES {
        shared.writer().shrink().map(drop)
    } else {
        Ok(())
    }
}

/// Lets writes in between its steps.
pub(super) fn maintain(shared: &Shared) -> Result<()> {
    // On a full disk the steps that free space must run although others fail, and so come first.
    let emptied = shared.writer().empty_log();
    let expired = shared.writer().expire(&shared.memory);
    let sealed = shared.writer().seal(&shared.memory);
    shared.writer().expire(&shared.memory)?;
    notes::expire(&shared.writer().db)?;
    while shared.writer().shrink()? {}
    emptied.and(expired).and(sealed)
}
