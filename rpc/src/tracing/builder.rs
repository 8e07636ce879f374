//! The layer's settings.

use std::fmt;

use tracing_core::{Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::registry::LookupSpan;

use super::direct::Direct;
use super::fields::Allowed;
use super::filter::Wanted;
use super::layer::Bridge;

/// A layer that records spans and events of level `INFO` and above, with the default settings.
///
/// It filters for itself alone: other layers see what they saw without it.
pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> + Send + Sync {
    Builder::new().build()
}

/// Makes a [`layer`] with other settings.
pub struct Builder {
    targets: Targets,
    allowed: Allowed,
}

impl Builder {
    /// The default settings.
    pub fn new() -> Self {
        Builder { targets: Targets::new().with_default(Level::INFO), allowed: Box::new(|_| false) }
    }

    /// Chooses the spans and events to record, in place of all from `INFO` up.
    #[must_use]
    pub fn targets(mut self, targets: Targets) -> Self {
        self.targets = targets;
        self
    }

    /// Also records the fields whose names pass this test.
    ///
    /// Without it, a span keeps only the fields with a dot in their name, which no function's
    /// argument has, and `#[instrument(ret)]` does not record the field `return`.
    #[must_use]
    pub fn record_fields(mut self, name: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.allowed = Box::new(name);
        self
    }

    /// The layer.
    pub fn build<S: Subscriber + for<'a> LookupSpan<'a>>(self) -> impl Layer<S> + Send + Sync {
        let wanted = Wanted(self.targets);
        Direct(Bridge { wanted: wanted.clone(), allowed: self.allowed }.with_filter(wanted))
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("targets", &self.targets).finish_non_exhaustive()
    }
}
