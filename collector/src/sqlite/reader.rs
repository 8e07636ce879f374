//! Connections for reading, each in a transaction of its own so that none waits for a writer.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::Connection;

use super::database::{connect, execute};
use super::snapshot::{Memory, Snapshot, View};
use crate::repository::Result;

const MAX_IDLE: usize = 4;

pub(super) struct Readers {
    pub(super) path: PathBuf,
    idle: Mutex<Vec<Connection>>,
}

/// The store as it was when this was made.
pub(super) struct Reader<'a> {
    readers: &'a Readers,
    memory: &'a Memory,
    /// Taken only on drop.
    db: Option<Connection>,
    snapshot: Arc<Snapshot>,
}

impl Readers {
    pub(super) fn new(path: PathBuf) -> Self {
        Readers { path, idle: Mutex::default() }
    }

    /// Runs one statement that has nothing to do with spans, and so needs no snapshot.
    pub(super) fn query<T>(&self, query: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let db = self.take()?;
        query(&db).inspect(|_| self.give_back(db))
    }

    fn take(&self) -> Result<Connection> {
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        idle.map_or_else(|| connect(&self.path), Ok)
    }

    fn give_back(&self, db: Connection) {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        if idle.len() < MAX_IDLE {
            idle.push(db);
        }
    }

    pub(super) fn begin<'a>(&'a self, memory: &'a Memory) -> Result<Reader<'a>> {
        let db = self.take()?;
        execute(&db, "BEGIN", [])?;
        Ok(Reader { readers: self, memory, snapshot: memory.snapshot(&db)?, db: Some(db) })
    }
}

impl Reader<'_> {
    pub(super) fn view(&self) -> View<'_> {
        let db = self.db.as_ref().expect("a reader has its connection until it is dropped");
        View { db, snapshot: &self.snapshot, memory: self.memory }
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        if let Some(db) = self.db.take().filter(|db| execute(db, "ROLLBACK", []).is_ok()) {
            self.readers.give_back(db);
        }
    }
}
