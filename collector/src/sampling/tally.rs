//! Counts of what the second stage kept, rescued and missed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Why a trace is wanted although it is not in the sample. Earlier reasons outrank later ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    /// The ratio changed while it ran, so that only a part of it is in the sample.
    Cut,
    /// The application flagged it.
    Flagged,
    /// One of its spans failed.
    Failed,
    /// Its root was slow for its method.
    Slow,
    /// It was not recorded, but for a call that failed or was very slow.
    Unrecorded,
}

impl Reason {
    /// Every reason, with its name.
    pub const ALL: [(Reason, &str); 5] = [
        (Reason::Failed, "failed"),
        (Reason::Slow, "slow"),
        (Reason::Flagged, "flagged"),
        (Reason::Unrecorded, "unrecorded"),
        (Reason::Cut, "cut"),
    ];
}

/// What became of the spans that met the second stage.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tally {
    /// Spans in the sample.
    pub sampled_spans: u64,
    /// Spans outside it.
    pub skipped_spans: u64,
    /// Those of them that were stored after all.
    pub rescued_spans: u64,
    /// Traces that were wanted, and so are stored.
    pub rescued: BTreeMap<Reason, u64>,
    /// Traces that would have been, but for the cap on their rate.
    pub missed: BTreeMap<Reason, u64>,
    /// How often a host no longer had its part of a wanted trace.
    pub lost: u64,
    /// Traces that were asked for so late that other hosts may not find their parts.
    pub late: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, more: &Tally) {
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        add(&mut self.sampled_spans, more.sampled_spans);
        add(&mut self.skipped_spans, more.skipped_spans);
        add(&mut self.rescued_spans, more.rescued_spans);
        add(&mut self.lost, more.lost);
        add(&mut self.late, more.late);
        for (sums, more) in [(&mut self.rescued, &more.rescued), (&mut self.missed, &more.missed)] {
            more.iter().for_each(|(&reason, &count)| add(sums.entry(reason).or_default(), count));
        }
    }

    pub(super) fn miss(&mut self, reason: Reason) {
        let count = self.missed.entry(reason).or_default();
        *count = count.saturating_add(1);
    }
}
