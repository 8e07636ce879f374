//! The `search` demo: a front end that fans out to 200 index shards and five other sources, and
//! waits for the slowest.

use std::cmp::Reverse;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use futures_util::future::try_join_all;
use spanwire::{Server, Status, trace};

use crate::proto::search::{self, Hit, Hits, Page, Query};
use crate::scenario::{Program, Scenario, Servers, only, trace_id, work};

const SHARDS: usize = 200;
const INDEX_PROCESSES: usize = 4;
const SOURCES: [&str; 5] = ["ads", "spelling", "images", "videos", "news"];
const HITS_A_PAGE: usize = 10;

pub(crate) const SCENARIO: Scenario = Scenario {
    programs: &[
        Program::new("index", |member| {
            let numbers = (member.number..SHARDS).step_by(INDEX_PROCESSES);
            let shards = numbers.map(|number| search::IndexServer::new(Shard { number }));
            Ok(Servers::Rpc(shards.map(|shard| Server::new().service(shard)).collect()))
        })
        .replicas(|_| INDEX_PROCESSES),
        Program::new("ads", |_| only(search::SourceServer::new(Source { takes_ms: 70 }))),
        Program::new("spelling", |_| only(search::SourceServer::new(Source { takes_ms: 15 }))),
        Program::new("images", |_| only(search::SourceServer::new(Source { takes_ms: 95 }))),
        Program::new("videos", |_| only(search::SourceServer::new(Source { takes_ms: 120 }))),
        Program::new("news", |_| only(search::SourceServer::new(Source { takes_ms: 45 }))),
        Program::new("frontend", |member| {
            let shards = member.connect_each("index")?;
            let sources =
                SOURCES.iter().map(|name| member.connect(name)).collect::<Result<_, _>>()?;
            only(search::WebServer::new(Frontend { shards, sources }))
        }),
    ],
    client: |address| {
        let web: search::WebClient = spanwire::connect(address)?;
        Ok(Box::new(move |id| {
            let page = web.search(Query { id, text: "distributed tracing".into() });
            Box::pin(async { Ok(page.await?.trace_id) })
        }))
    },
    by_hand: None,
    pause: Duration::from_secs(1),
    errand: "a search",
    moral: "One shard in 200 is slow, and the whole search waits for it.",
};

struct Frontend {
    shards: Vec<search::IndexClient>,
    sources: Vec<search::SourceClient>,
}

impl search::Web for Frontend {
    async fn search(&self, query: Query) -> Result<Page, Status> {
        let others = self.sources.iter().map(|source| source.suggest(query.clone()));
        let web = self.shards.iter().map(|shard| shard.find(query.clone()));
        let found = try_join_all(others.chain(web)).await?;
        let mut hits: Vec<_> = found.into_iter().flat_map(|found| found.hits).collect();
        hits.sort_by_key(|hit| Reverse(hit.score));
        hits.truncate(HITS_A_PAGE);
        Ok(Page { hits, trace_id: trace_id() })
    }
}

struct Shard {
    number: usize,
}

impl search::Index for Shard {
    async fn find(&self, query: Query) -> Result<Hits, Status> {
        trace::set("shard", self.number as i64);
        let luck = scatter((query.id, self.number));
        work(20 + luck % 30).await;
        // Each query finds one shard with a cold cache.
        if scatter(query.id) % SHARDS as u64 == self.number as u64 {
            trace::annotate("cache miss, reading from disk");
            work(300).await;
        }
        Ok(one_hit(&query, luck))
    }
}

struct Source {
    takes_ms: u64,
}

impl search::Source for Source {
    async fn suggest(&self, query: Query) -> Result<Hits, Status> {
        work(self.takes_ms).await;
        Ok(one_hit(&query, scatter((query.id, self.takes_ms))))
    }
}

fn one_hit(query: &Query, score: u64) -> Hits {
    Hits { hits: vec![Hit { title: format!("All about {}", query.text), score }] }
}

/// A number that looks random, and is the same in every process.
fn scatter(seed: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    hasher.finish()
}
