//! A shard never hands a key over while a call that it admitted for that key is running.

//- let running = self.meter.run(hash);
//- let view = self.view.load();
//+ let view = self.view.load();
//+ let running = self.meter.run(hash);
//= a key left under a call

use std::collections::hash_map::Entry;

use crate::prelude::*;

const STRIPES: usize = 1;

//> sharder/src/server/meter.rs: struct Meter | struct Running | impl Drop

#[derive(Default)]
struct Stripe {
    running: HashMap<u64, u32>,
}

impl Meter {
    //> sharder/src/server/meter.rs: fn stripe | fn run | fn is_running
}

fn bucket(_: u64) -> usize {
    0
}

struct Slices;

impl Slices {
    fn contains_hash(&self, _: u64) -> bool {
        true
    }
}

/// Whether the key has moved away. It orders no more than an `ArcSwap` does.
#[derive(Default)]
struct View(AtomicBool);

impl View {
    fn load(&self) -> bool {
        self.0.load(Acquire)
    }
}

#[derive(Default)]
struct Inner {
    meter: Meter,
    view: View,
}

impl Inner {
    /// Whether a call is admitted. It then runs for good.
    fn admit(&self, hash: u64) -> bool {
        //> sharder/src/server/gate.rs: let running = | let view =
        std::mem::forget(running);
        !view
    }

    /// Whether the key's state may be sent on now.
    fn hand_over(&self) -> bool {
        self.view.0.store(true, Release);
        !self.meter.is_running(&Slices)
    }
}

fn model() {
    loom::model(|| {
        let outcome = race(&Arc::new(Inner::default()), |it| it.admit(7), |it| it.hand_over());
        assert!(outcome != (true, true), "a key left under a call");
    });
}
