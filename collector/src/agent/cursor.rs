//! How far each log has been shipped to one destination, in a file that several agents may share.
//!
//! The file is JSON lines: a header, then marks, of which a log's last one holds. Saving appends
//! only what moved, so thousands of finished logs cost nothing. It is not synced: a mark that is
//! lost only makes the agent send something again.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use spanwire_trace::transport::random;

const VERSION: u32 = 1;
/// The file is rewritten once it has this many more lines than twice what it last needed.
const SLACK_LINES: usize = 10_000;

/// A log's writer and sequence number, which stay the same wherever it is moved.
pub(super) type LogId = (u64, u64);

/// A place in a log, and what its writer had done by then.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) offset: u64,
    /// How many of the writer's spans, in all its files, are accounted for.
    pub(super) spans: u64,
    /// How many spans the writer had dropped.
    pub(super) dropped: u64,
    /// When the last block ended.
    pub(super) time: u64,
    /// Where the first block of a newer version is, to come back to after an upgrade.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) newer: Option<u64>,
    /// Whether damage came after the last block, which then explains any spans that are missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) damaged: bool,
}

impl Mark {
    /// The start of the same writer's next log.
    pub(super) fn for_next_log(self) -> Mark {
        Mark { offset: 0, newer: None, ..self }
    }
}

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    /// Changes when the file is rewritten, so that other agents read it from the start.
    #[serde(default)]
    edition: u64,
}

#[derive(Debug)]
pub(super) struct Cursor {
    path: PathBuf,
    marks: BTreeMap<LogId, Mark>,
    /// The edition that has been read, and how many bytes of it.
    read: Option<(u64, u64)>,
    /// Whether a write failed, so that the file lacks some marks.
    behind: bool,
    /// Whether marks were read that another agent wrote.
    has_news: bool,
    lines: usize,
    needed_lines: usize,
}

impl Cursor {
    /// The cursor in `folder` for shipping `logs` to `destination`.
    pub(super) fn new(folder: &Path, logs: &Path, destination: &str) -> Cursor {
        let key = [logs.as_os_str().as_encoded_bytes(), destination.as_bytes()].join(&0);
        let path = folder.join(format!("{:016x}.cursor", xxhash_rust::xxh64::xxh64(&key, 0)));
        Cursor {
            path,
            marks: BTreeMap::new(),
            read: None,
            behind: false,
            has_news: false,
            lines: 0,
            needed_lines: 0,
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// When any agent last moved it.
    pub(super) fn last_saved(&self) -> Option<SystemTime> {
        fs::metadata(&self.path).and_then(|metadata| metadata.modified()).ok()
    }

    /// Takes the turn to ship, which lasts until the file is dropped, and catches up with other
    /// agents. It gives `None` if one of them has the turn.
    pub(super) fn take_turn(&mut self) -> io::Result<Option<File>> {
        let lock = open_lock(&self.path.with_extension("lock"))?;
        match lock.try_lock() {
            Ok(()) => self.catch_up().map(|()| Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Whether another agent, or this one before a restart, has moved it since the last call.
    pub(super) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Where to go on in a log. One that is new takes over the counts of its writer's log before.
    pub(super) fn mark(&self, log: LogId) -> Mark {
        match self.marks.range((log.0, 0)..=log).next_back() {
            Some((&found, &mark)) if found == log => mark,
            Some((_, before)) => before.for_next_log(),
            None => Mark::default(),
        }
    }

    /// Moves marks, during a turn. They hold in memory even if they cannot be written.
    pub(super) fn advance(&mut self, moved: &BTreeMap<LogId, Mark>) -> io::Result<()> {
        self.marks.extend(moved);
        let was_behind = std::mem::replace(&mut self.behind, true);
        let Some((edition, len)) = self.read.filter(|_| !was_behind) else { return self.rewrite() };
        let text = lines(moved)?;
        File::options().append(true).open(&self.path)?.write_all(&text)?;
        (self.read, self.behind) = (Some((edition, len + text.len() as u64)), false);
        self.lines += moved.len();
        Ok(())
    }

    /// Forgets logs that are gone, during a turn, if the file has grown enough to be worth it.
    pub(super) fn tidy(
        &mut self,
        exists: impl Fn(RangeInclusive<LogId>) -> bool,
    ) -> io::Result<()> {
        if self.lines < 2 * self.needed_lines + SLACK_LINES {
            return Ok(());
        }
        let mut last_writer = None;
        let all = std::mem::take(&mut self.marks).into_iter().rev();
        let needed = all.filter(|&(log, _)| {
            let is_last = last_writer.replace(log.0) != Some(log.0);
            // A writer's last mark holds its counts, which its later logs go on from.
            exists(log..=(log.0, if is_last { u64::MAX } else { log.1 }))
        });
        self.marks = needed.collect();
        self.rewrite()
    }

    fn rewrite(&mut self) -> io::Result<()> {
        (self.lines, self.needed_lines) = (self.marks.len(), self.marks.len());
        let edition = random();
        let mut text = serde_json::to_vec(&Header { version: VERSION, edition })?;
        text.extend(lines(&self.marks)?);
        let draft = self.path.with_extension("new");
        let mut file = private().write(true).create(true).truncate(true).open(&draft)?;
        file.write_all(&text)?;
        fs::rename(&draft, &self.path)?;
        (self.read, self.behind) = (Some((edition, text.len() as u64)), false);
        Ok(())
    }

    fn catch_up(&mut self) -> io::Result<()> {
        let known = self.read.take();
        let mut file = match File::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => BufReader::with_capacity(128, file?),
        };
        let mut text = Vec::new();
        file.read_until(b'\n', &mut text)?;
        let Ok(Header { version, edition }) = serde_json::from_slice(&text) else { return Ok(()) };
        if version > VERSION {
            return Err(io::Error::other(format!(
                "it has format {version}, and this release reads format {VERSION}; upgrade, or \
                 delete it to ship everything again"
            )));
        }
        let start = known.filter(|known| known.0 == edition).map_or(0, |known| known.1);
        if start == 0 {
            self.lines = 0;
        }
        text.clear();
        file.seek(SeekFrom::Start(start))?;
        file.read_to_end(&mut text)?;
        for line in text.split(|&byte| byte == b'\n') {
            // A crash may have torn a line.
            if let Ok((log, mark)) = serde_json::from_slice::<(LogId, Mark)>(line) {
                let known = self.marks.entry(log).or_default();
                // Memory is ahead of the file while the disk is full.
                if mark.offset >= known.offset || mark.newer != known.newer {
                    *known = mark;
                }
                self.lines += 1;
                self.has_news = true;
            }
        }
        self.read = Some((edition, start + text.len() as u64));
        Ok(())
    }
}

/// Each line starts with its line break, so that a torn one cannot spoil the next.
fn lines(marks: &BTreeMap<LogId, Mark>) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    for entry in marks {
        text.push(b'\n');
        serde_json::to_writer(&mut text, &entry)?;
    }
    Ok(text)
}

fn private() -> fs::OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

fn open_lock(path: &Path) -> io::Result<File> {
    let open = || private().write(true).create(true).open(path);
    open().or_else(|_| {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(path.parent().unwrap_or(path))?;
        open()
    })
}

/// Makes the folder, and a file in it.
pub(super) fn check_folder(folder: &Path) -> io::Result<()> {
    let path = folder.join(format!("{:016x}.check", random()));
    open_lock(&path).and_then(|_| fs::remove_file(&path))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(offset: u64) -> Mark {
        Mark { offset, spans: offset, ..Mark::default() }
    }

    fn open(folder: &Path) -> Cursor {
        let mut cursor = Cursor::new(folder, Path::new("/logs"), "store");
        cursor.take_turn().unwrap().unwrap();
        cursor
    }

    #[test]
    fn only_one_agent_has_the_turn() {
        let folder = tempfile::tempdir().unwrap();
        let (mut first, mut second) = (open(folder.path()), open(folder.path()));
        let _turn = first.take_turn().unwrap().unwrap();
        assert!(second.take_turn().unwrap().is_none());
    }

    #[test]
    fn the_file_stays_small_and_another_agent_follows_its_rewriting() {
        let folder = tempfile::tempdir().unwrap();
        let (mut first, mut second) = (open(folder.path()), open(folder.path()));
        // Writer 1 is gone. Writer 2 has only a log that is yet to be read.
        let exists = |logs: RangeInclusive<LogId>| logs.contains(&(2, 2)) || logs.start().0 > 2;
        first.advance(&[((1, 0), at(1)), ((2, 0), at(2)), ((2, 1), at(3))].into()).unwrap();
        for offset in 1..=250 {
            first.advance(&(3..103).map(|writer| ((writer, 0), at(offset))).collect()).unwrap();
            first.tidy(exists).unwrap();
            second.take_turn().unwrap().unwrap();
            assert_eq!(second.mark((50, 0)), at(offset));
        }
        assert!(fs::read_to_string(first.path()).unwrap().lines().count() < SLACK_LINES);
        let third = open(folder.path());
        assert_eq!((third.marks.len(), third.mark((2, 2))), (101, at(3).for_next_log()));
    }

    #[test]
    fn marks_that_could_not_be_saved_are_saved_later() {
        let folder = tempfile::tempdir().unwrap();
        let mut cursor = open(folder.path());
        let obstacle = cursor.path().with_extension("new");
        fs::create_dir(&obstacle).unwrap();
        cursor.advance(&[((1, 0), at(1))].into()).unwrap_err();
        fs::remove_dir(&obstacle).unwrap();
        cursor.take_turn().unwrap().unwrap();
        cursor.advance(&[((2, 0), at(2))].into()).unwrap();
        assert_eq!(open(folder.path()).marks, [((1, 0), at(1)), ((2, 0), at(2))].into());
    }
}
