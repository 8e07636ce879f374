//! An OTLP request in protobuf.
#![no_main]

libfuzzer_sys::fuzz_target!(|request: &[u8]| {
    spanwire_fuzz::spans::check_otlp(request, |spans| {
        spanwire_trace::otlp::read_protobuf(request, |span| spans.push(span))
    });
});
