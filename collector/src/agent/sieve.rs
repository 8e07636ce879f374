//! The agent's part in second-stage sampling: sifts each batch, and goes back to the logs for the
//! spans of traces that come to be wanted.

use std::collections::{BTreeMap, HashMap};
use std::{io, mem};

use spanwire_trace::log::{Block, DecodeError, Entry, Excerpts, LogFile};

use super::cursor::LogId;
use super::destination::Consultation;
use super::index::{Index, Location};
use super::pass::{Batch, Pass};
use super::report::Reporter;
use super::{Destination, Failure};
use crate::api;
use crate::sampling::{Board, Facts, Follower, Key, REACH, SECOND, Tally, WANTED_FOR};

/// Of the blocks that another agent shipped, those this close to its last may hold traces that it
/// had no time to ask for.
const UNASKED: u64 = 60 * SECOND;

#[derive(Default)]
pub(super) struct Sieve {
    follower: Follower,
    /// For a destination that is a repository, and so has no collector in front of it.
    board: Board,
    consulted_at: Option<u64>,
    index: Index,
    /// How far each log is in the index.
    indexed: HashMap<LogId, u64>,
    /// Blocks to read again, each for these traces.
    due: BTreeMap<Location, Vec<Key>>,
    /// How many of them are in the batch that is being delivered, and that batch's counts.
    sent: (usize, Tally),
}

impl Sieve {
    /// Whether the destination samples, or did lately.
    pub(super) fn is_active(&self) -> bool {
        self.follower.dormant_at(api::now()).is_none()
    }

    /// Whether it has asked for traces and has no answer yet.
    pub(super) fn is_waiting(&self) -> bool {
        self.follower.is_waiting()
    }

    /// Whether it has left out spans that may yet be wanted.
    pub(super) fn holds_back(&self) -> bool {
        !self.index.is_empty() && self.is_active()
    }

    /// Whether a long pass should consult again, before what it wants is out of reach.
    pub(super) fn is_stale(&self) -> bool {
        self.consulted_at.is_some_and(|at| api::now().abs_diff(at) > SECOND) && self.is_active()
    }

    /// Learns what applies to the spans of a pass that has begun, and which traces are wanted.
    pub(super) fn consult(
        &mut self,
        destination: &mut dyn Destination,
        pass: &Pass<'_>,
    ) -> Result<(), Failure> {
        let now = api::now();
        let mut dormant_at = self.follower.dormant_at(now);
        if dormant_at.is_some() {
            (self.index, self.indexed) = Default::default();
            if self.consulted_at.is_some() && pass.is_empty() {
                return Ok(());
            }
        }
        self.follower.consult(now, |report| {
            let (board, dormant_at) = (&self.board, dormant_at.take());
            let mut consultation = Consultation { report, dormant_at, board, orders: None };
            destination.consult(&mut consultation).map(|()| consultation.orders)
        })?;
        self.consulted_at = Some(now);
        let wanted = self.follower.take_newly_wanted();
        self.index.find(&wanted, |block, key| self.due.entry(block).or_default().push(key));
        if self.indexed.len() > 2 * pass.logs.len() {
            self.indexed.retain(|&log, _| pass.logs.any(log..=log));
        }
        Ok(())
    }

    /// Takes in the recent blocks that were shipped without it: before a restart, or by an agent
    /// that shares its cursor.
    pub(super) fn recall(&mut self, pass: &mut Pass<'_>) {
        if !self.is_active() || !pass.cursor.take_news() {
            return;
        }
        let (logs, now) = (pass.logs, api::now());
        let mut marks: Vec<_> = logs.ids().map(|log| (pass.cursor.mark(log), log)).collect();
        marks.sort_by_key(|(mark, _)| mark.time);
        let latest = marks.last().map_or(0, |(mark, _)| mark.time).min(now);
        let oldest = latest.max(now.saturating_sub(WANTED_FOR)).saturating_sub(REACH);
        for (mark, log) in marks {
            let from = self.indexed.get(&log).copied().unwrap_or(0);
            if from >= mark.offset || mark.time < oldest || self.follower.passes(oldest, mark.time)
            {
                continue;
            }
            // What cannot be read now was reported when it was shipped, or is gone.
            let entries = logs.file(log).and_then(|file| file.blocks_from(from).ok());
            for entry in entries.into_iter().flatten().flatten() {
                match entry {
                    Entry::Block(block) if block.offset() >= mark.offset => break,
                    Entry::Block(block) => self.recall_block(log, &block, [oldest, latest], pass),
                    Entry::Damaged(_) => {}
                }
            }
        }
    }

    /// Replaces a batch's blocks with what is to be stored of them, and adds spans that are due.
    pub(super) fn sift(&mut self, batch: &mut Batch, pass: &mut Pass<'_>, max_bytes: usize) {
        let (mut excerpts, mut tally) = (Excerpts::default(), Tally::default());
        for (block, log) in mem::take(&mut batch.blocks).into_iter().zip(&batch.logs) {
            if block.summary().is_ok_and(|it| self.follower.passes(it.start, it.end)) {
                batch.blocks.push(block);
                continue;
            }
            let weights = self.examine(*log, &block, true, pass.reporter).map(|spans| {
                let weights = spans.iter().map(|&(key, weight)| {
                    let is_rescued = weight.is_none() && self.follower.is_wanted(key);
                    tally.sampled_spans += u64::from(weight.is_some());
                    tally.skipped_spans += u64::from(weight.is_none());
                    tally.rescued_spans += u64::from(is_rescued);
                    weight.or(is_rescued.then_some(0.0))
                });
                weights.collect::<Vec<_>>()
            });
            if weights.and_then(|weights| excerpts.add(&block, &weights)).is_err() {
                // The destination refuses it, and so it is counted and reported.
                batch.blocks.push(block);
            }
        }
        self.follower.judge_roots();
        let fetched = self.fetch(&mut excerpts, &mut tally, pass, max_bytes);
        batch.blocks.extend(excerpts.finish());
        (batch.totals.skipped, batch.totals.rescued) = (tally.skipped_spans, tally.rescued_spans);
        self.sent = (fetched, tally);
    }

    pub(super) fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// The batch that it last sifted has arrived.
    pub(super) fn delivered(&mut self) {
        let (fetched, tally) = mem::take(&mut self.sent);
        (0..fetched).for_each(|_| _ = self.due.pop_first());
        self.follower.tally.add(&tally);
    }

    fn recall_block(&mut self, log: LogId, block: &Block, range: [u64; 2], pass: &mut Pass<'_>) {
        let Ok(summary) = block.summary() else { return };
        if summary.end < range[0] || self.follower.passes(summary.start, summary.end) {
            return;
        }
        let is_unasked = summary.end.saturating_add(UNASKED) >= range[1];
        let spans = self.examine(log, block, is_unasked, pass.reporter).unwrap_or_default();
        for (key, _) in spans.into_iter().filter(|(_, weight)| weight.is_none()) {
            if self.follower.is_wanted(key) {
                self.due.entry((log, block.offset())).or_default().push(key);
            }
        }
        self.follower.judge_roots();
    }

    /// Each span's key, and its weight if it is in the sample. It notes where the others are.
    fn examine(
        &mut self,
        log: LogId,
        block: &Block,
        may_ask: bool,
        reporter: &mut Reporter,
    ) -> Result<Vec<(Key, Option<f32>)>, DecodeError> {
        let indexed = self.indexed.entry(log).or_default();
        // It comes again if its delivery failed.
        let is_new = block.offset() >= *indexed;
        *indexed = (*indexed).max(block.offset() + block.bytes().len() as u64);
        let mut spans = Vec::new();
        block.visit(|span| {
            let facts = Facts::from(span);
            let weight = self.follower.weigh(&facts);
            if is_new && may_ask {
                self.follower.consider(&facts, weight.is_some());
            }
            spans.push((facts.key, weight));
        })?;
        let mut left: Vec<_> = spans.iter().filter(|it| it.1.is_none()).map(|it| it.0).collect();
        if !is_new || left.is_empty() {
            return Ok(spans);
        }
        let now = api::now();
        if block.summary()?.end.saturating_add(WANTED_FOR) < now {
            let problem =
                "spans were sampled over an hour late, so traces that were wanted by then";
            reporter.say_seldom(format!("{problem} may lack this host's part"));
        }
        // A backlog fills the index quickly, however few traces the host records.
        if let Some(reach) = self.index.add((log, block.offset()), now, &mut left)
            && reach < 120 * SECOND
            && block.summary()?.end.saturating_add(UNASKED) >= now
        {
            reporter.say_once(format!(
                "this host records so many traces that it can fetch only those of the last {} \
                 minutes; a lower SPANWIRE_SAMPLE reaches further back",
                reach / (60 * SECOND) + 1
            ));
        }
        Ok(spans)
    }

    /// Reads blocks that are due, up to about `max_bytes` of them, and says how many.
    fn fetch(
        &mut self,
        excerpts: &mut Excerpts,
        tally: &mut Tally,
        pass: &mut Pass<'_>,
        max_bytes: usize,
    ) -> usize {
        let (mut fetched, mut bytes, mut lost) = (0, 0, Vec::<Key>::new());
        for (&(log, offset), keys) in &mut self.due {
            if bytes >= max_bytes {
                break;
            }
            fetched += 1;
            keys.sort_unstable();
            let Ok(block) = read_block(pass.logs.file(log), offset) else {
                lost.extend(&*keys);
                continue;
            };
            let mut weights = Vec::new();
            let visited = block.visit(|span| {
                let facts = Facts::from(span);
                let is_due = keys.binary_search(&facts.key).is_ok();
                weights.push((is_due && self.follower.weigh(&facts).is_none()).then_some(0.0));
            });
            if visited.and_then(|()| excerpts.add(&block, &weights)).is_ok() {
                let spans = weights.iter().flatten().count();
                tally.rescued_spans += spans as u64;
                bytes += (block.bytes().len() * spans).div_ceil(weights.len().max(1));
            }
        }
        lost.sort_unstable();
        lost.dedup();
        tally.lost += lost.len() as u64;
        if !lost.is_empty() {
            let problem = "spans of wanted traces were gone from the logs before they were fetched";
            pass.reporter
                .say_seldom(format!("{problem}: a larger SPANWIRE_LOG_MAX keeps logs longer"));
        }
        fetched
    }
}

fn read_block(file: Option<&LogFile>, offset: u64) -> io::Result<Block> {
    match file.ok_or(io::ErrorKind::NotFound)?.blocks_from(offset)?.next().transpose()? {
        Some(Entry::Block(block)) => Ok(block),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
