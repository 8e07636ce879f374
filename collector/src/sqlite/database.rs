//! The SQLite file: creating it, refusing one that is not ours, and what its errors mean.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::repository::{Result, StoreError};

const VERSION: i64 = 1;
const APPLICATION_ID: i64 = i32::from_be_bytes(*b"SPNW") as i64;
pub(super) const PAGE_SIZE: usize = 16 * 1024;
/// How long a writer waits for one in another process.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

const SCHEMA: &str = "
    CREATE TABLE state (layout INTEGER NOT NULL, max_age_ms INTEGER NOT NULL,
        max_bytes INTEGER NOT NULL) STRICT;
    INSERT INTO state VALUES (1, 14 * 24 * 3600 * 1000, 10 << 30);
    CREATE TABLE identity (id TEXT NOT NULL) STRICT;
    INSERT INTO identity VALUES (lower(hex(randomblob(16))));
    CREATE TABLE journal (id INTEGER PRIMARY KEY, arrived INTEGER NOT NULL,
        data BLOB NOT NULL) STRICT;
    CREATE TABLE segments (id INTEGER PRIMARY KEY) STRICT;
    CREATE TABLE pieces (id INTEGER PRIMARY KEY, data BLOB NOT NULL) STRICT;
    CREATE TABLE runs (id INTEGER PRIMARY KEY, data BLOB NOT NULL) STRICT;
    CREATE TABLE pages (id INTEGER PRIMARY KEY, data BLOB NOT NULL) STRICT;
    CREATE TABLE names (service TEXT, role INTEGER, name TEXT, segment INTEGER NOT NULL,
        PRIMARY KEY (service, role, name)) STRICT, WITHOUT ROWID;
    CREATE TABLE notes (topic TEXT NOT NULL, time INTEGER NOT NULL, text TEXT NOT NULL,
        expires INTEGER NOT NULL) STRICT;
    CREATE INDEX notes_by_time ON notes (topic, time);
    CREATE INDEX notes_by_expiry ON notes (expires);";

/// The file in `dir`, made ready for use, and a connection to it.
pub(super) fn open(dir: &Path) -> Result<(PathBuf, Connection)> {
    let path = dir.join("traces.sqlite");
    let named = |cause: &dyn std::fmt::Display| {
        format!("cannot open the trace store {}: {cause}", path.display())
    };
    let _turn = create_files(dir, &path).map_err(|error| {
        StoreError::Unavailable(named(&format!("{error}; choose a folder that you can write to")))
    })?;
    let db = prepare(&path).map_err(|error| match error {
        StoreError::Unreadable(cause) => StoreError::Unreadable(named(&cause)),
        other => StoreError::Unavailable(named(&other)),
    })?;
    Ok((path, db))
}

/// Returns a lock, since SQLite does not wait for another process that is setting up the file.
fn create_files(dir: &Path, path: &Path) -> io::Result<File> {
    let (mut folder, mut file) = (DirBuilder::new(), OpenOptions::new());
    #[cfg(unix)]
    {
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
    }
    folder.recursive(true).create(dir)?;
    let lock = file.write(true).create(true).open(dir.join("open.lock"))?;
    lock.lock()?;
    // An existing file is never opened here: closing it would drop this process's SQLite locks.
    match file.create_new(true).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(lock),
    }
}

fn prepare(path: &Path) -> Result<Connection> {
    let has_log = path.with_extension("sqlite-wal").exists();
    let db = connect(path)?;
    let tables: i64 = db.query_row("SELECT count(*) FROM sqlite_schema", [], |row| row.get(0))?;
    let refusal = match (pragma(&db, "application_id")?, pragma(&db, "user_version")?) {
        (APPLICATION_ID, VERSION) => None,
        (APPLICATION_ID, other) => Some(format!(
            "it has format {other}, and this release reads format {VERSION}; upgrade to read it"
        )),
        (0, 0) if tables == 0 => {
            db.execute_batch(&format!(
                "PRAGMA page_size = {PAGE_SIZE}; PRAGMA auto_vacuum = INCREMENTAL;
                 PRAGMA journal_mode = WAL;
                 BEGIN; {SCHEMA}
                 PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}; COMMIT;"
            ))?;
            None
        }
        _ => Some("it is another program's database; choose another folder".into()),
    };
    if let Some(refusal) = refusal {
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log)?;
        return Err(StoreError::Unreadable(refusal));
    }
    db.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -8192;
         PRAGMA journal_size_limit = 33554432;",
    )?;
    Ok(db)
}

pub(super) fn connect(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags(path, flags)?;
    db.busy_timeout(PATIENCE)?;
    db.set_prepared_statement_cache_capacity(40);
    Ok(db)
}

pub(super) fn pragma(db: &Connection, name: &str) -> Result<i64> {
    Ok(db.pragma_query_value(None, name, |row| row.get(0))?)
}

pub(super) fn execute(db: &Connection, sql: &str, params: impl rusqlite::Params) -> Result<()> {
    db.prepare_cached(sql)?.execute(params)?;
    Ok(())
}

/// Shows each row of a query for an integer and a blob, without copying the blob.
pub(super) fn each_blob(
    db: &Connection,
    sql: &str,
    params: impl rusqlite::Params,
    mut show: impl FnMut(i64, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut statement = db.prepare_cached(sql)?;
    let mut rows = statement.query(params)?;
    while let Some(row) = rows.next()? {
        show(row.get(0)?, row.get_ref(1)?.as_blob().or(Err(super::codec::Damaged))?)?;
    }
    Ok(())
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => StoreError::Unreadable(
                format!("{error}; restore the data folder, or move it to start afresh"),
            ),
            Some(ErrorCode::DiskFull) => StoreError::Unavailable(
                "the trace store's disk is full; free some space, or lower its size limit".into(),
            ),
            Some(ErrorCode::DatabaseBusy) => StoreError::Unavailable(
                "another process is keeping the trace store locked; try again".into(),
            ),
            _ => StoreError::Unavailable(format!("the trace store failed: {error}")),
        }
    }
}
