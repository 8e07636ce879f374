//! A thread that notices a handler blocking its worker, and has others take over.
//!
//! Without it, the calls queued behind that handler would wait. So might every socket of the
//! process: tokio leaves them unwatched if the worker that last watched them never comes back. The
//! thread sleeps while no handlers run.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::task::{Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use super::lane::Lane;
use crate::sync::{defer, lock};

/// A poll that is seen on two rounds in a row is relieved.
const ROUND: Duration = Duration::from_millis(4);
const QUIET_ROUNDS_BEFORE_SLEEP: u32 = 8;

/// A poll of application code.
pub(super) struct Watched {
    pub(super) lane: Arc<Lane>,
    /// Whether the lane is counting on the task to come back.
    pub(super) runner: bool,
}

/// One worker thread's current poll.
struct Post {
    poll: Option<Watched>,
    yielded: Arc<Yielded>,
    /// Whether a poll has begun since the last round.
    moved: bool,
}

static POSTS: Mutex<Vec<Weak<Mutex<Post>>>> = Mutex::new(Vec::new());
/// How many polls were relieved and have not ended.
static STALLED: AtomicUsize = AtomicUsize::new(0);
static ASLEEP: AtomicBool = AtomicBool::new(true);
static WATCHDOG: LazyLock<Option<Thread>> = LazyLock::new(|| {
    let spawned = thread::Builder::new().name("spanwire-watchdog".into()).spawn(patrol);
    spawned.ok().map(|handle| handle.thread().clone())
});

thread_local! {
    static POST: Arc<Mutex<Post>> = {
        let yielded = YIELDED.with(Arc::clone);
        let post = Arc::new(Mutex::new(Post { poll: None, yielded, moved: false }));
        lock(&POSTS).push(Arc::downgrade(&post));
        post
    };
}

/// Runs `work`, and also returns whether it took so long that it was relieved.
#[inline]
pub(super) fn watch<T>(poll: Watched, work: impl FnOnce() -> T) -> (T, bool) {
    POST.with(|post| {
        // A handler that blocks on a runtime may run other polls inside its own.
        let outer = {
            let mut post = lock(post);
            post.moved = true;
            post.poll.replace(poll)
        };
        // The watchdog sets this before its last round, which takes the lock above. So either that
        // round sees this poll, or this sees the flag.
        if ASLEEP.load(Relaxed) && ASLEEP.swap(false, Relaxed) {
            WATCHDOG.iter().for_each(Thread::unpark);
        }
        let result = work();
        let relieved = std::mem::replace(&mut lock(post).poll, outer).is_none();
        if relieved {
            STALLED.fetch_sub(1, Relaxed);
        }
        (result, relieved)
    })
}

#[inline]
pub(super) fn is_any_stalled() -> bool {
    STALLED.load(Relaxed) > 0
}

/// Tokio's `yield_now`, but within the watchdog's reach.
pub(super) async fn yield_now() {
    let mut yielded = Some(YIELDED.with(Arc::clone));
    poll_fn(|cx| {
        let Some(yielded) = yielded.take() else { return Poll::Ready(()) };
        lock(&yielded.0).push(cx.waker().clone());
        defer(&yielded.into());
        Poll::Pending
    })
    .await;
}

/// The tasks that have yielded on one thread. Tokio would keep them where no other thread can
/// reach them, even if a handler then blocks that one.
#[derive(Default)]
struct Yielded(Mutex<Vec<Waker>>);

thread_local! {
    static YIELDED: Arc<Yielded> = Arc::default();
}

impl Wake for Yielded {
    fn wake(self: Arc<Self>) {
        // Not under the lock: waking a task of a runtime that has shut down drops it.
        while let Some(task) = { lock(&self.0).pop() } {
            task.wake();
        }
    }
}

fn patrol() {
    loop {
        let mut quiet = 0;
        while quiet < QUIET_ROUNDS_BEFORE_SLEEP {
            thread::sleep(ROUND);
            quiet = if round() { 0 } else { quiet + 1 };
        }
        ASLEEP.store(true, Relaxed);
        if round() {
            ASLEEP.store(false, Relaxed);
        }
        while ASLEEP.load(Relaxed) {
            thread::park();
        }
    }
}

/// Relieves the polls that have not moved. Returns whether any have.
fn round() -> bool {
    let (mut active, mut stalled) = (false, Vec::new());
    lock(&POSTS).retain(|post| {
        let Some(post) = post.upgrade() else { return false };
        let mut post = lock(&post);
        if std::mem::take(&mut post.moved) {
            active = true;
        } else if let Some(poll) = post.poll.take() {
            STALLED.fetch_add(1, Relaxed);
            stalled.push((poll, post.yielded.clone()));
        }
        true
    });
    for (poll, yielded) in stalled {
        yielded.wake();
        poll.lane.relieve(poll.runner);
    }
    active
}
