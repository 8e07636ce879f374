//! Counts what spanwire's log files hold, for the `span` and `rpc` subjects.

use std::path::Path;

use anyhow::{Result, bail};
use harness::control::Recorded;
use spanwire_trace::log::{self, Entry};

/// Flushes on another thread, so that any work done by the flush counts as background work.
pub fn flush() {
    std::thread::scope(|scope| drop(scope.spawn(spanwire_trace::flush)));
}

/// Decodes every span in `folder`. Those of weight 0 were kept outside the sample, and do not count.
pub fn read_back(folder: &Path) -> Result<Recorded> {
    let mut recorded = Recorded::default();
    for file in log::files(folder)? {
        recorded.bytes += file.len;
        for entry in file.blocks_from(0)? {
            let block = match entry? {
                Entry::Block(block) => block,
                Entry::Damaged(damage) => bail!("{}: {damage}", file.path.display()),
            };
            for span in block.spans()?.iter().filter(|span| span.weight > 0.0) {
                recorded.spans += 1;
                recorded.annotations += span.events.len() as u64;
            }
        }
    }
    Ok(recorded)
}
