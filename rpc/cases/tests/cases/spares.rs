//! Large calls that overlap get connections of their own, and lose nothing by it.

use std::collections::HashSet;

use crate::support::proxy::Proxy;
use crate::support::*;

/// Replies with `n` bytes and the address of the client's connection. A call of `hang` never ends.
fn telling_the_connection(entered: Count, dropped: Count) -> Handlers {
    lab().on_one(move |request| async move {
        if request.text == "hang" {
            let _dropped = dropped.on_drop();
            entered.add();
            pending::<()>().await;
        }
        let text = spanwire::call().peer().unwrap().address().to_string();
        Ok(Note { text, data: vec![1; request.n as usize].into(), ..note(0) })
    })
}

async fn start_telling(options: impl FnOnce(Server) -> Server) -> Served {
    start(options(server(telling_the_connection(Count::new(), Count::new())))).await
}

/// The connections that carry this many calls at once.
async fn carriers(client: &LabClient, request: &Note, calls: usize) -> HashSet<String> {
    let replies = join_all((0..calls).map(|_| client.one(request.clone()))).await;
    replies.into_iter().map(|reply| reply.unwrap().text).collect()
}

/// Calls until that many connections carry the calls of one round.
async fn spread(client: &LabClient, request: &Note, over: usize) -> HashSet<String> {
    loop {
        let used = carriers(client, request, over).await;
        if used.len() == over {
            return used;
        }
    }
}

#[tokio::test]
async fn small_calls_and_large_ones_in_turn_keep_to_one_connection() {
    let (_test, served) = (begin(), start_telling(|server| server).await);
    let proxy = Proxy::to(&served).await;
    let client: LabClient = proxy.channel().connect().unwrap();
    for _ in 0..20 {
        carriers(&client, &sized(64 * KIB - 1), 4).await;
        carriers(&client, &sized(64 * KIB), 1).await;
    }
    assert_eq!(proxy.accepted.get(), 1);
}

#[tokio::test]
async fn large_requests_spread_up_to_the_limit_and_leave_the_first_connection_to_small_ones() {
    let (_test, served) = (begin(), start_telling(|server| server).await);
    let proxy = Proxy::to(&served).await;
    let client: LabClient = proxy.channel().max_spare_connections(2).connect().unwrap();
    let (first, large) = (carriers(&client, &note(0), 1).await, sized(64 * KIB));
    spread(&client, &large, 3).await;
    for _ in 0..10 {
        assert_eq!(carriers(&client, &large, 8).await.len(), 3);
    }
    assert!(carriers(&client, &large, 2).await.is_disjoint(&first));
    assert_eq!(carriers(&client, &note(0), 8).await, first);
    assert_eq!(proxy.accepted.get(), 3);
}

#[tokio::test]
async fn a_method_spreads_for_as_long_as_its_replies_are_large() {
    let (_test, served) = (begin(), start_telling(|server| server).await);
    let client = served.client();
    let first = carriers(&client, &note(0), 1).await;
    spread(&client, &note(64 * KIB as u64), 3).await;
    assert!(first.contains(&client.get(note(0)).await.unwrap().text));
    carriers(&client, &note(0), 1).await;
    assert_eq!(carriers(&client, &note(0), 3).await, first);
}

#[tokio::test]
async fn a_server_with_no_room_for_a_spare_fails_no_call() {
    let _test = begin();
    let (served, mut faults) = start_watched(server(lab()).max_connections(1)).await;
    let (client, large) = (served.client(), sized(64 * KIB));
    let mut rounds_since_the_refusal = 0;
    while rounds_since_the_refusal < 10 {
        let replies = join_all((0..4).map(|_| client.one(large.clone()))).await;
        assert_eq!(replies, vec![Ok(large.clone()); 4]);
        rounds_since_the_refusal += usize::from(!faults.is_empty());
    }
    assert_has(&faults.recv().await.unwrap(), "max_connections");
    assert!(faults.is_empty());
}

#[tokio::test]
async fn spares_leave_half_of_a_servers_connections_to_other_clients() {
    let (_test, served) = (begin(), start_telling(|server| server.max_connections(4)).await);
    let proxy = Proxy::to(&served).await;
    let client: LabClient = proxy.channel().connect().unwrap();
    let mut used = HashSet::new();
    while proxy.ended.get() == 0 {
        used.extend(carriers(&client, &sized(64 * KIB), 8).await);
    }
    assert_eq!((used.len(), proxy.accepted.get()), (2, 3));
}

#[tokio::test]
async fn an_idle_spare_closes() {
    let (_test, served) = (begin(), start_telling(|server| server).await);
    let proxy = Proxy::to(&served).await;
    let client: LabClient = proxy.channel().max_spare_connections(1).connect().unwrap();
    let first = carriers(&client, &note(0), 1).await;
    spread(&client, &sized(64 * KIB), 2).await;
    proxy.ended.reaches(1).await;
    assert_eq!(carriers(&client, &sized(64 * KIB), 1).await, first);
}

#[tokio::test]
async fn spares_retire_without_a_failure() {
    let _test = begin();
    let served = start_telling(|server| server.max_connection_age(MS * 1400)).await;
    let client: LabClient = served.channel().max_spare_connections(2).connect().unwrap();
    let old = spread(&client, &sized(64 * KIB), 3).await;
    while !spread(&client, &sized(64 * KIB), 3).await.is_disjoint(&old) {
        sleep(MS * 20).await;
    }
    served.stop().await;
}

#[tokio::test]
async fn calls_on_spares_count_towards_max_calls() {
    let (_test, [entered, dropped]) = (begin(), Count::many());
    let served = serve(telling_the_connection(entered, dropped)).await;
    let client: LabClient = served.channel().max_calls(2).connect().unwrap();
    client.one(note(0)).await.unwrap();
    spread(&client, &sized(64 * KIB), 2).await;
    for _ in 0..2 {
        tokio::spawn(client.one(Note { text: "hang".into(), ..sized(64 * KIB) }));
    }
    entered.reaches(2).await;
    for request in [note(0), sized(64 * KIB)] {
        assert_has(&error(client.one(request).await), "raise `max_calls`");
    }
}

#[tokio::test]
async fn a_retry_is_not_spent_on_another_spare() {
    let (_test, tries) = (begin(), Count::new());
    let handlers = lab().on_one(move |request| async move {
        if request.n == 1 && tries.add() == 1 {
            return Err(Status::unavailable("try again"));
        }
        Ok(text(spanwire::call().peer().unwrap().address().to_string()))
    });
    let served = serve(handlers).await;
    let client = served.client();
    let first = carriers(&client, &note(0), 1).await;
    spread(&client, &sized(64 * KIB), 3).await;
    let retried = client.get(Note { n: 1, ..sized(64 * KIB) }).await.unwrap();
    assert_eq!((tries.get(), HashSet::from([retried.text])), (2, first));
}

#[tokio::test]
async fn a_call_on_a_spare_is_cancelled_timed_out_and_cut_like_any_other() {
    let (_test, [entered, dropped]) = (begin(), Count::many());
    let served = serve(telling_the_connection(entered, dropped)).await;
    let proxy = Proxy::to(&served).await;
    let client: LabClient = proxy.channel().connect().unwrap();
    let hang = Note { text: "hang".into(), ..sized(64 * KIB) };
    spread(&client, &sized(64 * KIB), 2).await;

    tokio::select! {
        result = client.one(hang.clone()) => panic!("{result:?}"),
        () = entered.reaches(1) => {}
    }
    dropped.reaches(1).await;

    let (cut, ()) = tokio::join!(client.one(hang.clone()), async {
        entered.reaches(2).await;
        proxy.reset();
    });
    assert_has(&error(cut), &format!("UNAVAILABLE: lost the connection to {}", proxy.address));

    client.get(note(0)).await.unwrap();
    spread(&client, &sized(64 * KIB), 2).await;
    assert_eq!(code(client.one(hang).timeout(MS * 50).await), Code::DeadlineExceeded);
    until(|| dropped.get() == entered.get()).await;
}
