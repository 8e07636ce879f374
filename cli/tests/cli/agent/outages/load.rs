//! A steady stream of requests through a service on each host, until it is told to end.

use std::env::{self, current_exe};
use std::io::{BufRead, BufReader};
use std::time::Duration;

use spanwire::trace::{TestRecorder, keep, set, span};
use spanwire_codegen_cases::kinds::{Parcel, PostClient};

use super::site::CALLS;
use crate::agent::host::Process;
use crate::agent::network::Machine;
use crate::agent::tiers;

pub(super) const SERVICES: [&str; 3] = ["shop", "orders", "stock"];
pub(super) const SPANS_PER_TRACE: usize = 9;
const PACE: Duration = Duration::from_millis(20);
const MAX_REQUESTS: u64 = 30_000;
const NEXT: &str = "LOAD_NEXT";

pub(super) struct Load([Process; 3]);

impl Load {
    pub(super) fn start(hosts: &[Machine; 3]) -> Load {
        let program = |at: usize| {
            hosts[at].command(current_exe().unwrap(), &[("OTEL_SERVICE_NAME", SERVICES[at])])
        };
        let [middle, back] = [1, 2].map(|at| format!("{}:7000", hosts[at].address(CALLS)));
        let last = tiers::serve(program(2), &back, None);
        let second = tiers::serve(program(1), &middle, Some(&back));
        let test = "agent::outages::load::a_request_is_numbered_and_may_be_flagged";
        let first =
            Process::start(program(0).env(NEXT, middle).args(["--exact", test, "--nocapture"]));
        Load([first, second, last])
    }

    /// Waits until every span is in a log, and gives the number of requests.
    pub(super) fn finish(mut self) -> usize {
        let first = &mut self.0[0].child;
        first.stdin = None;
        let mut lines = BufReader::new(first.stdout.as_mut().unwrap()).lines();
        let requests = lines.find_map(|line| line.unwrap().strip_prefix("made ")?.parse().ok());
        for tier in self.0 {
            assert_eq!(tier.wait(), (true, String::new()));
        }
        requests.unwrap()
    }
}

pub(super) fn matters(request: u64) -> bool {
    tiers::fails(request) || tiers::is_slow(request) || is_flagged(request)
}

fn is_flagged(request: u64) -> bool {
    request % 100 == 50
}

async fn checkout(request: u64, next: Option<PostClient>) {
    let root = span("checkout").scope(async {
        set("request", request);
        if let Some(next) = next {
            next.echo(Parcel::default()).metadata("request", request.to_string()).await.unwrap();
        }
        if is_flagged(request) {
            keep();
        }
        if tiers::is_slow(request) {
            tokio::time::sleep(Duration::from_secs(3)).await;
        }
    });
    root.await;
}

/// With `NEXT` set, this is the first tier, and goes on until its input ends.
#[tokio::test]
async fn a_request_is_numbered_and_may_be_flagged() {
    let Ok(next) = env::var(NEXT) else {
        let recorder = TestRecorder::start();
        checkout(50, None).await;
        let root = &recorder.spans().await[0];
        assert_eq!(root.attribute("request").unwrap().as_int(), Some(50));
        return assert!(root.attribute("spanwire.keep").is_some());
    };
    let next: PostClient = spanwire::connect(&next).unwrap();
    let input = tokio::task::spawn_blocking(|| std::io::stdin().lines().count());
    let (mut pace, mut running) = (tokio::time::interval(PACE), tokio::task::JoinSet::new());
    for request in (0..MAX_REQUESTS).take_while(|_| !input.is_finished()) {
        pace.tick().await;
        running.spawn(checkout(request, Some(next.clone())));
    }
    println!("\nmade {}", running.join_all().await.len());
}
