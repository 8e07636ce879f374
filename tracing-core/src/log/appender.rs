//! Appends a process's blocks to its files, one file after another.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::cap::{self, LEAST_FILES};
use super::files::{default_dir, explicit_dir, file_name};
use super::format::HALF_PAYLOAD;
use crate::warn::warn;

/// How long blocks are dropped after a failure, before the folder is tried again.
const RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Appender {
    dir: io::Result<PathBuf>,
    /// Whether the user named the folder, perhaps for a sidecar to read.
    shared: bool,
    cap: u64,
    writer: u64,
    next_sequence: u64,
    file: Option<OpenFile>,
    failed_at: Option<Instant>,
}

struct OpenFile {
    file: File,
    path: PathBuf,
    len: u64,
    limit: u64,
}

impl Appender {
    pub(crate) fn new(writer: u64, cap: u64) -> Appender {
        let (dir, shared) = (default_dir(), explicit_dir().is_some());
        Appender { dir, shared, cap, writer, next_sequence: 0, file: None, failed_at: None }
    }

    /// Whether the user named the folder.
    #[cfg(feature = "otlp")]
    pub(crate) fn is_asked_for(&self) -> bool {
        self.shared
    }

    /// The size at which a block should end, so that a file holds several.
    #[inline]
    pub(crate) fn block_size(&self) -> usize {
        (HALF_PAYLOAD as u64).min(self.cap / LEAST_FILES / 4) as usize
    }

    /// Whether the block was written. The first failure gives a warning.
    pub(crate) fn append(&mut self, block: &[u8]) -> bool {
        if self.failed_at.is_some_and(|at| at.elapsed() < RETRY) {
            return false;
        }
        let Err(error) = self.try_append(block) else { return true };
        if self.failed_at.replace(Instant::now()).is_none() {
            match &self.dir {
                Ok(dir) => warn(format_args!(
                    "cannot write span logs in {}: {error}; spans are dropped until that is \
                     mended or SPANWIRE_LOG_DIR names another folder",
                    dir.display()
                )),
                Err(error) => warn(format_args!("spans are dropped: {error}")),
            }
        }
        false
    }

    fn try_append(&mut self, block: &[u8]) -> io::Result<()> {
        let len = block.len() as u64;
        let usable = |open: &OpenFile| open.len + len <= open.limit && open.path.exists();
        let mut open = match self.file.take().filter(usable) {
            Some(open) => open,
            None => self.create()?,
        };
        if let Err(error) = open.file.write_all(block) {
            // Leave no torn block, and no pile of empty files while the disk is full.
            let _ = match open.len {
                0 => fs::remove_file(&open.path),
                whole => open.file.set_len(whole),
            };
            return Err(error);
        }
        open.len += len;
        self.file = Some(open);
        Ok(())
    }

    fn create(&mut self) -> io::Result<OpenFile> {
        let dir: &Path = self.dir.as_ref().map_err(io::Error::kind)?;
        let (mut folder, mut options) = (DirBuilder::new(), File::options());
        #[cfg(unix)]
        {
            use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
            folder.mode(if self.shared { 0o770 } else { 0o700 });
            options.mode(if self.shared { 0o640 } else { 0o600 });
        }
        folder.recursive(true).create(dir)?;
        let limit = cap::make_room(dir, self.cap, self.next_sequence)?;
        let path = dir.join(file_name(self.writer, self.next_sequence));
        let file = options.write(true).create_new(true).open(&path)?;
        self.next_sequence += 1;
        // Others hold the lock only for an instant, to see whether it is held.
        file.lock().inspect_err(|_| drop(fs::remove_file(&path)))?;
        Ok(OpenFile { file, path, len: 0, limit })
    }
}
