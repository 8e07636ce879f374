//! The memory, descriptors, tasks and open calls of the processes that are never killed.

use std::fs;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::{join_all, try_join_all};
use tokio::time::{Instant, interval, sleep};

use crate::Check;
use crate::process::Process;
use crate::system::System;

const SAMPLE_EVERY: Duration = Duration::from_secs(2);
/// A server takes two minutes to give up a client that has vanished.
const SETTLING: Duration = Duration::from_secs(140);
/// What is counted, and how far above its first count it may come to rest.
const COUNTS: [(&str, u64); 4] =
    [("descriptors", 1), ("threads", 2), ("tasks", 1), ("open calls", 0)];
/// SQLite keeps a descriptor or two for each of the most readers that ever ran at once.
const STORE_DESCRIPTORS: u64 = 16;
/// How much memory may grow from the second quarter of the run to the last: a share, and KiB.
const GROWTH: (f64, u64) = (0.15, 512);
/// SQLite's page caches fill as the store grows, for longer than a run.
const PAGE_CACHES_KIB: u64 = 16 << 10;

type Counts = [u64; COUNTS.len()];

pub(crate) struct Vitals<'a> {
    survivors: Vec<&'a Process>,
    http: reqwest::Client,
    /// Each survivor's [`COUNTS`] before the faults.
    at_rest: Vec<Counts>,
    /// Each survivor's memory through the run, in KiB.
    memory: Vec<Vec<u64>>,
}

impl<'a> Vitals<'a> {
    pub(crate) fn new(system: &'a System) -> anyhow::Result<Self> {
        let survivors = Vec::from_iter(system.processes().filter(|process| process.survivor));
        let http = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
        let (http, memory) = (http.timeout(SAMPLE_EVERY).build()?, vec![vec![]; survivors.len()]);
        Ok(Vitals { survivors, http, at_rest: Vec::new(), memory })
    }

    pub(crate) async fn note_rest(&mut self) -> anyhow::Result<()> {
        self.browse().await;
        self.at_rest = self.counts().await?;
        Ok(())
    }

    pub(crate) async fn watch(&mut self, length: Duration) {
        let (end, mut ticks) = (Instant::now() + length, interval(SAMPLE_EVERY));
        while ticks.tick().await < end {
            for (process, memory) in self.survivors.iter().zip(&mut self.memory) {
                memory.extend(status(process, "RssAnon:").ok());
            }
            self.browse().await;
        }
    }

    /// Searches, as a user of the collector would. It may be paused, so failures mean nothing.
    async fn browse(&self) {
        let collectors = self.survivors.iter().filter(|it| it.is_collector());
        let search = |address| self.http.get(format!("http://{address}/api/v1/search")).send();
        join_all(collectors.filter_map(|collector| collector.metrics).map(search)).await;
    }

    /// Waits, with no load, for the counts to be as they were before the faults.
    pub(crate) async fn checks(&self) -> anyhow::Result<Vec<Check>> {
        let limit = Instant::now() + SETTLING;
        loop {
            let now = self.counts().await?;
            let mut pairs = now.as_flattened().iter().zip(self.at_rest.as_flattened());
            if pairs.all(|(now, before)| now <= before) || Instant::now() > limit {
                let counts = (0..COUNTS.len()).map(|kind| self.settled(kind, &now));
                let curves = self.survivors.iter().zip(&self.memory);
                let curves = curves.map(|(process, kib)| format!("{} {kib:?}\n", process.name));
                fs::write("memory.txt", String::from_iter(curves))?;
                return Ok(counts.chain([self.memory_is_flat()]).collect());
            }
            sleep(SAMPLE_EVERY).await;
        }
    }

    fn settled(&self, kind: usize, now: &[Counts]) -> Check {
        let (name, slack) = COUNTS[kind];
        let pairs = self.at_rest.iter().zip(now).map(|(before, now)| (before[kind], now[kind]));
        self.compare(name, pairs, |_, before| before + slack)
    }

    fn memory_is_flat(&self) -> Check {
        let median = |samples: &[u64], quarter: usize| {
            let mut part = samples[samples.len() * quarter / 4..][..samples.len() / 4].to_vec();
            part.sort_unstable();
            part.get(part.len() / 2).copied().unwrap_or(0)
        };
        let pairs = self.memory.iter().map(|samples| (median(samples, 1), median(samples, 3)));
        self.compare("KiB of memory", pairs, |process, before| {
            let caches = if process.is_collector() { PAGE_CACHES_KIB } else { 0 };
            before + (before as f64 * GROWTH.0) as u64 + GROWTH.1 + caches
        })
    }

    fn compare(
        &self,
        what: &str,
        pairs: impl Iterator<Item = (u64, u64)>,
        limit: impl Fn(&Process, u64) -> u64,
    ) -> Check {
        let (mut holds, mut seen) = (true, Vec::new());
        for (process, (before, after)) in self.survivors.iter().zip(pairs) {
            holds &= after <= limit(process, before);
            let mark = if after <= limit(process, before) { "" } else { " (!)" };
            seen.push(format!("{} {before} to {after}{mark}", process.name));
        }
        Check::new(format!("{what} stay flat"), holds, seen.join(", "))
    }

    async fn counts(&self) -> anyhow::Result<Vec<Counts>> {
        let count = async |process: &&Process| {
            let descriptors = descriptors(process)?;
            let threads = status(process, "Threads:")?;
            // An agent has threads alone.
            let Some(address) = process.metrics else {
                return Ok([descriptors, threads, 0, 0]);
            };
            let request = self.http.get(format!("http://{address}/metrics")).timeout(SETTLING);
            let page = request.send().await?.text().await?;
            let tasks = sum(&page, "_tasks").context("the metrics have no count of tasks")?;
            anyhow::Ok([descriptors, threads, tasks, sum(&page, "_calls_in_flight").unwrap_or(0)])
        };
        try_join_all(self.survivors.iter().map(count)).await
    }
}

/// How many it has open, without those that SQLite may keep.
fn descriptors(process: &Process) -> anyhow::Result<u64> {
    let mut counts = [0u64; 2];
    for entry in fs::read_dir(format!("/proc/{}/fd", process.id()))? {
        // One that has just closed leads nowhere.
        if let Ok(target) = fs::read_link(entry?.path()) {
            counts[usize::from(target.to_string_lossy().contains(".sqlite"))] += 1;
        }
    }
    Ok(counts[0] + counts[1].saturating_sub(STORE_DESCRIPTORS))
}

/// A number from the kernel's status page for the process.
fn status(process: &Process, key: &str) -> anyhow::Result<u64> {
    let page = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let value = page.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next());
    Ok(value.with_context(|| format!("{} has no {key}", process.name))?.parse()?)
}

/// The sum of the metrics whose names end so, if there are any.
fn sum(page: &str, ending: &str) -> Option<u64> {
    let samples = page.lines().filter_map(|line| line.split_once(' '));
    let samples = samples.filter(|(name, _)| name.trim_end_matches("{}").ends_with(ending));
    samples.filter_map(|(_, value)| value.parse::<u64>().ok()).reduce(|sum, value| sum + value)
}
