//! State and ownership across moves.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use spanwire::{Channel, Code, Server};
use spanwire_shard::proto::{FetchRequest, HandoverClient};
use spanwire_shard::{Change, Changes, Entry, Slices, State};
use tokio::sync::oneshot;

use crate::fleet::*;
use crate::puppet::Actor;

async fn next(changes: &mut Changes) -> &'static str {
    match changes.recv().await.unwrap() {
        Change::Gained { warm: true, .. } => "warm",
        Change::Gained { warm: false, .. } => "cold",
        Change::Lost { .. } => "lost",
        Change::Missed => "missed",
    }
}

fn direct<C: From<Channel>>(actor: &Actor) -> C {
    Channel::builder(&actor.id.address).untraced().connect().unwrap()
}

/// State that runs a test's code in one of its hooks.
struct Trap(&'static str, Box<dyn Fn() + Send + Sync>);

impl Trap {
    fn spring(&self, hook: &str) {
        if self.0 == hook {
            self.1();
        }
    }
}

impl State for Trap {
    fn export(&self, slices: &Slices) -> Vec<Entry> {
        self.spring("export");
        vec![Entry { key_hash: *slices.ranges()[0].start(), ..Entry::default() }]
    }

    fn import(&self, _: Vec<Entry>) {
        self.spring("import");
    }

    fn discard(&self, _: &Slices) {
        self.spring("discard");
    }
}

#[tokio::test]
async fn a_rolling_restart_under_writes_fails_no_call_and_keeps_the_cache_warm() {
    let (assigner, database) = (assigner("127.0.0.1:0").await, Arc::default());
    let (target, client) = (assigner.target(), client(&assigner.target()));
    let mut nodes = nodes(&target, 3, &database).await;
    try_join_all((0..500).map(|key| get(&client, key))).await.unwrap();
    let restart = async {
        for node in &mut nodes {
            let spare = Node::start(target.shard().build(), &database).await;
            let joined =
                async || report(&target).await.servers.iter().any(|it| it.state == "spare");
            until("the spare joined", joined).await;
            std::mem::replace(node, spare).server.stop().await;
        }
    };
    let (writes, errors) = churn(&client, &database, restart).await;
    assert_eq!((errors, writes), (vec![], database.writes.load(Relaxed)));
    let reads = database.reads.load(Relaxed);
    try_join_all((0..500).map(|key| get(&client, key))).await.unwrap();
    assert_eq!(database.reads.load(Relaxed), reads);
}

#[tokio::test]
async fn servers_that_stop_together_are_told_when_to_exit() {
    let (assigner, database) = (assigner("127.0.0.1:0").await, Arc::default());
    let mut nodes = nodes(&assigner.target(), 4, &database).await;
    let (last, leaving) = nodes.split_last_mut().unwrap();
    let stop = join_all(leaving.iter_mut().map(|node| node.server.stop()));
    assert_eq!(churn(&client(&assigner.target()), &database, stop).await.1, []);
    assert!(leaving.iter().all(|node| !node.holds_keys()));
    assert_eq!(last.shard.slices().share(), 1.0);
}

#[tokio::test]
async fn whoever_is_killed_in_whichever_phase_no_transfer_sticks_and_no_read_is_stale() {
    let case = async |victim: &str, phase: &'static str| {
        let (mut assigner, database) = (assigner("127.0.0.1:0").await, Arc::default());
        let (target, client) = (assigner.target(), client(&assigner.target()));
        // Long enough for every phase to be reached on a busy machine.
        let shard = || target.shard().handover_limit(Duration::from_secs(8));
        let mut nodes = nodes_of(&target, [shard(), shard(), shard()], &database).await;
        nodes.push(Node::start(shard().build(), &database).await);
        until("the spare joined", async || report(&target).await.servers.len() == 4).await;
        let (source, destination) = (0, 3);

        let (reached, (release, released)) =
            (Arc::new(AtomicBool::new(false)), oneshot::channel::<()>());
        let (flag, released) = (reached.clone(), Mutex::new(Some(released)));
        let pause = Box::new(move || {
            flag.store(true, Relaxed);
            released.lock().unwrap().take().map(oneshot::Receiver::blocking_recv);
        });
        let story = async {
            until("the cache had entries", async || database.writes.load(Relaxed) > 30).await;
            // The destination discards before it fetches.
            let trapped = if phase == "export" { source } else { destination };
            nodes[trapped].shard.keep("trap", Arc::new(Trap(phase, pause)));
            nodes[source + destination - trapped]
                .shard
                .keep("trap", Arc::new(Trap("", Box::new(|| ()))));
            nodes[source].server.begin_stop();
            until("the phase began", async || reached.load(Relaxed)).await;
            match victim {
                "source" => nodes[source].server.crash().await,
                "destination" => nodes[destination].server.crash().await,
                _ => {
                    assigner.crash().await;
                    assigner = crate::fleet::assigner(assigner.address).await;
                }
            }
            drop(release);
            nodes[source].server.stop().await;
            until("every key was served", async || {
                try_join_all((0..50).map(|key| get(&client, key))).await.is_ok()
            })
            .await;
        };
        let (_, errors) = churn(&client, &database, story).await;
        assert!(
            errors.iter().all(|it| it.code() == Code::Unavailable),
            "{victim} {phase}: {errors:?}"
        );
        assert!(victim != "assigner" || errors.is_empty(), "{phase}: {errors:?}");
    };
    let cases = ["source", "destination", "assigner"]
        .into_iter()
        .flat_map(|victim| ["discard", "export", "import"].map(|phase| case(victim, phase)));
    join_all(cases).await;
}

#[tokio::test]
async fn a_key_that_leaves_and_returns_has_a_new_hold_and_no_old_entry() {
    let database = Arc::default();
    let (home, away) = (Actor::new(&database).await, Actor::new(&database).await);
    let mut changes = home.node.shard.changes();
    home.learn(&home.owns_all(1)).await;
    assert_eq!(next(&mut changes).await, "cold");
    // Once with each step seen, and once with the absence missed.
    for steps in [vec![away.owns_all(2), home.owns_all(3)], vec![home.owns_all(5)]] {
        home.node.cache.insert("k", "old".into()).await;
        let held = home.node.shard.ownership("k").unwrap();
        assert!(held.is_unbroken());
        steps.iter().for_each(|step| home.puppet.say(step));
        assert_eq!([next(&mut changes).await, next(&mut changes).await], ["lost", "cold"]);
        assert!(!held.is_unbroken() && home.node.shard.ownership("k").unwrap().is_unbroken());
        assert_eq!(home.node.cache.get("k").await, None);
    }
}

#[tokio::test]
async fn a_late_or_repeated_message_does_a_hand_over_no_harm() {
    let database = Arc::default();
    let (old, new) = (Actor::new(&database).await, Actor::new(&database).await);
    let (first, mut changes) = (old.owns_all(1), new.node.shard.changes());
    let second = new.takes_over(&first);
    old.learn(&first).await;
    old.node.cache.insert("k", "v".into()).await;
    // The fetch comes before its source has heard of the move.
    new.puppet.say(&second);
    until("the fetch began", async || new.node.holds_keys()).await;
    for assignment in [&second, &second, &first] {
        [&old, &new].iter().for_each(|actor| actor.puppet.say(assignment));
    }
    assert_eq!(next(&mut changes).await, "warm");
    assert_eq!(new.node.cache.get("k").await.as_deref(), Some("v"));

    for from in [old.id.life, old.id.life - 1] {
        let again =
            direct::<HandoverClient>(&old).fetch(FetchRequest { from, to: new.id.life, since: 2 });
        assert_eq!(again.await.unwrap_err().code(), Code::NotFound);
    }
    let third = old.takes_over(&second);
    tokio::join!(new.learn(&third), old.learn(&third));
    assert_eq!(old.node.cache.get("k").await.as_deref(), Some("v"));
}

#[tokio::test]
async fn a_write_that_outlasts_the_hand_over_makes_the_keys_start_cold() {
    let database = Arc::<Database>::default();
    let hasty = |it: spanwire_shard::ShardBuilder| it.handover_limit(Duration::from_millis(50));
    let old = Actor::with(Server::new().untraced(), hasty, &database).await;
    let new = Actor::new(&database).await;
    let (first, mut changes) = (old.owns_all(1), new.node.shard.changes());
    old.learn(&first).await;
    put(&direct(&old), "k", "early").await.unwrap();
    let write = tokio::spawn(put(&direct(&old), "k", "slow"));
    until("the write began", async || database.row("k") == "slow").await;
    [&old, &new].iter().for_each(|actor| actor.puppet.say(&new.takes_over(&first)));
    assert_eq!(next(&mut changes).await, "cold");
    assert_eq!(get(&direct(&new), "k").await.unwrap(), "slow");
    write.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_write_after_the_key_has_left_reaches_its_server_however_often_it_has_moved() {
    let database = Arc::default();
    let actor = || Actor::new(&database);
    let (old, middle, last) = tokio::join!(actor(), actor(), actor());
    let first = old.owns_all(1);
    let second = middle.takes_over(&first);
    let third = last.takes_over(&second);
    old.learn(&first).await;
    join_all(["a", "b", "c"].map(|key| old.node.cache.insert(key, "old".into()))).await;
    tokio::join!(old.learn(&second), middle.learn(&second));
    tokio::join!(middle.learn(&third), last.learn(&third));

    old.node.cache.insert("a", "new".into()).await;
    old.node.cache.remove("b").await;
    let cached = join_all(["a", "b", "c"].map(|key| last.node.cache.get(key))).await;
    assert_eq!(cached, [None, None, Some("old".into())]);
}

#[tokio::test]
async fn a_write_between_export_and_import_is_not_undone() {
    let database = Arc::default();
    let patient = |it: spanwire_shard::ShardBuilder| it.handover_limit(Duration::from_secs(30));
    let actor = || Actor::with(Server::new().untraced(), patient, &database);
    let (old, new) = (actor().await, actor().await);
    let (first, mut changes) = (old.owns_all(1), old.node.shard.changes());
    old.learn(&first).await;
    join_all(["a", "b"].map(|key| old.node.cache.insert(key, "old".into()))).await;
    let (release, released) = oneshot::channel::<()>();
    let released = Mutex::new(Some(released));
    let pause = move || _ = released.lock().unwrap().take().map(oneshot::Receiver::blocking_recv);
    new.node.shard.keep("trap", Arc::new(Trap("discard", Box::new(pause))));
    [&old, &new].iter().for_each(|actor| actor.puppet.say(&new.takes_over(&first)));
    assert_eq!([next(&mut changes).await, next(&mut changes).await], ["cold", "lost"]);

    old.node.cache.remove("a").await;
    drop(release);
    let cached = join_all(["a", "b"].map(|key| new.node.cache.get(key))).await;
    assert_eq!(cached, [None, Some("old".into())]);
}

#[tokio::test]
async fn a_hand_over_waits_for_a_pinned_key() {
    let database = Arc::default();
    let hasty = |it: spanwire_shard::ShardBuilder| it.handover_limit(Duration::from_millis(50));
    let old = Actor::with(Server::new().untraced(), hasty, &database).await;
    let new = Actor::new(&database).await;
    let (first, mut changes) = (old.owns_all(1), new.node.shard.changes());
    old.learn(&first).await;
    let ownership = old.node.shard.ownership("k").unwrap();
    let _pinned = ownership.pin().unwrap();
    [&old, &new].iter().for_each(|actor| actor.puppet.say(&new.takes_over(&first)));
    // Nothing was exported while the task could still write.
    assert_eq!(next(&mut changes).await, "cold");
    until("the hold broke", async || ownership.pin().is_none()).await;
}

#[tokio::test]
async fn slow_and_panicking_listeners_and_hooks_block_nothing() {
    for (hook, start) in [("export", "cold"), ("import", "cold"), ("discard", "warm")] {
        let database = Arc::default();
        let (old, new) = (Actor::new(&database).await, Actor::new(&database).await);
        for actor in [&old, &new] {
            actor
                .node
                .shard
                .keep("trap", Arc::new(Trap(hook, Box::new(|| panic!("a faulty hook")))));
        }
        let (mut panicking, mut changes) = (old.node.shard.changes(), new.node.shard.changes());
        let listener = tokio::spawn(async move { panic!("{:?}", panicking.recv().await) });
        let first = old.owns_all(1);
        old.learn(&first).await;
        assert!(listener.await.is_err());
        [&old, &new].iter().for_each(|actor| actor.puppet.say(&new.takes_over(&first)));
        assert_eq!(next(&mut changes).await, start, "{hook}");
        get(&direct(&new), "k").await.unwrap();
    }
    let server = Actor::new(&Arc::default()).await;
    let (mut slow, mut quick) = (server.node.shard.changes(), server.node.shard.changes());
    for generation in 1..=130 {
        server.puppet.say(&server.owns_all(generation));
        while next(&mut quick).await != "cold" {}
    }
    assert_eq!(next(&mut slow).await, "missed");
}

#[tokio::test]
async fn misses_share_a_load_and_a_removal_wins_over_it() {
    let server = Actor::new(&Arc::default()).await;
    server.learn(&server.owns_all(1)).await;
    let cache = &server.node.cache;
    let load = async |value: &str| {
        tokio::task::yield_now().await;
        Ok::<_, ()>(value.to_owned())
    };
    let both =
        tokio::join!(biased; cache.get_or_load(1, load("a")), cache.get_or_load(1, load("b")));
    assert_eq!(both, (Ok("a".into()), Ok("a".into())));
    let _ = tokio::join!(biased; cache.get_or_load(2, load("stale")), cache.remove(2));
    assert_eq!(cache.get(2).await, None);
}
