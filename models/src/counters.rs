//! The counts and flags that limits rest on lose no change. They publish nothing else, so they need
//! no ordering.

//- self.0.fetch_add(now
//+ self.0.torn_add(now
//= the server's load is wrong

//- self.fresh.fetch_add(
//+ self.fresh.torn_add(
//= the budget lost a call

//- self.fresh.swap(
//+ self.fresh.torn_swap(
//= the budget lost a call

//- let waiting = self.waiting.fetch_add(
//+ let waiting = self.waiting.torn_add(
//= two calls took the last place

//- self.waiting.fetch_add(1, Relaxed);
//- }
//+ self.waiting.torn_add(1, Relaxed);
//+ }
//= the crowd is miscounted

//- self.shared.watching.swap(
//+ self.shared.watching.torn_swap(
//= two watches began

use crate::prelude::*;

//> rpc/src/server/load.rs: struct Total | impl Total
//> rpc/src/client/budget.rs: const | struct | impl

#[derive(Default)]
struct Crowd {
    waiting: AtomicUsize,
}

impl Crowd {
    //> rpc/src/server/crowd.rs: fn join
}

#[derive(Default)]
struct Pool {
    waiting: AtomicUsize,
}

impl Pool {
    fn wait(self: &Arc<Self>) -> usize {
        //> rpc/src/client/pool.rs: let waiting = self.waiting
        waiting
    }
}

#[derive(Default)]
struct Router {
    shared: Shared,
}

#[derive(Default)]
struct Shared {
    watching: AtomicBool,
    watches: Note<u32>,
}

impl Router {
    fn start(self: &Arc<Self>) {
        //~ tokio::runtime::Handle::try_current().is_err() => false
        //> sharder/src/router.rs: if tokio::runtime::Handle
        self.shared.watches.update(|count| *count += 1);
    }
}

fn model() {
    loom::model(|| {
        let total = Arc::new(Total::default());
        let report = |total: &Arc<Total>| total.report(&mut 0, 3);
        race(&total, report, report);
        assert!(total.left_of(10, 0) == 4, "the server's load is wrong");
    });
    loom::model(|| {
        let (budget, now) = (Arc::new(Budget::new(1.0, 0.0)), Instant::now());
        let call = move |budget: &Arc<Budget>| (budget.deposit(now), budget.withdraw(0.0, now));
        race(&budget, call, call);
        assert!(budget.withdraw(2.0, now) && !budget.withdraw(0.5, now), "the budget lost a call");
    });
    loom::model(|| {
        let (first, second) = race(&Arc::default(), Pool::wait, Pool::wait);
        assert!(first != second, "two calls took the last place");
    });
    loom::model(|| {
        let crowd = Arc::new(Crowd::default());
        race(&crowd, |crowd| crowd.join(), |crowd| crowd.join());
        assert!(crowd.waiting.load(Relaxed) == 2, "the crowd is miscounted");
    });
    loom::model(|| {
        let router = Arc::new(Router::default());
        race(&router, Router::start, Router::start);
        assert!(router.shared.watches.get() == 1, "two watches began");
    });
}
