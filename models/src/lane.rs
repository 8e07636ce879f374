//! A call that is queued just as its lane's runner leaves still gets a runner.

//- queue.runners -= 1;
//- self.hire(queue);
//+ let stay = !queue.jobs.is_empty();
//+ drop(queue);
//+ let mut queue = lock(&self.queue);
//+ queue.runners -= 1;
//+ if stay { self.hire(queue); }
//= a call has no runner

//- queue.runners += missing;
//- drop(queue);
//+ drop(queue);
//+ lock(&self.queue).runners += missing;
//= too many runners

use crate::prelude::*;

const SLICE_NANOS: u64 = 100;

//> rpc/src/server/lane.rs: struct Queue

struct Job {
    cost: u64,
}

struct Lane {
    queue: Mutex<Queue>,
    conn: Option<()>,
    workers: usize,
    /// The runners that were started and have not left.
    runners: Note<usize>,
}

impl Lane {
    //> rpc/src/server/lane.rs: fn push | fn hire | fn leave | fn pop

    fn new() -> Arc<Lane> {
        Arc::new(Lane {
            queue: Mutex::default(),
            conn: Some(()),
            workers: 1,
            runners: <_>::default(),
        })
    }

    fn spawn(&self, _: ()) {
        self.runners.update(|count| *count += 1);
    }

    fn run_quick(self: Arc<Self>) {}

    fn run_slow(self: Arc<Self>) {}
}

fn push(lane: &Arc<Lane>) {
    lane.push(&mut vec![Job { cost: 1 }]);
}

fn model() {
    loom::model(|| {
        let lane = Lane::new();
        race(&lane, push, push);
        assert!(lane.runners.get() == 1, "too many runners");
    });
    loom::model(|| {
        let lane = Lane::new();
        push(&lane);
        race(&lane, push, |lane| {
            while lane.pop().is_some() {}
            lane.runners.update(|count| *count -= 1);
            lane.leave();
        });
        assert!(lane.pop().is_none() || lane.runners.get() == 1, "a call has no runner");
    });
}
