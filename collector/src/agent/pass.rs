//! One pass over the logs: reads what is new into batches, and accounts for what is not there.
//!
//! Writers take turns by the time of their blocks, so that after an outage the spans of a trace
//! still arrive close together, and the oldest, which the cap removes first, leave first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::fs::File;
use std::io::{self, ErrorKind};

use spanwire_trace::log::{Block, Blocks, DecodeError, Entry, LogFile};

use super::cursor::{Cursor, LogId, Mark};
use super::destination::span_count;
use super::logs::Logs;
use super::report::Reporter;
use super::{Receipt, Totals};

/// Beyond this many files, one is opened anew for each block.
const MAX_OPEN_FILES: usize = 64;

pub(super) struct Pass<'a> {
    pub(super) logs: &'a Logs,
    pub(super) cursor: &'a mut Cursor,
    pub(super) reporter: &'a mut Reporter,
    writers: Vec<Writer<'a>>,
    /// Indexes of the writers that have more, by the time that they have reached.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    open_files: usize,
}

/// Blocks to deliver, and what holds once they are delivered.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) blocks: Vec<Block>,
    /// The log of each block, as they were read.
    pub(super) logs: Vec<LogId>,
    bytes: usize,
    marks: BTreeMap<LogId, Mark>,
    pub(super) totals: Totals,
}

/// What one process has left to ship.
struct Writer<'a> {
    logs: VecDeque<Unread<'a>>,
    /// The entries of the first of them.
    entries: Option<Blocks<File>>,
}

struct Unread<'a> {
    log: LogId,
    file: &'a LogFile,
    mark: Mark,
    /// Its length when the pass began. Stopping there ends a pass however fast it grows.
    len: u64,
}

impl<'a> Pass<'a> {
    pub(super) fn new(
        logs: &'a mut Logs,
        cursor: &'a mut Cursor,
        reporter: &'a mut Reporter,
    ) -> Pass<'a> {
        for (log, spans) in logs.take_removed() {
            let removed = spans.saturating_sub(cursor.mark(log).spans);
            reporter.add(Totals { removed, ..Totals::default() });
        }
        let mut writers: Vec<Writer<'_>> = Vec::new();
        for (log, file, len) in logs.open() {
            let mut mark = cursor.mark(log);
            revisit_newer(file, &mut mark, reporter);
            if len > mark.offset {
                let unread = Unread { log, file, mark, len };
                match writers.last_mut().filter(|writer| writer.logs[0].log.0 == log.0) {
                    Some(writer) => writer.logs.push_back(unread),
                    None => writers.push(Writer { logs: [unread].into(), entries: None }),
                }
            }
        }
        let times = writers.iter().map(|writer| writer.logs[0].mark.time);
        let queue = times.zip(0..).map(Reverse).collect();
        Pass { logs, cursor, reporter, writers, queue, open_files: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// The next batch, which ends with the block that takes it to `max_bytes`.
    pub(super) fn next_batch(&mut self, max_bytes: usize) -> Option<Batch> {
        let mut batch = Batch::default();
        while batch.bytes < max_bytes
            && let Some(Reverse((_, index))) = self.queue.pop()
        {
            let writer = &mut self.writers[index];
            self.open_files -= usize::from(writer.entries.is_some());
            writer.step(&mut batch, self.reporter);
            writer.entries.take_if(|_| self.open_files >= MAX_OPEN_FILES);
            self.open_files += usize::from(writer.entries.is_some());
            self.queue.extend(writer.logs.front().map(|next| Reverse((next.mark.time, index))));
        }
        (!batch.marks.is_empty()).then_some(batch)
    }

    /// Moves the cursor past a batch that was delivered.
    pub(super) fn commit(&mut self, batch: Batch, receipt: Receipt) {
        let shipped = span_count(&batch.blocks).saturating_sub(receipt.refused);
        self.reporter.remark(receipt.reason, receipt.refused > 0);
        self.reporter.add(Totals { shipped, refused: receipt.refused, ..batch.totals });
        let saved = self.cursor.advance(&batch.marks);
        if let Err(error) = saved.and_then(|()| self.cursor.tidy(|logs| self.logs.any(logs))) {
            self.reporter.say_once(format!(
                "cannot save the cursor {}: {error}; a restart may send spans again",
                self.cursor.path().display()
            ));
        }
    }
}

impl Writer<'_> {
    /// Reads one entry into the batch, or finishes with a log.
    fn step(&mut self, batch: &mut Batch, reporter: &mut Reporter) {
        match self.next_entry() {
            Ok(Some(entry)) => {
                let unread = &mut self.logs[0];
                unread.account(entry, batch, reporter);
                batch.marks.insert(unread.log, unread.mark);
                if unread.mark.offset >= unread.len {
                    self.next_log();
                }
            }
            Ok(None) => self.next_log(),
            // The cap took it, which shows as a gap before the next.
            Err(error) if error.kind() == ErrorKind::NotFound => self.next_log(),
            Err(error) => {
                let path = self.logs[0].file.path.display();
                reporter.say_once(format!("cannot read {path}: {error}; it is tried again"));
                // Going on to its later logs would count this one's spans as removed.
                self.logs.clear();
                self.entries = None;
            }
        }
    }

    fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        let Unread { file, mark, .. } = &self.logs[0];
        let entries = match &mut self.entries {
            Some(entries) => entries,
            closed => closed.insert(file.blocks_from(mark.offset)?),
        };
        entries.next().transpose()
    }

    fn next_log(&mut self) {
        self.entries = None;
        if let Some(done) = self.logs.pop_front()
            && let Some(next) = self.logs.front_mut().filter(|next| next.mark.offset == 0)
            && done.mark.spans >= next.mark.spans
        {
            next.mark = done.mark.for_next_log();
        }
    }
}

impl Unread<'_> {
    fn account(&mut self, entry: Entry, batch: &mut Batch, reporter: &mut Reporter) {
        let (Unread { log, file, mark, .. }, totals) = (self, &mut batch.totals);
        let block = match entry {
            Entry::Block(block) => block,
            Entry::Damaged(damage) => {
                reporter.say_once(format!("{}: {damage}", file.path.display()));
                (mark.offset, mark.damaged) = (damage.offset + damage.len, true);
                return;
            }
        };
        let spans = u64::from(block.span_count());
        mark.offset = block.offset() + block.bytes().len() as u64;
        match block.summary() {
            Ok(summary) => {
                let gap = summary.spans_before.saturating_sub(mark.spans);
                *if mark.damaged { &mut totals.damaged } else { &mut totals.removed } += gap;
                totals.dropped += summary.dropped_before.saturating_sub(mark.dropped);
                mark.spans = mark.spans.max(summary.spans_before.saturating_add(spans));
                mark.dropped = mark.dropped.max(summary.dropped_before);
                (mark.time, mark.damaged) = (summary.end, false);
                batch.bytes += block.bytes().len();
                batch.blocks.push(block);
                batch.logs.push(*log);
                return;
            }
            Err(error @ DecodeError::Newer(_)) => {
                reporter.say_once(kept(file, error));
                mark.newer.get_or_insert(block.offset());
                totals.newer += spans;
            }
            Err(DecodeError::Malformed) => totals.damaged += spans,
        }
        mark.spans = mark.spans.saturating_add(spans);
    }
}

/// Goes back to a block that was too new, if this release reads it.
fn revisit_newer(file: &LogFile, mark: &mut Mark, reporter: &mut Reporter) {
    let Some(offset) = mark.newer else { return };
    if let Ok(Some(Ok(Entry::Block(block)))) = file.blocks_from(offset).map(|mut all| all.next()) {
        match block.summary() {
            Err(error @ DecodeError::Newer(_)) => reporter.say_once(kept(file, error)),
            _ => (mark.offset, mark.newer) = (offset, None),
        }
    }
}

fn kept(file: &LogFile, error: DecodeError) -> String {
    format!("{}: {error}; such blocks are kept for then", file.path.display())
}
