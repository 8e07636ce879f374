//! A metric of the program's own, beside spanwire's: how many tasks its runtime has.

use std::sync::Arc;

use spanwire::metrics::{self, Samples, Source};
use tokio::runtime::Handle;

struct Tasks(Handle);

impl Source for Tasks {
    fn collect(&self, samples: &mut Samples) {
        let tasks = self.0.metrics().num_alive_tasks();
        samples.add("demo_tasks", "Tasks of the async runtime.", &[], tasks as f64);
    }
}

/// The metric is there until the result is dropped.
pub(crate) fn show_in_metrics() -> Arc<impl Source> {
    let source = Arc::new(Tasks(Handle::current()));
    metrics::register(&source);
    source
}
