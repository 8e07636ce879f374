//! Deadlines and cancellation, and how both pass down the call tree.

use crate::support::*;

/// Handlers that reply with the milliseconds that they were given, or `u64::MAX`.
fn time_left() -> Handlers {
    fn left() -> Note {
        let deadline = spanwire::call().deadline().map(Instant::from_std);
        note(deadline.map_or(u64::MAX, |at| (at - Instant::now()).as_millis() as u64))
    }
    lab().on_one(async |_| Ok(left())).on_up(async |_| Ok(left()))
}

#[tokio::test(start_paused = true)]
async fn a_unary_call_gets_thirty_seconds_and_a_stream_no_limit() {
    let (_test, client) = (begin(), local(time_left()));
    assert_eq!(client.one(note(0)).await, Ok(note(30_000)));
    assert_eq!(client.one(note(0)).timeout(HOUR).await, Ok(note(3_600_000)));
    assert_eq!(client.up(stream::empty()).await, Ok(note(u64::MAX)));
    assert_eq!(client.up(stream::empty()).timeout(SECOND).await, Ok(note(1000)));
    assert_eq!(client.one(note(0)).timeout(Duration::MAX).await, Ok(note(u64::MAX)));
}

#[tokio::test(start_paused = true)]
async fn a_handlers_calls_get_what_is_left_or_less_unless_they_are_detached() {
    let (_test, back) = (begin(), local(time_left()));
    let front = local(lab().on_one(move |_| {
        let back = back.clone();
        async move {
            sleep(MS * 300).await;
            let call = || back.one(note(0));
            let calls = [call(), call().timeout(HOUR), call().timeout(MS * 50), call().detached()];
            let left: Vec<_> = join_all(calls).await.into_iter().map(|r| r.unwrap().n).collect();
            Ok(text(format!("{left:?}")))
        }
    }));
    assert_eq!(front.one(note(0)).timeout(SECOND).await, Ok(text("[700, 700, 50, 30000]")));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_ends_every_call_and_handler_below_it() {
    let (test, [entered, dropped]) = (begin(), Count::many());
    let front = local(relay(local(hanging(entered, dropped))));
    let began = Instant::now();
    assert_eq!(code(front.one(note(0)).timeout(SECOND).await), Code::DeadlineExceeded);
    dropped.reaches(1).await;
    assert_eq!(began.elapsed(), SECOND);
    assert_eq!(
        outline(&test).await,
        "\
client lab.Lab/One DEADLINE_EXCEEDED
  server lab.Lab/One DEADLINE_EXCEEDED
    client lab.Lab/One DEADLINE_EXCEEDED
      server lab.Lab/One DEADLINE_EXCEEDED"
    );
}

#[tokio::test]
async fn a_millisecond_on_a_sleeping_handler_is_always_deadline_exceeded() {
    let (_test, [entered, dropped]) = (begin(), Count::many());
    let served = serve(hanging(entered, dropped)).await;
    let client = served.client();
    leaving_nothing(async {
        for _ in 0..500 {
            let call = || client.one(note(0)).timeout(MS);
            let (first, second) = tokio::join!(call(), call());
            assert_eq!([code(first), code(second)], [Code::DeadlineExceeded; 2]);
        }
    })
    .await;
    served.stop().await;
    assert_eq!(entered.get(), dropped.get());
}

#[tokio::test(start_paused = true)]
async fn a_call_with_no_time_left_is_not_sent() {
    let (test, client) = (begin(), local(lab()));
    let late = error(client.one(note(0)).timeout(Duration::ZERO).await);
    assert_eq!(late, "DEADLINE_EXCEEDED: the deadline passed before the call was sent");
    assert_eq!(outline(&test).await, "client lab.Lab/One DEADLINE_EXCEEDED");
}

#[tokio::test(start_paused = true)]
async fn each_of_many_deadlines_on_a_connection_is_kept_to_the_millisecond() {
    let (_test, [entered, dropped]) = (begin(), Count::many());
    let (client, began) = (local(hanging(entered, dropped)), Instant::now());
    let timeouts = [700_000, 5, 45_000, 6, 20];
    let ends = join_all(timeouts.map(async |timeout| {
        assert_eq!(code(client.one(note(0)).timeout(MS * timeout).await), Code::DeadlineExceeded);
        began.elapsed().as_millis() as u32
    }));
    assert_eq!(ends.await, timeouts);
}

#[tokio::test]
async fn dropping_a_call_cancels_every_call_and_handler_below_it() {
    let (test, [entered, dropped]) = (begin(), Count::many());
    let back = serve(hanging(entered, dropped)).await;
    let front = serve(relay(back.client())).await;
    let client = front.client();
    tokio::select! {
        _ = client.one(note(0)).timeout(HOUR) => panic!("the call ended by itself"),
        () = entered.reaches(1) => {}
    }
    dropped.reaches(1).await;
    assert_eq!(
        outline(&test).await,
        "\
client lab.Lab/One CANCELLED
  server lab.Lab/One CANCELLED
    client lab.Lab/One CANCELLED
      server lab.Lab/One CANCELLED"
    );
    assert!(!test.spans().await.iter().any(|span| span.failed()));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_never_polled_does_nothing() {
    let (test, client) = (begin(), local(lab()));
    drop(client.one(note(0)));
    sleep(SECOND).await;
    assert_eq!(test.tree().await, "");
}

#[tokio::test(start_paused = true)]
async fn detached_calls_outlive_a_handler_that_runs_out_of_time() {
    let test = begin();
    let back = local(lab().on_one(async |request| Ok((sleep(SECOND).await, request).1)));
    let front = local(lab().on_one(move |request| {
        drop(back.down(note(3)).detached());
        back.one(request).detached()
    }));
    assert_eq!(code(front.get(note(0)).timeout(MS * 10).await), Code::DeadlineExceeded);
    assert_eq!(
        outline(&test).await,
        "\
client lab.Lab/Get DEADLINE_EXCEEDED
  server lab.Lab/Get DEADLINE_EXCEEDED
    client lab.Lab/Down OK
      server lab.Lab/Down OK
    client lab.Lab/One OK
      server lab.Lab/One OK"
    );
}

#[tokio::test(start_paused = true)]
async fn real_time_in_the_queue_does_not_count_while_time_is_paused() {
    let _test = begin();
    let client = local(lab().on_one(async |request| {
        std::thread::sleep(MS * 20);
        Ok(request)
    }));
    let replies = join_all([1, 2].map(|n| client.one(note(n)).timeout(MS * 10))).await;
    assert_eq!(replies, [Ok(note(1)), Ok(note(2))]);
}
