//! What is written under a row: errors, warnings and annotations.

use std::collections::HashSet;

use anstyle::Style;
use spanwire_collector::analysis::Call;
use spanwire_collector::analysis::text::pairs;
use spanwire_trace::{Span, SpanStatus, Value, keys};

use super::Options;
use super::rows::Fold;
use super::theme::{ERROR, FAINT, PLAIN, WARNING};
use crate::text::{count, duration};

/// A row shows this many timestamped annotations and links, unless unfolded.
const MAX_ANNOTATIONS: usize = 8;

/// What the framework records on every call. The row itself shows what matters of it.
const ROUTINE_KEYS: [&str; 20] = [
    keys::RPC_SYSTEM,
    keys::RPC_METHOD,
    keys::RPC_STATUS,
    keys::REQUEST_SIZE,
    keys::RESPONSE_SIZE,
    keys::WAIT,
    keys::ATTEMPT,
    keys::HEDGE,
    keys::SERVER_ADDRESS,
    keys::PEER_ADDRESS,
    keys::PEER_PORT,
    keys::PEER_SERVICE,
    keys::PEER_IDENTITY,
    keys::ENCRYPTED,
    "http.request.method",
    "http.route",
    "http.request.body.size",
    "http.response.body.size",
    "network.protocol.version",
    "url.scheme",
];

pub(super) struct Note {
    pub(super) bullet: char,
    pub(super) style: Style,
    pub(super) text: String,
    /// The moment to mark on the clock.
    pub(super) time: Option<u64>,
}

impl Note {
    fn new(bullet: char, style: Style, text: String) -> Self {
        Note { bullet, style, text, time: None }
    }
}

/// Times are given from `origin`, the trace's start.
pub(super) fn of_call(call: Call, origin: u64, shifts: &[i64], options: &Options) -> Vec<Note> {
    let mut notes = outcomes(call);
    notes.extend(call.warnings().map(|warning| Note::new('!', WARNING, warning.to_string())));
    notes.extend(call.shifts(shifts).map(|(span, shift)| {
        let (by, way) =
            (duration(shift.unsigned_abs()), if shift > 0 { "later" } else { "earlier" });
        let clock = span.resource.host().unwrap_or(span.service());
        Note::new('!', WARNING, format!("shown {by} {way}: the clock of {clock} is off"))
    }));
    for span in call.spans() {
        let text = if options.verbose {
            let all = pairs(span.attributes.iter().chain(&span.resource.attributes), " ");
            format!("{} span {} {all}", span.kind.as_str(), span.span_id)
        } else {
            pairs(span.attributes.iter().filter(|(key, _)| !ROUTINE_KEYS.contains(&&**key)), " ")
        };
        notes.extend((!text.is_empty()).then(|| Note::new('·', FAINT, text)));
    }

    let mut annotations = annotations(call, origin);
    if !options.all && annotations.len() > MAX_ANNOTATIONS + 1 {
        let hidden = annotations.drain(MAX_ANNOTATIONS..).count();
        annotations.push(Note::new('·', FAINT, format!("{hidden} more; --all shows them")));
    }
    notes.extend(annotations);

    let cuts = call.spans().flat_map(|s| [s.dropped_attributes, s.dropped_events, s.dropped_links]);
    let cut = cuts.fold(0, u32::saturating_add) as usize;
    if cut > 0 {
        let text = format!("{} cut or dropped when recorded", count(cut, "annotation"));
        notes.push(Note::new('!', WARNING, text));
    }
    notes
}

pub(super) fn of_fold(fold: &Fold) -> Vec<Note> {
    let took = |rank: usize| duration(fold.calls[rank].span().duration);
    let all = fold.calls.len();
    let spread =
        format!("{} to {}, median {}; --all shows them", took(all - 1), took(0), took(all / 2));
    let failures = (fold.failures > 0).then(|| format!("failures in {} of them", fold.failures));
    let failures = failures.map(|text| Note::new('✗', ERROR, text));
    failures.into_iter().chain([Note::new('·', FAINT, spread)]).collect()
}

/// How each end finished, if not well. The server's is left out where it tells nothing more.
fn outcomes(call: Call) -> Vec<Note> {
    let mut notes: Vec<Note> = Vec::new();
    for span in call.spans() {
        let Some(mut text) = outcome(span) else { continue };
        match notes.first() {
            Some(client) if client.text.starts_with(&text) => continue,
            Some(_) => text.insert_str(0, "on the server, "),
            None => {}
        }
        notes.push(Note::new('✗', if span.failed() { ERROR } else { WARNING }, text));
    }
    notes
}

fn outcome(span: &Span) -> Option<String> {
    let code =
        span.attribute(keys::RPC_STATUS).and_then(Value::as_str).filter(|&code| code != "OK");
    match (code, &span.status) {
        (Some(code), SpanStatus::Error(why)) if !why.is_empty() => Some(format!("{code}: {why}")),
        (Some(code), _) => Some(code.into()),
        (None, SpanStatus::Error(why)) => Some(if why.is_empty() { "failed" } else { why }.into()),
        (None, _) => None,
    }
}

fn annotations(call: Call, origin: u64) -> Vec<Note> {
    let mut events: Vec<_> = call.spans().flat_map(|span| &span.events).collect();
    events.sort_by_key(|event| event.time);
    let events = events.into_iter().map(|event| {
        let at = duration(event.time.saturating_sub(origin));
        let text = format!("{at}: {} {}", event.name, pairs(&event.attributes, " "));
        Note { time: Some(event.time), ..Note::new('◆', PLAIN, text) }
    });
    let mut seen = HashSet::new();
    let links = call
        .spans()
        .flat_map(|span| &span.links)
        .filter(|link| seen.insert((link.trace_id, link.span_id)));
    let links = links.map(|link| {
        let target = if link.trace_id == call.span().trace_id {
            format!("span {}", link.span_id)
        } else {
            format!("trace {}", link.trace_id)
        };
        Note::new('→', FAINT, format!("linked to {target} {}", pairs(&link.attributes, " ")))
    });
    events.chain(links).collect()
}
