//! A client's live connection to one server.

use std::sync::{Arc, Weak};

use super::balance::{Candidate, hash};
use super::outlier::Outlier;
use super::pool::Pool;
use super::spares::Spares;
use crate::conn::{Conn, Mux, Role};
use crate::{Address, ConnectionError, Status};

pub(super) struct Link {
    pub(super) conn: Arc<Conn>,
    pub(super) outlier: Outlier,
    /// A spare has none of its own.
    pub(super) spares: Option<Arc<Spares>>,
    seed: u64,
}

impl Link {
    pub(super) fn new(conn: Conn, spares: Option<Arc<Spares>>) -> Self {
        let seed = hash(conn.peer.address());
        Link { conn: Arc::new(conn), outlier: Outlier::default(), spares, seed }
    }
}

/// Attempts and the pool hold the link, so this is when the last user of the connection is gone.
impl Drop for Link {
    fn drop(&mut self) {
        self.conn.update(|mux| mux.drain(""));
    }
}

impl Candidate for Arc<Link> {
    fn address(&self) -> &Address {
        self.conn.peer.address()
    }

    fn seed(&self) -> u64 {
        self.seed
    }

    /// Every attempt in flight holds a reference, so no other counter is needed.
    fn load(&self) -> usize {
        Arc::strong_count(self)
    }
}

/// Takes the link out of its pool when it stops accepting calls.
pub(super) struct Watcher {
    pool: Weak<Pool>,
    link: Weak<Link>,
    /// The server, as errors name it.
    name: String,
    unusable: bool,
}

impl Watcher {
    pub(super) fn new(pool: Weak<Pool>, link: &Arc<Link>, name: String) -> Self {
        Watcher { pool, link: Arc::downgrade(link), name, unusable: false }
    }
}

impl Role for Watcher {
    #[inline]
    fn inspect(&mut self, mux: &mut Mux) {
        self.unusable = !mux.is_usable();
    }

    #[inline]
    fn act(&mut self) {
        if self.unusable
            && let Some(pool) = std::mem::take(&mut self.pool).upgrade()
            && let Some(link) = self.link.upgrade()
        {
            pool.retire(&link);
        }
    }

    fn lost(&self, cause: &ConnectionError) -> Status {
        Status::unavailable(format!("lost the connection to {}: {cause}", self.name))
    }
}
