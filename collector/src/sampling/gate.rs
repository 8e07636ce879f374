//! Samples the spans that reach a collector as OTLP. They have no log to be fetched from, so those
//! outside the sample wait in memory for a while, in case their trace comes to be wanted.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex};

use foldhash::{HashMap, HashSet};
use spanwire_trace::Span;

use super::board::lock;
use super::key::Recent;
use super::plan::FRESH;
use super::{Board, Facts, Follower, Key, SECOND};
use crate::batch::{origin_size, span_size};
use crate::repository::{Result, Written};
use crate::{Repository, StoreError};

const HOLD_FOR: u64 = 120 * SECOND;
const HOLD_BYTES: usize = 64 << 20;

#[derive(Debug, Default)]
pub(crate) struct Gate {
    state: Mutex<State>,
    /// Held while released spans are stored, so that no reply overtakes their write.
    storing: Mutex<()>,
}

#[derive(Debug, Default)]
struct State {
    follower: Follower,
    consulted_at: u64,
    /// Traces that it asked for and was not refused. It hears that they are wanted a little later.
    granted: Recent<100_000>,
    held: HashMap<Key, Held>,
    /// The held traces, by when their first span came.
    queue: VecDeque<(u64, Key)>,
    bytes: usize,
    /// Spans that were held and are now to be stored.
    released: Held,
}

#[derive(Debug, Default)]
struct Held {
    spans: Vec<Span>,
    bytes: usize,
}

impl Gate {
    /// Brings it up to date, and says whether spans need to [`pass`](Self::pass) it.
    pub(crate) fn prepare(&self, board: &Board, store: &dyn Repository, now: u64) -> Result<bool> {
        let is_needed = board.edition(store, now)? > 0;
        if is_needed {
            lock(&self.state).consult(board, store, now)?;
        }
        Ok(is_needed)
    }

    /// The span with its weight, if it is to be stored now.
    pub(crate) fn pass(&self, span: Span) -> Option<Span> {
        let mut state = lock(&self.state);
        let State { follower, granted, .. } = &mut *state;
        if follower.passes(span.start, span.end()) {
            return Some(span);
        }
        let facts = Facts::from(&span);
        let (key, weight) = (facts.key, follower.weigh(&facts));
        follower.consider(&facts, weight.is_some());
        if let Some(weight) = weight {
            follower.tally.sampled_spans += 1;
            return Some(Span { weight, ..span });
        }
        follower.tally.skipped_spans += 1;
        let span = Span { weight: 0.0, ..span };
        if follower.is_wanted(key) || granted.contains(key) {
            follower.tally.rescued_spans += 1;
            return Some(span);
        }
        state.hold(key, span);
        None
    }

    /// Stores the held spans that have come to be wanted, and drops those that are too old. It is
    /// to be called before a request is acknowledged, and about once a second
    /// [while it is busy](Self::is_busy).
    pub(crate) fn tend(&self, board: &Board, store: &dyn Repository, now: u64) -> Result<Written> {
        let _storing = lock(&self.storing);
        let released = {
            let mut state = lock(&self.state);
            state.consult(board, store, now)?;
            state.trim();
            mem::take(&mut state.released)
        };
        if released.spans.is_empty() {
            return Ok(Written::default());
        }
        let written = store.write(&released.spans);
        let mut state = lock(&self.state);
        if matches!(written, Err(StoreError::Unavailable(_) | StoreError::Unreadable(_))) {
            state.released.append(released);
        } else {
            state.bytes -= released.bytes;
            state.follower.tally.rescued_spans += released.spans.len() as u64;
        }
        written
    }

    pub(crate) fn is_busy(&self) -> bool {
        let state = lock(&self.state);
        state.bytes > 0 || state.follower.is_waiting()
    }
}

impl State {
    fn consult(&mut self, board: &Board, store: &dyn Repository, now: u64) -> Result<()> {
        self.follower.judge_roots();
        if now.abs_diff(self.consulted_at) < FRESH && !self.follower.has_news() {
            return Ok(());
        }
        let mut keys = Vec::new();
        self.follower.consult(now, |report| {
            let orders = board.answer(store, report, now)?;
            let refused: HashSet<_> = orders.refused.0.iter().collect();
            let asked = report.wants.values().flat_map(|keys| &keys.0);
            keys.extend(asked.filter(|key| !refused.contains(key)));
            Result::<_>::Ok(Some(orders))
        })?;
        self.consulted_at = now;
        keys.iter().for_each(|&key| _ = self.granted.insert(key, now));
        keys.extend(self.follower.take_newly_wanted());
        keys.iter().filter_map(|key| self.held.remove(key)).for_each(|it| self.released.append(it));
        Ok(())
    }

    fn hold(&mut self, key: Key, span: Span) {
        let held = self.held.entry(key).or_insert_with(|| {
            self.queue.push_back((self.consulted_at, key));
            Held::default()
        });
        let shares_origin = |last: &Span| {
            Arc::ptr_eq(&last.resource, &span.resource) && Arc::ptr_eq(&last.scope, &span.scope)
        };
        let mut bytes = size_of::<Span>() + span.name.len() + span_size(&span);
        if !held.spans.last().is_some_and(shares_origin) {
            bytes += origin_size(&span.resource, &span.scope);
        }
        held.spans.push(span);
        held.bytes += bytes;
        self.bytes += bytes;
        self.trim();
    }

    fn trim(&mut self) {
        while let Some(&(since, key)) = self.queue.front()
            && (self.bytes > HOLD_BYTES || self.consulted_at.abs_diff(since) > HOLD_FOR)
        {
            self.queue.pop_front();
            self.bytes -= self.held.remove(&key).map_or(0, |held| held.bytes);
        }
    }
}

impl Held {
    fn append(&mut self, mut other: Held) {
        self.spans.append(&mut other.spans);
        self.bytes += other.bytes;
    }
}
