//! Mirrors the life of each `tracing` span in a span of our own.

use std::cell::Cell;

use spanwire_trace::transport::SharedSpan;
use spanwire_trace::{self as trace, Context};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context as Spans;
use tracing_subscriber::registry::LookupSpan;

use super::fields::{self, Allowed, SpanFields};
use super::filter::Wanted;

thread_local! {
    /// The span that this thread made last, with its key. Most are entered at once, and this saves
    /// finding them in the registry.
    static NEWEST: Cell<Option<(Key, Mirror)>> = const { Cell::new(None) };
}

/// A layer's address and a span's ID, which is unique only within one subscriber.
type Key = (usize, u64);

pub(super) struct Bridge {
    pub(super) wanted: Wanted,
    pub(super) allowed: Allowed,
}

/// What stands for a `tracing` span.
#[derive(Clone)]
struct Mirror {
    span: SharedSpan,
    /// If not, the `tracing` span is left out, and `span` is the one that it was made under.
    is_own: bool,
}

/// What the registry keeps for us with a span, and drops when that closes.
struct Kept(Mirror);

impl Drop for Kept {
    fn drop(&mut self) {
        if self.0.is_own {
            self.0.span.end();
        }
    }
}

/// A clone, so that the registry's lock is not held while the application's `Debug` code runs.
fn mirror<S>(id: &Id, spans: &Spans<'_, S>) -> Option<Mirror>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    spans.span(id)?.extensions().get().map(|Kept(mirror)| mirror.clone())
}

impl Bridge {
    fn key(&self, id: &Id) -> Key {
        (std::ptr::from_ref(self).addr(), id.into_u64())
    }

    fn start(&self, attributes: &Attributes<'_>, parent: Option<SharedSpan>) -> Option<Mirror> {
        let metadata = attributes.metadata();
        let context = self.wanted.includes(metadata).then(|| match &parent {
            Some(parent) => parent.context().clone(),
            None if attributes.is_root() => Context::none(),
            None => Context::current(),
        });
        // Detail starts no trace. Otherwise an exporter's own libraries could feed it without end.
        let is_detail = *metadata.level() > Level::INFO;
        let Some(context) = context.filter(|it| !is_detail || it.trace_id().is_some()) else {
            let above = parent.or_else(|| SharedSpan::current().filter(|_| !attributes.is_root()));
            return above.map(|span| Mirror { span, is_own: false });
        };
        let span = SharedSpan::start(context, metadata.name());
        if span.is_recording() {
            if attributes.is_root() {
                let current = Context::current();
                span.edit(|span| span.link(&current));
            }
            attributes.record(&mut SpanFields { span: &span, allowed: &self.allowed });
        }
        Some(Mirror { span, is_own: true })
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Bridge {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, spans: Spans<'_, S>) {
        let parent = attributes.parent().and_then(|parent| mirror(parent, &spans));
        let mirror = self.start(attributes, parent.map(|parent| parent.span));
        let _ = NEWEST.try_with(|newest| newest.set(mirror.clone().map(|it| (self.key(id), it))));
        if let Some(mirror) = mirror
            && let Some(span) = spans.span(id)
        {
            span.extensions_mut().replace(Kept(mirror));
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, spans: Spans<'_, S>) {
        if let Some(Mirror { span, is_own: true }) = mirror(id, &spans)
            && span.is_recording()
        {
            values.record(&mut SpanFields { span: &span, allowed: &self.allowed });
        }
    }

    fn on_follows_from(&self, id: &Id, cause: &Id, spans: Spans<'_, S>) {
        if let Some(Mirror { span, is_own: true }) = mirror(id, &spans)
            && let Some(cause) = mirror(cause, &spans)
        {
            span.edit(|span| span.link(cause.span.context()));
        }
    }

    fn on_event(&self, event: &Event<'_>, spans: Spans<'_, S>) {
        let parent = event.parent().and_then(|parent| mirror(parent, &spans)).map(|it| it.span);
        if event.is_root()
            || !parent.as_ref().map_or_else(trace::is_recording, |it| it.is_recording())
        {
            return;
        }
        fields::describe(event, &self.allowed, |line, message| {
            match &parent {
                Some(parent) => parent.edit(|span| span.annotate(line)),
                None => trace::annotate(line),
            }
            // A call's own span is left to fail by its outcome, which is what error rates count.
            if *event.metadata().level() == Level::ERROR
                && let Some(span) = parent.or_else(SharedSpan::current)
            {
                span.edit(|span| span.fail(message));
            }
        });
    }

    fn on_enter(&self, id: &Id, spans: Spans<'_, S>) {
        let newest = NEWEST.try_with(Cell::take).ok().flatten();
        let newest = newest.filter(|(key, _)| *key == self.key(id)).map(|(_, mirror)| mirror);
        if let Some(Mirror { span, is_own }) = newest.or_else(|| mirror(id, &spans))
            && (is_own || trace::trace_id().is_none())
        {
            span.enter(id.into_u64());
        }
    }

    fn on_exit(&self, id: &Id, spans: Spans<'_, S>) {
        if !SharedSpan::exit(id.into_u64())
            && let Some(Mirror { span, is_own: true }) = mirror(id, &spans)
        {
            span.exit_elsewhere();
        }
    }
}
