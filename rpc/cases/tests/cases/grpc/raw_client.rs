//! The server, as a client that is not spanwire's sees it: sound, odd or hostile.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use h2::Reason;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use spanwire::prost::Message;

use super::peer::*;
use crate::support::*;

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn bad_headers_get_the_answers_that_grpc_prescribes() {
    let (_test, client) = (begin(), Client::of(server(lab())).await);
    let (large, commas, huge) = ("a".repeat(17 * KIB), ",".repeat(20 * KIB), "a".repeat(33 * KIB));
    let cases: [(Fields<'_>, &str); 13] = [
        (&[], "415 3 this port speaks gRPC with protobuf, and the content type is none"),
        (&[("content-type", "application/json")], "415 3 "),
        (&[("content-type", "application/grpc-web")], "415 3 "),
        (&[("content-type", "application/grpc+json")], "415 3 "),
        (&[("content-type", "application/grpc+proto; charset=utf-8")], "200 0"),
        (&[GRPC, ("grpc-timeout", "5s")], "400 13 `grpc-timeout` is \"5s\": expected up to 8"),
        (&[GRPC, ("grpc-timeout", "0n")], "200 4 "),
        (&[GRPC, ("grpc-timeout", "99999999H"), ("grpc-encoding", "identity")], "200 0"),
        (&[GRPC, ("a-bin", "*")], "400 13 the value of the metadata \"a-bin\" is not base64"),
        (&[GRPC, ("a", &large)], "200 8 metadata of 17.1 KiB exceeds the 16 KiB limit"),
        (&[GRPC, ("a-bin", &commas)], "200 8 metadata of "),
        (&[GRPC, ("a", &huge)], "431"),
        (&[GRPC, ("traceparent", "00-nonsense"), ("baggage", "=;;"), ("a+b", "c")], "200 0"),
    ];
    for (head, expected) in cases {
        let status = client.call("One", head, framed(note(1))).await.status();
        assert!(status.starts_with(expected), "{status} is not {expected}");
    }
    let snappy = client.call("One", &[GRPC, ("grpc-encoding", "snappy")], framed(note(1))).await;
    assert_eq!(snappy.status(), "200 12 `grpc-encoding` is \"snappy\", and the server reads gzip");
    assert_eq!(snappy.field("grpc-accept-encoding"), "gzip");
    let get = http::Request::get("http://lab/lab.Lab/One").header(GRPC.0, GRPC.1).body(()).unwrap();
    let get = Reply::read(client.sender.clone().send_request(get, true).unwrap().0).await;
    assert_eq!((get.http, get.field("allow")), (405, "POST"));
}

#[tokio::test]
async fn a_bad_body_fails_its_call_alone() {
    let (_test, client) = (begin(), Client::of(server(lab()).max_message_size(64 * KIB)).await);
    let (plain, zipped) = (&[GRPC][..], &[GRPC, ("grpc-encoding", "gzip")][..]);
    let bomb = gzip(&vec![0; MIB]);
    let liar = [&bomb[..bomb.len() - 4], &100u32.to_le_bytes()].concat();
    for (head, body, expected) in [
        (plain, vec![], "13 cannot decode the request: the stream ended without one"),
        (plain, vec![0, 0], "13 the stream ended in the middle of a request"),
        (plain, vec![0, 0, 0, 0, 9, 1], "13 the stream ended in the middle of a request"),
        (plain, b"{\"n\": 1}".to_vec(), "13 a request lacks gRPC's prefix"),
        (plain, prefixed(0, &[0xff]), "13 cannot decode the request"),
        (plain, [framed(note(1)), framed(note(2))].concat(), "there are several"),
        (plain, vec![0, 255, 255, 255, 255], "8 request of 4096 MiB exceeds the server's 64 KiB"),
        (
            plain,
            prefixed(1, &gzip(b"")),
            "13 a request is compressed, and `grpc-encoding` does not",
        ),
        (zipped, prefixed(1, b"junk"), "13 cannot decompress the request: it is not gzip"),
        (zipped, prefixed(1, &bomb), "8 request of 1 MiB exceeds the server's 64 KiB limit"),
        (zipped, prefixed(1, &liar), "13 cannot decompress the request: it holds more than"),
    ] {
        assert_has(&client.call("One", head, body).await.status(), expected);
    }
    let honest = client.call("One", zipped, prefixed(1, &gzip(&note(7).encode_to_vec()))).await;
    assert_eq!((honest.status(), honest.body), ("200 0".into(), framed(note(7))));
}

#[tokio::test]
async fn messages_arrive_whole_however_frames_cut_them() {
    let (_test, client) = (begin(), Client::of(server(lab())).await);
    let mut rng = SmallRng::seed_from_u64(1);
    for most in [1, 7, 300, 50_000] {
        let sizes = (0..20).map(|_| rng.random_range(0..most * 4) as u64);
        let notes = sizes.map(|n| Note { data: vec![n as u8; n as usize].into(), ..note(n) });
        let body = Vec::from_iter(notes.flat_map(framed));
        let (response, mut request) = client.open("Both", &[GRPC]);
        let mut rest = &body[..];
        while !rest.is_empty() {
            let piece = rest.split_off(..rng.random_range(1..=most).min(rest.len())).unwrap();
            request.send_data(piece.to_vec().into(), rest.is_empty()).unwrap();
        }
        let reply = Reply::read(response).await;
        assert!(reply.body == body && reply.status() == "200 0", "pieces of up to {most}");
    }
}

#[tokio::test]
async fn only_a_call_that_accepts_gzip_gets_it() {
    let (_test, client) = (begin(), Client::of(server(lab()).compress()).await);
    for (accepted, encoding, flag) in [("deflate, gzip", "gzip", 1), ("identity", "", 0)] {
        let head = [GRPC, ("grpc-accept-encoding", accepted)];
        let reply = client.call("One", &head, framed(sized(4 * KIB))).await;
        assert_eq!((reply.field("grpc-encoding"), reply.body[0]), (encoding, flag));
    }
}

#[tokio::test]
async fn a_failure_is_trailers_only_and_tells_a_stranger_nothing_of_redirects() {
    let _test = begin();
    let server = server(lab()).middleware(async |call: spanwire::ServerCall, _| {
        call.reply_metadata("why", "moved");
        Err(Status::redirect(([127, 0, 0, 1], 1).into(), 1))
    });
    let client = Client::of(server).await;
    let (response, mut request) = client.open("One", &[GRPC, ("user-agent", "tonic")]);
    request.send_data(framed(note(0)).into(), true).unwrap();
    let response = response.await.unwrap();
    assert!(response.body().is_end_stream());
    let names = Vec::from_iter(response.headers().keys().map(http::HeaderName::as_str));
    assert_eq!(names, ["content-type", "grpc-status", "grpc-message", "why"]);
}

#[tokio::test]
async fn a_call_continues_the_callers_trace_or_starts_one_if_that_is_malformed() {
    let (test, client) = (begin(), Client::of(server(lab())).await);
    let id = "4bf92f3577b34da6a3ce929d0e0e4736";
    for version in ["00", "ff"] {
        let parent = format!("{version}-{id}-00f067aa0ba902b7-01");
        let reply = client.call("One", &[GRPC, ("traceparent", &parent)], framed(note(0))).await;
        assert_eq!(reply.status(), "200 0");
    }
    let ids = Vec::from_iter(test.spans().await.iter().map(|span| span.trace_id.to_string() == id));
    assert_eq!(ids, [true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_resets_starts_few_handlers_and_ends_the_connection() {
    let (_test, [entered, dropped]) = (begin(), Count::many());
    let (faults, mut reported) = tokio::sync::mpsc::channel(1);
    let server = server(hanging(entered, dropped)).untraced();
    let report =
        move |_: &_, fault: &spanwire::ConnectionError| _ = faults.try_send(fault.to_string());
    let client = Client::of(server.on_connection_error(report)).await;
    for _ in 0..21 {
        (0..1000).for_each(|_| client.open("One", &[GRPC]).1.send_reset(Reason::CANCEL));
        sleep(MS).await;
    }
    let fault = reported.recv().await.unwrap();
    assert_eq!(fault, "the peer started and reset over 20000 calls within a second");
    let end = client.connection.await.unwrap().unwrap_err();
    assert_eq!((end.reason(), entered.get()), (Some(Reason::ENHANCE_YOUR_CALM), 0));
}

#[tokio::test(start_paused = true)]
async fn streams_are_limited_and_replies_that_nobody_reads_count_against_the_buffer() {
    let _test = begin();
    let handlers = lab().on_one(async |_| Ok(sized(900 * KIB)));
    let server = server(handlers).max_calls(10).max_message_size(MIB).max_buffered(8 * MIB);
    let client = Client::of(server).await;
    let mut unread = Vec::new();
    for _ in 0..5 {
        let (response, mut request) = client.open("One", &[GRPC]);
        request.send_data(framed(note(0)).into(), true).unwrap();
        unread.push(response.await.unwrap());
    }
    assert_eq!(client.sender.current_max_send_streams(), 110);
    let refusal = &unread[4].headers()["grpc-message"];
    assert_eq!(refusal, "the server's buffers are full; raise `max_buffered`");
    sleep(SECOND * 200).await;
    let end = client.connection.await.unwrap().unwrap_err();
    assert_eq!(end.reason(), Some(Reason::ENHANCE_YOUR_CALM));
}

#[tokio::test]
async fn a_burst_of_tiny_frames_is_no_fault() {
    let _test = begin();
    let client = Client::of(server(lab()).max_message_size(MIB).max_buffered(MIB)).await;
    let (response, mut request) = client.open("Up", &[GRPC]);
    (1..=2000).for_each(|n| request.send_data(framed(note(1)).into(), n == 2000).unwrap());
    assert_eq!(Reply::read(response).await.body, framed(note(2000)));
}
