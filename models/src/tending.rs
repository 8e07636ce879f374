//! Spans that reach a collector's gate just as its task ends get one task to tend them.

//- it.is_tending.store(false, SeqCst);
//- Ok(it.gate.is_busy() &&
//+ let busy = it.gate.is_busy();
//+ it.is_tending.store(false, SeqCst);
//+ Ok(busy &&
//= the gate has the wrong number of tasks

//- collector.is_tending.swap(
//+ collector.is_tending.torn_swap(
//= the gate has the wrong number of tasks

use crate::prelude::*;

#[derive(Default)]
struct Collector {
    is_tending: Flag,
    gate: Gate,
    tasks: Note<u32>,
}

/// Loom does not order a plain store with another thread's swap, as every processor does.
#[derive(Default)]
struct Flag(AtomicBool);

impl Flag {
    fn store(&self, value: bool, order: Ordering) {
        self.swap(value, order);
    }
}

impl std::ops::Deref for Flag {
    type Target = AtomicBool;

    fn deref(&self) -> &AtomicBool {
        &self.0
    }
}

#[derive(Default)]
struct Gate(Mutex<bool>);

impl Gate {
    fn is_busy(&self) -> bool {
        *lock(&self.0)
    }
}

//~ tokio::spawn(tend(Arc::downgrade(collector))) => collector.tasks.update(|tasks| *tasks += 1)
//> collector/src/server/sampling.rs: fn tend_gate

fn goes_on(it: &Arc<Collector>) -> Result<bool, ()> {
    //> collector/src/server/sampling.rs: it.is_tending.store | Ok(it.gate.is_busy()
}

fn model() {
    loom::model(|| {
        let collector = Arc::new(Collector::default());
        collector.is_tending.store(true, SeqCst);
        let hold_spans = |collector: &Arc<Collector>| {
            *lock(&collector.gate.0) = true;
            tend_gate(collector);
        };
        let ((), goes_on) = race(&collector, hold_spans, goes_on);
        let tasks = collector.tasks.get() + u32::from(goes_on == Ok(true));
        assert!(tasks == 1, "the gate has the wrong number of tasks");
    });
}
