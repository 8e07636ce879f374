//! A service of three tiers that call each other, of whose requests 1% fail and 1% are slow.

use std::env;
use std::process::Command;
use std::time::Duration;

use spanwire::trace::{TestRecorder, fail, set, span};
use spanwire::{Server, Status};
use spanwire_codegen_cases::kinds::{Parcel, Post, PostClient, PostServer};
use tokio::time::sleep;

use super::host::Process;

pub(super) const SPANS_PER_TRACE: usize = 11;
pub(super) const RATE: u64 = 1000;
const LISTEN: &str = "TIER_LISTEN";
const NEXT: &str = "TIER_NEXT";
const REQUESTS: &str = "TIER_REQUESTS";

/// Only the last tier's span says so: its callers see a success.
pub(super) fn fails(request: u64) -> bool {
    request % 100 == 7
}

/// Only the root is, for three seconds after all other spans have ended.
pub(super) fn is_slow(request: u64) -> bool {
    request % 100 == 3
}

/// Starts a tier that listens, and calls the `next` if there is one. `command` is this test binary,
/// or ends in it.
pub(super) fn serve(mut command: Command, address: &str, next: Option<&str>) -> Process {
    let mut tier = start(command.env(LISTEN, address).envs(next.map(|next| (NEXT, next))));
    tier.wait_to_print("listening");
    tier
}

/// Starts the first tier, which makes [`RATE`] requests a second and then ends.
pub(super) fn request(mut command: Command, next: &str, requests: u64) -> Process {
    start(command.env(NEXT, next).env(REQUESTS, requests.to_string()))
}

fn start(command: &mut Command) -> Process {
    let test = "agent::tiers::a_request_passes_three_tiers";
    Process::start(command.args(["--exact", test, "--nocapture"]))
}

struct Tier(Option<PostClient>);

impl Post for Tier {
    async fn echo(&self, parcel: Parcel) -> Result<Parcel, Status> {
        let request: u64 = spanwire::call().metadata().get("request").unwrap().parse().unwrap();
        self.work(request).await;
        Ok(parcel)
    }
}

impl Tier {
    async fn work(&self, request: u64) {
        span("look up").scope(|| set("cache.hit", request.is_multiple_of(3)));
        let query = span("query").scope(async {
            set("db.rows", request % 17);
            sleep(Duration::from_millis(5 + request * 7 % 11)).await;
            if self.0.is_none() && fails(request) {
                fail("the row is locked");
            }
        });
        query.await;
        if let Some(next) = &self.0 {
            next.echo(Parcel::default()).metadata("request", request.to_string()).await.unwrap();
        }
    }

    async fn begin(self, request: u64) {
        let root = span("checkout").scope(async {
            set("request", request);
            self.work(request).await;
            if is_slow(request) {
                sleep(Duration::from_secs(3)).await;
            }
        });
        root.await;
    }
}

/// With any of the variables set, this is one of the tiers.
#[tokio::test]
async fn a_request_passes_three_tiers() {
    let next = env::var(NEXT).ok().map(|next| spanwire::connect::<PostClient>(&next).unwrap());
    if let Ok(address) = env::var(LISTEN) {
        let bound =
            Server::new().service(PostServer::new(Tier(next))).bind(&address).await.unwrap();
        println!("\nlistening");
        let input_ends = tokio::task::spawn_blocking(|| std::io::stdin().lines().count());
        bound.serve_until(async { drop(input_ends.await) }).await.unwrap();
    } else if let Ok(requests) = env::var(REQUESTS) {
        let mut pace = tokio::time::interval(Duration::from_secs(1) / RATE as u32);
        let mut running = tokio::task::JoinSet::new();
        for request in 0..requests.parse().unwrap() {
            pace.tick().await;
            running.spawn(Tier(next.clone()).begin(request));
        }
        running.join_all().await;
    } else {
        let recorder = TestRecorder::start();
        let in_front_of = |next| Some(spanwire::local(PostServer::new(Tier(next))));
        Tier(in_front_of(in_front_of(None))).begin(7).await;
        let spans = recorder.spans().await;
        let failed = spans.iter().filter(|span| span.failed()).count();
        assert_eq!((spans.len(), failed), (SPANS_PER_TRACE, 1));
    }
}
