//! What a follower and a board tell each other: over HTTP, the bodies of `POST /v1/sampling`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::key::Keys;
use super::schedule::Step;
use super::sketch::Traffic;
use super::{Reason, Tally};

/// About the most keys that go in one message.
pub(super) const PAGE_KEYS: usize = 20_000;
pub(super) const PAGE_STEPS: usize = 2000;

/// How much a follower has heard. Any collector can go on from it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Place {
    /// It lacks the schedule from this time on.
    pub(super) steps: u64,
    /// It has the wanted traces that were posted up to this time.
    pub(super) wanted: u64,
    /// Of the last of those posts, which shows whether any has turned up late.
    pub(super) digest: u32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(super) place: Place,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) wants: BTreeMap<Reason, Keys>,
    /// Sent only under a budget.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) traffic: Traffic,
    /// Since its last report.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) tally: Tally,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Orders {
    /// Rises with each change of the schedule, from 0.
    pub(super) edition: u64,
    pub(super) place: Place,
    /// Whether to ask again at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) more: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) steps: Vec<Step>,
    pub(super) rescue: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) has_budget: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) wanted: Keys,
    /// Those of the report's wants that are past the cap. The others will be among the wanted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) refused: Keys,
}

/// Every agent sends these all day, so what is empty is left out.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
