//! An assignment as the planner sees it, and the way back.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;

use super::load::BUCKETS;
use crate::assignment::Assignment;
use crate::proto::{self, Origin, Server, Slice};
use crate::slices::{bucket, first_hash, pieces};

/// For this many milliseconds after a move, a slice is neither merged nor moved for balance.
const REST: u64 = 10_000;

/// One life of a server.
pub(super) type Life = u64;

/// Runs of buckets that cover the key space, and hot keys that are placed by themselves.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Layout {
    /// In order. There are none before the first plan.
    pub(super) runs: Vec<(Life, Run)>,
    pub(super) hot: BTreeMap<u64, Vec<Life>>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Run {
    pub(super) buckets: Range<usize>,
    pub(super) resting: bool,
}

impl Layout {
    /// The layout of an assignment, at a time that is counted as generations are.
    pub(super) fn of(assignment: &Assignment, now: u64) -> Self {
        let mut layout = Layout::default();
        for slice in &assignment.slices {
            let owners: Vec<_> = assignment.lives(slice).collect();
            if slice.hot {
                layout.hot.insert(slice.start, owners);
                continue;
            }
            // What follows a hot key is still the bucket of what came before it.
            let start = if layout.runs.is_empty() { 0 } else { bucket(slice.start) };
            let start =
                start + usize::from(!layout.runs.is_empty() && !is_aligned(assignment, slice));
            if let Some((_, last)) = layout.runs.last_mut() {
                last.buckets.end = start;
            }
            let run = Run { buckets: start..BUCKETS, resting: slice.since + REST > now };
            layout.runs.push((owners[0], run));
        }
        layout.runs.retain(|(_, run)| !run.buckets.is_empty());
        layout
    }

    pub(super) fn owner(&self, bucket: usize) -> Life {
        self.runs[self.runs.partition_point(|(_, run)| run.buckets.end <= bucket)].0
    }

    /// The slices and servers of `generation`, which follows `old`.
    ///
    /// `describe` gives a server, and whether it can hand over state. `quarantined` holds buckets.
    pub(super) fn slices(
        &self,
        old: Option<&Assignment>,
        generation: u64,
        describe: impl Fn(Life) -> (Server, bool),
        quarantined: &[Range<usize>],
    ) -> proto::Assignment {
        let runs = self.runs.iter().map(|(_, run)| run.buckets.start);
        let fences = quarantined.iter().flat_map(|range| [range.start, range.end]);
        let hot = self.hot.keys().flat_map(|&hash| [hash, hash.wrapping_add(1)]);
        let before = old.iter().flat_map(|old| &old.slices).map(|slice| slice.start);

        let mut lives: Vec<_> = self.runs.iter().map(|(life, _)| *life).collect();
        lives.extend(self.hot.values().flatten());
        lives.sort_unstable();
        lives.dedup();
        let mut servers: Vec<_> = lives.into_iter().map(|life| describe(life).0).collect();
        servers.sort_by(|a, b| a.address.cmp(&b.address));
        let index: HashMap<_, _> = servers.iter().zip(0..).map(|(it, n)| (it.life, n)).collect();

        let mut slices = Vec::<Slice>::new();
        for range in pieces(runs.chain(fences).map(first_hash).chain(hot).chain(before)) {
            let start = *range.start();
            let (hot, lone) = (self.hot.get(&start), [self.owner(bucket(start))]);
            let lives = hot.map_or(&lone[..], |owners| owners);
            let mut owners: Vec<u32> = lives.iter().map(|life| index[life]).collect();
            owners.sort_unstable();
            let quarantined = quarantined.iter().any(|range| range.contains(&bucket(start)));
            let (hot, since, origin) = (hot.is_some(), generation, None);
            let mut slice = Slice { start, owners, since, origin, hot, quarantined };
            if let Some(old) = old {
                let before = old.slice(start);
                let last: Vec<_> = old.lives(before).collect();
                if last.len() == lives.len() && last.iter().all(|life| lives.contains(life)) {
                    slice.since = before.since;
                    slice.origin =
                        before.origin.clone().filter(|_| before.since + REST > generation);
                } else if let ([last], [_]) = (&*last, lives)
                    && let (server, true) = describe(*last)
                {
                    slice.origin = Some(Origin { server: Some(server), since: before.since });
                }
            }
            match slices.last_mut() {
                Some(last) if can_merge(last, &slice, generation) => {
                    last.since = last.since.max(slice.since);
                }
                _ => slices.push(slice),
            }
        }
        proto::Assignment { generation, servers, slices, ..Default::default() }
    }
}

/// Whether the slice is the first in its bucket, hot keys apart.
fn is_aligned(assignment: &Assignment, slice: &Slice) -> bool {
    let first = first_hash(bucket(slice.start));
    (first..slice.start).all(|hash| assignment.slice(hash).hot)
}

/// Merging makes a hold look as new as the newer part, which is harmless once all have seen both.
fn can_merge(a: &Slice, b: &Slice, generation: u64) -> bool {
    let settled = a.since == b.since || a.since.max(b.since) + REST <= generation;
    let alike = a.owners == b.owners && a.origin == b.origin && a.quarantined == b.quarantined;
    settled && alike && !a.hot && !b.hot
}
