//! Orders at a steady rate, whether or not they are answered, and whether each of them ends.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use spanwire::codegen::{self, Kind, Method};
use spanwire::{Channel, Status};
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use crate::Check;
use crate::system::System;

static PLACE_ORDER: Method = Method::new("shop.Checkout/PlaceOrder", Kind::Unary, false);

const PAUSE: Duration = Duration::from_millis(50);
const DEADLINE: Duration = Duration::from_secs(4);
/// A call that is this late has hung. The margin is for a busy machine.
const HUNG: Duration = Duration::from_secs(6);
/// Longer than a client needs to give up a dead connection and to forgive a server.
const RECOVERY: Duration = Duration::from_secs(60);
const SUCCESSES_IN_A_ROW: u64 = 100;
const HUNG_CALLS: &str = "hung";

pub(crate) struct Load {
    frontend: Channel,
    /// Calls to count with the orders.
    pub(crate) extra: RefCell<Vec<LocalBoxFuture<'static, Result<(), Status>>>>,
    outcomes: RefCell<BTreeMap<String, u64>>,
    streak: Cell<u64>,
}

impl Load {
    pub(crate) fn new(system: &System) -> anyhow::Result<Load> {
        let frontend = Channel::builder(&system.addresses("frontend")).untraced().connect()?;
        Ok(Load { frontend, extra: <_>::default(), outcomes: <_>::default(), streak: 0.into() })
    }

    /// Places orders until `work` is done, and then waits for them.
    pub(crate) async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let (mut work, mut ticks, mut customer) = (pin!(work), interval(PAUSE), 0u64);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut calls =
            FuturesUnordered::from_iter(self.extra.take().into_iter().map(|call| self.count(call)));
        let result = loop {
            tokio::select! {
                result = &mut work => break result,
                Some(()) = calls.next() => {}
                _ = ticks.tick() => {
                    // A `u64` is encoded as a `Customer` is.
                    customer += 1;
                    let order = codegen::unary(&self.frontend, &PLACE_ORDER, customer);
                    calls.push(self.count(Box::pin(order.timeout(DEADLINE))));
                }
            }
        };
        calls.count().await;
        result
    }

    async fn count(&self, call: LocalBoxFuture<'static, Result<(), Status>>) {
        let outcome = timeout(HUNG, call).await;
        self.streak.set(if matches!(outcome, Ok(Ok(()))) { self.streak.get() + 1 } else { 0 });
        let name = match outcome {
            Ok(Ok(())) => "Ok".into(),
            Ok(Err(status)) => format!("{:?}", status.code()),
            Err(_) => HUNG_CALLS.into(),
        };
        *self.outcomes.borrow_mut().entry(name).or_default() += 1;
    }

    pub(crate) async fn recovers(&self) -> Check {
        self.streak.set(0);
        let (start, mut ticks) = (Instant::now(), interval(PAUSE));
        let streak = timeout(RECOVERY, async {
            while self.streak.get() < SUCCESSES_IN_A_ROW {
                ticks.tick().await;
            }
            start.elapsed()
        });
        let took = self.during(streak).await;
        let when = took.as_ref().map_or("never".into(), |took| format!("after {took:.0?}"));
        let seen = format!("{SUCCESSES_IN_A_ROW} orders in a row succeeded {when}");
        Check::new("the shop recovers", took.is_ok(), seen)
    }

    pub(crate) fn every_call_ended(&self) -> Check {
        let outcomes = self.outcomes.borrow();
        Check::new("every order ends", !outcomes.contains_key(HUNG_CALLS), format!("{outcomes:?}"))
    }
}
