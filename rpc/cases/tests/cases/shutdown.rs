//! Stopping a server without losing calls.

use crate::support::raw::*;
use crate::support::*;

#[tokio::test]
async fn running_calls_finish_while_new_ones_are_turned_away() {
    let (_test, [entered, release]) = (begin(), Count::many());
    let port = Port::new();
    let served = port.serve(held(entered, release)).await;
    let (client, mut idle) = (served.client(), Raw::client(&served, hello()).await);
    let running = tokio::spawn(client.one(sized(MIB)));
    entered.reaches(1).await;
    let stopped = tokio::spawn(served.stop());
    let notice: GoAway = idle.expect(0, GOAWAY).await.decode();
    assert_eq!(notice, GoAway { last_stream: None, reason: "the server is shutting down".into() });
    drop(idle);
    while code(client.up(stream::empty()).await) != Code::Unavailable {}
    assert!(!stopped.is_finished());
    release.add();
    assert!(running.await.unwrap() == Ok(sized(MIB)));
    stopped.await.unwrap();
}

#[tokio::test]
async fn a_call_that_crosses_the_notice_is_served_and_the_last_word_names_it() {
    let (_test, [entered, release]) = (begin(), Count::many());
    let served = serve(held(entered, release)).await;
    let mut raw = Raw::client(&served, hello()).await;
    raw.send(call(1, note(1))).await;
    entered.reaches(1).await;
    let stopped = served.stop();
    raw.expect(0, GOAWAY).await;
    raw.send([Open::of("Up").on(2), frame(2, END, 0, &[])].concat()).await;
    raw.expect(2, METADATA).await;
    raw.expect(2, MESSAGE).await;
    release.add();
    raw.expect(1, MESSAGE).await;
    assert_eq!(raw.expect(0, GOAWAY).await.decode::<GoAway>().last_stream, Some(2));
    assert_eq!(raw.rest().await, b"");
    stopped.await;
}

#[tokio::test]
async fn calls_are_cancelled_when_the_grace_runs_out() {
    let (test, [entered, dropped]) = (begin(), Count::many());
    let served = start(server(hanging(entered, dropped)).shutdown_grace(MS * 20)).await;
    let (call, address) = (tokio::spawn(served.client().one(note(0))), served.address.clone());
    entered.reaches(1).await;
    served.stop().await;
    let reason = if over_grpc() { "" } else { ": the server is shutting down" };
    assert_eq!(
        error(call.await.unwrap()),
        format!(
            "UNAVAILABLE: lost the connection to {address}: the peer closed the connection{reason}"
        )
    );
    assert_eq!(
        outline(&test).await,
        "client lab.Lab/One UNAVAILABLE\n  server lab.Lab/One UNAVAILABLE"
    );
    assert_eq!(dropped.get(), 1);
}

#[tokio::test]
async fn during_the_delay_new_clients_are_still_served() {
    let (_test, served) = (begin(), start(server(lab()).shutdown_delay(HOUR)).await);
    let (first, second, _stopping) = (served.client(), served.client(), served.stop());
    first.one(note(0)).await.unwrap();
    second.one(note(0)).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rolling_restart_under_load_fails_no_call_and_runs_none_twice() {
    let (_test, [runs, replies, done]) = (begin(), Count::many());
    let ports = [Port::new(), Port::new(), Port::new()];
    let handlers = lab().on_one(move |request| async move { Ok((runs.add(), request).1) });
    let mut servers = join_all(ports.iter().map(|port| port.serve(handlers.clone()))).await;
    let client: LabClient = channel_to(&servers).untraced().connect().unwrap();
    let callers = Vec::from_iter((0..8).map(|n| {
        let client = client.clone();
        spanwire::spawn(async move {
            while done.get() == 0 {
                assert_eq!(client.one(note(n)).await, Ok(note(n)));
                replies.add();
            }
        })
    }));
    for port in ports.iter().cycle().take(12) {
        replies.reaches(replies.get() + 100).await;
        servers.remove(0).stop().await;
        servers.push(port.serve(handlers.clone()).await);
    }
    done.add();
    join_all(callers).await.into_iter().for_each(Result::unwrap);
    assert_eq!(runs.get(), replies.get());
}
