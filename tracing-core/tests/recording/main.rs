//! Recording as its users meet it: in tests, and in real processes that write real logs.

mod annotations;
mod calls;
mod context;
#[cfg(unix)]
mod folder;
mod process;
mod program;
mod w3c;

use spanwire_trace::transport::{CallEnd, Header, SharedAttributes, Ticks};
use spanwire_trace::{ActiveSpan, Context, Span, SpanId, SpanKind, TraceId};

const METHOD: &str = "shop.Bank/Pay";

fn header(flags: u8, weight: f32) -> Header {
    let trace_id = TraceId::new(0xfedc_ba98_7654_3210_0123_4567_89ab_cdef).unwrap();
    Header { trace_id, span_id: SpanId::new(7).unwrap(), flags, weight }
}

fn start_call(parent: &Context, kind: SpanKind) -> ActiveSpan {
    ActiveSpan::call(parent, kind, METHOD, Ticks::now())
}

fn serve(header: Option<Header>) -> ActiveSpan {
    start_call(&Context::none().remote(header, METHOD), SpanKind::Server)
}

fn success(peer: &SharedAttributes) -> CallEnd<'_> {
    CallEnd {
        at: Ticks::now(),
        code: 0,
        error: None,
        request_bytes: 64,
        response_bytes: 300,
        wait_ns: 5000,
        slow: false,
        peer,
    }
}

fn names(spans: &[Span]) -> Vec<&str> {
    spans.iter().map(|span| &*span.name).collect()
}

fn events(span: &Span) -> Vec<&str> {
    span.events.iter().map(|event| &*event.name).collect()
}
