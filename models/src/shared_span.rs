//! Each exit of a `tracing` span on another thread removes exactly one of its visits.

//- span.0.stale.try_update(
//+ span.0.stale.torn_update(
//= the wrong number of visits ended

//- self.0.stale.fetch_add(
//+ self.0.stale.torn_add(
//= the wrong number of visits ended

use crate::prelude::*;

#[derive(Clone, Default)]
struct SharedSpan(Arc<Inner>);

#[derive(Default)]
struct Inner {
    stale: AtomicIsize,
}

impl SharedSpan {
    //> tracing-core/src/shared.rs: fn exit_elsewhere

    fn note_exit(&self) {}

    /// Whether a frame that had entered it once is still in it.
    fn is_still_entered(self: &Arc<Self>) -> bool {
        Visits(Some(vec![(0, SharedSpan::clone(self))].into())).top().is_some()
    }
}

//> tracing-core/src/shared.rs: struct Visits

impl Visits {
    //> tracing-core/src/shared.rs: fn top
}

fn model() {
    loom::model(|| {
        let span = Arc::new(SharedSpan::default());
        span.exit_elsewhere();
        let (first, second) =
            race(&span, SharedSpan::is_still_entered, SharedSpan::is_still_entered);
        assert!(first != second, "the wrong number of visits ended");
    });
    loom::model(|| {
        let span = Arc::new(SharedSpan::default());
        race(&span, |span| span.exit_elsewhere(), |span| span.exit_elsewhere());
        let entered = [(); 3].map(|()| span.is_still_entered());
        assert!(entered == [false, false, true], "the wrong number of visits ended");
    });
}
