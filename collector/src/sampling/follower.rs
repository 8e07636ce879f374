//! Applies the fleet's sampling to spans: weighs each, and asks for the traces that matter.

use std::mem;

use spanwire_trace::log::{SpanView, ValueView};
use spanwire_trace::{Resource, Span, SpanKind, Value, keys};

use super::feed::MAX_WANTED;
use super::key::{Recent, key};
use super::protocol::{Orders, Place, Report};
use super::schedule::Schedule;
use super::sketch::{Traffic, WINDOW};
use super::slow::Slow;
use super::wants::Wants;
use super::{Key, REACH, Reason, SECOND, Tally, WANTED_FOR};

/// A window's last spans have been seen this long after its end.
const WINDOW_LAG: u64 = 3 * SECOND / 2;
/// A trace that waits in a queue has no span running, and is taken to have waited this long.
const QUEUE_WAIT: u64 = 60 * SECOND;

#[derive(Debug, Default)]
pub(crate) struct Follower {
    schedule: Schedule,
    edition: u64,
    place: Place,
    rescue: u32,
    has_budget: bool,
    /// When it last consulted.
    now: u64,
    wanted: Recent<MAX_WANTED>,
    newly_wanted: Vec<Key>,
    wants: Wants,
    /// Whether it has wants that it has not reported once.
    has_news: bool,
    /// Whether the last span that it considered was older than [`REACH`].
    is_behind: bool,
    slow: Slow,
    traffic: Traffic,
    /// What it has yet to report.
    pub(crate) tally: Tally,
}

/// What sampling needs to know of a span.
pub(crate) struct Facts<'a> {
    pub(crate) key: Key,
    start: u64,
    duration: u64,
    weight: f32,
    /// Whether it may have waited in a queue since its trace was last active.
    is_queued: bool,
    failed: bool,
    flagged: bool,
    root: Option<(&'a Resource, &'a str, SpanKind)>,
}

impl Follower {
    /// Reports, and takes in the answer. `ask` gives `None` for one that would change nothing.
    pub(crate) fn consult<E>(
        &mut self,
        now: u64,
        mut ask: impl FnMut(&Report) -> Result<Option<Orders>, E>,
    ) -> Result<(), E> {
        self.now = now;
        self.judge_roots();
        loop {
            let traffic = self.traffic.take_ended(now.saturating_sub(WINDOW_LAG));
            let (place, wants, tally) = (self.place, self.wants.due(now), self.tally.clone());
            let report = Report { place, wants, traffic, tally };
            let Some(orders) = ask(&report)? else { return Ok(()) };
            let is_stuck = orders.place == place;
            if !self.obey(report, orders) || is_stuck {
                return Ok(());
            }
        }
    }

    /// The edition of the schedule that it has, if nothing but a new one could concern it.
    pub(crate) fn dormant_at(&self, now: u64) -> Option<u64> {
        let is_over = self.schedule.keeps_all(now.saturating_sub(WANTED_FOR), u64::MAX);
        (is_over && !self.has_budget && self.wants.is_empty()).then_some(self.edition)
    }

    /// Whether spans between these times can be stored without a look at them.
    pub(crate) fn passes(&self, start: u64, end: u64) -> bool {
        !self.has_budget && self.schedule.keeps_all(start.saturating_sub(QUEUE_WAIT), end)
    }

    /// The span's weight, if it is in the sample.
    pub(crate) fn weigh(&self, span: &Facts<'_>) -> Option<f32> {
        self.schedule.weigh(span.key, span.start, span.weight)
    }

    /// Learns from a span, and asks for its trace if that matters and is not in the sample.
    pub(crate) fn consider(&mut self, span: &Facts<'_>, is_sampled: bool) {
        let (key, end) = (span.key, span.start.saturating_add(span.duration));
        let is_recorded = span.weight > 0.0;
        self.is_behind = end.saturating_add(REACH) < self.now;
        if is_recorded && self.has_budget {
            self.traffic.add(end / WINDOW, key, self.now);
        }
        if let Some((resource, name, kind)) = span.root.filter(|_| is_recorded) {
            let method = (resource.service(), name, kind);
            self.slow.see(method, span.duration, (!is_sampled).then_some(key), self.now);
        }
        let since = span.start.saturating_sub(if span.is_queued { QUEUE_WAIT } else { 0 });
        let reason = match () {
            () if is_recorded && self.schedule.may_cut(key, since, end) => Reason::Cut,
            () if is_sampled => return,
            () if span.flagged => Reason::Flagged,
            () if !is_recorded => Reason::Unrecorded,
            () if span.failed => Reason::Failed,
            () => return,
        };
        self.want(reason, key);
    }

    /// Asks for the slow ones among the roots that it has considered.
    pub(crate) fn judge_roots(&mut self) {
        self.slow.verdict(self.now).into_iter().for_each(|key| self.want(Reason::Slow, key));
    }

    pub(crate) fn is_wanted(&self, key: Key) -> bool {
        self.wanted.contains(key)
    }

    /// The traces that have come to be wanted since the last call. Spans of theirs that were set
    /// aside are now to be stored.
    pub(crate) fn take_newly_wanted(&mut self) -> Vec<Key> {
        mem::take(&mut self.newly_wanted)
    }

    /// Whether it has asked for traces, or will, and has no answer yet.
    pub(crate) fn is_waiting(&self) -> bool {
        !self.wants.is_empty()
    }

    /// Whether it has come to want traces since it last consulted.
    pub(super) fn has_news(&self) -> bool {
        self.has_news
    }

    fn want(&mut self, reason: Reason, key: Key) {
        if self.wanted.contains(key) {
            return;
        }
        let was_open = self.wants.contains(key);
        self.wants.add(reason, key, self.rescue, &mut self.tally, self.now);
        if !was_open && self.wants.contains(key) {
            self.has_news = true;
            self.tally.late += u64::from(self.is_behind);
        }
    }

    /// Whether there is more to hear.
    fn obey(&mut self, report: Report, orders: Orders) -> bool {
        self.schedule.replace_from(report.place.steps, orders.steps);
        (self.edition, self.place) = (orders.edition, orders.place);
        (self.rescue, self.has_budget) = (orders.rescue, orders.has_budget);
        (self.tally, self.has_news) = (Tally::default(), false);
        for key in report.wants.into_values().flat_map(|keys| keys.0) {
            self.wants.asked(key, &mut self.tally, self.now);
        }
        orders.refused.0.into_iter().for_each(|key| self.wants.refused(key, self.now));
        for key in orders.wanted.0 {
            self.wants.close(key);
            if self.wanted.insert(key, self.now) {
                self.newly_wanted.push(key);
            }
        }
        orders.more
    }
}

impl<'a> From<&'a SpanView<'a>> for Facts<'a> {
    fn from(span: &'a SpanView<'a>) -> Self {
        let is_flag = |(key, value): &(&std::sync::Arc<str>, _)| {
            matches!(value, ValueView::Bool(true)) && ***key == *keys::KEEP
        };
        Facts {
            key: key(span.trace_id),
            start: span.start,
            duration: span.duration,
            weight: span.weight,
            is_queued: span.kind == SpanKind::Consumer && span.parent_id.is_some(),
            failed: span.notes.error.is_some(),
            flagged: span.notes.attributes.iter().any(is_flag),
            root: span.parent_id.is_none().then(|| (&**span.resource, &**span.name, span.kind)),
        }
    }
}

impl<'a> From<&'a Span> for Facts<'a> {
    fn from(span: &'a Span) -> Self {
        Facts {
            key: key(span.trace_id),
            start: span.start,
            duration: span.duration,
            weight: span.weight,
            is_queued: span.kind == SpanKind::Consumer && span.parent_id.is_some(),
            failed: span.failed(),
            flagged: span.attribute(keys::KEEP) == Some(&Value::Bool(true)),
            root: span.parent_id.is_none().then(|| (&*span.resource, &*span.name, span.kind)),
        }
    }
}
