//! The load loops, the same for every subject. Any failed call or wrong reply fails the run.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use crate::control::cpu_time;
use crate::payload::Payload;
use crate::stats::Latency;
use crate::work::{Job, digest, mix};

/// A subject's client for the `Bench` service.
pub trait Client: Clone + Send + Sync + 'static {
    fn echo(&mut self, data: Bytes) -> impl Future<Output = Result<Bytes>> + Send;

    fn work(&mut self, _job: Job) -> impl Future<Output = Result<u64>> + Send {
        async { bail!("this subject has no handlers") }
    }

    fn relay(&mut self, _data: Bytes) -> impl Future<Output = Result<Bytes>> + Send {
        async { bail!("this subject has no handlers") }
    }

    /// Sends a copy of [`Order::sample`](crate::order::Order::sample). Returns whether it came back.
    fn review(&mut self) -> impl Future<Output = Result<bool>> + Send {
        async { bail!("this subject has no handlers") }
    }

    /// An echo, for a subject that chooses the server by `key` itself.
    fn echo_by_key(
        &mut self,
        _key: u64,
        data: Bytes,
    ) -> impl Future<Output = Result<Bytes>> + Send {
        self.echo(data)
    }

    /// Sends a stream of `count` copies of `data`. Returns how many the server got.
    fn upload(&mut self, _data: Bytes, _count: u32) -> impl Future<Output = Result<u32>> + Send {
        async { bail!("this subject has no streams") }
    }

    /// Sends `requests` as a stream, and passes each reply to `each`.
    fn chat(
        &mut self,
        _requests: impl Stream<Item = Bytes> + Send + 'static,
        _each: impl FnMut(Bytes) -> Result<()> + Send,
    ) -> impl Future<Output = Result<()>> + Send {
        async { bail!("this subject has no streams") }
    }

    /// Asks for a stream of `count` copies of `data`, and passes each to `each`.
    fn repeat(
        &mut self,
        _data: Bytes,
        _count: u32,
        _each: impl FnMut(&[u8]) -> Result<()> + Send,
    ) -> impl Future<Output = Result<()>> + Send {
        async { bail!("this subject has no streams") }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Call {
    Echo {
        size: usize,
    },
    Stream {
        size: usize,
        count: u32,
    },
    Work(Job),
    /// An echo of text.
    Text {
        size: usize,
    },
    Relay,
    Review,
    /// A 64 B echo, at the server of a random one of 100,000 keys.
    Keyed,
    Upload {
        size: usize,
        count: u32,
    },
    /// One stream each way, on which each of `count` messages waits for the last one's echo.
    Chat {
        count: u32,
    },
}

impl Call {
    /// How many messages count as calls.
    pub fn messages(self) -> usize {
        match self {
            Call::Stream { count, .. } | Call::Upload { count, .. } | Call::Chat { count } => {
                count as usize
            }
            _ => 1,
        }
    }

    fn payload(self, caller: usize) -> Payload {
        match self {
            Call::Echo { size } | Call::Stream { size, .. } | Call::Upload { size, .. } => {
                Payload::new(size, caller)
            }
            Call::Text { size } => Payload::text(size, caller),
            _ => Payload::new(64, caller),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Load {
    pub call: Call,
    /// How many tasks call, each again as soon as it has its reply.
    pub in_flight: usize,
    /// Adds a 64 B echo every millisecond, and reports the latency of those alone.
    pub probe: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// Calls made, without the probes.
    pub calls: u64,
    pub probes: u64,
    /// From the first request to the last reply.
    pub elapsed: Duration,
    /// The calling process's CPU time.
    pub cpu: Duration,
    pub latency: Latency,
}

impl Outcome {
    pub fn calls_per_second(&self) -> f64 {
        self.calls as f64 / self.elapsed.as_secs_f64()
    }
}

/// Starts calls for `time`, and waits for the last of them. The callers share `clients` out, unless
/// their keys choose one.
pub async fn run<C: Client>(clients: Vec<C>, load: Load, time: Duration) -> Result<Outcome> {
    let expected = if let Call::Work(job) = load.call { digest(job.rounds) } else { 0 };
    let own = |caller: usize| match load.call {
        Call::Keyed => clients.clone(),
        _ => vec![clients[caller % clients.len()].clone()],
    };
    let callers: Vec<_> = (0..load.in_flight).map(|n| (n, own(n), load.call.payload(n))).collect();
    let (cpu, start) = (cpu_time(), Instant::now());
    let end = start + time;
    let probing = load.probe.then(|| tokio::spawn(probe(clients[0].clone(), end)));
    let callers: JoinSet<_> = callers
        .into_iter()
        .map(|(n, clients, payload)| {
            call_until(n as u64, clients, load.call, payload, expected, end)
        })
        .collect();
    let samples = callers.join_all().await;
    let (elapsed, cpu) = (start.elapsed(), cpu_time() - cpu);

    let mut nanos = samples.into_iter().collect::<Result<Vec<_>>>()?.concat();
    let (calls, mut probes) = (nanos.len() as u64, 0);
    if let Some(probing) = probing {
        nanos = probing.await??;
        probes = nanos.len() as u64;
    }
    Ok(Outcome { calls, probes, elapsed, cpu, latency: Latency::of(nanos) })
}

async fn call_until(
    mut seed: u64,
    mut clients: Vec<impl Client>,
    call: Call,
    mut payload: Payload,
    expected: u64,
    end: Instant,
) -> Result<Vec<u64>> {
    let mut nanos = Vec::with_capacity(1024);
    let mut start = Instant::now();
    loop {
        let client = &mut clients[0];
        match call {
            Call::Echo { .. } | Call::Text { .. } => {
                let reply = client.echo(payload.bytes()).await?;
                payload.check(&reply)?;
            }
            Call::Stream { count, .. } => {
                let (data, mut received) = (payload.bytes(), 0);
                let each = |message: &[u8]| {
                    received += 1;
                    payload.check(message)
                };
                client.repeat(data, count, each).await?;
                ensure!(received == count, "asked for {count} messages and got {received}");
            }
            Call::Work(job) => ensure!(client.work(job).await? == expected, "wrong digest"),
            Call::Relay => {
                let reply = client.relay(payload.bytes()).await?;
                payload.check(&reply)?;
            }
            Call::Review => ensure!(client.review().await?, "the reply differs from the request"),
            Call::Keyed => {
                seed = mix(seed);
                let key = (seed >> 32) % 100_000;
                let owner = (mix(key) >> 32) as usize % clients.len();
                let reply = clients[owner].echo_by_key(key, payload.bytes()).await?;
                payload.check(&reply)?;
            }
            Call::Upload { count, .. } => {
                let received = client.upload(payload.bytes(), count).await?;
                ensure!(received == count, "sent {count} messages, and {received} arrived");
            }
            Call::Chat { count } => Box::pin(chat(client, &mut payload, count)).await?,
        }
        let now = Instant::now();
        nanos.push((now - start).as_nanos() as u64);
        if now >= end {
            return Ok(nanos);
        }
        start = now;
    }
}

async fn chat(client: &mut impl Client, payload: &mut Payload, count: u32) -> Result<()> {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    sender.try_send(payload.bytes())?;
    let requests = stream::poll_fn(move |cx| receiver.poll_recv(cx)).take(count as usize);
    let mut received = 0;
    let each = |reply: Bytes| {
        received += 1;
        payload.check(&reply)?;
        if received < count {
            sender.try_send(payload.bytes())?;
        }
        Ok(())
    };
    client.chat(requests, each).await?;
    ensure!(received == count, "sent {count} messages and got {received}");
    Ok(())
}

/// Probes go out by the clock: a loop that waited for each reply would count a stall only once.
async fn probe(client: impl Client, end: Instant) -> Result<Vec<u64>> {
    let mut ticks = tokio::time::interval(Duration::from_millis(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut probes = JoinSet::new();
    while ticks.tick().await.into_std() < end {
        let (mut client, mut payload) = (client.clone(), Payload::new(64, probes.len()));
        let start = Instant::now();
        probes.spawn(async move {
            let reply = client.echo(payload.bytes()).await?;
            let nanos = start.elapsed().as_nanos() as u64;
            payload.check(&reply).map(|()| nanos)
        });
    }
    probes.join_all().await.into_iter().collect()
}
