//! Which spans reached a log, and whether a store has each of them once.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use spanwire::trace::log::{self, Block, Entry};
use spanwire::trace::{SpanId, TraceId};
use spanwire_collector::repository::Selection;
use spanwire_collector::{Repository, SqliteStore, StoreOptions};

use crate::Check;
use crate::system::Pipeline;

/// Far sooner than the cap removes a log.
const READ_EVERY: Duration = Duration::from_millis(500);
/// How an agent reports the spans that were in a log and that it could not ship.
const LOSSES: [&str; 3] = ["removed before shipping", "lost", "refused for good"];

/// Reads the logs by itself, as they are written.
pub(crate) struct Witness {
    stop: SyncSender<()>,
    thread: JoinHandle<anyhow::Result<Logged>>,
}

#[derive(Default)]
pub(crate) struct Logged {
    spans: HashSet<(TraceId, SpanId)>,
    /// How many spans each process has written, and how many it has dropped.
    writers: HashMap<u64, (u64, u64)>,
    offsets: HashMap<PathBuf, u64>,
}

impl Witness {
    pub(crate) fn start(folder: &Path) -> Witness {
        let ((stop, stopped), folder) = (sync_channel(0), folder.to_owned());
        let thread = thread::spawn(move || {
            let mut logged = Logged::default();
            while stopped.recv_timeout(READ_EVERY) == Err(RecvTimeoutError::Timeout) {
                logged.catch_up(&folder)?;
            }
            logged.catch_up(&folder).map(|()| logged)
        });
        Witness { stop, thread }
    }

    pub(crate) fn finish(self) -> anyhow::Result<Logged> {
        drop(self.stop);
        self.thread.join().map_err(|_| anyhow!("the reader of the logs panicked"))?
    }
}

impl Logged {
    fn catch_up(&mut self, folder: &Path) -> anyhow::Result<()> {
        // A listing can miss a file that is made meanwhile, and show its successor. The second
        // listing has all that came before the files in the first.
        let known = HashSet::<PathBuf>::from_iter(log::files(folder)?.into_iter().map(|f| f.path));
        let mut too_new = HashSet::new();
        for file in log::files(folder)? {
            if !known.contains(&file.path) {
                too_new.insert(file.writer);
            }
            let offset = self.offsets.get(&file.path).copied().unwrap_or(0);
            if file.len <= offset || too_new.contains(&file.writer) {
                continue;
            }
            let mut entries = match file.blocks_from(offset) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                entries => entries?,
            };
            for entry in &mut entries {
                // A kill or a full disk may tear a block, whose spans never reached the log.
                if let Entry::Block(block) = entry? {
                    self.add(&block)?;
                }
            }
            self.offsets.insert(file.path, entries.offset());
        }
        Ok(())
    }

    fn add(&mut self, block: &Block) -> anyhow::Result<()> {
        let summary = block.summary()?;
        let (written, dropped) = self.writers.entry(summary.writer).or_default();
        ensure!(*written == summary.spans_before, "a log has a gap after {written}: {summary:?}");
        (*written, *dropped) = (*written + u64::from(block.span_count()), summary.dropped_before);
        Ok(block.visit(|span| _ = self.spans.insert((span.trace_id, span.span_id)))?)
    }

    pub(crate) fn audit(&self, pipeline: &Pipeline) -> anyhow::Result<[Check; 2]> {
        let store = SqliteStore::open(&pipeline.store(), StoreOptions::default())?;
        let (mut missing, mut surplus) = (self.spans.clone(), 0);
        for trace in store.traces(&Selection::default())? {
            let ids = trace?.into_spans().into_iter().map(|span| (span.trace_id, span.span_id));
            surplus += ids.filter(|id| !missing.remove(id)).count() as u64;
        }
        let (logged, missing) = (self.spans.len() as u64, missing.len() as u64);
        // Reading a trace folds exact copies into one, and the store's own count does not.
        let surplus = surplus.max(store.usage()?.spans.saturating_sub(logged - missing));
        let messages = pipeline.agent.messages();
        let counted: u64 = LOSSES.iter().map(|loss| reported(&messages, loss)).sum();
        let dropped: u64 = self.writers.values().map(|writer| writer.1).sum();
        let name = &pipeline.collector.name;
        Ok([
            // A span whose receipt was lost may be both stored and counted.
            Check::new(
                format!("{name} has every span, or its loss was counted"),
                missing <= counted && missing < logged,
                format!(
                    "{logged} logged, {missing} missing, {counted} counted; of {dropped} dropped \
                     before the log, {} reported",
                    reported(&messages, "dropped")
                ),
            ),
            Check::new(
                format!("{name} has no span twice"),
                surplus == 0,
                format!("{surplus} extra"),
            ),
        ])
    }
}

/// The sum of an agent's lines such as `spanwire: 7 spans were lost: ...`.
fn reported(messages: &str, what: &str) -> u64 {
    let count = |line: &str| {
        let (count, rest) = line.strip_prefix("spanwire: ")?.split_once(' ')?;
        let rest = rest.strip_prefix("spans were ").or(rest.strip_prefix("span was "))?;
        count.parse::<u64>().ok().filter(|_| rest.starts_with(what))
    };
    messages.lines().filter_map(count).sum()
}
