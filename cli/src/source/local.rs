//! This host's repository, brought up to date with its span logs.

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
const WRITE_DELAY: Duration = Duration::from_millis(100);
const PROGRESS_EVERY: Duration = Duration::from_millis(250);
const MAX_REPORTS: usize = 5;

pub(crate) struct Local {
    pub(crate) repository: Arc<dyn Repository>,
    data: PathBuf,
    logs: Option<PathBuf>,
    /// Gone once there is nothing more to wait for.
    agent: Option<Agent>,
    began: (Instant, SystemTime),
}

impl Local {
    pub(super) fn open(store: &Store) -> anyhow::Result<Self> {
        let began = (Instant::now(), SystemTime::now());
        let repository = store.data.open(StoreOptions::default())?;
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
        let (data, logs) = (store.data.path()?, store.log_dir()?);
        let mut local = Local { repository, data, logs, agent, began };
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
        write!(f, "{}", self.data.display())?;
        self.logs.iter().try_for_each(|logs| write!(f, " or the span logs in {}", logs.display()))
    }
}
