//! A real fleet: an assigner, and servers that cache a shared table.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use spanwire::codegen::{Kind, Method, Routes, unary};
use spanwire::{BoundServer, Call, Channel, Server, Service, Status, Streaming};
use spanwire_shard::assigner::Assigner;
use spanwire_shard::proto::TargetReport;
use spanwire_shard::{Cache, Shard, ShardBuilder, Target};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

pub(crate) const NAME: &str = "table";
static GET: Method = Method::new("test.Table/Get", Kind::Unary, true);
static PUT: Method = Method::new("test.Table/Put", Kind::Unary, false);
pub(crate) static JOIN: Method = Method::new("test.Table/Join", Kind::ClientStreaming, false);

/// Waits for a condition, for longer than a busy machine needs.
pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let limit = Instant::now() + Duration::from_secs(30);
    while !holds().await {
        assert!(Instant::now() < limit, "it never happened that {what}");
        sleep(Duration::from_millis(10)).await;
    }
}

#[derive(Default)]
pub(crate) struct Database {
    pub(crate) rows: Mutex<HashMap<String, String>>,
    pub(crate) reads: AtomicU64,
    pub(crate) writes: AtomicU64,
}

impl Database {
    pub(crate) fn row(&self, key: &str) -> String {
        self.rows.lock().unwrap().get(key).cloned().unwrap_or_default()
    }
}

struct Table {
    database: Arc<Database>,
    cache: Cache<String>,
}

impl Service for Table {
    type Client = Channel;

    fn routes(self) -> Routes {
        let table = Arc::new(self);
        Routes::new("test.Table", &[])
            .route(&GET, &table, |table, key: String| async move {
                let load = async {
                    table.database.reads.fetch_add(1, Relaxed);
                    Ok::<_, Status>(table.database.row(&key))
                };
                table.cache.get_or_load(&key, load).await
            })
            .route(&PUT, &table, |table, row: String| async move {
                let (key, value) = row.split_once('=').unwrap();
                table.database.writes.fetch_add(1, Relaxed);
                table.database.rows.lock().unwrap().insert(key.into(), value.into());
                // A move can fall between the two writes.
                sleep(Duration::from_millis(if value == "slow" { 600 } else { 1 })).await;
                match value {
                    "" => table.cache.remove(key).await,
                    _ => table.cache.insert(key, value.into()).await,
                }
                Ok(())
            })
            .route(&JOIN, &table, |_, mut parts: Streaming<String>| async move {
                let mut whole = String::new();
                while let Some(part) = parts.recv().await? {
                    whole += &part;
                }
                Ok(whole)
            })
    }
}

pub(crate) fn get(client: &Channel, key: impl ToString) -> Call<String> {
    unary(client, &GET, key.to_string()).key(key.to_string())
}

pub(crate) fn get_without_key(client: &Channel) -> Call<String> {
    unary(client, &GET, String::new())
}

/// An empty value deletes the row.
pub(crate) fn put(client: &Channel, key: impl ToString, value: &str) -> Call<()> {
    unary(client, &PUT, format!("{}={value}", key.to_string())).key(key.to_string())
}

pub(crate) fn client(target: &Target) -> Channel {
    target.channel().untraced().connect().unwrap()
}

/// A server that is being served. Dropping it is a crash.
pub(crate) struct Running {
    pub(crate) address: SocketAddr,
    stop: Option<oneshot::Sender<()>>,
    task: JoinHandle<()>,
}

impl Running {
    pub(crate) fn new(server: BoundServer) -> Self {
        let (address, (stop, stopped)) = (server.address().to_string(), oneshot::channel());
        let task = tokio::spawn(async { server.serve_until(stopped).await.unwrap() });
        Running { address: address.parse().unwrap(), stop: Some(stop), task }
    }

    pub(crate) fn begin_stop(&mut self) {
        self.stop.take();
    }

    pub(crate) async fn stop(&mut self) {
        self.begin_stop();
        self.ended().await;
    }

    pub(crate) async fn crash(&self) {
        self.task.abort();
        self.ended().await;
    }

    async fn ended(&self) {
        until("the server ended", async || self.task.is_finished()).await;
    }

    pub(crate) fn target(&self) -> Target {
        Target::new(&self.address.to_string(), NAME).unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub(crate) struct Node {
    pub(crate) shard: Shard,
    pub(crate) cache: Cache<String>,
    pub(crate) server: Running,
}

impl Node {
    pub(crate) async fn start(shard: Shard, database: &Arc<Database>) -> Node {
        Node::on(Server::new().untraced(), "127.0.0.1:0", shard, database).await
    }

    pub(crate) async fn on(
        server: Server,
        at: &str,
        shard: Shard,
        database: &Arc<Database>,
    ) -> Node {
        let cache = Cache::new(&shard, "rows", 10_000);
        let server = server.service(Table { database: database.clone(), cache: cache.clone() });
        let server = Running::new(shard.attach(server).bind(at).await.unwrap());
        Node { shard, cache, server }
    }

    pub(crate) fn holds_keys(&self) -> bool {
        self.shard.slices().share() > 0.0
    }

    pub(crate) fn a_key(&self) -> u32 {
        let slices = self.shard.slices();
        (0..10_000).find(|key| slices.contains(key)).unwrap()
    }
}

pub(crate) fn quick_assigner() -> Assigner {
    Assigner::new().settle(Duration::from_millis(100)).spare_time(Duration::MAX)
}

pub(crate) async fn assigner(address: impl ToString) -> Running {
    Running::new(quick_assigner().bind(address).await.unwrap())
}

pub(crate) async fn report(target: &Target) -> TargetReport {
    target.report().await.map_or_default(|mut all| all.targets.remove(0))
}

/// Starts servers, and waits until each holds keys.
pub(crate) async fn nodes(target: &Target, count: usize, database: &Arc<Database>) -> Vec<Node> {
    nodes_of(target, (0..count).map(|_| target.shard()), database).await
}

pub(crate) async fn nodes_of(
    target: &Target,
    shards: impl IntoIterator<Item = ShardBuilder>,
    database: &Arc<Database>,
) -> Vec<Node> {
    let mut nodes = Vec::new();
    for shard in shards.into_iter().map(ShardBuilder::build) {
        // All become ready at once, so that none is kept as a spare for being late.
        shard.set_ready(false);
        nodes.push(Node::start(shard, database).await);
    }
    let unready =
        async || report(target).await.servers.iter().filter(|it| it.state == "unready").count();
    until("all joined", async || unready().await == nodes.len()).await;
    nodes.iter().for_each(|node| node.shard.set_ready(true));
    until("all held keys", async || nodes.iter().all(Node::holds_keys)).await;
    nodes
}

/// Writes, deletes and reads keys until `done`, and checks that no read is stale. Returns how many
/// writes succeeded, and the errors.
pub(crate) async fn churn(
    client: &Channel,
    database: &Database,
    done: impl Future,
) -> (u64, Vec<Status>) {
    let (stop, writes, errors) = (AtomicU64::new(0), AtomicU64::new(0), Mutex::new(Vec::new()));
    let work = async |worker: u64| {
        // One more pass over its keys after `done`.
        let mut left = 16;
        for step in 0u64.. {
            let key = format!("{worker}.{}", step % 16);
            let read = async || {
                let value = get(client, &key).await?;
                assert_eq!(value, database.row(&key), "a stale read of {key}");
                Ok(())
            };
            let value = if step % 5 == 0 { String::new() } else { step.to_string() };
            let before = read().await;
            let written = put(client, &key, &value).await;
            writes.fetch_add(written.is_ok().into(), Relaxed);
            let results = [before, written, read().await];
            errors.lock().unwrap().extend(results.into_iter().filter_map(Result::err));
            left -= stop.load(Relaxed);
            if left == 0 {
                break;
            }
            sleep(Duration::from_millis(20)).await;
        }
    };
    let finish = async { (done.await, stop.store(1, Relaxed)) };
    tokio::join!(futures_util::future::join_all((0..6).map(work)), finish);
    (writes.into_inner(), errors.into_inner().unwrap())
}
