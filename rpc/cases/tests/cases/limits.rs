//! Every limit refuses at once, names itself, and lets go again. So does every bad setting.

use std::sync::{Arc, Barrier};

use spanwire::Hedge;

use crate::support::raw::*;
use crate::support::*;

#[tokio::test]
async fn a_message_at_the_limit_passes_and_one_byte_more_fails_alone_both_ways() {
    let _test = begin();
    // Below and above the size at which messages go in fragments.
    for (limit, rounds) in [(KIB, 1000), (40 * KIB, 50)] {
        let replying = lab().on_one(async |request| Ok(sized(request.n as usize)));
        let served = start(server(replying).max_message_size(limit).untraced()).await;
        let proxy = proxy::Proxy::to(&served).await;
        let channel = proxy.channel().max_message_size(limit).max_buffered(limit * 8);
        let client: LabClient = channel.untraced().connect().unwrap();
        let over = |what: &str, whose: &str| {
            let size = limit / KIB;
            format!(
                "RESOURCE_EXHAUSTED: {what} of {size}.1 KiB exceeds the {whose}'s {size} KiB \
                 limit; raise it with `max_message_size`"
            )
        };
        let notes = [sized(limit), note(limit as u64), sized(limit + 1), note(limit as u64 + 1)];
        leaving_nothing(async {
            for _ in 0..rounds {
                let [a, b, c, d] = notes.clone().map(|request| client.one(request));
                let (a, b, c, d) = tokio::join!(a, b, c, d);
                assert!(a == Ok(note(0)) && b.as_ref() == Ok(&notes[0]));
                assert_eq!(
                    [error(c), error(d)],
                    [over("request", "server"), over("reply", "client")]
                );
            }
            let upload = client.up(stream::iter([note(1), sized(limit + 1)]));
            assert_eq!(error(upload.await), over("request", "server"));
        })
        .await;
        assert_eq!(proxy.accepted.get(), 1);
    }
}

#[tokio::test]
async fn the_default_message_limit_is_eight_mebibytes() {
    let (_test, client) = (begin(), local(lab()));
    assert_has(&error(client.one(sized(8 * MIB + 1)).await), "exceeds the server's 8 MiB limit");
}

#[tokio::test]
async fn a_servers_calls_are_limited_over_all_of_its_connections() {
    let (test, [entered, release]) = (begin(), Count::many());
    let served = start(server(held(entered, release)).max_calls(4)).await;
    let running = [served.client(), served.client()].map(|c| [c.one(note(0)), c.one(note(0))]);
    let running = tokio::spawn(join_all(running.into_iter().flatten()));
    entered.reaches(4).await;
    let client: LabClient = served.channel().max_attempts(1).connect().unwrap();
    let full = "the server is at its limit of 4 calls; raise it with `max_calls`";
    assert_eq!(error(client.get(note(0)).await), format!("RESOURCE_EXHAUSTED: {full}"));
    release.add();
    assert!(running.await.unwrap().iter().all(Result::is_ok));
    let refused = format!("client lab.Lab/Get error: {full}\n  server lab.Lab/Get error: {full}");
    assert!(test.tree().await.ends_with(&refused));
    client.get(note(0)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_clients_calls_are_limited_in_flight_and_while_they_wait() {
    let (_test, [entered, release]) = (begin(), Count::many());
    let channel = server(held(entered, release)).local().map(on_wire).unwrap();
    let connected: LabClient = channel.max_calls(1).connect().unwrap();
    let waiting = builder("lab").resolver(pending).max_calls(1).connect().unwrap();
    for (client, problem) in [(&connected, "are in flight"), (&waiting, "wait for a connection")] {
        tokio::spawn(client.one(note(0)));
        sleep(SECOND).await;
        let refusal = error(client.one(note(0)).await);
        assert_has(&refusal, "RESOURCE_EXHAUSTED: cannot call ");
        assert_has(&refusal, &format!("too many calls {problem}; raise `max_calls`"));
    }
    release.add();
    sleep(SECOND).await;
    connected.one(note(0)).await.unwrap();
}

#[tokio::test]
async fn connections_past_the_limit_are_closed_and_reported() {
    let _test = begin();
    let (served, mut faults) = start_watched(server(lab()).max_connections(2)).await;
    let (first, mut second) =
        (Raw::client(&served, hello()).await, Raw::client(&served, hello()).await);
    assert_eq!(Raw::silent(&served.address).await.rest().await, b"");
    let fault = "the server is at its limit of 2 connections; raise it with `max_connections`";
    assert_eq!(faults.recv().await.unwrap(), fault);
    second.expect_nothing().await;
    drop(first);
    served.client().one(note(0)).wait_for_ready().await.unwrap();
}

#[tokio::test]
async fn a_servers_buffers_are_limited_over_all_of_its_connections() {
    let (_test, [entered, release]) = (begin(), Count::many());
    let server = server(held(entered, release)).max_message_size(MIB).max_buffered(3 * MIB);
    let served = start(server).await;
    let mut running = Vec::new();
    for count in 1..=3 {
        running.push(tokio::spawn(served.client().one(sized(900 * KIB))));
        entered.reaches(count).await;
    }
    let client: LabClient = served.channel().max_attempts(1).connect().unwrap();
    assert_eq!(
        error(client.one(sized(900 * KIB)).await),
        "RESOURCE_EXHAUSTED: the server's buffers are full; raise `max_buffered`"
    );
    release.add();
    // The requests are done with, so their room is free for the replies.
    for call in running {
        assert_eq!(code(call.await.unwrap()), Code::Ok);
    }
    assert_eq!(code(client.one(sized(900 * KIB)).await), Code::Ok);
}

#[tokio::test]
async fn a_client_holds_only_so_much_for_a_server_that_gives_no_credit() {
    let (_test, server) = (begin(), RawServer::new());
    let channel = builder(&server.address).max_message_size(MIB).max_buffered(MIB);
    let client: LabClient = channel.connect().unwrap();
    let calls = (0..30).map(|_| client.one(sized(100 * KIB)));
    let (_raw, (first, ..)) = tokio::join!(
        server.accept(Hello { connection_window: 1, ..hello() }),
        futures_util::future::select_all(calls)
    );
    assert_has(&error(first), "too many bytes wait to be sent; raise `max_buffered`");
}

#[tokio::test]
async fn work_whose_deadline_passes_in_the_queue_never_starts() {
    let (_test, workers) = (begin(), Workers::new(1));
    let (barrier, [entered, late]) = (Arc::new(Barrier::new(2)), Count::many());
    let gate = barrier.clone();
    let handlers = lab().on_one(move |request| {
        if request.n == 0 {
            entered.add();
            gate.wait();
        } else {
            late.add();
        }
        async { Ok(request) }
    });
    let served = workers.start(server(handlers).untraced()).await;
    let mut raw = Raw::client(&served, hello()).await;
    let hurried = Open { micros: 20_000, ..Open::of("Get") };
    raw.send([call(1, note(0)), hurried.on(2), only(2, note(1))].concat()).await;
    entered.reaches(1).await;
    sleep(MS * 30).await;
    barrier.wait();
    let frames = [raw.frame().await, raw.frame().await];
    let end: End = frames.iter().find(|frame| frame.stream == 2).unwrap().decode();
    raw.finish().await;
    served.stop().await;
    assert_eq!((end.code, late.get()), (Code::DeadlineExceeded as u32, 0));
}

#[tokio::test]
async fn calls_that_would_spend_half_their_time_in_the_queue_are_refused_as_not_run() {
    let _test = begin();
    let served =
        serve(lab().on_one(async |request| Ok((std::thread::sleep(MS * 2), request).1))).await;
    let mut raw = Raw::client(&served, hello()).await;
    for id in 1..=20 {
        raw.send(call(id, note(0))).await;
        raw.expect(id, MESSAGE).await;
    }
    let hurried = Open { micros: 100_000, ..Open::of("One") };
    // A burst is admitted, whatever it is expected to cost.
    let burst = (21..300).flat_map(|id| call(id, note(0)));
    raw.send(Vec::from_iter(burst.chain(hurried.on(300)).chain(only(300, note(0))))).await;
    for id in 21..=30 {
        raw.expect(id, MESSAGE).await;
    }
    raw.send([hurried.on(301), only(301, note(0))].concat()).await;
    let end: End = loop {
        let frame = raw.frame().await;
        if frame.stream == 301 {
            break frame.decode();
        }
    };
    assert_eq!((end.code, end.not_run), (Code::ResourceExhausted as u32, true));
    assert_has(&end.message, "the server is overloaded: the call would wait ");
}

#[tokio::test]
async fn a_bad_address_or_setting_is_named() {
    let _test = begin();
    let channel = || builder("127.0.0.1:1");
    for (channel, problem) in [
        (builder("http://localhost:1"), "bad address \"http://localhost:1\": leave out"),
        (builder("localhost:1,localhost"), "bad address \"localhost\": expected a host and"),
        (builder("a:1, grpc://b:2"), "a channel's servers share one scheme"),
        #[cfg(not(feature = "grpc"))]
        (builder("grpc://localhost:1"), "gRPC needs spanwire's `grpc` feature"),
        (builder(" , "), "bad address \",\""),
        (channel().max_attempts(0), "bad `max_attempts`"),
        (channel().max_calls(0), "bad `max_calls`"),
        (channel().max_message_size(usize::MAX), "bad `max_message_size`"),
        (channel().max_buffered(1), "bad `max_buffered`"),
        (channel().stream_window(0), "bad `stream_window`"),
        (channel().keepalive(Duration::ZERO), "bad `keepalive`"),
        (channel().refresh(Duration::MAX), "bad `refresh`"),
        (channel().connect_timeout(Duration::ZERO), "bad `connect_timeout`"),
        (channel().hedge(Hedge::Percentile(100)), "bad `hedge`"),
    ] {
        assert_has(&channel.connect::<Channel>().unwrap_err().to_string(), problem);
    }
    let taken = serve(lab()).await;
    for (server, address, problem) in [
        (server(lab()), "7000", "bad address \"7000\""),
        (server(lab()), &taken.address, &format!("cannot listen on {}: ", taken.address)),
        (server(lab()).service(lab()), "127.0.0.1:0", "lab.Lab was added twice"),
        (server(lab()).max_connections(0), "127.0.0.1:0", "bad `max_connections`"),
        (
            server(lab()).max_connection_age(Duration::MAX),
            "127.0.0.1:0",
            "bad `max_connection_age`",
        ),
    ] {
        assert_has(&server.bind(address).await.unwrap_err().to_string(), problem);
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_queues_for_a_pool_keeps_succeeding_at_ten_times_its_capacity() {
    let (_test, pool) = (begin(), &*Box::leak(Box::new(tokio::sync::Semaphore::new(2))));
    let handlers = lab().on_one(move |request| async move {
        let _slot = pool.acquire().await;
        tokio::time::sleep(MS * 10).await;
        Ok(request)
    });
    let channel = server(handlers).untraced().local().map(on_wire).unwrap();
    let client: LabClient = channel.untraced().max_attempts(1).connect().unwrap();
    let mut calls = tokio::task::JoinSet::new();
    for _ in 0..5000 {
        (0..2).for_each(|_| drop(calls.spawn(client.one(note(0)).timeout(MS * 200))));
        tokio::time::sleep(MS).await;
    }
    // The pool has time for 1,000.
    let succeeded = calls.join_all().await.iter().flatten().count();
    assert!(succeeded >= 900, "{succeeded}");
    tokio::time::sleep(MS * 1000).await;
    let burst = (0..100).map(|_| client.one(note(0))).collect::<tokio::task::JoinSet<_>>();
    assert_eq!(burst.join_all().await.iter().flatten().count(), 100);
}

#[tokio::test]
async fn a_client_that_reads_no_replies_leaves_room_for_others() {
    let _test = begin();
    let handlers = lab().on_one(async |_| Ok(sized(900 * KIB)));
    let served = start(server(handlers).max_message_size(MIB).max_buffered(8 * MIB)).await;
    // It has credit for one reply, and grants no more.
    let mut raw = Raw::client(&served, Hello { connection_window: 1, ..hello() }).await;
    for id in 1..=12 {
        raw.send(call(id, note(0))).await;
    }
    while raw.frame().await.stream != 12 {}
    assert!(served.client().one(note(0)).await == Ok(sized(900 * KIB)));
}

/// Moves the clock on, and lets it run again so that sockets can be waited for.
async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
    sleep(MS * 2).await;
}

#[tokio::test]
async fn a_client_that_takes_no_replies_for_a_keepalive_period_is_closed() {
    let _test = begin();
    let handlers = lab().on_one(async |request| Ok(sized(request.n as usize)));
    let server = server(handlers).max_message_size(MIB).max_buffered(8 * MIB).keepalive(SECOND * 5);
    let (served, mut faults) = start_watched(server).await;
    let mut raw = Raw::client(&served, Hello { connection_window: 1, ..hello() }).await;
    for id in 1..=4 {
        raw.send(call(id, note(900 * KIB as u64))).await;
    }
    raw.send(call(5, note(0))).await;
    raw.bytes_before(5).await;
    // It shows that it is alive, and grants no credit.
    let fault = loop {
        raw.send(frame(0, PING, 0, b"")).await;
        sleep(MS * 20).await;
        skip(SECOND * 5).await;
        if let Ok(fault) = faults.try_recv() {
            break fault;
        }
    };
    assert_eq!(fault, "the peer left 2.7 MiB of replies unread for 5s");
}

#[tokio::test]
async fn a_client_that_ignores_the_age_notice_is_refused_and_then_closed() {
    let (_test, [entered, release]) = (begin(), Count::many());
    let served = start(server(held(entered, release)).max_connection_age(SECOND * 8)).await;
    let mut raw = Raw::client(&served, hello()).await;
    raw.send(call(1, note(1))).await;
    entered.reaches(1).await;
    skip(SECOND * 11).await;
    assert_eq!(raw.expect(0, GOAWAY).await.decode::<GoAway>().last_stream, None);
    skip(SECOND * 11).await;
    raw.send(call(2, note(2))).await;
    let end: End = raw.expect(2, END).await.decode();
    assert_eq!((end.code, end.not_run), (Code::Unavailable as u32, true));
    release.add();
    raw.expect(1, MESSAGE).await;
    assert_eq!(raw.expect(0, GOAWAY).await.decode::<GoAway>().last_stream, Some(2));
}
