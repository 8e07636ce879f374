//! A client against a scripted server.

use spanwire::prost::Message;

use crate::support::raw::*;
use crate::support::*;

fn refusal(redirect: &str) -> End {
    End {
        code: Code::Unavailable as u32,
        not_run: true,
        redirect: redirect.into(),
        ..End::default()
    }
}

#[tokio::test]
async fn a_requests_header_is_as_specified() {
    let (test, server) = (begin(), RawServer::new());
    let context = Context::current().with_baggage("tier", "gold").unwrap();
    let call = context.scope(|| server.client().one(note(7)));
    let call = tokio::spawn(call.timeout(HOUR).key("").metadata("A", "b"));
    let mut raw = server.accept(hello()).await;
    let (open, request) = raw.request(1).await;
    raw.send(only(1, note(8))).await;
    assert_eq!((request, call.await.unwrap()), (note(7), Ok(note(8))));

    let span = test.spans().await.remove(0);
    let pair = |key: &str, value: &'static str| {
        vec![Pair { key: key.into(), value: value.into(), trailer: false }]
    };
    let (metadata, baggage) = (pair("a", "b"), pair("tier", "gold"));
    let extras =
        Extras { metadata, baggage, key_hash: Some(0xef46_db37_51d8_e999), ..Extras::default() };
    let (trace, span, extras) = (span.trace_id.get(), span.span_id.get(), extras.encode_to_vec());
    assert!((3_500_000_000..=3_600_000_000).contains(&open.micros));
    let micros = open.micros;
    assert_eq!(
        open,
        Open { trace, span, flags: 3, weight: 1.0, micros, extras, ..Open::of("One") }
    );
}

#[tokio::test]
async fn nothing_is_lost_when_bytes_drip_and_select_drops_recv_between_them() {
    let (_test, server) = (begin(), RawServer::new());
    let call = tokio::spawn(server.client().down(note(0)));
    let mut raw = server.accept(hello()).await;
    raw.request(1).await;
    raw.send(frame(1, METADATA, 0, &LATER_FIELD)).await;
    let mut replies = call.await.unwrap().unwrap();
    let second = note(300).encode_to_vec();
    let script = [
        frame(1, MESSAGE, FREE, &note(1).encode_to_vec()),
        frame(1, 99, 0, b"from a later release"),
        frame(1, BEGIN, 0, &[3, 0, 0, 0]),
        frame(1, FRAGMENT, 0, &second[..1]),
        frame(77, MESSAGE, 0, b"for no stream"),
        frame(1, FRAGMENT, 0, &second[1..]),
        frame(1, MESSAGE, 0, &[]),
    ];
    let mut numbers = Vec::new();
    for byte in script.concat() {
        raw.send([byte]).await;
        tokio::select! {
            reply = replies.recv() => numbers.push(reply.unwrap().unwrap().n),
            () = sleep(MS) => {}
        }
    }
    raw.send(frame(1, END, 0, &LATER_FIELD)).await;
    let (rest, end) = collect(replies).await;
    assert_eq!(([numbers, rest].concat(), end), (vec![1, 300, 0], Ok(())));
}

#[tokio::test]
async fn a_server_that_is_something_else_is_named() {
    let _test = begin();
    for (answer, problem) in [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec(), "the peer speaks HTTP, not spanwire"),
        (vec![0, 0, 0, 4, 0, 0, 0, 0, 0], "the peer speaks HTTP/2, as gRPC servers do; to call"),
        (b"-ERR unknown command\r\n".to_vec(), "the peer does not speak spanwire"),
        (preface(7, 8, &[]), "the peer speaks wire versions 7 to 8"),
    ] {
        let server = RawServer::new();
        let (result, _raw) = tokio::join!(server.client().one(note(0)), server.answer(&answer));
        let expected = format!("UNAVAILABLE: cannot reach {}: {problem}", server.address);
        assert_has(&error(result), &expected);
    }
    let silent = RawServer::new();
    let client: LabClient =
        Channel::builder(&silent.address).connect_timeout(MS * 20).connect().unwrap();
    assert_has(&error(client.one(note(0)).await), "the peer did not answer within 20ms");
}

#[tokio::test]
async fn a_bad_reply_fails_its_call_alone() {
    let (_test, server) = (begin(), RawServer::new());
    let client = server.client();
    let pairs = vec![Pair { key: "a".into(), value: vec![0; 9 * KIB].into(), trailer: false }];
    let metadata = fields(6, METADATA, Pairs { pairs });
    let unknown = End { code: 99, message: "new".into(), ..End::default() };
    let cases = [
        (frame(1, MESSAGE, FREE | LAST, &[0xff]), "INTERNAL: cannot decode the reply"),
        (frame(2, END, 0, &[]), "INTERNAL: cannot decode the reply: the stream ended without one"),
        (
            [frame(3, MESSAGE, FREE, &[]), frame(3, MESSAGE, LAST, &[])].concat(),
            "there are several",
        ),
        (fields(4, END, unknown), "UNKNOWN: new"),
        (frame(5, BEGIN, LAST, &[0, 0, 0, 8]), "RESOURCE_EXHAUSTED: reply of 128 MiB exceeds"),
        (metadata.repeat(2), "RESOURCE_EXHAUSTED: metadata of 18.1 KiB exceeds"),
    ];
    let calls = tokio::spawn(join_all((0..7).map(|n| client.one(note(n)))));
    let mut raw = server.accept(hello()).await;
    for id in 1..=7 {
        assert_eq!(raw.request(id).await.1, note(u64::from(id) - 1));
    }
    raw.send(Vec::from_iter(cases.iter().flat_map(|case| case.0.clone()).chain(only(7, note(1)))))
        .await;
    let mut results = calls.await.unwrap();
    assert_eq!(results.pop(), Some(Ok(note(1))));
    results.into_iter().zip(cases).for_each(|(result, case)| assert_has(&error(result), case.1));
}

#[tokio::test]
async fn a_bad_frame_or_a_cut_one_ends_the_connection_with_a_named_error() {
    let _test = begin();
    let last_word = GoAway { last_stream: Some(1), reason: "bye\x1b[2J".into() };
    for (bytes, problem) in [
        (vec![0xff; 10], "a frame of 4294967295 bytes exceeds the limit of 65536"),
        (only(1, note(1))[..11].to_vec(), "the connection ended in the middle of a frame"),
        (Open::of("One").on(2), "the peer sent an OPEN out of order"),
        (frame(1, CANCEL, 0, &[]), "the peer sent a frame that only this end may send"),
        (frame(1, END, 0, &[0xff]), "the peer sent a malformed END frame"),
        (fields(0, GOAWAY, last_word), "the peer closed the connection: bye [2J"),
    ] {
        let server = RawServer::new();
        let call = tokio::spawn(server.client().one(note(0)));
        let mut raw = server.accept(hello()).await;
        raw.request(1).await;
        raw.send(bytes).await;
        raw.finish().await;
        let expected = format!("UNAVAILABLE: lost the connection to {}: {problem}", server.address);
        assert_eq!(error(call.await.unwrap()), expected);
    }
}

#[tokio::test]
async fn calls_after_the_last_stream_are_sent_again_and_the_others_are_not() {
    let (_test, server) = (begin(), RawServer::new());
    let client = server.client();
    let first = tokio::spawn(client.one(note(1)));
    let mut raw = server.accept(hello()).await;
    raw.request(1).await;
    let second = tokio::spawn(client.one(note(2)));
    raw.request(2).await;
    raw.send(fields(0, GOAWAY, GoAway { last_stream: Some(1), reason: String::new() })).await;
    let mut raw = server.accept(hello()).await;
    assert_eq!(raw.request(1).await.1, note(2));
    raw.send(only(1, note(3))).await;
    assert_eq!(
        (code(first.await.unwrap()), second.await.unwrap()),
        (Code::Unavailable, Ok(note(3)))
    );
}

#[tokio::test]
async fn a_redirect_is_followed_to_one_of_the_channels_servers_and_nowhere_else() {
    let (_test, server) = (begin(), RawServer::new());
    let servers = join_all((0..4).map(|n| serve(numbered(n)))).await;
    let addresses = servers[..3].iter().map(|served| &*served.address).chain([&*server.address]);
    let client: LabClient = spanwire::connect(&Vec::from_iter(addresses).join(",")).unwrap();
    reach(&client, 0..3).await;
    let mut raw = server.accept(hello()).await;
    for (id, target) in (1..).zip([0, 1, 2, 1, 3]) {
        let mut key = 0;
        let refuse = async {
            raw.request(id).await;
            raw.send(fields(id, END, refusal(&servers[target].address))).await;
        };
        tokio::pin!(refuse);
        // Some key is the scripted server's, and its call waits for the script.
        let reply = loop {
            key += 1;
            let mut call = client.one(note(0)).key(key);
            tokio::select! {
                reply = &mut call => drop(reply.unwrap()),
                () = &mut refuse => break call.await.unwrap().n as usize,
            }
        };
        assert_eq!(reply == target, target < 3);
    }
}

#[tokio::test]
async fn a_refused_upload_is_sent_again_from_its_start() {
    let (_test, server) = (begin(), RawServer::new());
    let call = tokio::spawn(server.client().up(stream::iter([1, 2].map(note))));
    let mut raw = server.accept(hello()).await;
    for (id, answer) in [(1, fields(1, END, refusal(""))), (2, only(2, note(3)))] {
        raw.expect(id, OPEN).await;
        let first = raw.expect(id, MESSAGE).await;
        if first.flags == FREE | BATCH {
            assert_eq!(first.body, [2, 0, 8, 1, 2, 0, 8, 2]);
        } else {
            // A batch ends early if its thread is held up.
            assert_eq!((first.flags, first.decode()), (FREE, note(1)));
            assert_eq!(raw.expect(id, MESSAGE).await.decode::<Note>(), note(2));
        }
        raw.expect(id, END).await;
        raw.send(answer).await;
    }
    assert_eq!(call.await.unwrap(), Ok(note(3)));
}

#[tokio::test]
async fn a_client_cancels_answers_pings_and_leaves_when_it_is_asked_to() {
    let (_test, server) = (begin(), RawServer::new());
    let client = server.client();
    let call = tokio::spawn(client.one(note(0)));
    let mut raw = server.accept(hello()).await;
    raw.request(1).await;
    raw.send(fields(0, GOAWAY, GoAway::default())).await;
    raw.expect_nothing().await;
    call.abort();
    assert_eq!(raw.expect(1, CANCEL).await.decode::<End>().code, Code::Cancelled as u32);
    raw.expect(0, GOAWAY).await;
    assert_eq!(raw.rest().await, b"");
}

#[tokio::test]
async fn a_small_request_overtakes_a_large_one() {
    let (_test, server) = (begin(), RawServer::new());
    let client = server.client();
    tokio::spawn(client.one(sized(32 * MIB)));
    let mut raw = server.accept(hello()).await;
    raw.expect(1, OPEN).await;
    raw.expect(1, BEGIN).await;
    tokio::spawn(client.one(note(0)));
    assert!(raw.bytes_before(2).await < 16 * MIB);
}
