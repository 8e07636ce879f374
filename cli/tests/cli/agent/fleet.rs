//! Three hosts in network namespaces, of whose traces 1% are kept, and those that matter.
//!
//! The hosts' calls have a link of their own. Two agents on each host ship the same logs at the
//! same time, over a link each: one to a collector that samples, and one to a collector that does not.

use std::collections::HashMap;
use std::env::current_exe;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::Duration;

use spanwire_collector::repository::{RollupQuery, Selection, Stats};
use spanwire_collector::{Repository, SqliteStore, sampling};
use spanwire_trace::{Span, Trace};

use super::collector::{keep_at_once, listening, open};
use super::host::{Process, happens};
use super::network::{Link, Machine};
use super::tiers::{self, RATE, SPANS_PER_TRACE};

const CALLS: Link = Link(0);
const SAMPLED: Link = Link(1);
const EVERYTHING: Link = Link(2);
const TOKEN: (&str, &str) = ("SPANWIRE_TOKEN", "0123456789abcdef0123456789abcdef");

struct Fleet {
    _collectors: [Process; 2],
    hub: Machine,
    hosts: [Machine; 3],
    _turn: MutexGuard<'static, ()>,
}

impl Fleet {
    fn new() -> Fleet {
        // Two at once would slow each other's ordinary requests.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let links = [CALLS, SAMPLED, EVERYTHING];
        let hub = Machine::hub(&links);
        let hosts = [1, 2, 3].map(|number| Machine::wired(&hub, number, &links));
        let _collectors =
            [SAMPLED, EVERYTHING].map(|link| {
                let (address, data) = (address(&hub, link), folder(&hub, link));
                listening(hub.spanwire(
                    &["serve", "--no-logs", "--listen", &address, "--data", &data],
                    &[TOKEN],
                ))
            });
        Fleet { _collectors, hub, hosts, _turn }
    }

    fn store(&self, link: Link) -> SqliteStore {
        open(folder(&self.hub, link).as_ref())
    }

    fn agent(&self, host: usize, link: Link) -> Process {
        let (url, host) = (format!("http://{}", address(&self.hub, link)), &self.hosts[host]);
        let agent =
            host.spanwire(&["agent", "--to", &url, "--state", &folder(host, link)], &[TOKEN]);
        agent.wait_to_say("shipping the span logs");
        agent
    }

    /// Makes requests for this long, does `meanwhile`, and waits until every span is in a log.
    fn run(&self, seconds: u64, meanwhile: impl FnOnce()) {
        let program = |host: usize| {
            let name = ("OTEL_SERVICE_NAME", ["shop", "orders", "stock"][host]);
            self.hosts[host].command(current_exe().unwrap(), &[name])
        };
        let [middle, back] = [1, 2].map(|host| address(&self.hosts[host], CALLS));
        let last = tiers::serve(program(2), &back, None);
        let second = tiers::serve(program(1), &middle, Some(&back));
        let first = tiers::request(program(0), &middle, seconds * RATE);
        meanwhile();
        for tier in [first, second, last] {
            assert_eq!(tier.wait(), (true, String::new()));
        }
    }

    /// Lets the agents finish, and checks the sampled store against the other. It gives how many
    /// traces were stored that are in the sample, that matter, and that are neither.
    fn finish(&self, requests: u64, agents: impl IntoIterator<Item = Process>) -> [usize; 3] {
        let agents: Vec<_> = agents.into_iter().collect();
        agents.iter().for_each(|agent| agent.signal("TERM"));
        for (succeeded, said) in agents.into_iter().map(Process::wait) {
            assert!(succeeded, "{said}");
        }
        let [mut stored, truth] = [SAMPLED, EVERYTHING].map(|link| {
            let store = self.store(link);
            let traces = store.traces(&Selection::default()).unwrap().map(Result::unwrap);
            traces.map(|it| (it.spans()[0].trace_id, in_order(it))).collect::<HashMap<_, _>>()
        });
        assert_eq!(truth.len() as u64, requests);
        let (mut counts, usual) = ([0; 3], self.roots(EVERYTHING).quantile(0.9));
        for (id, spans) in truth {
            assert_eq!(spans.len(), SPANS_PER_TRACE);
            let request = spans.iter().find_map(|span| span.attribute("request")?.as_int());
            let request = request.unwrap() as u64;
            let matters = tiers::fails(request) || tiers::is_slow(request);
            let Some(kept) = stored.remove(&id) else {
                assert!(!matters, "request {request} is missing; 90% took up to {usual:?} ns");
                continue;
            };
            let weight = if kept[0].weight == 0.0 { 0.0 } else { 100.0 };
            let expected: Vec<_> = spans.into_iter().map(|span| Span { weight, ..span }).collect();
            assert_eq!(kept, expected, "request {request}");
            let kinds = [weight > 0.0, matters, weight == 0.0 && !matters];
            counts.iter_mut().zip(kinds).for_each(|(count, is)| *count += usize::from(is));
        }
        assert!(stored.is_empty());
        counts
    }

    /// The roots' statistics, from the rollups.
    fn roots(&self, link: Link) -> Stats {
        let methods = self.store(link).methods(&RollupQuery::default()).unwrap();
        methods.iter().find(|method| method.key.name == "checkout").unwrap().total()
    }
}

fn address(machine: &Machine, link: Link) -> String {
    format!("{}:4318", machine.address(link))
}

fn folder(machine: &Machine, link: Link) -> String {
    machine.host.path(&format!("link-{}", link.0)).to_str().unwrap().into()
}

fn in_order(trace: Trace) -> Vec<Span> {
    let mut spans = trace.into_spans();
    spans.sort_by_key(|span| span.span_id);
    spans
}

#[test]
#[ignore = "needs root and iproute2, for network namespaces, and takes most of a minute"]
fn at_one_percent_all_that_matters_is_stored_whole_for_a_twentieth_of_the_bytes() {
    const SECONDS: u64 = 30;
    let fleet = Fleet::new();
    let server = address(&fleet.hub, SAMPLED);
    assert!(fleet.hub.spanwire(&["sampling", "1%", "--server", &server], &[TOKEN]).wait().0);
    let store = fleet.store(SAMPLED);
    assert!(happens(|| {
        sleep(Duration::from_millis(100));
        sampling::status(&store).unwrap().ratio == 0.01
    }));
    let agents = [SAMPLED, EVERYTHING].map(|link| [0, 1, 2].map(|host| fleet.agent(host, link)));
    fleet.run(SECONDS, || {});
    let requests = SECONDS * RATE;
    let [sampled, matter, others] = fleet.finish(requests, agents.into_iter().flatten());

    let [some, all] = [SAMPLED, EVERYTHING].map(|link| {
        [0, 1].map(|way| fleet.hosts.iter().map(|host| host.bytes(link)[way]).sum::<u64>())
    });
    let share = (some[0] + some[1]) as f64 / (all[0] + all[1]) as f64;
    let (estimate, truth) = (fleet.roots(SAMPLED), fleet.roots(EVERYTHING));
    let deviations = (estimate.count() - truth.count()) / (truth.count() * 99.0).sqrt();
    let medians = [&estimate, &truth].map(|it| it.quantile(0.5).unwrap() as f64 / 1e6);
    println!(
        "traces: {requests} recorded; stored whole: {sampled} in the sample, {matter} failed or \
         slow, {others} others\n\
         bytes from and to the hosts: {some:?} against {all:?}, which is {:.2}%\n\
         estimated traces: {}, off by {deviations:.2} standard errors\n\
         estimated and true median: {medians:.1?} ms",
        share * 100.0,
        estimate.count(),
    );
    assert_eq!(matter as u64, requests / 50);
    assert!(share < 0.05 && deviations.abs() < 4.0);
    // The median of 300 is within four standard errors between these ranks.
    assert!((truth.quantile(0.38)..=truth.quantile(0.62)).contains(&estimate.quantile(0.5)));
}

#[test]
#[ignore = "needs root and iproute2, for network namespaces"]
fn all_that_matters_is_stored_whole_although_a_host_is_cut_off_and_an_agent_killed() {
    let fleet = Fleet::new();
    keep_at_once(&fleet.store(SAMPLED), 0.01);
    let mut agents =
        [SAMPLED, EVERYTHING].map(|link| [0, 1, 2].map(|host| fleet.agent(host, link)));
    let store = fleet.store(SAMPLED);
    let rescued = || sampling::status(&store).unwrap().recent.rescued.values().sum::<u64>();
    let wait_for = |traces| {
        assert!(happens(|| {
            sleep(Duration::from_millis(100));
            rescued() >= traces
        }));
    };
    fleet.run(8, || {
        // The last tier alone knows what failed, and the first alone what was slow.
        wait_for(10);
        fleet.hosts[2].connect(SAMPLED, false);
        agents[0][0].child.kill().unwrap();
        agents[0][0] = fleet.agent(0, SAMPLED);
        agents[0][1].child.kill().unwrap();
    });
    fleet.hosts[2].connect(SAMPLED, true);
    agents[0][1] = fleet.agent(1, SAMPLED);
    let has_failed = |trace: Result<Trace, _>| trace.unwrap().spans().iter().any(Span::failed);
    assert!(happens(|| {
        sleep(Duration::from_millis(500));
        store.traces(&Selection::default()).unwrap().map(has_failed).filter(|&is| is).count() == 80
    }));
    assert_eq!(fleet.finish(8 * RATE, agents.into_iter().flatten())[1], 160);
}
