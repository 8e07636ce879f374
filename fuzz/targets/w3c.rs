//! `traceparent`, `tracestate` and `baggage`, as lines whose first byte picks the header.
#![no_main]

use libfuzzer_sys::fuzz_target;
use spanwire_fuzz::within_memory;
use spanwire_trace::{Context, TestRecorder, w3c};

fuzz_target!(|lines: &[u8]| {
    // With a recorder, the caller's decision to sample always holds.
    let _spans = TestRecorder::start();
    let headers = lines.split(|&byte| byte == b'\n').filter_map(<[u8]>::split_first);
    let headers = headers.map(|(name, value)| (w3c::HEADERS[usize::from(*name) % 3], value));
    let first = within_memory(16 * lines.len() + 8192, || w3c::extract(headers.clone()));
    let written = write(&first);
    for (name, value) in &written {
        assert!(value.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{name}: {value:?}");
        match *name {
            "traceparent" => {
                let (_, sent) = headers.clone().find(|header| header.0 == *name).unwrap();
                assert_eq!(value.as_bytes()[2..53], sent.trim_ascii()[2..53]);
            }
            "tracestate" => assert!(value.len() <= 512 && value.split(',').count() <= 32),
            _ => assert!(value.len() <= 8192 && value.split(',').count() <= 64),
        }
    }

    // The next hop sees the same, and passes it on unchanged.
    let second = w3c::extract(written.iter().map(|(name, value)| (name, value)));
    assert_eq!(second.header(), first.header());
    assert!(second.baggage_items().all(|(key, value)| first.baggage(key) == Some(value)));
    assert_eq!(write(&second), written);
});

fn write(context: &Context) -> Vec<(&'static str, String)> {
    let mut headers = Vec::new();
    w3c::inject(context, |name, value| headers.push((name, value.to_owned())));
    headers
}
