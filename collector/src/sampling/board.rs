//! One collector's view of the fleet's sampling. All that lasts is in the repository.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use super::budget::Budget;
use super::feed::Feed;
use super::plan::{Entry, LATE, Plan};
use super::protocol::{Orders, PAGE_STEPS, Report};
use super::setting::{Amount, Setting};
use super::{Change, Keep, MAX_RESCUE, SECOND, Tally};
use crate::repository::Result;
use crate::{Repository, StoreError, api};

const RECENT: u64 = 300 * SECOND;

/// The setting, and what it has done lately.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// The size of the sample.
    pub keep: Keep,
    /// How many traces a second may be stored outside it.
    pub rescue: u32,
    /// From when that size applies, in RFC 3339, unless it was never set. It may be yet to come.
    pub from: Option<String>,
    /// The share of recorded traces that is in the sample now.
    pub ratio: f64,
    /// The whole fleet's counts for the last five minutes.
    pub recent: Tally,
}

/// The locks are separate, so that writes of spans wait only for a read of the plan.
#[derive(Debug, Default)]
pub(crate) struct Board {
    plan: Mutex<Plan>,
    feed: Mutex<Feed>,
    budget: Mutex<Budget>,
}

impl Board {
    /// As in [`Orders`]. While it is 0, everything has always been kept.
    pub(crate) fn edition<R: Repository + ?Sized>(&self, store: &R, now: u64) -> Result<u64> {
        Ok(self.plan(store, now)?.edition())
    }

    pub(crate) fn answer<R: Repository + ?Sized>(
        &self,
        store: &R,
        report: &Report,
        now: u64,
    ) -> Result<Orders> {
        self.keep_budget(store, report, now)?;
        let mut orders = Orders { place: report.place, ..Orders::default() };
        {
            let plan = self.plan(store, now)?;
            let steps = plan.schedule.steps_from(report.place.steps);
            let (page, rest) = steps.split_at(steps.len().min(PAGE_STEPS));
            (orders.edition, orders.steps) = (plan.edition(), page.to_vec());
            orders.place.steps = rest.first().map_or(now.saturating_sub(LATE), |next| next.from);
            orders.more = !rest.is_empty();
            (orders.rescue, orders.has_budget) =
                (plan.setting.rescue, plan.setting.budget().is_some());
        }
        if orders.edition == 0 {
            return Ok(orders);
        }
        let (mut feed, rate) = (lock(&self.feed), orders.rescue);
        feed.refresh(store, rate, now)?;
        for (&reason, keys) in &report.wants {
            let refused = keys.0.iter().filter(|&&key| !feed.admit(reason, key, rate, now));
            orders.refused.0.extend(refused);
        }
        feed.post(store, (rate, false), now)?;
        // After all that can fail, since a follower that gets no answer reports its counts again.
        feed.count(&report.tally);
        let (wanted, more) = feed.follow(&mut orders.place);
        Ok(Orders { wanted, more: orders.more || more, ..orders })
    }

    pub(crate) fn change(
        &self,
        store: &dyn Repository,
        change: Change,
        now: u64,
    ) -> Result<Status> {
        if change.rescue.is_some_and(|rescue| rescue > MAX_RESCUE) {
            let message = format!("at most {MAX_RESCUE} traces a second can be rescued");
            return Err(StoreError::Invalid(message));
        }
        let mut plan = lock(&self.plan);
        // What is not given must be the latest, which another collector may just have set.
        plan.expire();
        plan.refresh(store, now)?;
        let Setting { keep, rescue } = plan.setting;
        let setting =
            Setting { keep: change.keep.unwrap_or(keep), rescue: change.rescue.unwrap_or(rescue) };
        if setting != plan.setting {
            let ratio = match setting.keep.0 {
                Amount::Ratio(ratio) => Some(ratio),
                Amount::Budget(_) => None,
            };
            plan.post(store, Entry::Set { setting, ratio }, now)?;
        }
        drop(plan);
        self.status(store, now)
    }

    pub(crate) fn status(&self, store: &dyn Repository, now: u64) -> Result<Status> {
        let plan = self.plan(store, now)?;
        let (Setting { keep, rescue }, ratio) = (plan.setting, plan.schedule.ratio_at(now));
        let from = plan.since.map(api::format_time);
        drop(plan);
        let mut feed = lock(&self.feed);
        if from.is_some() {
            feed.refresh(store, rescue, now)?;
            feed.post(store, (rescue, true), now)?;
        }
        let recent = feed.tally_since(now.saturating_sub(RECENT));
        Ok(Status { keep, rescue, from, ratio, recent })
    }

    /// The whole fleet's counts, from this board's first use until its last.
    pub(crate) fn total(&self) -> Tally {
        lock(&self.feed).total.clone()
    }

    fn keep_budget<R: Repository + ?Sized>(
        &self,
        store: &R,
        report: &Report,
        now: u64,
    ) -> Result<()> {
        let plan = self.plan(store, now)?;
        let Some(target) = plan.setting.budget().zip(plan.since) else { return Ok(()) };
        let (is_settled, ratio) = (plan.settles() <= now, plan.schedule.ratio_at(now));
        drop(plan);
        let mut budget = lock(&self.budget);
        budget.hear(store, &report.traffic, now)?;
        if is_settled && let Some(ratio) = budget.adjust(store, target, ratio, now)? {
            lock(&self.plan).post(store, Entry::Adjust { since: target.1, ratio }, now)?;
        }
        Ok(())
    }

    fn plan<R: Repository + ?Sized>(&self, store: &R, now: u64) -> Result<MutexGuard<'_, Plan>> {
        let mut plan = lock(&self.plan);
        plan.refresh(store, now).map(|()| plan)
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
