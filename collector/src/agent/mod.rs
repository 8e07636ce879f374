//! Ships the span logs of a folder to a [`Destination`], out of band.
//!
//! The logs are the only buffer. The agent never changes them, and moves its cursor only once the
//! destination has the spans, so a crash at any moment means at worst that some are sent again.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use spanwire_collector::Repository;
//! use spanwire_collector::agent::{self, Agent};
//!
//! # fn example(repository: Arc<dyn Repository>) -> std::io::Result<()> {
//! let logs = spanwire_trace::log::default_dir()?;
//! let running = Agent::new(&logs, &agent::default_state_dir()?, repository).spawn()?;
//! // ...
//! running.stop().expect("spans remain in the logs");
//! # Ok(())
//! # }
//! ```

mod cursor;
mod destination;
mod endpoint;
mod index;
mod logs;
mod pass;
mod remote;
mod report;
mod running;
mod sieve;

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use etcetera::BaseStrategy;
pub use spanwire_trace::otlp::export::{Failure, Receipt};

use self::cursor::Cursor;
pub use self::destination::{Consultation, Destination};
use self::logs::Logs;
use self::pass::{Batch, Pass};
pub use self::remote::Remote;
use self::report::Reporter;
pub use self::report::{Counters, Totals};
pub use self::running::{Running, lower_priority};
use self::sieve::Sieve;

/// How long [`Agent::run_once`] waits for another agent whose cursor does not move.
const TURN_PATIENCE: Duration = Duration::from_secs(15);
const TURN_POLL: Duration = Duration::from_millis(5);
/// How long an agent that is about to end waits to hear whether the traces it asked for are wanted.
const ANSWER_PATIENCE: Duration = Duration::from_secs(8);
const ANSWER_POLL: Duration = Duration::from_millis(300);

/// Where agents keep their cursors: `spanwire/agent` in the user's state folder.
pub fn default_state_dir() -> io::Result<PathBuf> {
    let base = etcetera::choose_base_strategy()
        .map_err(|_| io::Error::other("there is no home folder to keep the agent's cursor in"))?;
    Ok(base.state_dir().unwrap_or_else(|| base.cache_dir()).join("spanwire").join("agent"))
}

/// Follows every log in a folder and its subfolders.
///
/// Agents with the same logs, state folder and destination take turns and share one cursor, in one
/// process or in several.
pub struct Agent {
    logs: Logs,
    state: PathBuf,
    destination: Box<dyn Destination>,
    /// The destination's identity when last asked, and the cursor for that.
    cursor: Option<(String, Cursor)>,
    sieve: Sieve,
    in_passing: bool,
    reporter: Reporter,
}

/// How an attempt to ship ended, if it did not fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Outcome {
    CaughtUp,
    Interrupted,
    /// Another agent is shipping.
    NoTurn,
}

impl Agent {
    /// An agent for the logs in `logs`, which keeps its cursor in `state`. Neither need exist yet.
    pub fn new(logs: &Path, state: &Path, destination: impl Destination + 'static) -> Agent {
        Agent {
            logs: Logs::new(logs),
            state: state.into(),
            destination: Box::new(destination),
            cursor: None,
            sieve: Sieve::default(),
            in_passing: false,
            reporter: Reporter::default(),
        }
    }

    /// Takes its reports of trouble and losses, a line each, which otherwise go to standard error.
    pub fn on_report(mut self, report: impl FnMut(&str) + Send + 'static) -> Agent {
        self.reporter.redirect(report);
        self
    }

    /// For a command that only wants what is new, now. Under [sampling](crate::sampling) it leaves
    /// the fetching of wanted traces to the agent that shares its cursor, or to the next one.
    pub fn in_passing(self) -> Agent {
        Agent { in_passing: true, ..self }
    }

    /// A view of its totals that stays current, for any thread.
    pub fn counters(&self) -> Counters {
        self.reporter.counters()
    }

    /// Finds out now, rather than while running, whether its folders can be used.
    pub fn check(&mut self) -> Result<(), Failure> {
        self.logs.refresh(&mut self.reporter)?;
        cursor::check_folder(&self.state).map_err(|error| {
            Failure::new(format!("cannot keep a cursor in {}: {error}", self.state.display()))
        })
    }

    /// Ships what the logs hold now, on this thread, and gives the totals so far. It does not try
    /// again after a failure. It blocks, so keep it off a runtime's threads.
    pub fn run_once(&mut self) -> Result<Totals, Failure> {
        let (mut shipped, start) = (self.ship_in_turn(), Instant::now());
        while shipped.is_ok() && self.awaits_answer(start) {
            std::thread::sleep(ANSWER_POLL);
            shipped = self.ship_in_turn();
        }
        self.reporter.say_losses();
        shipped.map(|()| self.counters().totals())
    }

    fn ship_in_turn(&mut self) -> Result<(), Failure> {
        let (mut progress, mut since) = (None, Instant::now());
        while self.ship(&|| false)? == Outcome::NoTurn {
            let now = self.cursor.as_ref().and_then(|(_, cursor)| cursor.last_saved());
            if now != progress {
                (progress, since) = (now, Instant::now());
            } else if since.elapsed() > TURN_PATIENCE {
                return Err(self.turn_is_stuck());
            }
            std::thread::sleep(TURN_POLL);
        }
        Ok(())
    }

    fn awaits_answer(&self, since: Instant) -> bool {
        !self.in_passing && self.sieve.is_waiting() && since.elapsed() < ANSWER_PATIENCE
    }

    fn turn_is_stuck(&self) -> Failure {
        let state = self.state.display();
        Failure::new(format!("another agent holds the cursor in {state} and is not done"))
    }

    /// One pass over the logs. `interrupt` is asked between batches.
    fn ship(&mut self, interrupt: &dyn Fn() -> bool) -> Result<Outcome, Failure> {
        let outcome = self.pass(interrupt);
        self.destination.take_remarks().into_iter().for_each(|line| self.reporter.say_seldom(line));
        outcome
    }

    fn pass(&mut self, interrupt: &dyn Fn() -> bool) -> Result<Outcome, Failure> {
        let Agent { logs, state, destination, cursor, sieve, in_passing, reporter } = self;
        let identity = destination.identity()?;
        let is_new = cursor.as_ref().is_none_or(|(known, _)| *known != identity);
        if is_new {
            (*cursor, *sieve) = (None, Sieve::default());
            logs.reconsider();
        }
        let new = || (identity.clone(), Cursor::new(state, logs.root(), &identity));
        let (_, cursor) = cursor.get_or_insert_with(new);
        let turn = cursor.take_turn().map_err(|error| {
            Failure::new(format!("cannot use the cursor {}: {error}", cursor.path().display()))
        })?;
        let Some(_turn) = turn else { return Ok(Outcome::NoTurn) };

        logs.refresh(reporter)?;
        let mut pass = Pass::new(logs, cursor, reporter);
        // After the pass has fixed where it ends, so that the answer covers all of its spans.
        sieve.consult(&mut **destination, &pass)?;
        if !*in_passing {
            sieve.recall(&mut pass);
        }
        let max_bytes = destination.batch_bytes();
        while let Some(mut batch) =
            pass.next_batch(max_bytes).or_else(|| sieve.has_due().then(Batch::default))
        {
            sieve.sift(&mut batch, &mut pass, max_bytes);
            let receipt = match batch.blocks.as_slice() {
                [] => Receipt::default(),
                blocks => destination.deliver(blocks)?,
            };
            sieve.delivered();
            pass.commit(batch, receipt);
            if interrupt() {
                return Ok(Outcome::Interrupted);
            }
            if !pass.is_empty() && sieve.is_stale() {
                sieve.consult(&mut **destination, &pass)?;
            }
        }
        Ok(Outcome::CaughtUp)
    }
}

impl std::fmt::Debug for Agent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Agent").field("logs", &self.logs.root()).finish_non_exhaustive()
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/agent.md")]
struct Guide;
