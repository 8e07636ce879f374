//! What goes wrong, and when. The seed decides all of it.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use tokio::time::{Instant, sleep, sleep_until};

use crate::disk::Disk;
use crate::process::Process;
use crate::proxy::{Link, Proxy};
use crate::system::System;

/// Once, the first collector is out of reach for longer than the logs last. That comes early,
/// since catching up sets the most memory that an agent ever holds.
const OUTAGE: Duration = Duration::from_secs(100);
/// Past a client's keepalive, which takes 20 s to give up.
const LONGEST_MILLIS: u64 = 25_000;
/// The time that a process or disk is left alone after a fault.
const RESPITE: Duration = Duration::from_secs(15);

pub(crate) struct Fault<'a> {
    at: Duration,
    length: Duration,
    /// Its process or disk.
    target: String,
    kind: Kind<'a>,
}

#[derive(Clone, Copy)]
enum Kind<'a> {
    Kill(&'a Process, Signal),
    Pause(&'a Process),
    Partition(&'a Proxy, Link),
    Fill(&'a Disk),
}

/// A fault every few seconds. They overlap, but never on one target.
pub(crate) fn plan(system: &System, seed: u64, length: Duration) -> Vec<Fault<'_>> {
    let (mut random, choices) = (SmallRng::seed_from_u64(seed), choices(system));
    let (mut plan, mut free_at) = (Vec::new(), HashMap::new());
    let (mut at, mut outage) = (Duration::ZERO, length >= 3 * OUTAGE);
    loop {
        at += Duration::from_millis(random.random_range(500..6000));
        let (mut target, mut kind) = choices[random.random_range(0..choices.len())].clone();
        let longest = if random.random_bool(0.2) { LONGEST_MILLIS } else { 6000 };
        let mut lasts = Duration::from_millis(random.random_range(100..longest));
        let collector = &system.pipelines[0].collector;
        let is_free = |name: &String| free_at.get(name).is_none_or(|free| *free <= at);
        if let Some(proxy) = &collector.proxy
            && (outage && at > length / 16 && is_free(&collector.name))
        {
            (target, kind) = (collector.name.clone(), Kind::Partition(proxy, Link::Reset));
            (lasts, outage) = (OUTAGE, false);
        }
        if at >= length {
            return plan;
        }
        if is_free(&target) && at + lasts < length {
            free_at.insert(target.clone(), at + lasts + RESPITE);
            plan.push(Fault { at, length: lasts, target, kind });
        }
    }
}

/// Every fault that can happen, the rarer kinds several times over.
fn choices(system: &System) -> Vec<(String, Kind<'_>)> {
    let mut choices = Vec::new();
    for process in system.processes() {
        let mut kinds = vec![Kind::Pause(process)];
        if !process.survivor {
            let signals = [Signal::KILL, Signal::KILL, Signal::KILL, Signal::TERM];
            kinds.extend(signals.map(|signal| Kind::Kill(process, signal)));
        }
        if let Some(proxy) = &process.proxy {
            let links = [Link::Stalled, Link::Reset, Link::Severed];
            kinds.extend(links.map(|link| Kind::Partition(proxy, link)));
        }
        choices.extend(kinds.into_iter().map(|kind| (process.name.clone(), kind)));
    }
    for disk in system.pipelines.iter().map(|pipeline| &pipeline.disk).chain([&system.logs]) {
        let name = disk.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        choices.extend(vec![(name, Kind::Fill(disk)); 4]);
    }
    choices
}

/// Ends when the last fault is over and mended.
pub(crate) async fn run(plan: Vec<Fault<'_>>) -> anyhow::Result<()> {
    let start = Instant::now();
    try_join_all(plan.iter().map(|fault| fault.strike(start))).await.map(drop)
}

impl Fault<'_> {
    async fn strike(&self, start: Instant) -> anyhow::Result<()> {
        let Fault { at, length, ref target, kind } = *self;
        sleep_until(start + at).await;
        let say = |what: &str| println!("{:5} s  {what} {target} for {length:.1?}", at.as_secs());
        let end = start + at + length;
        match kind {
            Kind::Kill(process, signal) => {
                say(if signal == Signal::KILL { "kill" } else { "stop" });
                process.stop(signal).await?;
                sleep_until(end).await;
                // A collector cannot start while its disk is full.
                let patience = Instant::now() + Duration::from_millis(2 * LONGEST_MILLIS);
                while let Err(error) = process.restart().await {
                    anyhow::ensure!(Instant::now() < patience, error);
                    sleep(Duration::from_secs(1)).await;
                }
            }
            Kind::Pause(process) => {
                say("pause");
                process.signal(Signal::STOP)?;
                sleep_until(end).await;
                process.signal(Signal::CONT)?;
            }
            Kind::Partition(proxy, link) => {
                say(&format!("partition ({link:?})"));
                proxy.set(link);
                sleep_until(end).await;
                proxy.set(Link::Up);
            }
            Kind::Fill(disk) => {
                say("fill");
                while {
                    disk.fill()?;
                    Instant::now() < end
                } {
                    sleep(Duration::from_millis(50)).await;
                }
                disk.free()?;
            }
        }
        Ok(())
    }
}
