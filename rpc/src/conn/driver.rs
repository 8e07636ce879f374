//! The task that moves a connection's bytes and keeps its one timer.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use spanwire_trace::transport::Ticks;
use tokio::time::{Instant, Sleep, sleep_until, timeout};

use super::keepalive::{Keepalive, Verdict};
use super::pace::{may_grow, wake_turn};
use super::vigil::Vigil;
use super::{ALL, Conn, Mux, Opening, Side, Transport};
use crate::Status;
use crate::sync::{defer, register};
use crate::wire::ConnectionError;

/// How many batches are written before other tasks get a turn.
const WRITE_TURN: usize = 8;
/// How long a draining server waits for calls that crossed its notice, and any end for the last
/// bytes of a connection that is closing.
const LINGER: Duration = Duration::from_secs(1);

/// How long a client has to heed the notice that its connection is too old.
const NOTICE: Duration = Duration::from_secs(10);

/// What a client or a server adds to a connection.
pub(crate) trait Role: Send {
    /// Bytes have just arrived.
    fn begin_read(&mut self, _mux: &mut Mux) {}

    /// A client has started a call.
    fn open(&mut self, _: &mut Mux, _id: u32, _: impl Opening) -> Result<(), ConnectionError> {
        Ok(())
    }

    /// Looks at the mux after it may have changed.
    fn inspect(&mut self, mux: &mut Mux);

    /// Acts on what `inspect` saw, outside the lock.
    fn act(&mut self);

    /// Looks at the mux once every keepalive period. An error ends the connection.
    fn review(&mut self, _mux: &mut Mux) -> Result<(), ConnectionError> {
        Ok(())
    }

    /// Gives back memory that a burst left behind.
    fn shrink(&mut self) {}

    /// The status of the calls that the connection's end cuts off.
    fn lost(&self, cause: &ConnectionError) -> Status;
}

pub(crate) struct Driver<R: Role> {
    conn: Arc<Conn>,
    transport: Transport,
    role: R,
    /// The tasks whose turn to be woken has yet to come.
    woken: VecDeque<Waker>,
    /// Whether the last pass put off a write to let more calls join it.
    waited: bool,
    /// How many messages this pass has taken to write.
    sent: usize,
    vigil: Vigil,
    /// Where the vigil's clock starts.
    origin: Ticks,
    timer: Pin<Box<Sleep>>,
    keepalive: Keepalive,
    retire_at: Option<Instant>,
    refuse_at: Option<Instant>,
    close_at: Option<Instant>,
}

/// What one look at the mux found.
struct Outlook {
    /// Parked messages could go.
    more: bool,
    /// The connection is draining, and has no calls left.
    drained: bool,
    next_deadline: Option<Instant>,
}

impl<R: Role> Driver<R> {
    /// A server's connection starts to drain at `max_age`.
    pub(crate) fn new(
        conn: Arc<Conn>,
        transport: Transport,
        role: R,
        keepalive: Duration,
        max_age: Option<Duration>,
    ) -> Self {
        ALL.insert(&conn);
        let now = Instant::now();
        let keepalive = Keepalive::new(keepalive, now);
        Driver {
            conn,
            transport,
            role,
            woken: VecDeque::new(),
            waited: false,
            sent: 0,
            vigil: Vigil::new(),
            origin: Ticks::now(),
            timer: Box::pin(sleep_until(keepalive.next_check())),
            keepalive,
            retire_at: max_age.map(|age| now + age),
            refuse_at: None,
            close_at: None,
        }
    }

    /// Runs the connection to its end, which is an error unless it drained.
    pub(crate) async fn run(&mut self) -> Result<(), ConnectionError> {
        let result = poll_fn(|cx| self.poll(cx)).await;
        self.close(result.as_ref().err().unwrap_or(&ConnectionError::Closed));
        result
    }

    /// After [`run`](Self::run), tells a peer that may still be listening how the connection ended.
    pub(crate) fn farewell(
        mut self,
        result: &Result<(), ConnectionError>,
    ) -> impl Future<Output = ()> + use<R> {
        let spent = Transport::native(Box::new(tokio::io::empty()));
        let transport = std::mem::replace(&mut self.transport, spent);
        let goodbye = self.conn.quietly(|mux| {
            if mux.side == Side::Client {
                // Calls that were still in the outbox have been told that they were never sent.
                mux.out = Default::default();
            }
            mux.sendable.clear();
            transport.farewell(mux, result)
        });
        async move { _ = timeout(LINGER, goodbye).await }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ConnectionError>> {
        let heard = self.transport.read(&self.conn, &mut self.role, cx)?;
        if heard {
            self.keepalive.heard();
        }
        if self.timer.is_elapsed() {
            self.tick(Instant::now())?;
        }
        let Some(outlook) = self.write(cx)? else { return Poll::Ready(Ok(())) };
        if !outlook.drained || !self.transport.is_empty() {
            self.close_at = None;
        } else if self.conn.side == Side::Client
            || *self.close_at.get_or_insert_with(|| Instant::now() + LINGER) <= Instant::now()
        {
            return Poll::Ready(Ok(()));
        }
        let due = [outlook.next_deadline, self.retire_at.or(self.refuse_at), self.close_at]
            .into_iter()
            .flatten();
        let due = due.fold(self.keepalive.next_check(), Instant::min);
        if due != self.timer.deadline() {
            self.timer.as_mut().reset(due);
        }
        if self.timer.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        let clock = || Ticks::now().nanos_since(self.origin);
        if self.vigil.keep(heard, std::mem::take(&mut self.sent), clock) {
            defer(cx.waker());
        }
        Poll::Pending
    }

    /// Writes what there is. Returns `None` if the connection was closed from outside.
    fn write(&mut self, cx: &mut Context<'_>) -> Result<Option<Outlook>, ConnectionError> {
        let mut blocked = self.transport.poll_write(cx)?.is_pending();
        for turn in 1.. {
            let Some(outlook) = self.visit(cx, !blocked) else { break };
            blocked = blocked || self.transport.poll_write(cx)?.is_pending();
            if blocked || !(outlook.more || self.transport.has_news()) {
                return Ok(Some(outlook));
            }
            if turn == WRITE_TURN {
                cx.waker().wake_by_ref();
                return Ok(Some(outlook));
            }
        }
        Ok(None)
    }

    /// Takes the next batch and the tasks to wake, under one lock.
    fn visit(&mut self, cx: &mut Context<'_>, can_write: bool) -> Option<Outlook> {
        let mut turn = 0;
        let outlook = self.conn.quietly(|mux| {
            self.waited = !self.waited && may_grow(mux);
            if self.waited {
                // To the back of the run queue, behind the calls that are about to send.
                cx.waker().wake_by_ref();
            } else if can_write && mux.closed.is_none() {
                self.sent += mux.out.messages();
                self.transport.load(mux);
            }
            mux.prune_queues();
            self.role.inspect(mux);
            self.woken.extend(mux.woken.drain(..));
            turn = wake_turn(mux, self.woken.len());
            mux.dirty = false;
            if !self.waited {
                register(&mut mux.driver, cx);
            }
            mux.closed.is_none().then(|| Outlook {
                more: !mux.sendable.is_empty(),
                drained: mux.draining && mux.calls() == 0 && mux.out.len() == 0,
                next_deadline: mux.next_deadline,
            })
        });
        self.woken.drain(..turn.min(self.woken.len())).for_each(Waker::wake);
        if !self.woken.is_empty() {
            cx.waker().wake_by_ref();
        }
        self.role.act();
        outlook
    }

    fn tick(&mut self, now: Instant) -> Result<(), ConnectionError> {
        if self.transport.take_progress() {
            self.keepalive.heard();
        }
        let verdict = self.keepalive.check(now);
        if let Some(Verdict::Dead(silence)) = verdict {
            return Err(ConnectionError::Silent(silence));
        }
        self.conn.quietly(|mux| {
            mux.expire(now);
            if self.retire_at.take_if(|at| *at <= now).is_some() {
                mux.drain("the connection has reached its age limit");
                self.refuse_at = Some(now + NOTICE);
            }
            mux.retired |= self.refuse_at.take_if(|at| *at <= now).is_some();
            let is_closing = mux.draining && mux.calls() == 0;
            if verdict == Some(Verdict::Ping) && !self.transport.ping(mux) && !is_closing {
                // A peer that was not asked cannot be blamed for its silence, unless its not
                // reading is all that keeps the connection open.
                self.keepalive.heard();
            }
            if verdict.is_some() {
                self.role.review(mux)?;
                mux.shrink();
                self.role.shrink();
                self.transport.shrink();
                self.woken.shrink_to_fit();
            }
            Ok(())
        })
    }

    fn close(&mut self, cause: &ConnectionError) {
        let woken = self.conn.quietly(|mux| {
            mux.close(self.role.lost(cause));
            self.role.inspect(mux);
            mux.driver = None;
            std::mem::take(&mut mux.woken)
        });
        // First, so that a call which is retried does not find this connection again.
        self.role.act();
        self.woken.drain(..).chain(woken).for_each(Waker::wake);
    }
}

impl<R: Role> Drop for Driver<R> {
    fn drop(&mut self) {
        // A runtime that shuts down drops the task, and calls on other runtimes must still end.
        self.close(&std::io::Error::other("its runtime shut down").into());
        ALL.remove(&self.conn);
    }
}
