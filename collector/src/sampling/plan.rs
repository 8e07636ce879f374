//! Every setting and ratio so far, as notes in the repository.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::SECOND;
use super::schedule::{Schedule, Step};
use super::setting::Setting;
use crate::repository::{Note, Result};
use crate::{Repository, StoreError};

const TOPIC: &str = "sampling";
const VERSION: &str = "1";
/// A change applies this long after it is posted. By then every collector has read it, and no agent
/// goes by an older answer, with seconds to spare for a slow store and for clocks that differ.
pub(super) const LEAD: u64 = 10 * SECOND;
/// How long what was read from the repository is used.
pub(super) const FRESH: u64 = SECOND / 2;
/// How far back a note may yet turn up.
pub(super) const LATE: u64 = 60 * SECOND;
/// It is read whole this often, for notes that were later still.
const REREAD: u64 = 600 * SECOND;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Entry {
    /// With no ratio, the last one goes on.
    Set { setting: Setting, ratio: Option<f64> },
    /// It counts only while the setting that applied `since` then still does.
    Adjust { since: u64, ratio: f64 },
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    entries: BTreeMap<(u64, String), Entry>,
    read_at: u64,
    read_whole_at: u64,
    pub(super) schedule: Schedule,
    /// The latest setting, and from when it applies.
    pub(super) setting: Setting,
    pub(super) since: Option<u64>,
}

impl Plan {
    pub(super) fn edition(&self) -> u64 {
        self.entries.len() as u64
    }

    /// When the last entry applies.
    pub(super) fn settles(&self) -> u64 {
        self.entries.last_key_value().map_or(0, |((time, _), _)| time.saturating_add(LEAD))
    }

    /// Has the next refresh read it whole.
    pub(super) fn expire(&mut self) {
        (self.read_at, self.read_whole_at) = (0, 0);
    }

    pub(super) fn refresh<R: Repository + ?Sized>(&mut self, store: &R, now: u64) -> Result<()> {
        if now.abs_diff(self.read_at) < FRESH {
            return Ok(());
        }
        let whole = now.abs_diff(self.read_whole_at) > REREAD;
        let since = if whole { 0 } else { self.read_at.min(now).saturating_sub(LATE) };
        self.learn(store.notes(TOPIC, since, usize::MAX)?)?;
        self.read_at = now;
        self.read_whole_at = if whole { now } else { self.read_whole_at };
        Ok(())
    }

    /// It comes after every entry that is known, even one from a clock that is ahead.
    pub(super) fn post<R: Repository + ?Sized>(
        &mut self,
        store: &R,
        entry: Entry,
        now: u64,
    ) -> Result<()> {
        let time = now.max(self.settles().saturating_sub(LEAD - 1));
        let note = encode(TOPIC, &entry, time, Note::NEVER);
        store.post_notes(std::slice::from_ref(&note))?;
        self.learn(vec![note])
    }

    fn learn(&mut self, notes: Vec<Note>) -> Result<()> {
        let decoded = notes.into_iter().map(|note| decode(&note).map(|entry| (note, entry)));
        let (decoded, known) = (decoded.collect::<Result<Vec<_>>>()?, self.entries.len());
        self.entries.extend(decoded.into_iter().map(|(note, it)| ((note.time, note.text), it)));
        if self.entries.len() == known {
            return Ok(());
        }
        let mut steps = Vec::new();
        self.since = None;
        for ((time, _), entry) in &self.entries {
            let from = time.saturating_add(LEAD);
            let ratio = match *entry {
                Entry::Set { setting, ratio } => {
                    (self.setting, self.since) = (setting, Some(from));
                    ratio
                }
                Entry::Adjust { since, ratio } => (self.since == Some(since)).then_some(ratio),
            };
            steps.extend(ratio.map(|ratio| Step { from, ratio }));
        }
        self.schedule.replace_from(0, steps);
        Ok(())
    }
}

/// A note's text is the format's version, a space, and JSON.
pub(super) fn encode(topic: &str, content: &impl Serialize, time: u64, expires: u64) -> Note {
    let json = serde_json::to_string(content).expect("these types' keys are names or numbers");
    Note { topic: topic.into(), time, text: format!("{VERSION} {json}"), expires }
}

pub(super) fn decode<T: DeserializeOwned>(note: &Note) -> Result<T> {
    let problem = match note.text.split_once(' ') {
        Some((VERSION, json)) => match serde_json::from_str(json) {
            Ok(content) => return Ok(content),
            Err(error) => format!("is damaged: {error}"),
        },
        _ => format!("is not in format {VERSION}, which this release reads; upgrade to read it"),
    };
    Err(StoreError::Unreadable(format!("the store's note on {:?} {problem}", note.topic)))
}
