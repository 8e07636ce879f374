//! The client, against servers and proxies that are not spanwire's.

use h2::Reason;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::peer::*;
use crate::support::*;

const OK: Option<Fields<'static>> = Some(&[("grpc-status", "0")]);

#[tokio::test]
async fn a_request_has_the_headers_that_grpc_asks_for() {
    let (_test, listener) = (begin(), Listener::new().await);
    let address = listener.address.clone();
    let channel = listener.answer(100, async |_, request, to| {
        let fields = request.headers().iter().filter(|(name, _)| *name != "traceparent");
        let lines = fields.map(|(name, value)| format!("\n{name}: {}", value.to_str().unwrap()));
        let traced = request.headers().contains_key("traceparent");
        let line = format!("{} {} {traced}", request.method(), request.uri());
        succeed(to, text(line + &String::from_iter(lines)));
    });
    let client: LabClient = channel.connect().unwrap();
    let call = client.up(stream::empty()).metadata("a-bin", [0xff]).metadata("user-agent", "shop");
    let version = env!("CARGO_PKG_VERSION");
    assert_eq!(
        call.await.unwrap().text.replace("tracestate: ot=th:0", "").trim_end(),
        format!(
            "POST http://{address}/lab.Lab/Up true\nte: trailers\ncontent-type: application/grpc\n\
             grpc-accept-encoding: gzip\na-bin: /w\nuser-agent: shop grpc-rust-spanwire/{version}"
        )
    );
    assert_has(&client.one(note(0)).timeout(HOUR).await.unwrap().text, "grpc-timeout: 3");
}

#[tokio::test]
async fn an_http_error_becomes_the_code_that_grpc_maps_it_to() {
    use Code::*;
    const CODES: [(u16, Code); 10] = [
        (400, Internal),
        (401, Unauthenticated),
        (403, PermissionDenied),
        (404, Unimplemented),
        (429, Unavailable),
        (502, Unavailable),
        (503, Unavailable),
        (504, Unavailable),
        (500, Unknown),
        (200, Unknown),
    ];
    let _test = begin();
    let channel = Listener::new().await.answer(100, async |n, _request, to| {
        respond(to, (CODES[n - 1].0, &[("content-type", "text/html")]), b"<h1>Oh</h1>", None);
    });
    let client: LabClient = channel.connect().unwrap();
    for (http, expected) in CODES {
        let status = client.one(note(0)).await.unwrap_err();
        assert_eq!(status.code(), expected);
        assert_has(status.message(), &format!("not gRPC, and may be a proxy's: HTTP {http} "));
    }
}

#[tokio::test]
async fn a_bad_reply_fails_its_call_alone() {
    let _test = begin();
    let channel = Listener::new().await.answer(100, async |n, _request, mut to| {
        let (head, one) = ((200, &[GRPC][..]), &framed(note(1)));
        match n {
            1 => respond(to, head, one, None),
            2 => respond(to, head, one, Some(&[("a", "b")])),
            3 => respond(to, head, &one[..6], OK),
            4 => respond(to, head, b"", OK),
            5 => respond(to, head, &prefixed(1, b"x"), OK),
            6 => respond(to, (503, &[("grpc-status", "5"), ("grpc-message", "a%20b")]), b"", None),
            7 => respond(to, head, one, Some(&[("grpc-status", "99"), ("grpc-message", "new")])),
            8 => respond(to, (200, &[GRPC, ("a-bin", "*")]), one, OK),
            9 => to.send_reset(Reason::CANCEL),
            10 => to.send_reset(Reason::ENHANCE_YOUR_CALM),
            11 => to.send_reset(Reason::INADEQUATE_SECURITY),
            12 => to.send_reset(Reason::NO_ERROR),
            _ => succeed(to, note(1)),
        }
    });
    let client: LabClient = channel.connect().unwrap();
    for expected in [
        "INTERNAL: the reply ended without gRPC's trailers",
        "UNKNOWN: the reply has no valid `grpc-status`: none",
        "INTERNAL: the stream ended in the middle of a reply",
        "INTERNAL: cannot decode the reply: the stream ended without one",
        "INTERNAL: a reply is compressed, and `grpc-encoding` does not say gzip",
        "NOT_FOUND: a b",
        "UNKNOWN: new",
        "INTERNAL: the value of the metadata \"a-bin\" is not base64",
        "CANCELLED: ",
        "RESOURCE_EXHAUSTED: ",
        "PERMISSION_DENIED: ",
        "ended the call: its stream was reset with NO_ERROR",
    ] {
        assert_has(&error(client.one(note(0)).await), expected);
    }
    assert_eq!(client.one(note(0)).await, Ok(note(1)));
}

#[tokio::test]
async fn a_refused_stream_is_sent_again_though_it_is_not_idempotent() {
    let _test = begin();
    let channel = Listener::new().await.answer(100, async |n, request, mut to| match n % 2 {
        1 => to.send_reset(Reason::REFUSED_STREAM),
        _ => {
            let body = request.into_body().data().await.unwrap().unwrap();
            respond(to, (200, &[GRPC]), &body, OK);
        }
    });
    let client: LabClient = channel.connect().unwrap();
    assert_eq!(client.one(note(1)).await, Ok(note(1)));
    assert_eq!(client.up(stream::iter([note(2)])).await, Ok(note(2)));
}

#[tokio::test]
async fn a_call_above_a_goaways_last_stream_is_sent_again_and_one_below_is_not() {
    for (last, expected) in [(0, Code::Ok), (1, Code::Unavailable)] {
        let (_test, listener) = (begin(), Listener::new().await);
        let client: LabClient = listener.channel().max_attempts(1).connect().unwrap();
        let call = tokio::spawn(client.one(note(0)));
        let (mut socket, mut heard) = (listener.socket().await, Vec::new());
        socket.write_all(&[0, 0, 0, 4, 0, 0, 0, 0, 0]).await.unwrap();
        // The request's DATA frame: five bytes, END_STREAM, stream 1.
        while !heard.windows(9).any(|head| head == [0, 0, 5, 0, 1, 0, 0, 0, 1]) {
            socket.read_buf(&mut heard).await.unwrap();
        }
        socket.write_all(&[0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, last, 0, 0, 0, 0]).await.unwrap();
        socket.shutdown().await.unwrap();
        drop(listener.answer(100, async |_, _request, to| succeed(to, note(0))));
        assert_eq!(code(call.await.unwrap()), expected);
    }
}

#[tokio::test]
async fn calls_wait_for_the_servers_limit_on_streams_and_those_that_give_up_are_never_sent() {
    let (_test, [seen, release]) = (begin(), Count::many());
    let channel = Listener::new().await.answer(2, move |_, request, to| async move {
        seen.add();
        let mut body = request.into_body();
        let message = body.data().await.unwrap().unwrap();
        release.reaches(1).await;
        respond(to, (200, &[GRPC]), &message, OK);
    });
    let client: LabClient = channel.max_attempts(1).connect().unwrap();
    let patient = tokio::spawn(join_all((0..20).map(|n| client.one(note(n)))));
    seen.reaches(2).await;
    let hurried = join_all((0..200).map(|_| client.one(note(0)).timeout(MS * 5))).await;
    assert!(hurried.into_iter().all(|result| code(result) == Code::DeadlineExceeded));
    release.add();
    assert_eq!(patient.await.unwrap(), Vec::from_iter((0..20).map(|n| Ok(note(n)))));
    client.one(note(0)).await.unwrap();
    assert_eq!(seen.get(), 21);
}

#[tokio::test]
async fn a_server_that_is_something_else_is_named() {
    let _test = begin();
    let cause = b"this spanwire server was built without the `grpc` feature";
    let go_away = [0, 0, 8 + cause.len() as u8, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1];
    let without = [&[0, 0, 0, 4, 0, 0, 0, 0, 0][..], &go_away, cause].concat();
    for (answer, problem) in [
        (&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], "does not speak gRPC: it answers in HTTP/1"),
        (b"-ERR unknown command\r\n", "does not speak gRPC: its first bytes are not HTTP/2's"),
        (&without, "built without the `grpc` feature"),
    ] {
        let listener = Listener::new().await;
        let client: LabClient = listener.channel().connect().unwrap();
        let (result, _socket) = tokio::join!(client.one(note(0)), async {
            let mut socket = listener.socket().await;
            socket.write_all(answer).await.map(|()| socket)
        });
        assert_has(&error(result), problem);
    }
}

#[tokio::test]
async fn a_native_client_of_an_http2_server_is_told_the_fix() {
    let (_test, listener) = (begin(), Listener::new().await);
    let client: LabClient = spanwire::connect(&listener.address).unwrap();
    let refuse = async { h2::server::handshake(listener.socket().await).await.is_err() };
    let (result, refused) = tokio::join!(client.one(note(0)), refuse);
    assert!(refused);
    assert_has(&error(result), "as gRPC servers do; to call one, start its address with `grpc://`");
}

#[tokio::test]
async fn a_burst_of_tiny_frames_is_no_fault() {
    let _test = begin();
    let channel = Listener::new().await.answer(100, async |_, _request, mut to| {
        let response = http::Response::builder().header(GRPC.0, GRPC.1).body(()).unwrap();
        let mut body = to.send_response(response, false).unwrap();
        (0..2000).for_each(|_| body.send_data(framed(note(1)).into(), false).unwrap());
        body.send_trailers(fields(&[("grpc-status", "0")])).unwrap();
    });
    let channel = channel.max_message_size(KIB).max_buffered(64 * KIB);
    let replies = channel.connect::<LabClient>().unwrap().down(note(0)).await.unwrap();
    assert_eq!(collect(replies).await, (vec![1; 2000], Ok(())));
}

#[tokio::test]
async fn a_success_among_the_headers_does_not_end_a_reply_that_goes_on() {
    let _test = begin();
    let channel = Listener::new().await.answer(100, async |n, _request, to| {
        let head = (200, &[GRPC, ("grpc-status", "0")][..]);
        match n {
            1 => respond(to, head, &framed(note(1)), Some(&[("grpc-status", "10")])),
            _ => respond(to, head, b"", None),
        }
    });
    let client: LabClient = channel.connect().unwrap();
    for expected in [(vec![1], Err(Status::aborted(""))), (vec![], Ok(()))] {
        assert_eq!(collect(client.down(note(0)).await.unwrap()).await, expected);
    }
}

#[tokio::test]
async fn a_call_that_has_had_headers_is_not_sent_again_whatever_ends_it() {
    let (_test, seen) = (begin(), Count::new());
    let channel = Listener::new().await.answer(100, move |_, _request, mut to| async move {
        seen.add();
        let response = http::Response::builder().header(GRPC.0, GRPC.1).body(()).unwrap();
        let mut body = to.send_response(response, false).unwrap();
        // A reset would throw away headers that are still queued.
        tokio::task::yield_now().await;
        body.send_reset(Reason::REFUSED_STREAM);
    });
    let client: LabClient = channel.connect().unwrap();
    assert_eq!((code(client.one(note(0)).await), seen.get()), (Code::Unavailable, 1));
}
