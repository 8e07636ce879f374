//! How a call finds its server when the parties know different things.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use spanwire::codegen::client_streaming;
use spanwire::trace::{SpanKind, TestRecorder, Value, keys};
use spanwire::{Channel, Code, Server};
use spanwire_shard::proto::{Assignment, Slice};

use crate::fleet::*;
use crate::puppet::{Actor, Puppet};

async fn client_that_knows(assignment: &Assignment) -> (Puppet, Channel) {
    let puppet = Puppet::new().await;
    puppet.say(assignment);
    let client = client(&puppet.target);
    (puppet, client)
}

#[tokio::test]
async fn different_generations_that_agree_on_the_key_serve_the_call() {
    let server = Actor::new(&Arc::default()).await;
    server.learn(&server.owns_all(5)).await;
    for generation in [2, 9] {
        let (_puppet, client) = client_that_knows(&server.owns_all(generation)).await;
        put(&client, "k", "v").await.unwrap();
    }
}

#[tokio::test]
async fn a_call_at_the_wrong_server_is_redirected_and_runs_once() {
    let database = Arc::default();
    let (old, new) = (Actor::new(&database).await, Actor::new(&database).await);
    old.learn(&old.owns_all(1)).await;
    old.learn(&new.owns_all(2)).await;
    let (_puppet, client) = client_that_knows(&old.owns_all(1)).await;
    // The new owner hears last, and so holds the calls rather than send them back.
    let calls = (0..300).map(|key| put(&client, key, "v"));
    let calls = tokio::spawn(futures_util::future::try_join_all(calls));
    tokio::task::yield_now().await;
    new.learn(&new.owns_all(2)).await;
    calls.await.unwrap().unwrap();
    assert_eq!(database.writes.load(Relaxed), 300);
    assert_eq!(new.node.cache.get(7).await.as_deref(), Some("v"));

    let parts = futures_util::stream::iter(["a", "b", "c"].map(String::from));
    assert_eq!(client_streaming::<String>(&client, &JOIN, parts).key(1).await.unwrap(), "abc");
}

#[tokio::test]
async fn servers_that_point_at_each_other_meet_the_hop_limit() {
    let database = Arc::default();
    let (a, b) = (Actor::new(&database).await, Actor::new(&database).await);
    for (server, other) in [(&a, &b), (&b, &a)] {
        server.learn(&server.owns_all(1)).await;
        server.learn(&other.owns_all(2)).await;
    }
    let (_puppet, client) = client_that_knows(&a.owns_all(1)).await;
    let status = put(&client, "k", "v").await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert_eq!(status.message(), format!("the call was redirected to {}", b.id.address));
    assert_eq!(database.writes.load(Relaxed), 0);
}

#[tokio::test]
async fn spans_show_the_slice_the_generation_and_redirects_but_not_the_key() {
    let (recorder, database) = (TestRecorder::start(), Arc::default());
    let old = Actor::with(Server::new(), |it| it, &database).await;
    let new = Actor::with(Server::new(), |it| it, &database).await;
    old.learn(&old.owns_all(1)).await;
    old.learn(&new.owns_all(2)).await;
    new.learn(&new.owns_all(2)).await;
    let puppet = Puppet::new().await;
    puppet.say(&old.owns_all(1));
    get(&puppet.target.connect().unwrap(), "secret").await.unwrap();

    let mut spans = recorder.spans().await;
    spans.sort_by_key(|span| span.start);
    let shown = spans.iter().map(|span| {
        let text =
            |it: &Value| it.as_str().map(String::from).or(it.as_int().map(|n| n.to_string()));
        let value = |key| span.attribute(key).and_then(text).unwrap_or("-".into());
        let side = if span.kind == SpanKind::Client { "client" } else { "server" };
        [side.into(), value(keys::GENERATION), value(keys::SLICE), value(keys::REDIRECTS)].join(" ")
    });
    assert_eq!(
        shown.collect::<Vec<_>>(),
        [
            "client 1 - -",
            "server 2 0000000000000000 -",
            "client 2 - 1",
            "server 2 0000000000000000 -"
        ]
    );
    let all = format!("{spans:?}");
    let hash = spanwire_shard::key_hash("secret");
    assert!(
        ["secret".into(), format!("{hash}"), format!("{hash:x}")]
            .iter()
            .all(|it| !all.contains(it))
    );
    assert!(!recorder.tree().await.contains("error"));
}

#[tokio::test]
async fn spans_show_nothing_of_a_hot_keys_hash() {
    let (recorder, hash) = (TestRecorder::start(), spanwire_shard::key_hash("star"));
    let server = Actor::with(Server::new(), |it| it, &Arc::default()).await;
    let mut assignment = server.owns_all(1);
    let slice = assignment.slices[0].clone();
    let cut = |start, hot| Slice { start, hot, ..slice.clone() };
    assignment.slices.extend([cut(1 << 50, false), cut(hash, true), cut(hash + 1, false)]);
    server.learn(&assignment).await;
    let (_puppet, client) = client_that_knows(&assignment).await;
    let later = (0..).find(|key| spanwire_shard::key_hash(key) > hash).unwrap();
    get(&client, "star").await.unwrap();
    get(&client, later).await.unwrap();

    let spans = recorder.spans().await;
    let shown = spans.iter().filter_map(|span| span.attribute(keys::SLICE)?.as_str());
    assert_eq!(shown.collect::<Vec<_>>(), ["0004000000000000/hot", "0004000000000000"]);
}

#[tokio::test]
async fn a_stale_malformed_or_foreign_assignment_is_ignored() {
    let database = Arc::default();
    let (good, other) = (Actor::new(&database).await, Actor::new(&database).await);
    good.learn(&good.owns_all(5)).await;
    let (held, puppet) = (good.node.shard.ownership("k").unwrap(), Puppet::new().await);
    let router = puppet.target.router();
    puppet.say(&good.owns_all(5));
    let faults: [fn(&mut Assignment); 10] = [
        |it| (it.generation, it.slices[0].since) = (5, 5),
        |it| (it.generation, it.slices[0].since) = (4, 4),
        |it| it.generation = u64::MAX,
        |it| it.target = "other".into(),
        |it| it.slices.clear(),
        |it| it.slices[0].start = 1,
        |it| it.slices.push(it.slices[0].clone()),
        |it| it.slices[0].owners.clear(),
        |it| it.slices[0].owners = vec![1],
        |it| it.servers[0].address = "nowhere".into(),
    ];
    for fault in faults {
        let mut bad = other.owns_all(99);
        fault(&mut bad);
        [&puppet, &good.puppet].iter().for_each(|puppet| puppet.say(&bad));
    }
    // It is older than the faulty ones, so it counts only if none of those did.
    let mut last = good.owns_all(6);
    last.servers.push(other.id.clone());
    last.slices[0].since = 5;
    last.slices.push(Slice { start: 1 << 63, owners: vec![1], ..last.slices[0].clone() });
    [&puppet, &good.puppet].iter().for_each(|puppet| puppet.say(&last));
    until("the server took the sound one", async || good.node.shard.slices().share() == 0.5).await;
    let (low, high) =
        (good.node.a_key(), (0..).find(|key| !good.node.shard.slices().contains(key)));
    let owners = [good.node.server.address, other.node.server.address].map(Some);
    until("the client did", async || [low, high.unwrap()].map(|it| router.locate(it)) == owners)
        .await;
    assert_eq!(held.is_unbroken(), good.node.shard.slices().contains("k"));
}

#[tokio::test]
async fn a_hot_key_is_spread_over_its_replicas_and_shows_in_the_report_and_metrics() {
    let (assigner, database) = (assigner("127.0.0.1:0").await, Arc::default());
    let target = spanwire_shard::Target::new(&assigner.address.to_string(), "hot").unwrap();
    let nodes = nodes_of(&target, (0..3).map(|_| target.shard().max_replicas(3)), &database).await;
    let client = client(&target);
    until("every server had served the key", async || {
        futures_util::future::try_join_all((0..10).map(|_| get(&client, "star"))).await.unwrap();
        let cached = futures_util::future::join_all(nodes.iter().map(|it| it.cache.get("star")));
        cached.await.iter().all(Option::is_some)
    })
    .await;
    assert!(nodes[0].shard.ownership("star").unwrap().is_replicated());
    let report = report(&target).await;
    assert_eq!(report.hot_keys[0].hash, format!("{:016x}", spanwire_shard::key_hash("star")));
    assert_eq!((report.hot_keys[0].servers.len(), &*report.moves[0].reason), (3, "overload"));
    let metrics = spanwire::metrics::render(spanwire::metrics::Format::Prometheus);
    assert!(metrics.contains("\nspanwire_shard_hot_keys{target=\"hot\"} 1\n"), "{metrics}");
    assert!(metrics.contains("\nspanwire_shard_servers{target=\"hot\",state=\"serving\"} 3\n"));
}
