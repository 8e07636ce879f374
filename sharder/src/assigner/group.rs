//! All that the assigner knows and decides about one target. No I/O, and no clock.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;
use spanwire::Status;

use super::history::History;
use super::layout::{Layout, Life};
use super::load::Average;
use super::members::{BEAT, Members, Timing};
use super::plan::{self, Aim, Input, Role};
use super::quarantine::Quarantine;
use crate::assignment::{Assignment, MAX_GENERATION};
use crate::proto::{self, Heartbeat, Server};
use crate::slices::bucket;

/// The memories of the two averages, in seconds.
const FAST: f64 = 2.0;
const SLOW: f64 = 60.0;
/// Strain must last for this many seconds to be relieved.
const STRAIN: u32 = 3;
/// The milliseconds between routine plans.
const ROUTINE: u64 = 10_000;
/// How long clients are told of a death.
const MOURNING: u64 = 60_000;

#[derive(Default)]
pub(super) struct Group {
    pub(super) name: String,
    /// Milliseconds for which the assigner has been running, not counting its own stalls.
    pub(super) now: u64,
    /// What `now` lacks of being a generation.
    epoch: u64,
    /// The time of day, for reports only.
    pub(super) unix_millis: u64,
    pub(super) members: Members,
    pub(super) assignment: Option<Arc<Assignment>>,
    pub(super) owners: HashSet<Life>,
    /// The roles at the last plan, and whether another is due whatever they are.
    pub(super) roles: Vec<(Life, Role)>,
    stale: bool,
    /// How often servers have been asked for a heartbeat, and when last.
    pub(super) beats: u64,
    last_beat: u64,
    /// The load that has been reported since `recent_from`, and whether some is missing from it.
    recent: Average,
    recent_from: u64,
    partial: bool,
    pub(super) fast: Average,
    slow: Average,
    strained: u32,
    next_routine: u64,
    quarantine: Quarantine,
    quarantined: Vec<Range<usize>>,
    dead: BTreeMap<SocketAddr, u64>,
    vacant: bool,
    pub(super) history: History,
}

impl Group {
    pub(super) fn new(name: &str, timing: Timing, now: u64, unix_millis: u64) -> Self {
        let mut group = Group { name: name.into(), now, ..Group::default() };
        (group.epoch, group.members.timing) = (unix_millis.saturating_sub(now), timing);
        group
    }

    fn generation(&self) -> u64 {
        self.assignment.as_ref().map_or(0, |assignment| assignment.generation)
    }

    /// Goes on from an assignment that another assigner made, if it is sound and the latest known.
    pub(super) fn adopt(&mut self, assignment: proto::Assignment) {
        let checked = Assignment::check(assignment, &self.name);
        let Some(assignment) = checked.ok().filter(|it| it.generation > self.generation()) else {
            return;
        };
        for (server, address) in assignment.servers.iter().zip(assignment.addresses()) {
            if !assignment.vacant {
                self.members.expect(*address, server.life, self.now);
            }
        }
        self.epoch = self.epoch.max(assignment.generation.saturating_sub(self.now));
        (self.vacant, self.roles) = (assignment.vacant, Vec::new());
        self.install(assignment);
    }

    /// Makes sure of a generation after one that a client has, even if the clock has been set back.
    pub(super) fn outdo(&mut self, generation: u64) {
        if (self.generation() + 1..MAX_GENERATION / 2).contains(&generation) {
            self.epoch = self.epoch.max((generation + 1).saturating_sub(self.now));
            self.stale = true;
        }
    }

    /// Returns the number of the server's session.
    pub(super) fn join(
        &mut self,
        address: SocketAddr,
        life: Life,
        max_replicas: u32,
    ) -> Result<u64, Status> {
        let session = self.members.join(address, life, self.now)?;
        self.members.all.entry(address).and_modify(|it| it.max_replicas = max_replicas);
        self.partial |= self.owners.contains(&life);
        Ok(session)
    }

    /// Returns whether the session is still a member's.
    pub(super) fn hear(&mut self, session: u64, beat: &Heartbeat) -> bool {
        let known = self.members.hear(session, beat, self.now);
        if let Some(load) = beat.load.as_ref().filter(|_| known) {
            self.recent.add(load);
        }
        known
    }

    /// Whether a draining server has given its keys away, or has nobody to give them to.
    pub(super) fn may_exit(&self, session: u64) -> bool {
        let Some((_, member)) = self.members.by_session(session) else { return false };
        let alone = || self.members.all.values().all(|other| other.draining || !other.ready);
        member.draining && (!self.owners.contains(&member.life) || alone())
    }

    /// Moves on to `now`. Membership is read whole each time, so no change to it can be lost.
    pub(super) fn tick(&mut self, now: u64) {
        self.now = now;
        let mut aim = Aim::Membership;
        if now >= self.last_beat + BEAT {
            let asked = std::mem::replace(&mut self.last_beat, now);
            self.beats += 1;
            if self.beats.is_multiple_of(2) {
                aim = self.weigh(asked);
            }
        }
        // A new assigner first hears what its servers know.
        if now < self.members.timing.settle * if self.assignment.is_some() { 1 } else { 2 } {
            return;
        }
        self.bury();
        let (roles, quarantined) =
            (self.members.roles(&self.owners, now), self.quarantine.ranges(now));
        if self.stale
            || aim != Aim::Membership
            || roles != self.roles
            || quarantined != self.quarantined
        {
            (self.roles, self.quarantined) = (roles, quarantined);
            self.replan(aim);
        }
    }

    /// Takes the recent load into the averages, and says what it calls for. All servers are asked
    /// at the same moments, so a change in the total does not look like one between them.
    fn weigh(&mut self, asked: u64) -> Aim {
        let owners = || self.members.all.values().filter(|it| self.owners.contains(&it.life));
        let missing = owners().any(|owner| owner.is_silent(self.now));
        // A server that is late may be about to prove silent.
        if owners().any(|owner| !owner.has_answered(asked))
            && self.now < self.recent_from + 4 * BEAT
        {
            return Aim::Membership;
        }
        let recent = std::mem::take(&mut self.recent);
        let seconds = (self.now - std::mem::replace(&mut self.recent_from, self.now)) as f64 / 1e3;
        if std::mem::replace(&mut self.partial, missing) || missing || self.assignment.is_none() {
            self.strained = 0;
            return Aim::Membership;
        }
        self.fast.blend(&recent, seconds, FAST);
        self.slow.blend(&recent, seconds, SLOW);
        let strained = plan::is_strained(self.input(&self.layout(), &self.fast));
        self.strained = if strained { self.strained + 1 } else { 0 };
        let aim = if self.strained >= STRAIN {
            // The past is no guide any more, and would undo the relief.
            (self.slow, self.strained) = (self.fast.clone(), 0);
            Aim::Relief
        } else if self.now >= self.next_routine && !strained {
            Aim::Balance
        } else {
            return Aim::Membership;
        };
        self.next_routine = self.now + ROUTINE;
        aim
    }

    fn bury(&mut self) {
        for gone in self.members.reap(self.now) {
            self.stale = true;
            self.vacant = gone.failed.is_none() && self.members.all.values().all(|it| !it.ready);
            let Some(failed) = gone.failed.filter(|_| self.owners.contains(&gone.life)) else {
                continue;
            };
            self.history.evictions += 1;
            self.dead.insert(gone.address, self.now);
            let layout = self.layout();
            let runs = layout.runs.iter().filter(|(life, _)| *life == gone.life);
            let hot = layout.hot.iter().filter(|(_, owners)| **owners == [gone.life]);
            let hot = hot.map(|(key, _)| bucket(*key)).filter(|at| layout.owner(*at) != gone.life);
            let buckets = runs.flat_map(|(_, run)| run.buckets.clone()).chain(hot);
            self.quarantine.strike(buckets, failed, self.now);
        }
    }

    pub(super) fn layout(&self) -> Layout {
        let of = |assignment| Layout::of(assignment, self.epoch + self.now);
        self.assignment.as_deref().map_or_default(of)
    }

    fn input<'a>(&'a self, layout: &'a Layout, load: &'a Average) -> Input<'a> {
        let limits = self.members.all.values().map(|it| it.max_replicas as usize);
        let max_replicas = limits.min().unwrap_or(1).max(1);
        Input { layout, servers: &self.roles, load, max_replicas }
    }

    fn replan(&mut self, aim: Aim) {
        let (old, stale) = (self.assignment.clone(), std::mem::take(&mut self.stale));
        let generation = (self.epoch + self.now).max(self.generation() + 1);
        let mut next = match (plan::plan(self.input(&self.layout(), &self.slow), aim), &old) {
            (Some(layout), _) => {
                self.vacant = false;
                layout.slices(
                    old.as_deref(),
                    generation,
                    |life| self.describe(life),
                    &self.quarantined,
                )
            }
            (None, Some(old)) => proto::Assignment { generation, ..proto::Assignment::clone(old) },
            (None, None) => return,
        };
        // Clients would cut off the calls of a server that came back, once it drains.
        let is_back =
            |at| self.members.all.get(&at).is_some_and(|it| self.owners.contains(&it.life));
        self.dead.retain(|&at, died| self.now < *died + MOURNING && !is_back(at));
        next.dead = self.dead.keys().map(ToString::to_string).collect();
        (next.target, next.vacant) = (self.name.clone(), self.vacant);
        let same = |old: &Assignment| old.slices == next.slices && old.servers == next.servers;
        if !stale && old.as_deref().is_some_and(same) {
            return;
        }
        match Assignment::check(next, &self.name) {
            Ok(next) => {
                old.inspect(|old| self.history.note(old, &next, aim, self.unix_millis));
                self.install(next);
            }
            Err(problem) => spanwire::trace::transport::warn(format_args!(
                "kept the last assignment of {:?} in place of a faulty one: {problem}",
                self.name
            )),
        }
    }

    fn install(&mut self, assignment: Assignment) {
        self.owners = assignment.servers.iter().map(|server| server.life).collect();
        self.assignment = Some(Arc::new(assignment));
    }

    /// A server, and whether it can still hand over its state.
    fn describe(&self, life: Life) -> (Server, bool) {
        let member = self.members.all.iter().find(|(_, member)| member.life == life);
        let address = member.map_or_default(|(address, _)| address.to_string());
        (Server { address, life }, member.is_some_and(|(_, it)| !it.is_silent(self.now)))
    }
}
