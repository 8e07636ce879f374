//! An agent with a list of collectors.

use std::net::TcpListener;

use super::collector::{free_address, serve, stored};
use super::endpoint::{Answer, Endpoint};
use super::host::{Host, assert_all, happens};

const JSON: &str = "content-type: application/json\r\n";
const FIRST: Answer = (200, JSON, br#"{"spans": 0, "repository": "first"}"#);
const SECOND: Answer = (200, JSON, br#"{"spans": 0, "repository": "second"}"#);

fn batches(collector: &Endpoint) -> usize {
    collector.requests().iter().filter(|it| it.status == 200 && !it.body.is_empty()).count()
}

#[test]
fn it_goes_on_with_one_cursor_whichever_collector_is_killed_or_hangs() {
    let (host, hub, addresses) = (Host::new(), Host::new(), [free_address(), free_address()]);
    let start = |at: usize| serve(&hub, &addresses[at], &[]);
    let mut collectors = [start(0), start(1)];
    let list = format!("http://{},http://{}", addresses[0], addresses[1]);
    let agent = host.agent(&list, &[("OTEL_EXPORTER_OTLP_TIMEOUT", "1500")]);
    let (mut program, mut recorded) = (host.program(&[]), 0);
    let store = super::collector::open(&hub.path("data"));
    for (at, signal) in [(0, "KILL"), (1, "STOP"), (0, "KILL")] {
        collectors[at].signal(signal);
        program.record(50);
        recorded += 50;
        let arrived = || spanwire_collector::Repository::usage(&store).unwrap().spans == recorded;
        assert!(happens(arrived), "{}", agent.said());
        collectors[at].child.kill().unwrap();
        collectors[at].child.wait().unwrap();
        collectors[at] = start(at);
    }
    let (succeeded, said) = agent.terminate();
    assert!(
        succeeded && said.contains("going on with") && said.ends_with(" 150 shipped\n"),
        "{said}"
    );
    assert_eq!(host.cursors().len(), 1);
    assert_all(&stored(&hub.path("data")), 150);
}

#[test]
fn collectors_that_refuse_hang_or_are_busy_are_passed_over() {
    let (host, silent) = (Host::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let busy = Endpoint::new(|it| if it.body.is_empty() { FIRST } else { (503, "", b"") });
    let (locked, good) = (Endpoint::new(|_| (401, "", b"")), Endpoint::new(|_| FIRST));
    let (refusing, silent) = (free_address(), silent.local_addr().unwrap());
    let list =
        format!("{},http://{refusing},http://{silent},{},{}", locked.url, busy.url, good.url);
    host.record(5);
    let (succeeded, said) = host.ship(&list, &[]);
    assert!(succeeded && said.ends_with("spans: 5 shipped\n") && batches(&good) == 1, "{said}");
}

#[test]
fn agents_spread_over_the_list() {
    let collectors = [(); 2].map(|()| Endpoint::new(|_| FIRST));
    let (host, list) = (Host::new(), format!("{},{}", collectors[0].url, collectors[1].url));
    let mut program = host.program(&[]);
    assert!(happens(|| {
        program.record(1);
        assert_eq!(host.ship(&list, &[]).1, "spanwire: spans: 1 shipped\n");
        collectors.iter().all(|collector| batches(collector) > 0)
    }));
}

#[test]
fn a_collector_of_another_repository_is_named_and_not_used() {
    let first = Endpoint::new(|it| if it.body.is_empty() { FIRST } else { (503, "", b"") });
    let (host, second) = (Host::new(), Endpoint::new(|_| SECOND));
    host.record(5);
    let (succeeded, said) = host.ship(&format!("{},{}", first.url, second.url), &[]);
    let expected =
        format!("{} is not a collector of the same repository as {}", second.url, first.url);
    assert!(!succeeded && said.contains(&expected) && batches(&second) == 0, "{said}");
}

#[test]
fn one_address_that_answers_for_two_repositories_is_named() {
    let (host, mut turn) = (Host::new(), [FIRST, SECOND].into_iter().cycle());
    let balancer = Endpoint::new(move |_| turn.next().unwrap());
    host.record(5);
    let (succeeded, said) = host.ship(&balancer.url, &[]);
    assert!(!succeeded && said.contains("URL answers for another repository"), "{said}");
}

#[test]
fn plain_otlp_endpoints_share_a_cursor_too() {
    let (host, good) = (Host::new(), Endpoint::answering([]));
    let busy = Endpoint::otlp(|_| (503, "", b""));
    host.record(5);
    for list in [[&busy, &good], [&good, &busy]] {
        assert!(host.ship(&format!("{},{}", list[0].url, list[1].url), &[]).0);
    }
    assert_all(&good.spans(), 5);
}
