//! The command line, and what it selects.

use std::io::IsTerminal;
use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use serde::Serialize;

/// Measures spanwire beside its peers. docs/benchmarks.md describes each suite.
#[derive(Parser)]
#[command(name = "benches/run", bin_name = "benches/run")]
pub struct Options {
    pub suite: Suite,
    /// Only these cases; a `*` at either end matches any text
    #[arg(short, long = "case", value_delimiter = ',', value_name = "NAMES")]
    cases: Vec<String>,
    /// Only these subjects; a `*` at either end matches any text
    #[arg(short, long = "subject", value_delimiter = ',', value_name = "NAMES")]
    subjects: Vec<String>,
    /// How often each subject is started afresh and measured
    #[arg(short, long)]
    rounds: Option<NonZeroUsize>,
    /// The length of one measurement
    #[arg(short, long)]
    millis: Option<NonZeroU64>,
    /// Run everything once, too briefly to measure, to show that it works
    #[arg(long)]
    pub smoke: bool,
    /// Print one JSON object for each figure
    #[arg(long, conflicts_with = "markdown")]
    pub json: bool,
    /// Print the tables as Markdown
    #[arg(long)]
    pub markdown: bool,
}

#[derive(Clone, Copy, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Suite {
    /// Calls and streams, beside other RPC libraries
    Rpc,
    /// The same on other messages, handlers, topologies and options
    Wide,
    /// The cost of a span, beside other tracers
    Span,
    /// What tracing costs a service
    Overhead,
    /// Storing and finding spans, beside Jaeger, and what the agent costs
    Store,
    /// Commands, views and builds, on small and large inputs of many kinds
    Tools,
    /// Restarts, crashes, stragglers, overload and footprint
    Production,
    /// The auto-sharder, beside static and bounded-load hashing
    Shard,
}

impl Options {
    pub fn cases<T>(&self, all: Vec<T>, name: impl Fn(&T) -> &str) -> Result<Vec<T>> {
        select("case", &self.cases, all, name)
    }

    /// Whether `--case` was given.
    pub fn names_cases(&self) -> bool {
        !self.cases.is_empty()
    }

    pub fn subjects<T>(&self, all: Vec<T>, name: impl Fn(&T) -> &str) -> Result<Vec<T>> {
        select("subject", &self.subjects, all, name)
    }

    /// Counts the rounds off, showing progress on a terminal.
    pub fn rounds(&self, default: usize) -> impl Iterator<Item = usize> {
        let rounds = self.rounds.map_or(if self.smoke { 1 } else { default }, usize::from);
        (0..rounds).inspect(move |round| {
            if std::io::stderr().is_terminal() {
                eprintln!("round {} of {rounds}", round + 1);
            }
        })
    }

    pub fn time(&self, default_millis: u64) -> Duration {
        let default = if self.smoke { default_millis / 10 } else { default_millis };
        Duration::from_millis(self.millis.map_or(default, u64::from))
    }
}

fn select<T>(
    kind: &str,
    patterns: &[String],
    mut all: Vec<T>,
    name: impl Fn(&T) -> &str,
) -> Result<Vec<T>> {
    for pattern in patterns {
        ensure!(
            all.iter().any(|item| matches(pattern, name(item))),
            "no {kind} matches `{pattern}`; this suite has {}",
            all.iter().map(&name).collect::<Vec<_>>().join(", ")
        );
    }
    if !patterns.is_empty() {
        all.retain(|item| patterns.iter().any(|pattern| matches(pattern, name(item))));
    }
    Ok(all)
}

fn matches(pattern: &str, name: &str) -> bool {
    let text = pattern.trim_matches('*');
    match (pattern.starts_with('*'), pattern.ends_with('*')) {
        (true, true) => name.contains(text),
        (true, false) => name.ends_with(text),
        (false, true) => name.starts_with(text),
        (false, false) => name == text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cases(patterns: &str) -> Result<Vec<&'static str>> {
        let options = Options::parse_from(["run", "rpc", "--case", patterns]);
        options.cases(vec!["64B-c1", "64B-c1-mt", "stream-64B"], |name| name)
    }

    #[test]
    fn a_name_matches_whole_unless_it_has_a_star() {
        assert_eq!(cases("64B-c1").unwrap(), ["64B-c1"]);
        assert_eq!(cases("64B*").unwrap(), ["64B-c1", "64B-c1-mt"]);
        assert_eq!(cases("stream-64B,*-mt").unwrap(), ["64B-c1-mt", "stream-64B"]);
    }

    #[test]
    fn an_unknown_name_lists_the_known_ones() {
        assert_eq!(
            cases("64B-c1,64b").unwrap_err().to_string(),
            "no case matches `64b`; this suite has 64B-c1, 64B-c1-mt, stream-64B"
        );
    }
}
