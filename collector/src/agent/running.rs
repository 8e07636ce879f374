//! Runs an agent on a thread of its own until it is told to stop, and then drains the logs.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, TryRecvError, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use spanwire_trace::otlp::export::Backoff;

use super::{ANSWER_POLL, Agent, Counters, Failure, Outcome, TURN_POLL, Totals};

/// With the recorder's own 80 ms, this leaves most of half a second to store a span in time.
const INTERVAL: Duration = Duration::from_millis(500);
/// Under sampling a pass has little to send, and its two requests should not outweigh that.
const SAMPLING_INTERVAL: Duration = Duration::from_millis(1500);
/// A drain stays this long for other hosts to want the last spans that it left out.
const LINGER: Duration = Duration::from_secs(5);
const RETIRE_EVERY: Duration = Duration::from_secs(10);
/// A drain ends within this, which is less than Kubernetes and systemd allow by default.
const DRAIN_LIMIT: Duration = Duration::from_secs(15);
/// A drain gives up on a destination that has failed for this long.
const DRAIN_PATIENCE: Duration = Duration::from_secs(2);

/// Gives way to other work, with a nice value of at least 10: on Linux for this thread and those
/// that it starts, and on other Unix systems for the whole process.
pub fn lower_priority() {
    #[cfg(unix)]
    if rustix::process::getpriority_process(None).is_ok_and(|nice| nice < 10) {
        // Should this be forbidden, shipping matters more.
        let _ = rustix::process::setpriority_process(None, 10);
    }
}

/// An agent at work. Dropping this has it drain and stop, without waiting for that.
#[derive(Debug)]
pub struct Running {
    /// Nothing is sent: dropping it is the signal.
    stop: SyncSender<()>,
    thread: JoinHandle<Result<(), Failure>>,
    counters: Counters,
}

impl Agent {
    /// Ships continuously from a new thread, which on Linux has low priority. It outlasts any
    /// failure, and reports it.
    pub fn spawn(mut self) -> io::Result<Running> {
        let ((stop, stopped), counters) = (sync_channel(0), self.counters());
        let thread = thread::Builder::new().name("spanwire-agent".into()).spawn(move || {
            if cfg!(target_os = "linux") {
                lower_priority();
            }
            self.follow(&stopped);
            let drained = self.drain();
            self.reporter.say_losses();
            drained
        })?;
        Ok(Running { stop, thread, counters })
    }

    fn follow(&mut self, stopped: &Receiver<()>) {
        let is_stopped = || stopped.try_recv() != Err(TryRecvError::Empty);
        let (mut backoff, mut retired) = (Backoff::default(), None::<Instant>);
        loop {
            let (start, before) = (Instant::now(), self.counters().totals());
            let shipped = self.ship(&is_stopped);
            if shipped.is_ok() || self.counters().totals() != before {
                backoff = Backoff::default();
            }
            let wait = match shipped {
                Ok(Outcome::CaughtUp) => {
                    self.reporter.succeeded();
                    if let Some((_, cursor)) = &self.cursor
                        && retired.is_none_or(|at| at.elapsed() >= RETIRE_EVERY)
                    {
                        self.logs.retire(cursor);
                        retired = Some(start);
                    }
                    let interval =
                        if self.sieve.is_active() { SAMPLING_INTERVAL } else { INTERVAL };
                    interval.saturating_sub(start.elapsed())
                }
                Ok(Outcome::NoTurn | Outcome::Interrupted) => INTERVAL / 2,
                Err(failure) => {
                    self.reporter.failed(&failure);
                    let wait = backoff.after(&failure);
                    if self.logs.refresh(&mut self.reporter).is_ok() {
                        self.logs.count_finished(&is_stopped);
                    }
                    wait
                }
            };
            self.reporter.say_losses_if_due();
            if stopped.recv_timeout(wait) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    }

    fn drain(&mut self) -> Result<(), Failure> {
        let start = Instant::now();
        let is_late = || start.elapsed() >= DRAIN_LIMIT;
        let (mut backoff, mut failing_since) = (Backoff::default(), None);
        loop {
            let wait = match self.ship(&is_late) {
                Ok(Outcome::CaughtUp) => {
                    let lingers = self.sieve.holds_back() && start.elapsed() < LINGER;
                    if !lingers && !self.awaits_answer(start) {
                        return Ok(());
                    }
                    ANSWER_POLL
                }
                Ok(Outcome::Interrupted) => {
                    return Err(Failure::new("time ran out while draining"));
                }
                Ok(Outcome::NoTurn) if is_late() => return Err(self.turn_is_stuck()),
                Ok(Outcome::NoTurn) => TURN_POLL,
                Err(failure) => {
                    let wait = backoff.after(&failure);
                    let failing = failing_since.get_or_insert_with(Instant::now).elapsed();
                    if is_late() || failing + wait > DRAIN_PATIENCE {
                        return Err(failure);
                    }
                    wait
                }
            };
            thread::sleep(wait);
        }
    }
}

impl Running {
    /// A view of the agent's totals that stays current, for any thread.
    pub fn counters(&self) -> Counters {
        self.counters.clone()
    }

    /// Ships what the logs still hold, and stops. It blocks for up to 15 seconds and one request.
    /// After a failure, the rest waits in the logs for the next start.
    pub fn stop(self) -> Result<Totals, Failure> {
        drop(self.stop);
        let drained = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        drained.map(|()| self.counters.totals())
    }
}
