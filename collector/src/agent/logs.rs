//! Knows which logs there are, and which of them may hold something new.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::{fs, mem};

use spanwire_trace::log::{Change, Entry, LogFile, Watch};

use super::Failure;
use super::cursor::{Cursor, LogId};
use super::report::Reporter;

pub(super) struct Logs {
    root: PathBuf,
    watch: Watch,
    /// More than one file for a log means that someone copied it.
    files: BTreeMap<LogId, Vec<LogFile>>,
    /// Logs that are not known to be both finished and shipped. Only these cost anything.
    open: BTreeSet<LogId>,
    /// For finished logs that were counted during an outage, their writer's spans by their end.
    counted: HashMap<LogId, u64>,
    /// Those of them that have been removed since.
    removed: Vec<(LogId, u64)>,
}

impl Logs {
    pub(super) fn new(root: &Path) -> Logs {
        let root: PathBuf = std::path::absolute(root).unwrap_or(root.into()).components().collect();
        Logs {
            watch: Watch::new(root.clone()),
            root,
            files: BTreeMap::new(),
            open: BTreeSet::new(),
            counted: HashMap::new(),
            removed: Vec::new(),
        }
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    /// Forgets what has been shipped, for a new destination.
    pub(super) fn reconsider(&mut self) {
        self.open = self.files.keys().copied().collect();
    }

    pub(super) fn refresh(&mut self, reporter: &mut Reporter) -> Result<(), Failure> {
        let mut result = Ok(());
        for change in self.watch.changes() {
            match change {
                Change::Added(file) => {
                    self.open.insert(id(&file));
                    self.files.entry(id(&file)).or_default().push(file);
                }
                Change::Removed(file) => self.forget(&file),
                Change::Unreadable(path, error) => {
                    let problem = format!("cannot read span logs in {}: {error}", path.display());
                    if path == self.root {
                        result = Err(Failure::new(problem));
                    } else {
                        reporter.say_once(problem);
                    }
                }
            }
        }
        result
    }

    fn forget(&mut self, file: &LogFile) {
        let log = id(file);
        let copies = self.files.entry(log).or_default();
        copies.retain(|copy| copy.path != file.path);
        if copies.is_empty() {
            self.files.remove(&log);
            self.open.remove(&log);
            let spans = self.counted.remove(&log).filter(|_| !self.any(later(log)));
            self.removed.extend(spans.map(|spans| (log, spans)));
        }
    }

    pub(super) fn any(&self, logs: RangeInclusive<LogId>) -> bool {
        self.files.range(logs).next().is_some()
    }

    pub(super) fn len(&self) -> usize {
        self.files.len()
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = LogId> {
        self.files.keys().copied()
    }

    pub(super) fn file(&self, log: LogId) -> Option<&LogFile> {
        longest(self.files.get(&log)?).map(|(file, _)| file)
    }

    /// Each open log with its present length, by writer and sequence.
    pub(super) fn open(&self) -> impl Iterator<Item = (LogId, &LogFile, u64)> {
        self.open.iter().filter_map(|&log| longest(&self.files[&log]).map(|(f, len)| (log, f, len)))
    }

    /// Stops looking at logs that are finished and shipped.
    pub(super) fn retire(&mut self, cursor: &Cursor) {
        self.open.retain(|&log| {
            let copies = &self.files[&log];
            // In this order, or a writer could add a last block in between.
            copies.iter().any(|file| file.is_live().unwrap_or(true))
                || longest(copies).is_some_and(|(_, len)| len > cursor.mark(log).offset)
        });
    }

    /// Counts the spans of processes that have ended, while they cannot be shipped. Should the cap
    /// remove all that such a process wrote, no later block would show the gap.
    pub(super) fn count_finished(&mut self, interrupt: &dyn Fn() -> bool) {
        for &log in &self.open {
            if interrupt() {
                return;
            }
            if !self.counted.contains_key(&log) && !self.any(later(log)) {
                let file = longest(&self.files[&log]);
                self.counted.extend(file.and_then(|(file, _)| Some((log, spans_by_end(file)?))));
            }
        }
    }

    /// Each log that was counted and then removed, with its writer's spans by its end.
    pub(super) fn take_removed(&mut self) -> Vec<(LogId, u64)> {
        mem::take(&mut self.removed)
    }
}

fn id(file: &LogFile) -> LogId {
    (file.writer, file.sequence)
}

fn later((writer, sequence): LogId) -> RangeInclusive<LogId> {
    (writer, sequence.saturating_add(1))..=(writer, u64::MAX)
}

fn longest(copies: &[LogFile]) -> Option<(&LogFile, u64)> {
    let sized = copies.iter().filter_map(|file| Some((file, fs::metadata(&file.path).ok()?.len())));
    sized.max_by_key(|&(_, len)| len)
}

fn spans_by_end(file: &LogFile) -> Option<u64> {
    let entries = file.blocks_from(0).ok().filter(|entries| !entries.is_live())?;
    let ends = entries.flatten().filter_map(|entry| match entry {
        Entry::Block(block) => {
            Some(block.summary().ok()?.spans_before.saturating_add(block.span_count().into()))
        }
        Entry::Damaged(_) => None,
    });
    Some(ends.max().unwrap_or(0))
}
