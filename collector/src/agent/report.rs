//! Counts what became of spans, and tells the user of trouble without flooding their logs.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use spanwire_trace::transport::warn;

use super::Failure;

const LOSSES_EVERY: Duration = Duration::from_secs(10);
const FAILURE_EVERY: Duration = Duration::from_secs(300);
/// After this many distinct problems, it says no more of them until it restarts.
const MAX_PROBLEMS: usize = 1000;

/// What became of the spans that one agent has dealt with since it started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    /// The destination took them.
    pub shipped: u64,
    /// The log's cap removed them first.
    pub removed: u64,
    /// Their process dropped them, so they never reached a log.
    pub dropped: u64,
    /// They were in a damaged part of a log.
    pub damaged: u64,
    /// The destination refused them for good.
    pub refused: u64,
    /// They are in blocks of a newer version, which wait for an upgrade.
    pub newer: u64,
    /// They were not in the sample that the collectors store.
    pub skipped: u64,
    /// They were skipped, and then shipped because their trace was wanted. They count as all three.
    pub rescued: u64,
}

impl Totals {
    /// Each count with its name, for metrics.
    pub fn named(&self) -> [(&'static str, u64); 8] {
        let Totals { shipped, removed, dropped, damaged, refused, newer, skipped, rescued } = *self;
        [
            ("shipped", shipped),
            ("removed", removed),
            ("dropped", dropped),
            ("damaged", damaged),
            ("refused", refused),
            ("newer", newer),
            ("skipped", skipped),
            ("rescued", rescued),
        ]
    }

    fn add(&mut self, more: Totals) {
        *self = Totals {
            shipped: self.shipped.saturating_add(more.shipped),
            removed: self.removed.saturating_add(more.removed),
            dropped: self.dropped.saturating_add(more.dropped),
            damaged: self.damaged.saturating_add(more.damaged),
            refused: self.refused.saturating_add(more.refused),
            newer: self.newer.saturating_add(more.newer),
            skipped: self.skipped.saturating_add(more.skipped),
            rescued: self.rescued.saturating_add(more.rescued),
        };
    }
}

/// A view of an agent's totals, cheap to clone.
#[derive(Debug, Clone, Default)]
pub struct Counters(Arc<Mutex<Totals>>);

impl Counters {
    /// The totals now.
    pub fn totals(&self) -> Totals {
        *self.lock()
    }

    fn lock(&self) -> MutexGuard<'_, Totals> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

type Output = Box<dyn FnMut(&str) + Send>;

#[derive(Default)]
pub(super) struct Reporter {
    output: Option<Output>,
    counters: Counters,
    unsaid: Totals,
    losses_said: Option<Instant>,
    last_refusal: String,
    problems: HashSet<String>,
    /// What may happen again, and when it was last said.
    events: HashMap<String, Instant>,
    /// The failure that was last reported, while it lasts.
    failing: Option<(String, Instant)>,
}

impl Reporter {
    pub(super) fn redirect(&mut self, output: impl FnMut(&str) + Send + 'static) {
        self.output = Some(Box::new(output));
    }

    pub(super) fn counters(&self) -> Counters {
        self.counters.clone()
    }

    pub(super) fn add(&mut self, totals: Totals) {
        self.counters.lock().add(totals);
        self.unsaid.add(totals);
    }

    /// Takes what a destination said with its receipt.
    pub(super) fn remark(&mut self, remark: String, is_refusal: bool) {
        if is_refusal {
            self.last_refusal = remark;
        } else if !remark.is_empty() {
            self.say_once(format!("the destination warns: {remark}"));
        }
    }

    pub(super) fn say_once(&mut self, problem: String) {
        if self.problems.len() < MAX_PROBLEMS && !self.problems.contains(&problem) {
            self.say(&problem);
            self.problems.insert(problem);
        }
    }

    /// Says it unless it has done so lately.
    pub(super) fn say_seldom(&mut self, event: String) {
        self.events.retain(|_, at| at.elapsed() < FAILURE_EVERY);
        if self.events.len() < MAX_PROBLEMS && !self.events.contains_key(&event) {
            self.say(&event);
            self.events.insert(event, Instant::now());
        }
    }

    pub(super) fn failed(&mut self, failure: &Failure) {
        let is_known = |(said, at): &(String, Instant)| {
            at.elapsed() < if *said == failure.message { FAILURE_EVERY } else { LOSSES_EVERY }
        };
        if !self.failing.as_ref().is_some_and(is_known) {
            self.say(&format!("{failure}; spans wait in their logs, and the agent keeps trying"));
            self.failing = Some((failure.message.clone(), Instant::now()));
        }
    }

    pub(super) fn succeeded(&mut self) {
        if self.failing.take().is_some() {
            self.say("shipping works again");
        }
    }

    pub(super) fn say_losses_if_due(&mut self) {
        if self.losses_said.is_none_or(|at| at.elapsed() >= LOSSES_EVERY) {
            self.say_losses();
        }
    }

    pub(super) fn say_losses(&mut self) {
        let (lost, reason) = (mem::take(&mut self.unsaid), mem::take(&mut self.last_refusal));
        let reason = if reason.is_empty() { "the destination gave no reason" } else { &reason };
        for (spans, what, why) in [
            (
                lost.removed,
                "removed before shipping",
                "a larger SPANWIRE_LOG_MAX keeps logs longer",
            ),
            (lost.dropped, "dropped by the traced process", "its buffers or its disk were full"),
            (lost.damaged, "lost", "a log is damaged"),
            (lost.refused, "refused for good", reason),
        ] {
            if spans > 0 {
                let were = if spans == 1 { "span was" } else { "spans were" };
                self.say(&format!("{spans} {were} {what}: {why}"));
                self.losses_said = Some(Instant::now());
            }
        }
    }

    fn say(&mut self, line: &str) {
        match &mut self.output {
            Some(output) => output(line),
            None => warn(format_args!("{line}")),
        }
    }
}
