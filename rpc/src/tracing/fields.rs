//! Turns a span's fields into attributes, and an event's into a line of text.

use std::cell::RefCell;
use std::fmt::{self, Debug, Write};

use spanwire_trace::transport::SharedSpan;
use spanwire_trace::{AttributeValue, SpanKind};
use tracing_core::field::{Field, Visit};
use tracing_core::{Event, Level};

/// The most bytes of a field's value or of an event.
const MAX_TEXT: usize = 1024;
const CUT: char = '…';

/// Says which of the fields that may hold a payload are recorded all the same.
pub(super) type Allowed = Box<dyn Fn(&str) -> bool + Send + Sync>;

thread_local! {
    static TEXT: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Text that stops growing at its limit.
struct Text<'a> {
    text: &'a mut String,
    is_full: bool,
}

impl Text<'_> {
    /// Lends out the thread's buffer. It does nothing inside another call of itself, so a `Debug`
    /// that logs, or is instrumented, cannot recurse.
    fn with(write: impl FnOnce(Text<'_>)) {
        let _ = TEXT.try_with(|text| {
            if let Ok(mut text) = text.try_borrow_mut() {
                text.clear();
                write(Text { text: &mut text, is_full: false });
            }
        });
    }
}

impl Write for Text<'_> {
    /// Never fails, since some `Debug` code unwraps what it writes.
    fn write_str(&mut self, more: &str) -> fmt::Result {
        if !self.is_full {
            self.text.push_str(&more[..more.floor_char_boundary(MAX_TEXT + CUT.len_utf8() + 1)]);
            if self.text.len() > MAX_TEXT {
                self.text.truncate(self.text.floor_char_boundary(MAX_TEXT - CUT.len_utf8()));
                self.text.push(CUT);
                self.is_full = true;
            }
        }
        Ok(())
    }
}

/// Writes the fields that it is shown to a span.
pub(super) struct SpanFields<'a> {
    pub(super) span: &'a SharedSpan,
    pub(super) allowed: &'a Allowed,
}

impl SpanFields<'_> {
    /// `#[instrument]` makes a field of every argument. A name with a dot was someone's choice.
    fn keeps(&self, field: &Field) -> bool {
        field.name().contains('.') || (self.allowed)(field.name())
    }

    fn set(&self, field: &Field, value: impl AttributeValue) {
        if self.keeps(field) {
            self.span.edit(|span| span.set(field.name(), value));
        }
    }

    /// The `otel.` names mean what they do to tracing-opentelemetry.
    fn set_text(&self, name: &str, text: &str) {
        use SpanKind::{Client, Consumer, Internal, Producer, Server};
        match name {
            "otel.name" => self.span.rename(text),
            "otel.kind" => [Client, Consumer, Internal, Producer, Server]
                .into_iter()
                .filter(|kind| kind.as_str().eq_ignore_ascii_case(text))
                .for_each(|kind| self.span.set_kind(kind)),
            "otel.status_code" => self.span.edit(|span| {
                if text.eq_ignore_ascii_case("error") && !span.has_failed() {
                    span.fail("");
                }
            }),
            "otel.status_description" => self.span.edit(|span| span.fail(text)),
            _ => self.span.edit(|span| span.set(name, text)),
        }
    }
}

impl Visit for SpanFields<'_> {
    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field, value);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        if self.keeps(field) {
            Text::with(|mut text| {
                let _ = write!(text, "{value:?}");
                self.set_text(field.name(), text.text);
            });
        }
    }
}

/// Gives `record` the event as a line, such as `WARN retrying attempt=2`, and the same without its
/// level, unless nothing of it may be recorded.
pub(super) fn describe(event: &Event<'_>, allowed: &Allowed, record: impl FnOnce(&str, &str)) {
    Text::with(|mut text| {
        let level = *event.metadata().level();
        if level != Level::INFO {
            let _ = write!(text, "{level} ");
        }
        let start = text.text.len();
        let mut line = EventFields { text, start, allowed };
        event.record(&mut line);
        let line = &*line.text.text;
        if line.len() > start {
            record(line, &line[start..]);
        }
    });
}

struct EventFields<'a> {
    text: Text<'a>,
    /// Where the first field goes.
    start: usize,
    allowed: &'a Allowed,
}

impl Visit for EventFields<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let name = field.name();
        // `#[instrument(ret)]` adds the one, and the `log` crate's bridge the others.
        let is_added = name == "return" || name.starts_with("log.");
        if self.text.is_full || (is_added && !(self.allowed)(name)) {
            return;
        }
        let is_first = self.text.text.len() == self.start;
        let _ = match name {
            "message" | "error" if is_first => write!(self.text, "{value:?}"),
            _ => write!(self.text, "{}{name}={value:?}", if is_first { "" } else { " " }),
        };
    }
}
