//! A queue of admitted calls, and the tasks that run them.
//!
//! A task per call would cost more than a small call does. So one *runner* takes call after call,
//! for a slice of time, while they finish at their first poll. It *leaves* the lane, which hires
//! another, when its slice is over, or as soon as it cannot be counted on:
//!
//! - its call has to wait: the runner becomes that call's task;
//! - its call is known to compute for long: the same, and it wakes another worker thread first;
//! - its call turns out to block: the [`watchdog`](super::watchdog) leaves on its behalf.
//!
//! A call to a method whose last call waited passes the queue, and has a task from the start.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::Duration;

use spanwire_trace::transport::Ticks;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::load::Backlog;
use super::running::Running;
use super::session::Job;
use super::watchdog::{Watched, is_any_stalled, watch, yield_now};
use crate::conn::{Conn, FULL_BYTES, FULL_REPLIES, Mux, SLICE_NANOS};
use crate::spawn::background_on;
use crate::sync::lock;

pub(super) struct Lane {
    queue: Mutex<Queue>,
    /// The one connection of a lane for quick calls. Slow calls from all connections share a lane.
    conn: Option<Arc<Conn>>,
    runtime: Handle,
    workers: usize,
    /// Whether another thread can take over. Even one worker gets a stand-in in `block_in_place`.
    threaded: bool,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    /// The expected cost of `jobs`, in nanoseconds.
    cost: u64,
    /// The runners that will come for a job soon.
    runners: usize,
}

impl Lane {
    pub(super) fn for_quick_calls(conn: Arc<Conn>) -> Arc<Self> {
        Lane::new(Some(conn))
    }

    pub(super) fn for_slow_calls() -> Arc<Self> {
        Lane::new(None)
    }

    fn new(conn: Option<Arc<Conn>>) -> Arc<Self> {
        let runtime = Handle::current();
        Arc::new(Lane {
            queue: Mutex::default(),
            conn,
            workers: runtime.metrics().num_workers(),
            threaded: runtime.runtime_flavor() != RuntimeFlavor::CurrentThread,
            runtime,
        })
    }

    /// The queue as a call that arrives `now` finds it.
    pub(super) fn backlog(&self, now: Ticks) -> Backlog {
        let queue = lock(&self.queue);
        let standing = queue.jobs.front().map_or(0, |job| now.nanos_since(job.arrived));
        Backlog {
            calls: queue.jobs.len(),
            standing: Duration::from_nanos(standing),
            wait: Duration::from_nanos(queue.cost / self.workers as u64),
        }
    }

    /// Queues these calls, if any, and sees that all that are queued will be run.
    #[inline]
    pub(super) fn push(self: &Arc<Self>, jobs: &mut Vec<Job>) {
        let mut queue = lock(&self.queue);
        queue.cost += jobs.iter().map(|job| job.cost).sum::<u64>();
        queue.jobs.extend(jobs.drain(..));
        self.hire(queue);
    }

    pub(super) fn shrink(&self) {
        lock(&self.queue).jobs.shrink_to_fit();
    }

    /// Starts as many runners as the queued work can keep busy.
    fn hire(self: &Arc<Self>, mut queue: MutexGuard<'_, Queue>) {
        let wanted =
            (1 + (queue.cost / SLICE_NANOS) as usize).min(self.workers).min(queue.jobs.len());
        let missing = wanted.saturating_sub(queue.runners);
        queue.runners += missing;
        drop(queue);
        for _ in 0..missing {
            match self.conn {
                Some(_) => self.spawn(self.clone().run_quick()),
                None => self.spawn(self.clone().run_slow()),
            }
        }
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        background_on(&self.runtime, task);
    }

    fn leave(self: &Arc<Self>) {
        let mut queue = lock(&self.queue);
        queue.runners -= 1;
        self.hire(queue);
    }

    #[inline]
    fn pop(&self) -> Option<Job> {
        let mut queue = lock(&self.queue);
        let job = queue.jobs.pop_front()?;
        queue.cost -= job.cost;
        Some(job)
    }

    /// Gets another worker thread going, to run what this one has scheduled and to watch the sockets.
    ///
    /// Tokio wakes no other worker for a single task, and keeps the newest task where none can
    /// steal it. Two empty tasks overcome both.
    fn wake_a_worker(&self) {
        if self.workers > 1 {
            (0..2).for_each(|_| self.spawn(async {}));
        }
    }

    /// Called by the watchdog for a stalled poll, which was in a runner's slice or in a call's task.
    pub(super) fn relieve(self: &Arc<Self>, runner: bool) {
        if runner {
            self.conn.iter().for_each(|conn| conn.wake());
            self.leave();
        }
        self.wake_a_worker();
    }

    /// Runs `work` under the watchdog. Also returns whether it was relieved.
    #[inline]
    fn watched<T>(self: &Arc<Self>, runner: bool, work: impl FnOnce() -> T) -> (T, bool) {
        if !self.threaded {
            return (work(), false);
        }
        // A task that the watchdog started may have jumped ahead of one that cannot be stolen.
        if is_any_stalled() {
            self.wake_a_worker();
        }
        watch(Watched { lane: self.clone(), runner }, work)
    }

    async fn run_quick(self: Arc<Self>) {
        let slice = poll_fn(|cx| Poll::Ready(self.watched(true, || self.slice(cx))));
        let (waiting, relieved) = slice.await;
        match waiting {
            Some(call) => {
                if !relieved {
                    self.leave();
                }
                call.session.conn.wake();
                self.follow(call).await;
            }
            None if relieved => self.conn.iter().for_each(|conn| conn.wake()),
            None => self.hand_to_driver(),
        }
    }

    /// Leaves, and has the connection's driver send the replies and then hire the next runner. One
    /// task wakes the next that way, which tokio does without waking another thread.
    fn hand_to_driver(self: &Arc<Self>) {
        lock(&self.queue).runners -= 1;
        if !self.summon_driver() {
            self.hire(lock(&self.queue));
        }
    }

    /// Runs calls until the slice is over. Returns the call that has to wait, if one ended it.
    #[inline]
    fn slice(&self, cx: &mut Context<'_>) -> Option<Box<Running>> {
        let began = Ticks::now();
        let (mut now, mut bytes) = (began, 0);
        for _ in 0..FULL_REPLIES {
            let mut call = Running::new(self.pop()?, now);
            let poll;
            (poll, now) = call.start(cx);
            if poll.is_pending() {
                return Some(Box::new(call));
            }
            bytes += call.reply_bytes;
            if now.nanos_since(began) > SLICE_NANOS || bytes >= FULL_BYTES as u64 {
                break;
            }
        }
        None
    }

    async fn run_slow(self: Arc<Self>) {
        // A busy runtime looks at its sockets only every 61 polls: too seldom when each is long.
        // Yielding makes it look, but ties this task to its thread, so it cannot be counted on.
        lock(&self.queue).runners -= 1;
        yield_now().await;
        let Some(job) = self.pop() else { return };
        self.hire(lock(&self.queue));
        self.wake_a_worker();
        self.run_alone(job).await;
    }

    /// Gives a slice's worth of calls a task each, and has the driver come back for the rest after
    /// those and other connections have had their turn.
    #[inline]
    pub(super) fn spawn_alone(self: &Arc<Self>, jobs: &mut VecDeque<Job>) {
        let mut cost = 0;
        while let Some(job) = jobs.pop_front_if(|_| cost < SLICE_NANOS || !self.summon_driver()) {
            cost += job.cost;
            self.spawn(self.clone().run_alone(job));
        }
    }

    /// Whether there is a driver to come.
    fn summon_driver(&self) -> bool {
        self.conn.as_ref().is_some_and(|conn| conn.update(Mux::summon_driver))
    }

    async fn run_alone(self: Arc<Self>, job: Job) {
        let mut call = Box::new(Running::new(job, Ticks::now()));
        let (poll, _) = poll_fn(|cx| Poll::Ready(self.watched(false, || call.start(cx)).0)).await;
        call.session.conn.wake();
        if poll.is_pending() {
            self.follow(call).await;
        }
    }

    /// Stays with a call that was pending at its first poll, until it ends.
    async fn follow(self: Arc<Self>, mut call: Box<Running>) {
        let mut polled = true;
        poll_fn(|cx| {
            if std::mem::take(&mut polled) {
                return Poll::Pending;
            }
            let (poll, _) = self.watched(false, || call.poll(cx));
            call.session.conn.wake();
            poll
        })
        .await;
    }
}
