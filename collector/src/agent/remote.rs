//! A destination over HTTP: one endpoint, or a list of them to spread load and fail over.

use std::mem;
use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::{Duration, Instant};

use spanwire_trace::log::Block;
use spanwire_trace::otlp::export::{Config, ConfigError};
use spanwire_trace::transport::random;

use super::endpoint::{Endpoint, Kind};
use super::{Consultation, Destination, Failure, Receipt};

/// It chooses anew this often, so that a collector that is back or new gets its share.
const CHOOSE_EVERY: Duration = Duration::from_secs(300);
/// Once one endpoint of a list has answered, the others have this long.
const GRACE: Duration = Duration::from_secs(1);

/// Ships blocks as they are to a spanwire collector, and as OTLP to anything else.
///
/// It finds out which it has before the first batch, and again after each failure. Its methods
/// block, so keep it off a runtime's threads.
#[derive(Debug)]
pub struct Remote {
    endpoints: Vec<Endpoint>,
    /// The endpoint in use, and since when.
    chosen: Option<(usize, Instant)>,
    /// What each endpoint was when it last answered.
    known: Vec<Option<Kind>>,
    remarks: Vec<String>,
}

impl Remote {
    /// Reads the certificates that `config` names. It connects when first used.
    pub fn new(config: Config) -> Result<Remote, ConfigError> {
        let endpoints = vec![Endpoint::new(config)?];
        Ok(Remote { endpoints, chosen: None, known: vec![None], remarks: Vec::new() })
    }

    /// Adds another way to the same place. It uses one at random, and another when that fails.
    ///
    /// If they turn out to be different places, it says so, and uses those of the first.
    pub fn or(mut self, config: Config) -> Result<Remote, ConfigError> {
        self.endpoints.push(Endpoint::new(config)?);
        self.known.push(None);
        Ok(self)
    }

    /// Does `work` with the chosen endpoint, or else with the first of the others that can.
    fn attempt<T>(
        &mut self,
        mut work: impl FnMut(&mut Endpoint) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let (first, home) = (self.choose()?, self.home().map(|(_, kind)| kind.clone()));
        let mut failure = match work(&mut self.endpoints[first]) {
            Ok(done) => return Ok(done),
            Err(failure) => failure,
        };
        // Agents that lose one collector must not all go to the same other.
        let mut others: Vec<_> = (0..self.endpoints.len()).filter(|&at| at != first).collect();
        others.sort_by_cached_key(|&at| (self.endpoints[at].kind().is_none(), random()));
        for at in others {
            let done = match self.endpoints[at].identify() {
                Ok(kind) if Some(&kind) != home.as_ref() => {
                    self.learn(at, kind);
                    continue;
                }
                Ok(_) => work(&mut self.endpoints[at]),
                Err(failure) => Err(failure),
            };
            match done {
                Ok(done) => {
                    self.remarks.push(format!("{failure}; going on with {}", self.endpoints[at]));
                    self.chosen = Some((at, Instant::now()));
                    return Ok(done);
                }
                Err(other) => failure.retry_after = failure.retry_after.min(other.retry_after),
            }
        }
        self.chosen = None;
        Err(failure)
    }

    /// The endpoint in use. If there is none, it asks them all what they are, and picks one.
    fn choose(&mut self) -> Result<usize, Failure> {
        if let Some((at, _)) = self.chosen {
            return Ok(at);
        }
        let (mut answered, mut failure) = (Vec::new(), None);
        for (at, answer) in self.survey() {
            match answer {
                Ok(kind) => answered.push((at, kind)),
                Err(error) => _ = failure.get_or_insert(error),
            }
        }
        answered.iter().for_each(|(at, kind)| self.learn(*at, kind.clone()));
        answered.retain(|(_, kind)| self.home().is_some_and(|home| home.1 == kind));
        let Some(&(at, _)) = answered.get(random() as usize % answered.len().max(1)) else {
            return Err(failure.unwrap_or_else(|| Failure::new("no collector answers in time")));
        };
        if let Some(failure) = failure {
            self.remarks.push(format!("{failure}; going on with {}", self.endpoints[at]));
        }
        self.chosen = Some((at, Instant::now()));
        Ok(at)
    }

    /// Asks all at once, so that one that hangs holds nothing up.
    fn survey(&mut self) -> Vec<(usize, Result<Kind, Failure>)> {
        if let [only] = &mut self.endpoints[..] {
            return vec![(0, only.identify())];
        }
        let (sender, receiver) = sync_channel(self.endpoints.len());
        for (at, endpoint) in self.endpoints.iter_mut().enumerate() {
            endpoint.forget();
            let (mut endpoint, sender) = (endpoint.clone(), sender.clone());
            // One that gets no thread counts as silent.
            _ = thread::Builder::new()
                .spawn(move || sender.send((at, endpoint.identify(), endpoint)));
        }
        drop(sender);
        let (mut answers, mut deadline) = (Vec::new(), None::<Instant>);
        let left = |until: Instant| until.saturating_duration_since(Instant::now());
        while let Ok((at, answer, endpoint)) =
            receiver.recv_timeout(deadline.map_or(Duration::MAX, left))
        {
            if answer.is_ok() {
                deadline.get_or_insert_with(|| Instant::now() + GRACE);
            }
            self.endpoints[at] = endpoint;
            answers.push((at, answer));
        }
        answers.sort_by_key(|&(at, _)| at);
        answers
    }

    /// The place that it ships to: that of the list's first collector, or else plain OTLP.
    fn home(&self) -> Option<(usize, &Kind)> {
        let known =
            self.known.iter().enumerate().filter_map(|(at, kind)| Some((at, kind.as_ref()?)));
        known.min_by_key(|&(at, kind)| (*kind == Kind::Otlp, at))
    }

    fn learn(&mut self, at: usize, kind: Kind) {
        let was = self.known[at].replace(kind.clone());
        // Its repository was replaced, and so was that of those which shared it. Amid others, one
        // that merely stops answering as a collector has more likely lost its token or its route.
        if kind != Kind::Otlp && was.as_ref().is_some_and(|was| *was != kind) {
            self.known.iter_mut().filter(|known| **known == was).for_each(|known| *known = None);
        }
        let Some((first, home)) = self.home() else { return };
        let strangers = self.known.iter().zip(&self.endpoints);
        let strangers =
            strangers.filter(|(kind, _)| kind.as_ref().is_some_and(|kind| kind != home));
        let remark = |(_, stranger)| {
            format!(
                "{stranger} is not a collector of the same repository as {}, and is not used; give \
                 all collectors the same store and token",
                self.endpoints[first]
            )
        };
        let remarks: Vec<_> = strangers.map(remark).collect();
        self.remarks.extend(remarks);
    }
}

impl Destination for Remote {
    fn identity(&mut self) -> Result<String, Failure> {
        let has_changed = |at: usize| self.endpoints[at].kind() != self.home().map(|home| home.1);
        let is_due = |since: Instant| self.endpoints.len() > 1 && since.elapsed() > CHOOSE_EVERY;
        if self.chosen.is_some_and(|(at, since)| has_changed(at) || is_due(since)) {
            self.chosen = None;
        }
        self.choose()?;
        if let Some((_, Kind::Collector(Some(repository)))) = self.home() {
            return Ok(repository.clone());
        }
        let mut urls: Vec<_> = self.endpoints.iter().map(Endpoint::to_string).collect();
        urls.sort_unstable();
        Ok(urls.join(","))
    }

    fn deliver(&mut self, blocks: &[Block]) -> Result<Receipt, Failure> {
        self.attempt(|endpoint| endpoint.deliver(blocks))
    }

    fn consult(&mut self, consultation: &mut Consultation<'_>) -> Result<(), Failure> {
        self.attempt(|endpoint| endpoint.consult(consultation))
    }

    fn batch_bytes(&self) -> usize {
        self.endpoints[self.chosen.map_or(0, |(at, _)| at)].batch_bytes()
    }

    fn take_remarks(&mut self) -> Vec<String> {
        mem::take(&mut self.remarks)
    }
}
