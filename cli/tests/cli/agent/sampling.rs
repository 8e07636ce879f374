//! Second-stage sampling by real agents, of real logs.

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use spanwire_collector::agent::{Agent, Totals};
use spanwire_collector::{Repository, SqliteStore, sampling};
use spanwire_trace::TraceId;

use super::collector::{free_address, keep_at_once, open, serve};
use super::host::{Host, happens};

/// The weights of a trace's stored spans.
fn weights(store: &SqliteStore, trace: u128) -> Vec<f32> {
    let trace = store.trace(TraceId::new(trace).unwrap()).unwrap();
    trace.iter().flat_map(|trace| trace.spans()).map(|span| span.weight).collect()
}

fn all_have(store: &SqliteStore, mut traces: Range<u128>, spans: usize) -> bool {
    traces.all(|trace| weights(store, trace).len() == spans)
}

fn agent(host: &Host, store: &Arc<SqliteStore>) -> Agent {
    Agent::new(&host.logs, &host.path("agent"), store.clone()).on_report(|_| {})
}

#[test]
fn traces_that_matter_come_whole_from_every_host_and_nothing_is_stored_twice() {
    let ([front, back, hub], address) = ([(); 3].map(|()| Host::new()), free_address());
    let store = open(&hub.path("data"));
    keep_at_once(&store, 0.1);
    let (_collector, url) = (serve(&hub, &address, &[]), format!("http://{address}"));
    let mut programs = [front.program(&[]), back.program(&[])];

    // This host has passed its spans, and has restarted, before anything is wanted.
    programs[0].join(1..401, "");
    let (_, said) = front.ship(&url, &[]);
    let sampled: Vec<_> = (1..401).filter(|&trace| weights(&store, trace) == [10.0]).collect();
    let (shipped, skipped) = (sampled.len(), 400 - sampled.len());
    assert_eq!(said, format!("spanwire: spans: {shipped} shipped, {skipped} skipped\n"));
    let agents = [front.agent(&url, &[]), back.agent(&url, &[])];

    programs[1].join(1..31, "fail");
    programs[1].join(31..61, "keep");
    programs[1].join(61..401, "");
    assert!(happens(|| all_have(&store, 1..61, 2)));
    // And these reach a log only after their traces were wanted.
    programs[0].join(1..401, "");
    assert!(happens(|| all_have(&store, 1..61, 3)));

    // With no cursor, each host sends everything again.
    drop(agents);
    for host in [&front, &back] {
        host.cursors().into_iter().for_each(|cursor| fs::remove_file(cursor).unwrap());
        assert!(host.ship(&url, &[]).0);
    }
    for trace in 1..401 {
        let expected = match trace {
            _ if sampled.contains(&trace) => vec![10.0; 3],
            ..61 => vec![0.0; 3],
            _ => vec![],
        };
        assert_eq!(weights(&store, trace), expected, "trace {trace}");
    }
    let rescued = |traces: Range<u128>| traces.filter(|it| !sampled.contains(it)).count();
    let expected =
        format!("rescued  traces: {} failed, {} flagged\n", rescued(1..31), rescued(31..61));
    let shown =
        hub.command(super::host::SPANWIRE, &[]).args(["sampling", "--server", &url]).output();
    let shown = String::from_utf8(shown.unwrap().stdout).unwrap();
    assert!(shown.starts_with("keep     0.1, since ") && shown.contains(&expected), "{shown}");
}

#[test]
fn an_agent_fetches_what_a_command_beside_it_skipped() {
    let host = Host::new();
    let store = Arc::new(open(&host.path("data")));
    keep_at_once(&*store, 1e-6);
    let (mut program, mut resident) = (host.program(&[]), agent(&host, &store));
    resident.run_once().unwrap();
    program.join(1..11, "");
    program.join(1..4, "fail");
    let passing = agent(&host, &store).in_passing().run_once();
    assert_eq!(passing, Ok(Totals { skipped: 13, ..Totals::default() }));
    assert_eq!(resident.run_once(), Ok(Totals { shipped: 6, rescued: 6, ..Totals::default() }));
    assert!(all_have(&store, 1..4, 2) && store.usage().unwrap().spans == 6);
}

#[test]
fn a_log_that_is_gone_when_its_spans_are_wanted_is_counted() {
    let host = Host::new();
    let store = Arc::new(open(&host.path("data")));
    keep_at_once(&*store, 1e-6);
    let mut agent = agent(&host, &store);
    host.program(&[]).join(1..11, "");
    agent.run_once().unwrap();
    fs::remove_file(&host.files()[0].path).unwrap();
    host.program(&[]).join(1..4, "fail");
    assert!(happens(|| {
        agent.run_once().unwrap();
        sampling::status(&*store).unwrap().recent.lost == 3
    }));
    assert!(all_have(&store, 1..4, 1));
}

#[test]
fn the_command_shows_and_changes_the_setting() {
    let host = crate::host::Host::new();
    assert_eq!(host.run(&["sampling"]).text(), "keep     all\n");
    let (_server, url) = host.serve(&[]);
    let shown = host.run(&["sampling", "500/s", "--rescue", "20", "--server", &url]).text();
    let (first, rest) = shown.split_once('\n').unwrap();
    assert!(first.starts_with("keep     500/s, in "), "{first}");
    let expected = "\
ratio    1 now
rescue   up to 20 traces a second

In the last 5 minutes:
spans    0 sampled, 0 skipped, 0 of those rescued
rescued  no traces
missed   no traces
";
    assert_eq!(rest, expected);
    let json = host.run(&["sampling", "2%", "--json"]).text();
    assert!(json.starts_with(r#"{"keep":"0.02","rescue":20,"#), "{json}");
    let refused = host.run(&["sampling", "5"]);
    assert!(refused.code == Some(2) && refused.err.contains("such as 500/s"), "{refused:?}");
}
