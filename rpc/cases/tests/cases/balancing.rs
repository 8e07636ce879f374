//! Finding servers, and choosing among them.

use std::io;
use std::sync::{Arc, Mutex};

use spanwire::Address;

use crate::support::*;

fn address(text: &str) -> Address {
    Address::Tcp(text.parse().unwrap())
}

/// A resolver whose answer the test sets.
#[derive(Clone)]
struct Directory(Arc<Mutex<Option<Vec<Address>>>>, Count);

impl Directory {
    fn of(addresses: &[&str]) -> Directory {
        let addresses = addresses.iter().map(|text| address(text)).collect();
        Directory(Arc::new(Mutex::new(Some(addresses))), Count::new())
    }

    /// `None` makes it fail.
    fn set(&self, servers: Option<&[&Served]>) {
        *self.0.lock().unwrap() =
            servers.map(|servers| servers.iter().map(|served| address(&served.address)).collect());
    }

    fn client(&self, refresh: Duration) -> LabClient {
        let Directory(answer, asked) = self.clone();
        let channel = builder("lab").refresh(refresh).resolver(move || {
            asked.add();
            let answer = answer.lock().unwrap().clone();
            async { answer.ok_or_else(|| io::Error::other("the directory is down")) }
        });
        channel.connect().unwrap()
    }
}

/// How many of `count` calls, one after another, each of three servers answers.
async fn shares(client: &LabClient, count: usize) -> [usize; 3] {
    let mut shares = [0; 3];
    for _ in 0..count {
        shares[client.one(note(0)).await.unwrap().n as usize] += 1;
    }
    shares
}

async fn three() -> (Vec<Served>, LabClient, [Port; 3]) {
    let ports = [Port::new(), Port::new(), Port::new()];
    let servers = join_all(ports.iter().zip(0..).map(|(port, n)| port.serve(numbered(n)))).await;
    let client = channel_to(&servers).connect().unwrap();
    reach(&client, 0..3).await;
    (servers, client, ports)
}

#[tokio::test]
async fn calls_are_spread_over_a_list_and_a_server_that_stops_costs_none() {
    let (_test, (mut servers, client, _ports)) = (begin(), three().await);
    let even = shares(&client, 300).await;
    assert!(even.iter().all(|share| *share > 45), "{even:?}");
    servers.remove(1).stop().await;
    assert_eq!(shares(&client, 100).await[1], 0);
}

#[tokio::test]
async fn a_server_that_sits_on_its_calls_gets_no_more() {
    let (_test, stuck) = (begin(), Count::new());
    let slow = lab().on_one(move |request| async move {
        if request.n == 1 {
            stuck.add();
            pending::<()>().await;
        }
        Ok(note(1))
    });
    let servers = [serve(numbered(0)).await, serve(slow).await];
    let client: LabClient = channel_to(&servers).connect().unwrap();
    reach(&client, 0..2).await;
    while stuck.get() == 0 {
        let call = tokio::spawn(client.one(note(1)));
        until(|| call.is_finished() || stuck.get() > 0).await;
    }
    assert_eq!(shares(&client, 50).await, [50, 0, 0]);
}

#[tokio::test]
async fn a_key_keeps_to_one_server_and_only_a_departed_servers_keys_move() {
    let (_test, (mut servers, client, _ports)) = (begin(), three().await);
    let owners = async || {
        let calls = (0..90).map(|key| client.one(note(0)).key(key));
        Vec::from_iter(join_all(calls).await.into_iter().map(|reply| reply.unwrap().n))
    };
    let before = owners().await;
    assert!(owners().await == before && (0..3).all(|n| before.contains(&n)));
    servers.remove(2).stop().await;
    assert!(before.iter().zip(owners().await).all(|(old, new)| (*old == new) == (*old != 2)));
}

/// The servers that answer keys 0 to 29.
async fn owners(client: LabClient) -> Vec<u64> {
    let replies = join_all((0..30).map(|key| client.one(note(0)).key(key))).await;
    replies.into_iter().map(|reply| reply.unwrap().n).collect()
}

#[tokio::test(start_paused = true)]
async fn a_key_does_not_stray_while_its_server_is_connecting() {
    // A task that is always ready keeps paused time from moving.
    tokio::spawn(async {
        loop {
            tokio::task::yield_now().await;
        }
    });
    let (_test, early) = (begin(), serve(numbered(0)).await);
    let late = server(numbered(1)).bind("127.0.0.1:0").await.unwrap();
    let both = format!("{}, {}", early.address, late.address());
    let client: LabClient = connect(&both).unwrap();
    let first = tokio::spawn(owners(client.clone()));
    assert_eq!(client.one(note(0)).await, Ok(note(0)));
    tokio::spawn(late.serve_until(pending::<()>()));
    let first = first.await.unwrap();
    assert!(first.contains(&1) && first == owners(client).await, "{first:?}");
}

#[tokio::test]
async fn a_key_waits_only_briefly_for_a_server_that_does_not_answer() {
    let (_test, served) = (begin(), serve(numbered(1)).await);
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let both = format!("{}, {}", served.address, silent.local_addr().unwrap());
    let client: LabClient = builder(&both).connect_timeout(HOUR).connect().unwrap();
    assert_eq!(owners(client).await, [1; 30]);
}

#[tokio::test]
async fn a_server_that_keeps_failing_is_avoided_until_it_recovers() {
    let (test, healed) = (begin(), Count::new());
    let sick = lab().on_one(move |_| async move {
        if healed.get() == 0 { Err(Status::internal("sick")) } else { Ok(note(1)) }
    });
    let servers = [serve(numbered(0)).await, serve(sick).await];
    let client: LabClient = channel_to(&servers).connect().unwrap();
    let mut failures = 0;
    while failures < 5 {
        failures += client.one(note(0)).await.is_err() as usize;
    }
    let fifth = spans_of(&test, SpanKind::Client).await.pop().unwrap();
    assert_eq!(events(&fifth), ["this server keeps failing, and is avoided for a while"]);
    // Each failure starts a rest of twice the length, so on any machine there are only a few.
    for _ in 0..200 {
        failures += client.one(note(0)).await.is_err() as usize;
    }
    assert!(failures < 15, "{failures}");
    healed.add();
    reach(&client, [1]).await;
}

#[tokio::test]
async fn a_name_that_gives_a_then_nothing_then_a_and_b_reaches_b_with_no_failure() {
    let (_test, a, b) = (begin(), serve(numbered(0)).await, serve(numbered(1)).await);
    let directory = Directory::of(&[&a.address]);
    let client = directory.client(MS * 5);
    for nothing in [Some(&[][..]), None] {
        reach(&client, [0]).await;
        directory.set(nothing);
        let goal = directory.1.get() + 2;
        while directory.1.get() < goal {
            reach(&client, [0]).await;
        }
    }
    directory.set(Some(&[&a, &b]));
    reach(&client, [1]).await;
}

#[tokio::test]
async fn a_server_that_leaves_the_name_finishes_its_calls_and_gets_no_more() {
    let (_test, a, b) = (begin(), serve(numbered(0)).await, serve(numbered(1)).await);
    let directory = Directory::of(&[&a.address]);
    let client = directory.client(MS * 5);
    let lasting = client.down(Note { n: 2000, ..sized(KIB) }).await.unwrap();
    directory.set(Some(&[&b]));
    reach(&client, [1]).await;
    assert_eq!(shares(&client, 50).await, [0, 50, 0]);
    assert_eq!(collect(lasting).await.1, Ok(()));
}

#[tokio::test]
async fn a_server_that_moves_is_found_without_waiting_for_the_refresh() {
    let (_test, port) = (begin(), Port::new());
    let (a, b) = (port.serve(numbered(0)).await, serve(numbered(1)).await);
    let directory = Directory::of(&[&a.address]);
    let client = directory.client(HOUR);
    reach(&client, [0]).await;
    directory.set(Some(&[&b]));
    a.stop().await;
    assert_eq!(client.one(note(0)).await, Ok(note(1)));
}

#[tokio::test]
async fn of_a_names_two_addresses_the_live_one_is_used_at_once_in_either_order() {
    let (test, served) = (begin(), serve(lab()).await);
    let (live, v6) = (&*served.address, served.address.replace("127.0.0.1", "[::1]"));
    let silent = raw::RawServer::new();
    for pair in [[live, &v6], [&v6, live], [&silent.address, live]] {
        let addresses = pair.map(address).to_vec();
        let channel = builder("lab").connect_timeout(HOUR).max_attempts(1);
        let channel = channel.resolver(move || std::future::ready(Ok(addresses.clone())));
        channel.connect::<LabClient>().unwrap().one(note(0)).await.unwrap();
    }
    assert_eq!(attribute(&test.spans().await[0], keys::SERVER_ADDRESS), "lab");
}

#[tokio::test]
async fn both_ends_look_up_a_dns_name() {
    let _test = begin();
    let served = start_at(server(lab()), "localhost:0").await.unwrap();
    let port = served.address.rsplit_once(':').unwrap().1;
    let client: LabClient = connect(&format!(" LocalHost:{port}\n")).unwrap();
    assert_eq!(client.one(note(1)).await, Ok(note(1)));
}

#[tokio::test(start_paused = true)]
async fn a_resolver_that_fails_hangs_or_panics_is_named_and_an_idle_one_is_not_asked() {
    let (_test, directory) = (begin(), Directory::of(&[]));
    let client = directory.client(SECOND);
    sleep(HOUR).await;
    assert_eq!(directory.1.get(), 0);
    let problem = async |client: LabClient| error(client.one(note(0)).await);
    let start = "UNAVAILABLE: cannot reach lab: cannot resolve lab:";
    assert_has(&problem(client.clone()).await, &format!("{start} it has no addresses"));
    directory.set(None);
    sleep(SECOND).await;
    assert_has(&problem(client).await, &format!("{start} the directory is down"));
    let hangs = builder("lab").resolver(pending).connect().unwrap();
    assert_has(&problem(hangs).await, &format!("{start} no answer within 5s"));
    let panics = builder("lab").resolver(async || panic!("on purpose"));
    assert_has(&problem(panics.connect().unwrap()).await, "the resolver panicked");
}
