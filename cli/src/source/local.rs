//! A repository that the command opens itself, brought up to date with this host's span logs.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use indicatif::{HumanCount, ProgressBar};
use spanwire_collector::agent::Agent;
use spanwire_collector::{Repository, StoreOptions};
use spanwire_trace::{Trace, TraceId};

use crate::output;
use crate::store::Store;
use crate::text::time;

/// A process has written a span to its log by this long after the span's end.
const WRITE_DELAY: Duration = Duration::from_millis(130);
const PROGRESS_EVERY: Duration = Duration::from_millis(250);
const MAX_REPORTS: usize = 5;

pub(crate) struct Local {
    pub(crate) repository: Arc<dyn Repository>,
    place: String,
    logs: Option<PathBuf>,
    /// Gone once there is nothing more to wait for.
    agent: Option<Agent>,
    began: (Instant, SystemTime),
}

impl Local {
    pub(super) fn open(store: &Store) -> anyhow::Result<Self> {
        let began = (Instant::now(), SystemTime::now());
        // Looking at a fleet's traces must not send it this host's, unless they are named.
        let read_only = store.clickhouse.is_given() && store.logs.is_none();
        let (repository, place) =
            store.clickhouse.open_or(&store.data, StoreOptions::default(), read_only)?;
        let no_logs = store.no_logs || read_only || store.is_from_elsewhere(&*repository)?;
        let store = &Store { no_logs, ..store.clone() };
        let mut reports = 0;
        let report = move |line: &str| {
            reports += 1;
            match reports.cmp(&(MAX_REPORTS + 1)) {
                std::cmp::Ordering::Less => output::report(line),
                std::cmp::Ordering::Equal => output::report("the logs have more such problems"),
                std::cmp::Ordering::Greater => {}
            }
        };
        let agent = store.agent(&repository)?.map(|agent| agent.in_passing().on_report(report));
        let logs = store.log_dir()?;
        let mut local = Local { repository, place, logs, agent, began };
        local.ship();
        Ok(local)
    }

    /// A process that is still running writes its spans a moment after they end.
    pub(super) fn catch_up(&mut self) {
        if self.agent.is_some() {
            thread::sleep(WRITE_DELAY.saturating_sub(self.began.0.elapsed()));
            self.ship();
            self.agent = None;
        }
    }

    /// It waits for the logs only if the trace is missing or has just ended.
    pub(super) fn trace(&mut self, id: TraceId) -> anyhow::Result<Option<Trace>> {
        let trace = self.repository.trace(id)?;
        let is_old = |t: &Trace| time(t.start() + t.duration()) + WRITE_DELAY < self.began.1;
        if self.agent.is_none() || trace.as_ref().is_some_and(is_old) {
            return Ok(trace);
        }
        self.catch_up();
        Ok(self.repository.trace(id)?)
    }

    /// What is stored can be read even if no more can be added.
    fn ship(&mut self) {
        let Some(agent) = &mut self.agent else { return };
        let (counters, (working, done)) = (agent.counters(), sync_channel::<()>(0));
        let shipped = thread::scope(|scope| {
            scope.spawn(move || {
                let spinner = ProgressBar::new_spinner();
                while done.recv_timeout(PROGRESS_EVERY) == Err(RecvTimeoutError::Timeout) {
                    let spans = HumanCount(counters.totals().shipped);
                    spinner.set_message(format!("taking in the span logs: {spans} spans"));
                    spinner.tick();
                }
                spinner.finish_and_clear();
            });
            let _working = working;
            agent.run_once()
        });
        if let Err(failure) = shipped {
            output::report(format_args!("the newest spans may be missing: {failure}"));
            self.agent = None;
        }
    }
}

impl fmt::Display for Local {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.place)?;
        self.logs.iter().try_for_each(|logs| write!(f, " or the span logs in {}", logs.display()))
    }
}
