//! Retries and hedges: when they happen, what bounds them, and how traces show them.

use spanwire::Hedge;
use spanwire_cases::lab::{MeterClient, MeterServer};

use crate::support::proxy::Proxy;
use crate::support::*;

/// Handlers whose first `failures` runs are unavailable.
fn flaky(failures: usize, runs: Count) -> Handlers {
    lab().on_one(move |request| async move {
        if runs.add() <= failures { Err(Status::unavailable("not yet")) } else { Ok(request) }
    })
}

/// Handlers whose runs take these many seconds, and then give these codes.
fn scripted(script: &'static [(u32, Code)]) -> Handlers {
    let runs = Count::new();
    lab().on_one(move |_| async move {
        let run = runs.add();
        let (seconds, code) = script[run - 1];
        sleep(SECOND * seconds).await;
        if code == Code::Ok { Ok(note(run as u64)) } else { Err(Status::new(code, "scripted")) }
    })
}

fn hedged(handlers: Handlers, hedge: Hedge) -> LabClient {
    server(handlers).local().map(on_wire).unwrap().hedge(hedge).connect().unwrap()
}

/// For each attempt: its number, whether it is a hedge, its status, and its annotations.
async fn attempts(test: &Test) -> Vec<String> {
    let line = |span: &trace::Span| {
        let facts = [keys::ATTEMPT, keys::HEDGE, keys::RPC_STATUS].map(|key| attribute(span, key));
        let events = events(span).join("; ").replace(|c: char| c.is_ascii_digit(), "");
        format!("{} {events}", facts.join(" ")).trim_end().replace("  ", " N ")
    };
    spans_of(test, SpanKind::Client).await.iter().map(line).collect()
}

#[tokio::test(start_paused = true)]
async fn each_attempt_is_a_span_of_its_own_in_one_trace() {
    let (test, client) = (begin(), local(flaky(1, Count::new())));
    assert_eq!(client.get(note(1)).await, Ok(note(1)));
    assert_eq!(
        outline(&test).await,
        "\
client lab.Lab/Get UNAVAILABLE
  server lab.Lab/Get UNAVAILABLE
client lab.Lab/Get OK
  server lab.Lab/Get OK"
    );
    assert_eq!(attempts(&test).await, ["- - UNAVAILABLE retrying in N ms", "2 - OK"]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_ran_is_retried_only_if_it_is_idempotent_and_the_fault_may_pass() {
    let (_test, runs) = (begin(), Count::new());
    let client = local(lab().on_one(move |request| async move {
        runs.add();
        Err(Status::new(Code::from_number(request.n as u32), ""))
    }));
    let asking = |code: Code| note(code as u64);
    for (call, expected) in [
        (client.one(asking(Code::Unavailable)), 1),
        (client.one(asking(Code::Unavailable)).idempotent(), 3),
        (client.get(asking(Code::Unavailable)), 3),
        (client.get(asking(Code::Unavailable)).timeout(MS * 10), 1),
        (client.get(asking(Code::Internal)), 1),
        (client.get(asking(Code::ResourceExhausted)), 1),
    ] {
        let before = runs.get();
        call.await.unwrap_err();
        assert_eq!(runs.get() - before, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_number_of_attempts_is_an_option_and_the_last_span_says_so() {
    let test = begin();
    let channel = server(flaky(9, Count::new())).local().map(on_wire).unwrap().max_attempts(1);
    channel.connect::<LabClient>().unwrap().get(note(0)).await.unwrap_err();
    assert_eq!(attempts(&test).await, ["- - UNAVAILABLE not retried: no attempts are left"]);
}

#[tokio::test(start_paused = true)]
async fn retries_cannot_become_a_storm() {
    let (_test, runs) = (begin(), Count::new());
    let channel = server(flaky(usize::MAX, runs)).untraced().local().map(on_wire).unwrap();
    let client: LabClient = channel.untraced().connect().unwrap();
    join_all((0..1000).map(|_| client.get(note(0)).timeout(HOUR))).await;
    // A fifth of the calls, and a reserve of 100.
    assert!((1290..=1305).contains(&runs.get()), "{}", runs.get());
}

#[tokio::test]
async fn a_lost_call_is_sent_again_only_if_it_is_idempotent() {
    let (test, [entered, release]) = (begin(), Count::many());
    let served = serve(held(entered, release)).await;
    let proxy = Proxy::to(&served).await;
    let client: LabClient = proxy.channel().connect().unwrap();
    let (once, again, ()) = tokio::join!(biased; client.one(note(1)), client.get(note(2)), async {
        entered.reaches(2).await;
        proxy.reset();
        entered.reaches(3).await;
        release.add();
    });
    assert_eq!((code(once), again), (Code::Unavailable, Ok(note(2))));
    assert_eq!(
        attempts(&test).await,
        [
            "- - UNAVAILABLE not retried: it may have run, and it is not idempotent",
            "- - UNAVAILABLE retrying in N ms",
            "2 - OK"
        ]
    );
}

#[tokio::test]
async fn any_kind_of_call_that_a_full_server_refuses_goes_whole_to_another() {
    let (test, [entered, dropped]) = (begin(), Count::many());
    let full = start(server(hanging(entered, dropped)).max_calls(1).untraced()).await;
    let blocker: LabClient = full.channel().untraced().connect().unwrap();
    tokio::spawn(blocker.one(note(0)).timeout(HOUR));
    entered.reaches(1).await;
    let free = serve(lab()).await;
    let size = |n| if n % 100 == 7 { 9 * KIB } else { KIB };
    let requests = || stream::iter(0..600).map(move |n| Note { n, ..sized(size(n) + 3) });
    let numbers = (Vec::from_iter(0..600), Ok(()));
    for method in ["One", "Down", "Up", "Both"] {
        let refusal = format!("client lab.Lab/{method} RESOURCE_EXHAUSTED");
        let client: LabClient = channel_to([&full, &free]).connect().unwrap();
        while !test.spans().await.iter().any(|span| summary(span) == refusal) {
            match method {
                "One" => assert_eq!(client.one(note(1)).await, Ok(note(1))),
                "Down" => assert_eq!(collect(client.down(note(600)).await.unwrap()).await, numbers),
                "Up" => assert_eq!(client.up(requests()).await, Ok(note(300 * 599 + 648 * 1024))),
                _ => assert_eq!(collect(client.both(requests()).await.unwrap()).await, numbers),
            }
        }
    }
    assert_eq!(entered.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_has_begun_is_never_sent_again() {
    let (test, fail) = (begin(), || Status::unavailable("midway"));
    let handlers = lab().on_up(move |_| async move { Err(fail()) }).on_down(move |_| async move {
        Ok(Streaming::new(stream::iter([Ok(note(0)), Err(fail())])))
    });
    let client = local(handlers);
    assert_eq!(client.up(stream::iter([note(0)])).idempotent().await, Err(fail()));
    let replies = client.down(note(0)).idempotent().await.unwrap();
    assert_eq!(collect(replies).await, (vec![0], Err(fail())));
    assert_eq!(attempts(&test).await, ["- - UNAVAILABLE"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_answers_first_wins_and_the_straggler_is_cancelled() {
    let test = begin();
    let client = hedged(scripted(&[(20, Code::Ok), (1, Code::Ok)]), Hedge::After(SECOND * 2));
    let began = Instant::now();
    assert_eq!((client.get(note(0)).await, began.elapsed()), (Ok(note(2)), SECOND * 3));
    assert_eq!(
        outline(&test).await,
        "\
client lab.Lab/Get CANCELLED
  server lab.Lab/Get CANCELLED
client lab.Lab/Get OK
  server lab.Lab/Get OK"
    );
    let loser = "- - CANCELLED cancelled: the other attempt answered first";
    assert_eq!(attempts(&test).await, [loser, "2 true OK"]);
}

#[tokio::test(start_paused = true)]
async fn of_two_attempts_the_first_answer_counts_unless_it_is_a_passing_fault() {
    use Code::{NotFound, Unavailable};
    const OK: Code = Code::Ok;
    let _test = begin();
    let cases: [(&'static [_], _); _] = [
        (&[(1, OK)], Ok(1)),
        (&[(3, OK), (9, OK)], Ok(1)),
        (&[(9, OK), (1, Unavailable)], Ok(1)),
        (&[(3, Unavailable), (9, OK)], Ok(2)),
        (&[(9, OK), (1, NotFound)], Err(NotFound)),
        (&[(3, Unavailable), (3, Unavailable), (9, OK)], Ok(3)),
        (&[(99, OK), (99, OK)], Err(Code::DeadlineExceeded)),
    ];
    for (script, expected) in cases {
        let client = hedged(scripted(script), Hedge::After(SECOND * 2));
        let reply = leaving_nothing(async { client.get(note(0)).await }).await;
        assert_eq!(reply.map(|reply| reply.n).map_err(|bad| bad.code()), expected, "{script:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_idempotent_calls_are_hedged_and_only_one_in_twenty() {
    let (_test, runs) = (begin(), Count::new());
    let slow = lab().on_one(move |request| async move {
        runs.add();
        sleep(SECOND).await;
        Ok(request)
    });
    let client = hedged(slow, Hedge::After(MS));
    client.one(note(0)).await.unwrap();
    assert_eq!(runs.get(), 1);
    assert!(join_all((0..400).map(|n| client.get(note(n)))).await.iter().all(Result::is_ok));
    // A twentieth of the calls, and a reserve of 10.
    assert!((29..=30).contains(&(runs.get() - 401)), "{}", runs.get());
}

#[tokio::test]
async fn a_straggler_past_the_percentile_is_hedged_on_another_server() {
    let (test, stragglers) = (begin(), Count::new());
    let handlers = lab().on_one(move |request| async move {
        if request.n == 1 && stragglers.add() == 1 {
            pending::<()>().await;
        }
        Ok(request)
    });
    let start = || start(server(handlers.clone()).service(MeterServer::new(handlers.clone())));
    let servers = [start().await, start().await];
    // Latency is learned per process, so these calls teach it and spend no budget.
    let teacher: MeterClient = servers[0].channel().connect().unwrap();
    for _ in 0..110 {
        teacher.tail(note(0)).await.unwrap();
        sleep(MS).await;
    }
    let channel: Channel = channel_to(&servers).hedge(Hedge::default()).connect().unwrap();
    let last_port = async || {
        attribute(spans_of(&test, SpanKind::Client).await.last().unwrap(), keys::PEER_PORT)
    };
    LabClient::from(channel.clone()).one(note(0)).await.unwrap();
    for served in &servers {
        while !served.address.ends_with(&last_port().await) {
            LabClient::from(channel.clone()).one(note(0)).await.unwrap();
        }
    }
    assert_eq!(MeterClient::from(channel).tail(note(1)).await, Ok(note(1)));
    let spans = spans_of(&test, SpanKind::Client).await;
    let [.., first, second] = &spans[..] else { panic!("expected two attempts") };
    assert_eq!(attribute(second, keys::HEDGE), "true");
    assert_ne!(attribute(first, keys::PEER_PORT), attribute(second, keys::PEER_PORT));
}

#[tokio::test(start_paused = true)]
async fn a_server_sets_the_pause_before_a_retry_or_forbids_it() {
    let (_test, runs) = (begin(), Count::new());
    let client = local(lab().on_one(move |request| async move {
        runs.add();
        spanwire::call().reply_trailer("grpc-retry-pushback-ms", request.text);
        Err(Status::unavailable("busy"))
    }));
    for (asked, attempts, seconds) in
        [("2000", 3, 4), ("-1", 1, 0), ("soon", 1, 0), ("99000", 1, 0)]
    {
        let (before, began) = (runs.get(), Instant::now());
        assert_eq!(error(client.get(text(asked)).await), "UNAVAILABLE: busy");
        assert_eq!((runs.get() - before, began.elapsed()), (attempts, SECOND * seconds), "{asked}");
    }
}
