//! Which spans and events the layer is shown.

use tracing_core::{Interest, LevelFilter, Metadata};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Filter};

#[derive(Clone)]
pub(super) struct Wanted(pub(super) Targets);

impl Wanted {
    pub(super) fn includes(&self, metadata: &Metadata<'_>) -> bool {
        self.0.would_enable(metadata.target(), metadata.level())
    }
}

impl<S> Filter<S> for Wanted {
    fn callsite_enabled(&self, metadata: &'static Metadata<'static>) -> Interest {
        if self.includes(metadata) { Interest::always() } else { Interest::never() }
    }

    /// A span that exists only for another layer is shown too, though it is not recorded:
    /// `in_current_span` may pick it, and a trace must not break when the log level is raised.
    fn enabled(&self, metadata: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        metadata.is_span() || self.includes(metadata)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Filter::<S>::max_level_hint(&self.0)
    }
}
