//! A server against a scripted client: the wire as specified, and every way to get it wrong.

use spanwire::prost::Message;

use crate::support::raw::*;
use crate::support::*;

const TRACE: u128 = 0xfedc_ba98_7654_3210_0123_4567_89ab_cdef;

fn traced(flags: u8) -> Open {
    Open { trace: TRACE, span: 7, flags, weight: 16.0, ..Open::of("One") }
}

#[test]
fn the_specification_holds_the_messages_that_the_scripts_use() {
    let proto = include_str!("../../proto/wire.proto");
    let messages = &proto[proto.find("message").unwrap()..];
    assert!(include_str!("../../../../docs/wire.md").contains(messages));
}

#[tokio::test]
async fn the_specifications_example_gets_the_answer_that_it_shows() {
    let bytes = |who| {
        let lines = include_str!("../../../../docs/wire.md").lines();
        let hex = lines.filter_map(|line| line.strip_prefix(who)?.split('#').next());
        Vec::from_iter(
            hex.flat_map(str::split_whitespace).map(|b| u8::from_str_radix(b, 16).unwrap()),
        )
    };
    let (_test, served) = (begin(), serve(lab()).await);
    let mut raw = Raw::silent(&served.address).await;
    raw.send(bytes("> ")).await;
    raw.hello().await;
    let Frame { stream, kind, flags, body } = raw.frame().await;
    assert_eq!(frame(stream, kind, flags, &body), bytes("< "));
}

#[tokio::test]
async fn the_preface_states_the_default_limits() {
    let (_test, served) = (begin(), serve(lab()).await);
    let mut raw = Raw::silent(&served.address).await;
    raw.send(preface(1, 1, &hello().encode_to_vec())).await;
    let Hello { service, max_message, stream_window, connection_window, .. } = raw.hello().await;
    assert_eq!(service, trace::service_name());
    assert_eq!([max_message, stream_window, connection_window], [8 << 20, 512 << 10, 256 << 20]);
}

#[tokio::test]
async fn a_callers_whole_trace_id_weight_and_state_make_two_hops() {
    let test = begin();
    let served = serve(relay(spanwire::local(lab()))).await;
    let mut raw = Raw::client(&served, hello()).await;
    let extras = Extras { trace_state: "a=1".into(), ..Extras::default() }.encode_to_vec();
    raw.send([Open { extras, ..traced(3) }.on(1), only(1, note(1))].concat()).await;
    raw.expect(1, MESSAGE).await;
    let spans = test.spans().await;
    let facts = spans.iter().map(|span| (span.trace_id.get(), span.weight, &*span.trace_state));
    assert_eq!(facts.collect::<Vec<_>>(), [(TRACE, 16.0, "a=1"); 3]);
    assert_eq!(spans[0].parent_id.unwrap().get(), 7);
    assert_eq!(attribute(&spans[0], keys::PEER_SERVICE), "raw");
}

#[tokio::test]
async fn an_unsampled_trace_continues_and_is_recorded_only_where_it_fails() {
    let test = begin();
    let back = spanwire::local(lab().on_one(async |request| match request.n {
        0 => Ok(text(trace::trace_id().unwrap().to_string())),
        _ => Err(Status::internal("")),
    }));
    let served = serve(relay(back)).await;
    let mut raw = Raw::client(&served, hello()).await;
    raw.send([traced(2).on(1), only(1, note(0))].concat()).await;
    assert_eq!(raw.expect(1, MESSAGE).await.decode::<Note>().text, format!("{TRACE:032x}"));
    raw.send([traced(2).on(2), only(2, note(1))].concat()).await;
    raw.expect(2, END).await;
    // On a busy machine the first call may be kept too, for being slow.
    let spans = test.spans().await;
    assert!(spans.iter().all(|span| span.weight == 0.0 && span.trace_id.get() == TRACE));
    assert_eq!(spans.iter().filter(|span| span.failed()).count(), 3);
}

#[tokio::test]
async fn a_later_releases_versions_frames_flags_and_fields_are_ignored_byte_by_byte() {
    let (_test, served) = (begin(), serve(lab()).await);
    let mut raw = Raw::silent(&served.address).await;
    let greeting = Hello { features: u64::MAX, ..hello() }.encode_to_vec();
    let request = text("in pieces").encode_to_vec();
    let script = [
        preface(1, 9, &[&greeting[..], &LATER_FIELD].concat()),
        frame(0, 200, 0xff, b"news"),
        Open { extras: LATER_FIELD.into(), ..Open::of("Both") }.on(5),
        frame(5, 12, 0, &[]),
        frame(5, BEGIN, 0x80, &[request.len() as u8, 0, 0, 0, 9, 9]),
        frame(5, FRAGMENT, 0, &request[..4]),
        frame(5, CREDIT, 0, &[1, 0, 0, 0, 9, 9]),
        frame(5, FRAGMENT, 0, &request[4..]),
        frame(5, END, 0, &LATER_FIELD),
    ];
    raw.drip(&script.concat()).await;
    raw.hello().await;
    raw.expect(5, METADATA).await;
    raw.expect(5, METADATA).await;
    assert_eq!(raw.expect(5, MESSAGE).await.body, request);
    assert_eq!(raw.expect(5, END).await.body, b"");
}

#[tokio::test]
async fn a_bad_preface_ends_that_connection_alone_with_a_named_error() {
    let _test = begin();
    let (served, mut faults) = start_watched(server(lab())).await;
    let mut good = Raw::client(&served, hello()).await;
    let huge = [&b"spanwire\r\n\x01\0\x01\0"[..], &[0xff, 0xff]].concat();
    for (bytes, fault, answer) in [
        (b"\xde\xad".to_vec(), "does not speak spanwire", ""),
        (
            b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n".to_vec(),
            "speaks HTTP",
            "This port speaks spanwire",
        ),
        #[cfg(not(feature = "grpc"))]
        (
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
            "speaks gRPC; to serve that, turn on spanwire's `grpc` feature",
            "built without the `grpc` feature",
        ),
        (b"\x16\x03\x01".to_vec(), "speaks TLS and this end does not", "spanwire\r\n"),
        (preface(2, 3, &[]), "speaks wire versions 2 to 3, and this release speaks 1", "spanwire"),
        (huge, "65535 bytes exceeds the limit of 4096", ""),
        (preface(1, 1, &[]), "a malformed preface", ""),
        (b"spanw".to_vec(), "ended in the middle of a frame", ""),
    ] {
        let mut raw = Raw::silent(&served.address).await;
        raw.send(bytes).await;
        assert_has(&String::from_utf8_lossy(&raw.finish().await), answer);
        assert_has(&faults.recv().await.unwrap(), fault);
    }
    good.expect_nothing().await;
}

#[tokio::test]
async fn a_bad_frame_ends_that_connection_alone_and_both_ends_are_told_why() {
    let _test = begin();
    let server = server(lab().on_up(async |_requests| pending().await)).stream_window(100);
    let (served, mut faults) = start_watched(server).await;
    let mut good = Raw::client(&served, hello()).await;
    let up = |frames: &[Vec<u8>]| [Open::of("Up").on(1), frames.concat()].concat();
    let (begin, large) = (frame(1, BEGIN, 0, &[9, 0, 0, 0]), frame(1, MESSAGE, 0, &[0; 200]));
    let free = frame(1, MESSAGE, FREE, &[]);
    for (bytes, fault) in [
        (vec![0xff; 10], "a frame of 4294967295 bytes exceeds the limit of 65536"),
        (vec![1, 0, 4, 0, 1, 0, 0, 0, FRAGMENT, 0], "262145 bytes exceeds the limit of 262144"),
        (call(1, note(1))[..30].to_vec(), "ended in the middle of a frame"),
        (frame(1, OPEN, 0, &[0; 38]), "a malformed OPEN frame"),
        (Open { extras: vec![0xff], ..Open::of("One") }.on(1), "a malformed OPEN frame"),
        (Open::of("One").on(0), "an OPEN out of order"),
        (up(&[Open::of("Up").on(1)]), "an OPEN out of order"),
        (frame(1, METADATA, 0, &[]), "a frame that only this end may send"),
        (frame(0, CREDIT, 0, &[1]), "a malformed CREDIT frame"),
        (up(&[frame(1, FRAGMENT, 0, &[0])]), "a fragment outside any message"),
        (up(&[begin.clone(), frame(1, FRAGMENT, 0, &[0; 10])]), "a fragment outside any message"),
        (up(&[begin, frame(1, END, 0, &[])]), "a clean end inside a message"),
        (up(&[frame(1, END, 0, &[]), free.clone()]), "a message after its end"),
        (up(&[free.clone(), free]), "a message without credit"),
        (up(&[large.clone(), large.clone(), large]), "a message without credit"),
    ] {
        let mut raw = Raw::client(&served, hello()).await;
        raw.send(bytes).await;
        assert_has(&String::from_utf8_lossy(&raw.finish().await), fault);
        assert_has(&faults.recv().await.unwrap(), fault);
    }
    good.expect_nothing().await;
    drop(good);
    served.stop().await;
}

#[tokio::test]
async fn a_bad_call_fails_alone() {
    let (_test, served) = (begin(), serve(lab()).await);
    let mut raw = Raw::client(&served, hello()).await;
    let with = |key: &str, size| {
        let metadata = vec![Pair { key: key.into(), value: vec![0; size].into(), trailer: false }];
        Open { extras: Extras { metadata, ..Extras::default() }.encode_to_vec(), ..Open::of("One") }
    };
    let (one, empty) = (|| Open::of("One"), (MESSAGE, FREE | LAST, &[][..]));
    let cases = [
        (Open::of("Nope"), empty, "UNIMPLEMENTED: the server has no method \"lab.Lab/Nope\""),
        (one(), (MESSAGE, FREE | LAST, &[0xff]), "INTERNAL: cannot decode the request"),
        (one(), (END, 0, &[]), "INTERNAL: cannot decode the request: the stream ended without"),
        (one(), (BEGIN, LAST, &[0, 0, 0, 8]), "RESOURCE_EXHAUSTED: request of 128 MiB exceeds"),
        (one(), (MESSAGE, FREE | LAST | ZSTD, b"junk"), "compress"),
        (with("A", 1), empty, "INVALID_ARGUMENT: \"A\" is not a metadata key"),
        (with("a", 20 * KIB), empty, "RESOURCE_EXHAUSTED: metadata of 20.1 KiB exceeds"),
        (Open { micros: 1000, ..one() }, (BEGIN, LAST, &[9, 0, 0, 0]), "DEADLINE_EXCEEDED"),
    ];
    for (id, (open, (kind, flags, body), expected)) in (1..).zip(cases) {
        raw.send([open.on(id), frame(id, kind, flags, body)].concat()).await;
        let end: End = raw.expect(id, END).await.decode();
        assert_has(&format!("{}: {}", Code::from_number(end.code), end.message), expected);
        assert!(!end.not_run);
    }
    raw.send([Open { micros: u64::MAX, ..one() }.on(99), only(99, note(1))].concat()).await;
    assert_eq!(raw.expect(99, MESSAGE).await.decode::<Note>(), note(1));
}

#[tokio::test]
async fn an_upload_that_a_client_ends_with_an_error_has_no_clean_end() {
    let (test, served) = (begin(), serve(lab()).await);
    let mut raw = Raw::client(&served, hello()).await;
    raw.send(Open::of("Up").on(1)).await;
    raw.expect(1, METADATA).await;
    raw.send(fields(1, END, End { code: Code::Internal as u32, ..End::default() })).await;
    assert_eq!(outline(&test).await, "server lab.Lab/Up CANCELLED");
}

#[tokio::test]
async fn a_server_sends_what_its_credit_allows_and_no_more() {
    let (_test, served) = (begin(), serve(lab()).await);
    let mut raw = Raw::client(&served, Hello { stream_window: 35, ..hello() }).await;
    raw.send([Open::of("Down").on(1), only(1, note(5))].concat()).await;
    raw.expect(1, METADATA).await;
    // Each of these costs 34 after the first, which is free.
    for flags in [FREE, 0, 0] {
        assert_eq!(raw.expect(1, MESSAGE).await.flags, flags);
    }
    raw.send(frame(1, CREDIT, 0, &33u32.to_le_bytes())).await;
    raw.expect_nothing().await;
    raw.send(frame(1, CREDIT, 0, &1u32.to_le_bytes())).await;
    assert_eq!(raw.expect(1, MESSAGE).await.decode::<Note>(), note(3));
    raw.send([frame(1, CANCEL, 0, &[]), frame(1, CREDIT, 0, &[0xff; 4])].concat()).await;
    raw.expect_nothing().await;
}

#[tokio::test]
async fn a_batch_is_read_as_its_messages_and_a_cut_one_ends_the_connection() {
    let _test = begin();
    let (served, mut faults) = start_watched(server(lab())).await;
    let mut raw = Raw::client(&served, hello()).await;
    let batch = [2, 0, 8, 1, 0, 0, 2, 0, 8, 2];
    raw.send([Open::of("Both").on(1), frame(1, MESSAGE, FREE | BATCH, &batch)].concat()).await;
    raw.expect(1, METADATA).await;
    raw.expect(1, METADATA).await;
    let mut echoed = Vec::new();
    while echoed.len() < batch.len() {
        let reply = raw.expect(1, MESSAGE).await;
        if reply.flags & BATCH == 0 {
            echoed.extend((reply.body.len() as u16).to_le_bytes());
        }
        echoed.extend(reply.body);
    }
    assert_eq!(echoed, batch);
    raw.send(frame(1, MESSAGE, BATCH, &batch[..9])).await;
    assert_has(&faults.recv().await.unwrap(), "a malformed batch of messages");
}

#[tokio::test]
async fn a_small_reply_overtakes_a_large_one() {
    let _test = begin();
    let served = serve(lab().on_one(async |request| Ok(sized(request.n as usize)))).await;
    let mut raw = Raw::client(&served, hello()).await;
    raw.send(call(1, note(32 * MIB as u64))).await;
    raw.expect(1, BEGIN).await;
    raw.send(call(2, note(0))).await;
    assert!(raw.bytes_before(2).await < 16 * MIB);
}

#[tokio::test]
async fn a_client_that_never_sends_its_preface_or_answers_a_ping_is_dropped() {
    let _test = begin();
    let impatient = start(server(lab()).connect_timeout(MS * 20)).await;
    assert_eq!(Raw::silent(&impatient.address).await.rest().await, b"");
    let served = start(server(lab()).keepalive(MS * 20)).await;
    assert_eq!(Raw::client(&served, hello()).await.rest().await, frame(0, PING, 0, &[]));
}
