//! An OTLP request in JSON.
#![no_main]

libfuzzer_sys::fuzz_target!(|request: &[u8]| {
    spanwire_fuzz::spans::check_otlp(request, |spans| {
        spanwire_trace::otlp::read_json(request, |span| spans.push(span))
    });
});
