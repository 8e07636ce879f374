//! Everything that changes the file: writes, compaction and retention.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::StoreOptions;
use super::database::{PAGE_SIZE, PATIENCE, execute, pragma};
use super::duplicates::Seen;
use super::index::Run;
use super::journal::Entry;
use super::limits::Limits;
use super::names;
use super::repair::repair;
use super::seal::seal;
use super::segment::Segment;
use super::snapshot::{Layout, Memory, Snapshot, View, if_readable};
use super::spans::Spans;
use crate::repository::{Result, Written};

/// How many runs of one level are merged into one, and the level that is merged no further.
const FAN_IN: usize = 8;
const TOP_LEVEL: u8 = 2;
/// The last runs are left alone, since their segments may yet be merged.
const YOUNG_RUNS: usize = 2;

pub(super) struct Writer {
    pub(super) db: Connection,
    limits: Limits,
    seen: Seen,
    /// Whether this process has stored anything.
    pub(super) wrote: bool,
}

/// Milliseconds since the Unix epoch.
pub(super) fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

impl Writer {
    pub(super) fn new(db: Connection, limits: Limits, options: StoreOptions) -> Result<Self> {
        let clamp = |limit: u128| i64::try_from(limit).unwrap_or(i64::MAX);
        let max_age = options.max_age.map(|age| clamp(age.as_millis()));
        let max_bytes = options.max_bytes.map(|bytes| clamp(bytes.into()));
        if options != StoreOptions::default() {
            let sql = "UPDATE state SET layout = layout + 1, max_age_ms = ifnull(?1, max_age_ms),
                max_bytes = ifnull(?2, max_bytes) WHERE max_age_ms != ?1 OR max_bytes != ?2";
            db.execute(sql, (max_age, max_bytes))?;
        }
        Ok(Writer { db, limits, seen: Seen::default(), wrote: false })
    }

    pub(super) fn write(&mut self, memory: &Memory, mut spans: Spans) -> Result<Written> {
        let (db, before) = begin(&self.db, memory)?;
        let (view, sent) = (View { db: &db, snapshot: &before, memory }, spans.rows.len() as u64);
        self.seen.keep_new(view, &mut spans)?;
        let stored = spans.rows.len() as u64;
        let written = Written { stored, duplicates: sent - stored };
        if stored == 0 {
            return Ok(written);
        }
        self.wrote = true;
        let (entry, mut after) = (Arc::new(Entry::new(spans, now())), Snapshot::clone(&before));
        after.journal.push(entry.clone());
        let limits = self.limits.within(&before.layout);
        if limits.should_seal(&after, entry.arrived) {
            seal(view, next_layout(view)?, &after.journal, &limits)?;
            db.commit()?;
            drop((before, after));
            // The spans are safe. Whatever stops this is met again by the next write.
            _ = self.merge_runs(memory).and_then(|()| self.expire(memory));
        } else {
            entry.insert(&db, after.journal.len())?;
            db.commit()?;
            self.seen.journaled();
            memory.remember(after);
        }
        Ok(written)
    }

    /// Turns the journal into a segment, however little it has.
    pub(super) fn seal(&self, memory: &Memory) -> Result<()> {
        self.change(memory, |view| {
            let (entries, limits) = (&view.snapshot.journal, self.limits.within(view.layout()));
            if entries.is_empty() {
                Ok(())
            } else {
                seal(view, next_layout(view)?, entries, &limits)
            }
        })?;
        self.merge_runs(memory)
    }

    fn merge_runs(&self, memory: &Memory) -> Result<()> {
        (0..TOP_LEVEL).try_for_each(|level| {
            let mut suspects = Vec::new();
            let merged = self.change(memory, |view| {
                let runs: Vec<_> = view.layout().runs.iter().filter(|r| r.level == level).collect();
                if runs.len() < FAN_IN + if level == 0 { YOUNG_RUNS } else { 0 } {
                    return Ok(());
                }
                suspects.extend(runs[..FAN_IN].iter().map(|run| run.id));
                Run::merge(view.db, next_layout(view)?, &runs[..FAN_IN])
            });
            if_readable(merged)?.map_or_else(|| repair(&self.db, &suspects), Ok)
        })
    }

    /// Removes the segments that are too old, and the oldest while there are too many bytes.
    pub(super) fn expire(&self, memory: &Memory) -> Result<()> {
        while self.change(memory, expire_some)? {}
        Ok(())
    }

    /// Gives some unused space back to the disk, and says whether there may be more.
    pub(super) fn shrink(&self) -> Result<bool> {
        let free = pragma(&self.db, "freelist_count")?;
        if free > 0 {
            self.db.pragma(None, "incremental_vacuum", 1024, |_| Ok(()))?;
        }
        self.empty_log()?;
        Ok(free > 1024)
    }

    /// Moves SQLite's log into the file, unless that would mean waiting for a reader.
    pub(super) fn empty_log(&self) -> Result<()> {
        self.db.busy_timeout(Duration::ZERO)?;
        let emptied = self.db.pragma(None, "wal_checkpoint", "TRUNCATE", |_| Ok(()));
        self.db.busy_timeout(PATIENCE)?;
        Ok(emptied?)
    }

    fn change<T>(&self, memory: &Memory, change: impl FnOnce(View<'_>) -> Result<T>) -> Result<T> {
        let (db, snapshot) = begin(&self.db, memory)?;
        let result = change(View { db: &db, snapshot: &snapshot, memory })?;
        db.commit()?;
        Ok(result)
    }
}

fn begin<'a>(db: &'a Connection, memory: &Memory) -> Result<(Transaction<'a>, Arc<Snapshot>)> {
    let attempt = || {
        let db = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
        memory.snapshot(&db).map(|snapshot| (db, snapshot))
    };
    if_readable(attempt())?.map_or_else(|| repair(db, &[]).and_then(|()| attempt()), Ok)
}

/// Marks the layout as changed. Its new number is the ID of whatever the change adds.
fn next_layout(view: View<'_>) -> Result<i64> {
    let number = view.layout().number + 1;
    execute(view.db, "UPDATE state SET layout = ?", [number])?;
    Ok(number)
}

/// Whether retention wants the segment at this position gone.
pub(super) fn is_expired(db: &Connection, layout: &Layout, at: usize) -> Result<bool> {
    let Some(segment) = layout.segments.get(at) else { return Ok(false) };
    let used = (pragma(db, "page_count")? - pragma(db, "freelist_count")?) * PAGE_SIZE as i64;
    // The last segment stays whatever its size, or a tiny limit would keep nothing.
    let too_large = used > layout.max_bytes && at + 1 < layout.segments.len();
    Ok(too_large || now() - segment.arrived[1] > layout.max_age_ms)
}

/// Removes a few segments, which keeps a transaction small, and says whether it removed any.
fn expire_some(view: View<'_>) -> Result<bool> {
    let (layout, mut removed) = (view.layout(), 0);
    while removed < 16 && is_expired(view.db, layout, removed)? {
        let segment = &layout.segments[removed];
        Segment::delete(view.db, segment.id)?;
        let is_gone = |&id: &i64| id <= segment.id || layout.segment(id).is_none();
        for run in layout.runs.iter().filter(|run| run.segments.iter().all(is_gone)) {
            Run::delete(view.db, run.id)?;
        }
        removed += 1;
    }
    if removed > 0 {
        names::expire(view.db, layout.segments[removed - 1].id)?;
        next_layout(view)?;
    }
    Ok(removed > 0)
}
