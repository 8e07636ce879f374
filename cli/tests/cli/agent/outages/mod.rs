//! Outages of every part of a fleet that stores in ClickHouse, while traced services are at work.
//!
//! Three hosts in network namespaces ship their logs to two stores on the same two shards: one that
//! keeps everything, and one that samples. Each store has two collectors, and an agent on each host.

mod load;
mod route;
mod site;
mod truth;

use std::thread::sleep;
use std::time::{Duration, Instant};

use spanwire_collector::api;

use self::load::Load;
use self::site::{Site, Store};
use self::truth::{Sample, Truth};

const CUT_OFF_FOR: Duration = Duration::from_secs(60);
/// No other fault begins this near the end of that.
const CALM: Duration = Duration::from_secs(5);

/// The last tier is the one that is cut off. It alone knows which traces failed.
#[test]
#[ignore = "needs root, iproute2, curl and clickhouse-server, and takes up to two minutes"]
fn nothing_is_lost_or_counts_twice_after_kills_and_a_minute_cut_off() {
    let start = Instant::now();
    let note = |what: &str| println!("{:5.1} s: {what}", start.elapsed().as_secs_f32());
    let mut site = Site::start();
    let load = Load::start(&site.hosts);
    wait_for_progress(&site, 0);
    site.connect(2, false);
    let cut = Instant::now();
    note("a host is cut off");
    // The host that is cut off hears of this only when it is back.
    let set = site.run(Store::Sampled, 0, &["sampling", "25%", "--json"]).unwrap();
    let set: serde_json::Value = serde_json::from_str(&set).unwrap();
    let from = api::parse_time(set["from"].as_str().unwrap()).unwrap();

    let mut faults = (0..2).cycle().flat_map(|which| {
        [lose_a_shard, lose_a_collector, lose_an_agent].map(|fault| (fault, which))
    });
    let mut done = 0;
    while done < 6 || cut.elapsed() + CALM < CUT_OFF_FOR {
        let (fault, which) = faults.next().unwrap();
        fault(&mut site, which);
        done += 1;
    }
    sleep(CUT_OFF_FOR.saturating_sub(cut.elapsed()));
    site.connect(2, true);
    note(&format!("it is back, after {done} other faults"));
    let requests = load.finish();

    let truth = Truth::of(&site.hosts, requests);
    let stores = [(Store::Everything, None), (Store::Sampled, Some(Sample { from, weight: 4.0 }))];
    for (store, _) in stores {
        eventually("failed traces are whole", || truth.has_failures(&site, store));
    }
    note("it has caught up");
    site.stop_agents();
    note("the agents have stopped");
    for (store, sample) in stores {
        let expected = truth.check_spans(&site, store, sample);
        note(&format!("{store:?} has its {} spans of {requests} requests", expected.len()));
        expected.check_searches(&site, store);
        // Queries count the minutes that have changed, until collectors have stored them.
        expected.check_rollups(&site, store, 0);
        eventually("rollups are stored", || site.has_stored_rollups(store));
        expected.check_rollups(&site, store, 1);
        note("its searches and rollups agree");
    }
    site.stop_collectors();
}

/// The first shard also has the sampling's notes. An agent dies with a batch that is half stored.
fn lose_a_shard(site: &mut Site, shard: usize) {
    site.shard("kill", shard);
    let down = format!("cannot reach ClickHouse at {}", site.shards[shard]);
    for command in [&["search"][..], &["trace", "a"], &["trace", "--last"], &["why"], &["export"]] {
        let said = site.run(Store::Everything, shard, command).unwrap_err();
        assert!(said.contains(&down), "{command:?}: {said}");
    }
    let said = site.run_directly(Store::Everything, &["search"]).unwrap_err();
    assert!(said.contains(&site.shards[shard]), "{said}");
    let ours = "search export traces/a services operations hosts rollups/methods rollups/calls \
        overview map";
    let jaegers = "services traces traces/a dependencies v3/services v3/traces";
    let paths = [("/api/v1", ours), ("/api", jaegers)].into_iter();
    for path in paths.flat_map(|(api, all)| all.split(' ').map(move |it| format!("{api}/{it}"))) {
        let (status, body) = site.get(Store::Sampled, shard, &path);
        assert!(status == 503 && body.contains(&down), "{path}: {status} {body}");
    }
    assert_eq!(site.get(Store::Sampled, shard, "/health").0, 503);
    site.restart_agents(shard);
    site.shard("start", shard);
    wait_for_progress(site, 0);
}

/// Each goes in turn, so every agent loses the one that it uses.
fn lose_a_collector(site: &mut Site, collector: usize) {
    site.kill_collectors(collector);
    wait_for_progress(site, 1 - collector);
    site.start_collectors(collector);
}

fn lose_an_agent(site: &mut Site, host: usize) {
    site.restart_agents(host);
    wait_for_progress(site, 0);
}

/// Until both stores have a span that starts after now, from each host that is never cut off.
fn wait_for_progress(site: &Site, collector: usize) {
    let now = api::now();
    for store in Store::BOTH {
        for service in &load::SERVICES[..2] {
            let path = format!("/api/v1/search?filter=service={service}&start={now}&limit=1");
            eventually(&format!("{store:?} has new spans of {service}"), || {
                site.json(store, collector, &path)["traces"][0].is_object()
            });
        }
    }
}

/// Asks seldom, since asking is work for the servers under test.
#[track_caller]
fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(90), "it never came true that {what}");
        sleep(Duration::from_millis(500));
    }
}
