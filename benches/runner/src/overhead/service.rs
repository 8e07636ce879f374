//! One running copy of a measured service: its servers, and the process that calls them.

use std::time::Duration;

use anyhow::Result;
use harness::control::cores;
use harness::load::{Call, Load, Outcome};
use harness::rpc::{Command, Role};

use crate::rpc::{read_back, start};
use crate::worker::{Launch, Worker};

#[derive(Clone, Copy)]
pub struct Shape {
    pub tiers: usize,
    pub call: Call,
    /// How many requests are in flight when throughput is measured.
    pub saturated: usize,
}

pub struct Turn {
    /// The mean latency with one request in flight, and the inverse of the throughput with many.
    pub micros: f64,
    /// The share of the core that background threads, such as the recorders, did not take.
    pub foreground: f64,
}

pub struct Service {
    shape: Shape,
    /// The caller, then the tiers from front to back.
    processes: Vec<Worker>,
    requests: u64,
}

impl Service {
    /// Every process shares one core, so that no idle core can absorb what tracing costs.
    pub fn start(shape: Shape, sample: Option<&str>) -> Result<Service> {
        let core = cores()?.last().copied();
        let launch =
            Launch { program: "rpc-spanwire", subject: "spanwire", core, sample, keep_heap: true };
        let (mut processes, mut calls) = (Vec::new(), None);
        for tier in (0..=shape.tiers).rev() {
            let (process, address) = start(
                launch,
                Role { serves: tier > 0, calls: Vec::from_iter(calls), ..Role::default() },
            )?;
            processes.insert(0, process);
            calls = address;
        }
        Ok(Service { shape, processes, requests: 0 })
    }

    pub fn run(&mut self, in_flight: usize, time: Duration) -> Result<Outcome> {
        let load = Load { call: self.shape.call, in_flight, probe: false };
        let outcome: Outcome = self.processes[0].ask(&Command::Run(load, time))?;
        self.requests += outcome.calls;
        Ok(outcome)
    }

    pub fn turn(&mut self, in_flight: usize, time: Duration) -> Result<Turn> {
        let before = self.background()?;
        let outcome = self.run(in_flight, time)?;
        let background = self.background()?.saturating_sub(before);
        let micros = match in_flight {
            1 => outcome.latency.mean_us,
            _ => 1e6 / outcome.calls_per_second(),
        };
        Ok(Turn { micros, foreground: 1.0 - background.div_duration_f64(outcome.elapsed) })
    }

    fn background(&mut self) -> Result<Duration> {
        self.processes.iter_mut().map(|process| process.ask::<Duration>(&Command::Background)).sum()
    }

    /// Leaves the recorders nothing to do while another copy is measured.
    pub fn settle(&mut self) -> Result<()> {
        self.processes.iter_mut().try_for_each(|process| process.ask(&Command::Flush))
    }

    /// The spans in the logs, as a percentage of those that tracing every request would give.
    pub fn recorded_percent(mut self) -> Result<f64> {
        let expected = self.requests * 2 * self.shape.tiers as u64;
        Ok(100.0 * read_back(&mut self.processes)?.spans as f64 / expected as f64)
    }
}
