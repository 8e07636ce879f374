//! Further connections to a server, each of which carries one large call at a time.
//!
//! One TCP connection is slow for several large messages at once: both ends contend for its socket,
//! and small calls wait behind them. No call waits for a spare, so one that cannot be made fails
//! nothing.

use std::future::pending;
use std::mem::DropGuard;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use super::dial::Dialer;
use super::endpoints::STABLE;
use super::link::{Link, Watcher};
use super::resolve::Found;
use crate::Status;
use crate::conn::Driver;
use crate::method::{Kind, Method};
use crate::spawn::background_on;
use crate::sync::lock;

/// The size of a request or a reply from which a call is large.
const LARGE: usize = 64 * 1024;
/// A spare closes after one or two of these without a call.
const IDLE: Duration = Duration::from_secs(2);
/// How long after a spare could not be made, or did not last, the next is tried.
const PAUSE: Duration = Duration::from_secs(10);

pub(super) struct Spares {
    server: Found,
    /// The server, as errors name it.
    name: String,
    dialer: Arc<Dialer>,
    /// The main connection's, since a caller's own may stop running.
    runtime: Handle,
    state: Mutex<State>,
    /// Whether `large_replies` has any, and `open` has had any. A channel of small calls takes no lock.
    expects_large: AtomicBool,
    has_opened: AtomicBool,
}

#[derive(Default)]
struct State {
    open: Vec<Spare>,
    /// The methods whose last reply was large.
    large_replies: Vec<&'static Method>,
    dialling: bool,
    paused_until: Option<Instant>,
}

struct Spare {
    /// A call holds the only other reference.
    link: Arc<Link>,
    last_taken: Instant,
}

impl Spare {
    fn is_busy(&self) -> bool {
        Arc::strong_count(&self.link) > 1
    }
}

impl Spares {
    pub(super) fn new(server: Found, name: String, dialer: Arc<Dialer>) -> Arc<Self> {
        let (runtime, (state, expects_large, has_opened)) = (Handle::current(), Default::default());
        Arc::new(Spares { server, name, dialer, runtime, state, expects_large, has_opened })
    }

    /// How many calls they carry.
    #[inline]
    pub(super) fn calls(&self) -> usize {
        match self.has_opened.load(Relaxed) {
            true => lock(&self.state).open.iter().filter(|spare| spare.is_busy()).count(),
            false => 0,
        }
    }

    /// Whether a call is one for a spare. A stream is not: it could hold the spare for ever.
    #[inline]
    pub(super) fn suit(&self, method: &Method, request_size: usize) -> bool {
        method.kind == Kind::Unary && (request_size >= LARGE || self.expects_large(method))
    }

    #[inline]
    fn expects_large(&self, method: &Method) -> bool {
        self.expects_large.load(Relaxed)
            && lock(&self.state).large_replies.iter().any(|other| std::ptr::eq(*other, method))
    }

    /// Notes the size of a reply, as a guess at the method's next.
    #[inline]
    pub(super) fn replied(&self, method: &'static Method, size: usize) {
        if (size >= LARGE) != self.expects_large(method) {
            let methods = &mut lock(&self.state).large_replies;
            methods.retain(|other| !std::ptr::eq(*other, method));
            methods.extend((size >= LARGE).then_some(method));
            self.expects_large.store(!methods.is_empty(), Relaxed);
        }
    }

    /// A spare that has no call. Without one, makes one for later if the call has to `share`.
    pub(super) fn take(self: &Arc<Self>, share: bool, now: Instant) -> Option<Arc<Link>> {
        let mut state = lock(&self.state);
        if let Some(spare) = state.open.iter_mut().find(|spare| !spare.is_busy()) {
            spare.last_taken = now;
            return Some(spare.link.clone());
        }
        let paused = state.paused_until.is_some_and(|until| now < until);
        if share && !state.dialling && !paused && state.open.len() < self.dialer.max_spares {
            state.dialling = true;
            drop(state);
            background_on(&self.runtime, self.clone().dial());
        }
        None
    }

    /// Stops handing out a spare, which closes once its call has ended.
    pub(super) fn retire(&self, link: *const Link) {
        lock(&self.state).open.retain(|spare| Arc::as_ptr(&spare.link) != link);
    }

    /// Breaks every spare.
    pub(super) fn abort(&self, why: &Status) {
        for spare in &lock(&self.state).open {
            spare.link.conn.update(|mux| mux.close(why.clone()));
        }
    }

    /// Connects, and then drives the connection.
    fn dial(self: Arc<Self>) -> impl Future<Output = ()> {
        let spares = Arc::downgrade(&self);
        // Also if the runtime shuts down.
        let dialling = DropGuard::new(self.clone(), |spares| lock(&spares.state).dialling = false);
        async move {
            let Ok((conn, transport)) = Box::pin(self.dialer.dial(&self.server, true)).await else {
                lock(&self.state).paused_until = Some(Instant::now() + PAUSE);
                return;
            };
            let link = Arc::new(Link::new(conn, None));
            let (own, keepalive) = (Arc::downgrade(&link), self.dialer.settings.keepalive);
            let watcher = Watcher::new(Weak::new(), &link, self.name.clone());
            let mut driver = Driver::new(link.conn.clone(), transport, watcher, keepalive, None);
            let opened = Instant::now();
            self.has_opened.store(true, Relaxed);
            lock(&self.state).open.push(Spare { link, last_taken: opened });
            drop((dialling, self));
            let result = tokio::select! {
                result = driver.run() => result,
                never = Spares::close_when_idle(&spares, &own) => never,
            };
            if let Some(spares) = spares.upgrade() {
                spares.retire(own.as_ptr());
                if opened.elapsed() < STABLE {
                    lock(&spares.state).paused_until = Some(Instant::now() + PAUSE);
                }
            }
            driver.farewell(&result).await;
        }
    }

    async fn close_when_idle(spares: &Weak<Self>, link: &Weak<Link>) -> ! {
        while link.strong_count() > 0 {
            sleep(IDLE).await;
            let Some(spares) = spares.upgrade() else { break };
            lock(&spares.state)
                .open
                .retain(|spare| spare.is_busy() || spare.last_taken.elapsed() < IDLE);
        }
        pending().await
    }
}
