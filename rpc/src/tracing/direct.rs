//! Lets entries, exits and closes bypass the layer's filter.
//!
//! For each of them, `Filtered` looks the span up to ask whether its filter let it through. Ours
//! lets every span through, so that work is spared.

use std::any::TypeId;

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Interest, LevelFilter, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Filtered;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::filter::Wanted;
use super::layer::Bridge;

pub(super) struct Direct<S>(pub(super) Filtered<Bridge, Wanted, S>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Direct<S> {
    fn on_enter(&self, id: &Id, spans: Context<'_, S>) {
        self.0.inner().on_enter(id, spans);
    }

    fn on_exit(&self, id: &Id, spans: Context<'_, S>) {
        self.0.inner().on_exit(id, spans);
    }

    fn on_layer(&mut self, subscriber: &mut S) {
        self.0.on_layer(subscriber);
    }

    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        self.0.register_callsite(metadata)
    }

    fn enabled(&self, metadata: &Metadata<'_>, spans: Context<'_, S>) -> bool {
        self.0.enabled(metadata, spans)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        self.0.max_level_hint()
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, spans: Context<'_, S>) {
        self.0.on_new_span(attributes, id, spans);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, spans: Context<'_, S>) {
        self.0.on_record(id, values, spans);
    }

    fn on_follows_from(&self, id: &Id, cause: &Id, spans: Context<'_, S>) {
        self.0.on_follows_from(id, cause, spans);
    }

    fn event_enabled(&self, event: &Event<'_>, spans: Context<'_, S>) -> bool {
        self.0.event_enabled(event, spans)
    }

    fn on_event(&self, event: &Event<'_>, spans: Context<'_, S>) {
        self.0.on_event(event, spans);
    }

    /// This is how a subscriber learns that the filter is this layer's alone. Callers dereference
    /// the pointer, so it must be to a value of the type `id` that lives as long as `self`.
    #[expect(unsafe_code, reason = "the trait declares it so")]
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Self>() {
            return Some(std::ptr::from_ref(self).cast());
        }
        // SAFETY: `Filtered` makes the same promise for itself and its parts, and `self` owns it.
        unsafe { self.0.downcast_raw(id) }
    }
}
