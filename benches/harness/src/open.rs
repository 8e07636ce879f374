//! An open loop: calls start by the clock, however late the earlier ones are.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::JoinSet;

use crate::control::cpu_time;
use crate::load::{Client, Outcome};
use crate::payload::Payload;
use crate::stats::Latency;
use crate::work::mix;

/// How many calls are in flight while the peak rate is measured.
const PEAK_IN_FLIGHT: usize = 64;

/// Makes 64 B echoes, each in a task of its own, as a Poisson process of `rate` a second. Each is
/// timed from when it was due. Tokio's timers have steps of 1 ms, so this polls the clock.
///
/// With no rate it finds the peak of such calls, which is lower than that of tasks which stay.
pub async fn run(client: impl Client, rate: Option<f64>, time: Duration) -> Result<Outcome> {
    let (payload, mut state) = (Payload::new(64, 0).bytes(), 0);
    let (cpu, start) = (cpu_time(), Instant::now());
    let (mut due, mut calls) = (start, JoinSet::new());
    let mut nanos = Vec::with_capacity((rate.unwrap_or(0.0) * time.as_secs_f64() * 1.1) as usize);
    while due < start + time {
        let now = Instant::now().min(start + time);
        due = if rate.is_none() { now } else { due };
        while due <= now && (rate.is_some() || calls.len() < PEAK_IN_FLIGHT) {
            let (mut client, data) = (client.clone(), payload.clone());
            calls.spawn(async move {
                anyhow::ensure!(client.echo(data.clone()).await? == data, "the reply differs");
                Ok(due.elapsed().as_nanos() as u64)
            });
            state = mix(state);
            let uniform = ((state >> 11) + 1) as f64 / (1u64 << 53) as f64;
            due += Duration::from_secs_f64(rate.map_or(0.0, |rate| -uniform.ln() / rate));
        }
        while let Some(done) = calls.try_join_next() {
            nanos.push(done??);
        }
        tokio::task::yield_now().await;
    }
    while let Some(done) = calls.join_next().await {
        nanos.push(done??);
    }
    let (calls, elapsed) = (nanos.len() as u64, start.elapsed());
    Ok(Outcome { calls, probes: 0, elapsed, cpu: cpu_time() - cpu, latency: Latency::of(nanos) })
}
