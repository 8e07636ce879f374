//! The sampler's allowances hold across threads, and two names never claim one slot.

//- self.exceptions.try_update(
//+ self.exceptions.torn_update(
//= too many exceptions

//- slot.name.compare_exchange(0, hash, Relaxed, Relaxed).is_ok()
//+ slot.name.torn_swap(hash, Relaxed) < u64::MAX
//= two names share a slot

//- slot.sampled.fetch_add(
//+ slot.sampled.torn_add(
//= a sample was not counted

//- self.spent.fetch_add(
//+ self.spent.torn_add(
//= the budget was overrun

use crate::prelude::*;

const EXCEPTIONS_PER_SECOND: u64 = 1;
const NAMES: usize = 2;
const PROBES: usize = 2;

struct Sampler {
    exceptions: AtomicU64,
    ticks_per_second: u64,
}

impl Sampler {
    //> tracing-core/src/sampling/mod.rs: fn make_exception
}

#[derive(Default)]
//> tracing-core/src/sampling/adaptive.rs: struct Slot | impl Slot
#[derive(Default)]
struct Adaptive {
    slots: [Slot; NAMES + 1],
    budget: u64,
    window_ticks: u64,
    window_start: AtomicU64,
    spent: AtomicU64,
    ended: Note<bool>,
}

impl Adaptive {
    //~ FixedState::default().hash_one(name) => (2 * name.len() as u64)
    //> tracing-core/src/sampling/adaptive.rs: fn sample | fn elapsed | fn slot

    fn end_window(&self, _: Ticks) {
        self.ended.update(|ended| *ended = true);
    }
}

fn wins(_: u64, _: f32) -> bool {
    true
}

fn model() {
    loom::model(|| {
        let sampler = Arc::new(Sampler { exceptions: 0.into(), ticks_per_second: 1 });
        let ask = |sampler: &Arc<Sampler>| sampler.make_exception(Ticks(9));
        let (first, second) = race(&sampler, ask, ask);
        assert!(first != second, "too many exceptions");
    });
    loom::model(|| {
        let claim = |name| move |it: &Arc<Adaptive>| std::ptr::from_ref(it.slot(name)).addr();
        let (first, second) = race(&Arc::default(), claim("a"), claim("bb"));
        assert!(first != second, "two names share a slot");
    });
    loom::model(|| {
        let sampler = Arc::new(Adaptive { budget: 2, window_ticks: 9, ..Adaptive::default() });
        let (slot, sample) = (sampler.slot("a"), |it: &Arc<Adaptive>| it.sample("a", 0, Ticks(0)));
        race(&sampler, sample, sample);
        assert!(slot.sampled.load(Relaxed) == 2, "a sample was not counted");
        assert!(sampler.ended.get(), "the budget was overrun");
    });
}
