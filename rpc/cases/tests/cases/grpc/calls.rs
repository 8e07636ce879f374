//! What differs when both ends are spanwire and the wire is gRPC.

use spanwire::builtin::reflection::ServerReflectionRequest;
use spanwire::builtin::reflection::server_reflection_request::MessageRequest;
use spanwire::trace::w3c;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use crate::support::*;

fn by_grpc(server: Server) -> LabClient {
    server.local().unwrap().grpc().connect().unwrap()
}

#[tokio::test]
async fn a_trace_with_its_weight_baggage_and_other_vendors_state_crosses_both_wires() {
    let test = begin();
    let back = serve(lab().on_one(async |_| {
        let context = Context::current();
        let (weight, user) = (context.header().unwrap().weight, context.baggage("user").unwrap());
        assert!(spanwire::call().metadata().is_empty());
        Ok(text(format!("{} {weight} {user}", context.trace_state())))
    }))
    .await;
    let middle =
        serve(relay(spanwire::connect(&format!("grpc://{}", back.address)).unwrap())).await;
    let front = serve(relay(spanwire::connect(&middle.address).unwrap())).await;
    let client: LabClient = spanwire::connect(&format!("GRPC://{}", front.address)).unwrap();
    let caller = w3c::extract([
        ("traceparent", "00-4bf92f3577b34da6a3ff929d0e0e4736-00f067aa0ba902b7-01"),
        ("tracestate", "ot=th:c,rojo=00f067aa0ba902b7,congo=t61rcWkgMzE"),
        ("baggage", "user=Zo%C3%AB%2C%20J"),
    ]);
    let seen = caller.scope(async { client.one(note(0)).await }).await.unwrap().text;
    assert_has(&seen, "rojo=00f067aa0ba902b7,congo=t61rcWkgMzE");
    assert_has(&seen, " 4 Zoë, J");
    let spans = trace::Trace::new(test.spans().await);
    let wires = spans.walk().map(|(depth, span)| (depth, attribute(span, keys::RPC_SYSTEM)));
    let expected = ["grpc", "grpc", "spanwire", "spanwire", "grpc", "grpc"].map(String::from);
    assert_eq!(Vec::from_iter(wires), Vec::from_iter(expected.into_iter().enumerate()));
}

#[tokio::test]
async fn metadata_that_http_cannot_carry_fails_its_call_and_is_named() {
    let _test = begin();
    let client = by_grpc(server(lab().on_one(async |request| {
        spanwire::call().reply_metadata(&request.text, request.data);
        Ok(note(0))
    })));
    for (key, value, problem) in [
        ("grpc-status", "0", "its key is reserved"),
        ("Connection", "close", "its key is reserved"),
        ("spanwire-not-run", "1", "its key is reserved"),
        ("a", "1\r\nb: 2", "its value is not printable ASCII; use a key that ends in `-bin`"),
    ] {
        let problem =
            format!("metadata {:?} cannot be sent over gRPC: {problem}", key.to_lowercase());
        let request = client.one(text("a")).metadata(key, value);
        assert_has(&error(request.await), &format!("INVALID_ARGUMENT: {problem}"));
        let reply = client.one(Note { data: value.into(), ..text(key) });
        assert_has(&error(reply.await), &format!("INTERNAL: the reply's {problem}"));
    }
}

#[tokio::test]
async fn a_key_and_a_redirect_cross_grpc() {
    let _test = begin();
    let owner =
        serve(lab().on_one(async |_| Ok(note(spanwire::call().key_hash().unwrap_or(1))))).await;
    let to = owner.address.parse().unwrap();
    let stranger =
        server(lab()).middleware(move |_, _| async move { Err(Status::redirect(to, 3)) });
    let stranger = start(stranger).await;
    let client: LabClient =
        spanwire::connect(&format!("grpc://{}, {}", stranger.address, owner.address)).unwrap();
    client.one(note(0)).wait_for_ready().await.unwrap();
    for key in 0..20 {
        assert_eq!(client.one(note(0)).key(key).await, Ok(note(spanwire::routing::key_hash(key))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_producer_stalls_within_its_windows_while_other_calls_go_on() {
    let (_test, [made, sent]) = (begin(), Count::many());
    let handlers = lab()
        .on_down(move |item| async move { Ok(Streaming::new(endless(item, made).map(Ok))) })
        .on_up(async |_requests| pending().await);
    let client = by_grpc(server(handlers));
    let mut replies = client.down(sized(KIB)).await.unwrap();
    tokio::spawn(client.up(endless(sized(KIB), sent)));
    sleep(SECOND).await;
    // The receiver's window of 2 MiB, and the sender's 128 KiB with three batches around it.
    assert!((2000..=2290).contains(&made.get()), "{}", made.get());
    // A handler starts with up to a window in hand.
    assert!((512..=1260).contains(&sent.get()), "{}", sent.get());
    assert!(client.one(sized(MIB)).await == Ok(sized(MIB)));
    assert_eq!(replies.by_ref().take(5000).count().await, 5000);
    sleep(SECOND).await;
    // Beyond those, at least half a window, and at most the one in hand and the next.
    assert!((6024..=9500).contains(&made.get()), "{}", made.get());
}

#[tokio::test]
async fn an_acceptor_serves_both_wires_after_a_peek_and_drains() {
    let (_test, [entered, release]) = (begin(), Count::many());
    let acceptor = server(held(entered, release)).acceptor().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut calls = Vec::new();
    for scheme in ["", "grpc://"] {
        let address = format!("{scheme}{}", listener.local_addr().unwrap());
        calls.push(tokio::spawn(spanwire::connect::<LabClient>(&address).unwrap().one(sized(MIB))));
        let ((mut socket, peer), mut taken) = (listener.accept().await.unwrap(), [0; 4]);
        socket.read_exact(&mut taken).await.unwrap();
        acceptor.accept(socket, &taken, peer);
    }
    entered.reaches(2).await;
    let mut stopped = std::pin::pin!(acceptor.shutdown());
    assert!(tokio::time::timeout(MS * 20, &mut stopped).await.is_err());
    release.add();
    stopped.await;
    for call in calls {
        assert!(call.await.unwrap() == Ok(sized(MIB)));
    }
}

#[tokio::test]
async fn reflection_also_answers_to_its_earlier_name() {
    let _test = begin();
    let ask = async |server: Server| {
        let channel: Channel = server.local().unwrap().grpc().connect().unwrap();
        let message_request = Some(MessageRequest::ListServices(String::new()));
        let request = ServerReflectionRequest { host: String::new(), message_request };
        let mut answers =
            spanwire::builtin::reflect_v1alpha(&channel, stream::iter([request])).await?;
        answers.recv().await.map(|answer| format!("{answer:?}"))
    };
    assert_has(&ask(server(lab())).await.unwrap(), "lab.Lab");
    assert_eq!(code(ask(server(lab()).without_reflection()).await), Code::Unimplemented);
}

#[tokio::test(start_paused = true)]
async fn calls_that_last_do_not_hold_the_connections_window_with_their_requests() {
    let _test = begin();
    let handlers = lab().on_down(async |_| Ok(Streaming::new(stream::pending())));
    // The connection's window is a quarter of the buffer.
    let client = by_grpc(server(handlers).max_message_size(MIB).max_buffered(4 * MIB));
    let mut watches = Vec::new();
    for _ in 0..60 {
        watches.push(client.down(sized(20 * KIB)).timeout(SECOND).await.unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_each_way_is_yielded_before_its_headers_and_is_still_retried_and_cancelled() {
    let (test, [offered, dropped]) = (begin(), Count::many());
    let handlers = lab().on_both(move |mut requests| async move {
        let _dropped = dropped.on_drop();
        let first = [requests.recv().await?, requests.recv().await?];
        Ok(Streaming::new(stream::iter(first.into_iter().flatten().map(Ok)).chain(requests)))
    });
    let client = by_grpc(server(handlers).middleware(move |call, next| async move {
        if offered.add() == 1 { Err(Status::unavailable("not yet")) } else { next.run(call).await }
    }));
    let (requests, mut queue) = tokio::sync::mpsc::channel(1);
    let call = client.both(stream::poll_fn(move |cx| queue.poll_recv(cx)));
    let replies = call.idempotent().timeout(SECOND).await.unwrap();
    for n in 0..4 {
        requests.send(note(n)).await.unwrap();
    }
    drop(requests);
    assert_eq!(collect(replies).await, (vec![0, 1, 2, 3], Ok(())));
    assert_eq!(spans_of(&test, SpanKind::Client).await.len(), 2);

    let unanswered = client.both(stream::pending()).await.unwrap();
    offered.reaches(3).await;
    drop(unanswered);
    dropped.reaches(2).await;
    let mut late = client.both(stream::pending()).timeout(SECOND).await.unwrap();
    assert_eq!(code(late.recv().await), Code::DeadlineExceeded);
}
