//! The three kinds of stream: how they end, and how flow control paces them.

use std::sync::Mutex;

use tokio::sync::mpsc;

use crate::support::*;

#[tokio::test]
async fn each_kind_is_one_call_with_two_spans_however_long_or_empty() {
    for count in [0, 1, 5000] {
        let (test, served) = (begin(), serve(lab()).await);
        let (client, numbers) = (served.client(), Vec::from_iter(0..count));
        let requests = || stream::iter((0..count).map(note));
        assert_eq!(
            collect(client.down(note(count)).await.unwrap()).await,
            (numbers.clone(), Ok(()))
        );
        assert_eq!(client.up(requests()).await, Ok(note(numbers.iter().sum())));
        assert_eq!(collect(client.both(requests()).await.unwrap()).await, (numbers, Ok(())));
        let calls =
            ["Down", "Up", "Both"].map(|m| format!("client lab.Lab/{m}\n  server lab.Lab/{m}"));
        assert_eq!(test.tree().await, calls.join("\n"));
        assert!(test.spans().await.iter().all(|span| events(span).is_empty()));
    }
}

#[tokio::test]
async fn a_bidirectional_stream_plays_ping_pong() {
    let (test, served) = (begin(), serve(lab()).await);
    let (requests, mut queue) = mpsc::channel(1);
    let call = served.client().both(stream::poll_fn(move |cx| queue.poll_recv(cx)));
    let mut replies = call.await.unwrap();
    for size in [0, 9, 40_000, 900_000] {
        requests.send(sized(size)).await.unwrap();
        assert!(replies.recv().await == Ok(Some(sized(size))));
    }
    drop(requests);
    assert_eq!(replies.recv().await, Ok(None));
    for span in test.spans().await {
        let sizes = [keys::REQUEST_SIZE, keys::RESPONSE_SIZE].map(|key| attribute(&span, key));
        assert_eq!(sizes, ["940009"; 2]);
    }
}

#[tokio::test]
async fn items_and_an_error_that_are_ready_at_once_arrive_in_order() {
    let _test = begin();
    let served = serve(lab().on_down(async |request| {
        let items = [1, 2].map(|n| Ok(Note { n, ..request.clone() }));
        Ok(Streaming::new(stream::iter(items).chain(stream::iter([Err(Status::aborted("no"))]))))
    }))
    .await;
    for size in [0, MIB] {
        let replies = served.client().down(sized(size)).await.unwrap();
        assert_eq!(collect(replies).await, (vec![1, 2], Err(Status::aborted("no"))));
    }
}

#[tokio::test]
async fn replies_that_panic_or_are_cut_off_never_end_cleanly() {
    let _test = begin();
    let served = serve(lab().on_down(async |request| {
        Ok(Streaming::produce(|mut out| async move {
            for n in 0..3 {
                out.send(note(n)).await;
            }
            assert!(request.n == 0, "on purpose");
            pending().await
        }))
    }))
    .await;
    let client = served.client();
    let (numbers, end) = collect(client.down(note(1)).await.unwrap()).await;
    assert_eq!((numbers, error(end)), (vec![0, 1, 2], "INTERNAL: the handler panicked".into()));

    let mut replies = client.down(note(0)).await.unwrap();
    for n in 0..3 {
        assert_eq!(replies.recv().await, Ok(Some(note(n))));
    }
    drop(served);
    assert_eq!(code(replies.recv().await), Code::Unavailable);
}

#[tokio::test]
async fn an_upload_that_is_dropped_or_panics_is_cancelled_on_the_server() {
    let (_test, received) = (begin(), Count::new());
    let (ends, mut ended) = mpsc::channel(1);
    let served = serve(lab().on_up(move |requests| {
        let (ends, requests) = (ends.clone(), requests.inspect(move |_| _ = received.add()));
        async move {
            ends.try_send(collect(Streaming::new(requests)).await).unwrap();
            Ok(note(0))
        }
    }))
    .await;
    let (client, two) = (served.client(), || stream::iter([0, 1].map(note)));
    tokio::select! {
        _ = client.up(two().chain(stream::pending())) => panic!("the call ended by itself"),
        () = received.reaches(2) => {}
    }
    let (numbers, end) = ended.recv().await.unwrap();
    assert_eq!((numbers, code(end)), (vec![0, 1], Code::Cancelled));

    let goal = received.get() + 2;
    let panics = stream::once(received.reaches(goal)).map(|()| panic!("on purpose"));
    // The panic reaches the caller if it comes before the server's first word does.
    if let Ok(result) = tokio::spawn(client.up(two().chain(panics))).await {
        assert_eq!(code(result), Code::Cancelled);
    }
    let (numbers, end) = ended.recv().await.unwrap();
    assert_eq!((numbers, code(end)), (vec![0, 1], Code::Cancelled));
}

#[tokio::test]
async fn an_early_answer_drops_the_stream_of_requests() {
    let (_test, dropped) = (begin(), Count::new());
    let served = serve(lab().on_up(async |mut requests| Ok(requests.recv().await?.unwrap()))).await;
    let client = served.client();
    // One stream is waiting for an item when the answer comes, and the other for credit.
    for (round, rest) in [(1, 0), (2, usize::MAX)] {
        let guard = dropped.on_drop();
        let requests = stream::iter([note(7)]).chain(stream::repeat(sized(9000)).take(rest));
        let requests = requests.chain(stream::pending()).inspect(move |_| _ = &guard);
        assert_eq!(client.up(requests).await, Ok(note(7)));
        dropped.reaches(round).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_producer_stalls_within_a_window_while_other_calls_go_on() {
    let (_test, [made, sent]) = (begin(), Count::many());
    let handlers = lab()
        .on_down(move |item| async move { Ok(Streaming::new(endless(item, made).map(Ok))) })
        .on_up(async |_requests| pending().await);
    let channel = server(handlers).stream_window(20 * KIB).local().map(on_wire).unwrap();
    let client: LabClient = channel.stream_window(10 * KIB).connect().unwrap();
    let mut replies = client.down(sized(KIB)).await.unwrap();
    tokio::spawn(client.up(endless(sized(KIB), sent)));
    sleep(SECOND).await;
    // A window, the first batch, which needs no credit, and the one that waits for some.
    assert!((12..=14).contains(&made.get()), "{}", made.get());
    // A handler starts with a window in hand, and batches of four overshoot twice and wait once.
    assert!((22..=52).contains(&sent.get()), "{}", sent.get());
    assert!(client.one(sized(MIB)).await == Ok(sized(MIB)));

    assert_eq!(replies.by_ref().take(100).count().await, 100);
    sleep(SECOND).await;
    assert!((110..=126).contains(&made.get()), "{}", made.get());
}

#[tokio::test(start_paused = true)]
async fn stalled_streams_together_stay_within_the_connections_buffer() {
    let (_test, made) = (begin(), Count::new());
    let handlers =
        lab().on_down(move |item| async move { Ok(Streaming::new(endless(item, made).map(Ok))) });
    let channel = server(handlers).local().map(on_wire).unwrap().max_message_size(2 * KIB);
    let client: LabClient = channel.max_buffered(100 * KIB).connect().unwrap();
    let stalled = join_all((0..10).map(|_| client.down(sized(KIB)))).await;
    sleep(SECOND).await;
    assert!((100..=120).contains(&made.get()), "{}", made.get());
    assert_eq!(client.one(note(1)).await, Ok(note(1)));
    drop(stalled);
    assert_eq!(client.down(sized(KIB)).await.unwrap().take(500).count().await, 500);
}

#[tokio::test]
async fn ten_thousand_streams_cancelled_with_unread_data_return_their_credit() {
    let _test = begin();
    let served = start(server(lab()).untraced()).await;
    let channel = served.channel().untraced().max_message_size(64 * KIB).max_buffered(64 * KIB);
    let client: LabClient = channel.connect().unwrap();
    leaving_nothing(async {
        for _ in 0..200 {
            let calls = (0..50).map(|_| client.down(Note { n: 4, ..sized(KIB) }));
            assert!(join_all(calls).await.iter().all(Result::is_ok));
        }
    })
    .await;
    let replies = client.down(Note { n: 9, ..sized(60 * KIB) }).await.unwrap();
    assert_eq!(collect(replies).await, (Vec::from_iter(0..9), Ok(())));
    served.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_stream_ends_at_its_deadline_or_when_it_is_dropped_and_so_does_its_producer() {
    let (test, dropped) = (begin(), Count::new());
    let client = local(lab().on_down(move |_| async move {
        Ok(Streaming::produce(move |mut out| async move {
            let _dropped = dropped.on_drop();
            for n in 0..=u64::MAX {
                out.send(note(n)).await;
                sleep(MS * 400).await;
            }
            Ok(())
        }))
    }));
    drop(client.down(note(0)).await.unwrap());
    dropped.reaches(1).await;
    assert_eq!(
        outline(&test).await,
        "client lab.Lab/Down CANCELLED\n  server lab.Lab/Down CANCELLED"
    );
    let (numbers, end) = collect(client.down(note(0)).timeout(SECOND).await.unwrap()).await;
    assert_eq!((numbers, code(end)), (vec![0, 1, 2], Code::DeadlineExceeded));
    dropped.reaches(2).await;
}

#[tokio::test(start_paused = true)]
async fn a_sender_on_another_task_is_let_go_when_its_stream_is_dropped() {
    let (_test, task) = (begin(), Mutex::new(None));
    let mut numbers = Streaming::produce(|mut out| {
        *task.lock().unwrap() = Some(tokio::spawn(async move {
            while !out.is_closed() {
                out.send(0).await;
            }
        }));
        pending()
    });
    assert_eq!(numbers.recv().await, Ok(Some(0)));
    sleep(SECOND).await;
    drop(numbers);
    sleep(SECOND).await;
    assert!(task.lock().unwrap().as_ref().unwrap().is_finished());
}

#[tokio::test]
async fn reply_metadata_comes_before_the_first_item_and_after_the_last() {
    let (_test, release) = (begin(), Count::new());
    let client = local(lab().on_down(move |_| async move {
        spanwire::call().reply_metadata("first", "1");
        Ok(Streaming::produce(move |_| async move {
            release.reaches(1).await;
            spanwire::call().reply_metadata("last", "2");
            Ok(())
        }))
    }));
    let (mut replies, first) = client.down(note(0)).with_metadata().await.unwrap();
    assert_eq!(format!("{first:?}"), r#"["first"]"#);
    release.add();
    assert_eq!(replies.recv().await, Ok(None));
    assert_eq!(format!("{:?}", replies.metadata()), r#"["first", "last"]"#);
}

#[tokio::test]
async fn a_long_streams_span_stays_bounded() {
    let test = begin();
    let client = local(lab().on_both(async |requests| {
        Ok(Streaming::new(requests.inspect(|_| trace::annotate("one more"))))
    }));
    let replies = client.both(stream::iter((0..10_000).map(note))).await.unwrap();
    assert_eq!(replies.count().await, 10_000);
    let span = spans_of(&test, SpanKind::Server).await.remove(0);
    assert!(span.events.len() < 1000);
    assert_eq!(span.events.len() + span.dropped_events as usize, 10_000);
}

#[tokio::test]
async fn a_failed_stream_repeats_its_error_to_recv_and_ends_as_a_stream() {
    let failed = || Streaming::<Note>::produce(async |_| Err(Status::aborted("cut")));
    let mut replies = failed();
    for _ in 0..2 {
        assert_eq!(replies.recv().await, Err(Status::aborted("cut")));
    }
    assert_eq!(failed().collect::<Vec<_>>().await, [Err(Status::aborted("cut"))]);
}

#[tokio::test]
async fn a_handler_that_fails_before_its_stream_fails_the_call_even_with_metadata() {
    let _test = begin();
    let client = local(lab().on_down(async |_| {
        spanwire::call().reply_metadata("retry-after", "1");
        Err(Status::aborted("not yet"))
    }));
    let status = client.down(note(0)).await.unwrap_err();
    assert_eq!((status.code(), status.metadata().get("retry-after")), (Code::Aborted, Some("1")));
}
