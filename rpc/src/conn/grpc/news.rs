//! What `h2` leaves for the bridge: which streams have changed, and which messages have gone.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use crate::sync::lock;
use crate::wire::MAX_INLINE;

#[derive(Clone, Default)]
pub(super) struct News(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Whether the connection has frames to write.
    work: AtomicBool,
    /// Whether part of a large message, or of a stream, has been written.
    sent_large: AtomicBool,
    lists: Mutex<Lists>,
}

#[derive(Default)]
struct Lists {
    ready: Vec<u32>,
    /// Streams, and the credit that they have earned back.
    grants: Vec<(u32, u32)>,
    /// The bytes of all messages that have a [`Receipt`].
    unsent: usize,
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.work.store(true, Relaxed);
    }
}

struct StreamWaker(News, u32);

impl Wake for StreamWaker {
    fn wake(self: Arc<Self>) {
        self.0.lists().ready.push(self.1);
    }
}

/// Goes with a message, and reports when that has been written or thrown away.
pub(super) struct Receipt {
    news: News,
    id: u32,
    size: usize,
    credit: u32,
}

impl Receipt {
    /// Notes that part of the message has been written.
    pub(super) fn progress(&self) {
        if self.credit > 0 || self.size > MAX_INLINE {
            self.news.0.sent_large.store(true, Relaxed);
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        let mut lists = self.news.lists();
        lists.unsent -= self.size;
        if self.credit > 0 {
            lists.grants.push((self.id, self.credit));
        }
    }
}

impl News {
    fn lists(&self) -> std::sync::MutexGuard<'_, Lists> {
        lock(&self.0.lists)
    }

    pub(super) fn connection_waker(&self) -> Waker {
        self.0.clone().into()
    }

    pub(super) fn stream_waker(&self, id: u32) -> Waker {
        Arc::new(StreamWaker(self.clone(), id)).into()
    }

    pub(super) fn receipt(&self, id: u32, size: usize, credit: u32) -> Receipt {
        self.lists().unsent += size;
        Receipt { news: self.clone(), id, size, credit }
    }

    pub(super) fn take_work(&self) -> bool {
        self.0.work.swap(false, Relaxed)
    }

    pub(super) fn take_sent_large(&self) -> bool {
        self.0.sent_large.swap(false, Relaxed)
    }

    /// Moves the streams that were woken to the empty `ready`.
    pub(super) fn take_ready(&self, ready: &mut Vec<u32>) {
        std::mem::swap(&mut self.lists().ready, ready);
    }

    /// Hands out the credit that streams have earned. Returns how many bytes are still unsent.
    pub(super) fn take_receipts(&self, mut grant: impl FnMut(u32, u32)) -> usize {
        let mut lists = self.lists();
        lists.grants.drain(..).for_each(|(id, credit)| grant(id, credit));
        lists.unsent
    }

    /// Whether there is anything to take, for someone who knows of this many `unsent` bytes.
    pub(super) fn differs_from(&self, unsent: usize) -> bool {
        let lists = self.lists();
        !lists.ready.is_empty() || !lists.grants.is_empty() || lists.unsent != unsent
    }
}
