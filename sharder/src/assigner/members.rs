//! A target's servers: who is alive, and what each may be given. No I/O; times are milliseconds.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use foldhash::HashSet;
use spanwire::Status;

use super::layout::Life;
use super::plan::Role;
use crate::proto::{Counts, Heartbeat};

pub(super) const MAX_SERVERS: usize = 512;
/// How often servers are asked for a heartbeat.
pub(super) const BEAT: u64 = 500;
/// A server that has not been heard for this long gets no more keys.
const SUSPECT: u64 = 1500;
/// A live server whose connection breaks is back sooner than this.
const RECONNECT: u64 = 1000;
/// The extra time that servers have to find a new assigner.
const TAKEOVER: u64 = 2000;
/// When most servers are silent, the fault is more likely the assigner's, for this long.
const HOLD: u64 = 30_000;
/// How long a server sits out after its first failure. That doubles with each one that follows
/// within `MEMORY`, up to 32 times.
const BENCH: u64 = 5000;
const MEMORY: u64 = 600_000;

#[derive(Debug, Clone, Copy)]
pub(super) struct Timing {
    pub(super) settle: u64,
    pub(super) dead_after: u64,
    pub(super) spare: u64,
}

impl Default for Timing {
    fn default() -> Self {
        Timing { settle: 1000, dead_after: 3500, spare: 20_000 }
    }
}

#[derive(Debug, Default)]
pub(super) struct Member {
    pub(super) life: Life,
    /// Its latest call, or 0 if it is known only from an assignment.
    session: u64,
    heard: u64,
    broken: Option<u64>,
    /// From when it may be given keys.
    eligible: u64,
    pub(super) ready: bool,
    pub(super) draining: bool,
    pub(super) max_replicas: u32,
    pub(super) counts: Counts,
}

impl Member {
    pub(super) fn is_silent(&self, now: u64) -> bool {
        self.session == 0 || self.broken.is_some() || now > self.heard + SUSPECT
    }

    pub(super) fn has_answered(&self, asked: u64) -> bool {
        self.heard >= asked
    }

    pub(super) fn is_benched(&self, now: u64) -> bool {
        now < self.eligible
    }

    /// The latest time at which it can have failed.
    fn failed_by(&self) -> u64 {
        self.broken.unwrap_or(self.heard + BEAT)
    }
}

/// A server that is no longer a member.
pub(super) struct Gone {
    pub(super) address: SocketAddr,
    pub(super) life: Life,
    /// `None` if it drained.
    pub(super) failed: Option<u64>,
}

#[derive(Default)]
pub(super) struct Members {
    pub(super) timing: Timing,
    pub(super) all: BTreeMap<SocketAddr, Member>,
    /// How often each address has failed, and when last.
    failures: BTreeMap<SocketAddr, (u32, u64)>,
    gone: Vec<Gone>,
    sessions: u64,
    held_until: u64,
}

impl Members {
    /// Returns the number of the new session, which alone speaks for the server from now on.
    pub(super) fn join(
        &mut self,
        address: SocketAddr,
        life: Life,
        now: u64,
    ) -> Result<u64, Status> {
        if self.all.iter().any(|(at, other)| other.life == life && *at != address) {
            return Err(Status::already_exists("this shard has joined under another address"));
        }
        match self.all.get(&address) {
            Some(known) if known.life == life => {}
            // Lives go by clocks, which differ, and a lone server that has died is never removed.
            Some(known) if known.life > life && !known.is_silent(now) => {
                return Err(Status::aborted(format!("a later server has joined at {address}")));
            }
            Some(_) => self.remove(address, now),
            None if self.all.len() < MAX_SERVERS => {}
            None => {
                let problem = format!("a target has {MAX_SERVERS} servers at most; split it");
                return Err(Status::resource_exhausted(problem));
            }
        }
        let eligible = self.eligible(address, now);
        let member =
            self.all.entry(address).or_insert(Member { life, eligible, ..Member::default() });
        self.sessions += 1;
        (member.session, member.heard, member.broken) = (self.sessions, now, None);
        Ok(self.sessions)
    }

    /// Notes a server of an assignment that another assigner made.
    pub(super) fn expect(&mut self, address: SocketAddr, life: Life, now: u64) {
        let member = Member { life, heard: now + TAKEOVER, ready: true, ..Member::default() };
        if self.all.values().all(|other| other.life != life) {
            self.all.entry(address).or_insert(member);
        }
    }

    pub(super) fn by_session(&self, session: u64) -> Option<(SocketAddr, &Member)> {
        self.all.iter().find(|(_, it)| it.session == session).map(|(at, it)| (*at, it))
    }

    /// Returns whether the session is still a member's.
    pub(super) fn hear(&mut self, session: u64, beat: &Heartbeat, now: u64) -> bool {
        let Some((address, member)) = self.by_session(session) else { return false };
        let (was_ready, mut eligible) = (member.ready, member.eligible);
        match (was_ready, beat.ready) {
            (true, false) => self.fail(address, now),
            (false, true) => eligible = self.eligible(address, now),
            _ => {}
        }
        self.all.entry(address).and_modify(|member| {
            (member.heard, member.ready, member.eligible) = (now, beat.ready, eligible);
            member.draining |= beat.draining;
            member.counts = beat.counts.unwrap_or_default();
        });
        true
    }

    pub(super) fn lose(&mut self, session: u64, now: u64) {
        if let Some(member) = self.all.values_mut().find(|member| member.session == session) {
            member.broken.get_or_insert(now);
        }
    }

    pub(super) fn is_holding(&self, now: u64) -> bool {
        self.all.values().filter(|member| member.is_silent(now)).count() * 2 > self.all.len()
    }

    /// Removes the dead, and returns all that have gone since the last time.
    pub(super) fn reap(&mut self, now: u64) -> Vec<Gone> {
        let left = self.all.iter().filter(|(_, it)| it.draining && it.broken.is_some());
        Vec::from_iter(left.map(|(at, _)| *at)).into_iter().for_each(|at| self.remove(at, now));
        let anyone = self.all.values().any(|member| !member.is_silent(now));
        // Servers that come back together do not all do so in the same moment.
        if self.is_holding(now) {
            self.held_until = now + RECONNECT;
        }
        let holding = now < self.held_until;
        let is_dead = |member: &Member| match member.broken {
            _ if holding => anyone && now > member.heard + HOLD.max(self.timing.dead_after),
            Some(broken) if now >= broken + RECONNECT => true,
            _ => now > member.heard + self.timing.dead_after,
        };
        let dead: Vec<_> =
            self.all.iter().filter(|(_, it)| is_dead(it)).map(|(at, _)| *at).collect();
        dead.into_iter().for_each(|address| self.remove(address, now));
        self.failures.retain(|_, (_, last)| now < *last + MEMORY);
        std::mem::take(&mut self.gone)
    }

    /// Each server's role, where `owners` are those that hold keys. Those that have none are left out.
    pub(super) fn roles(&self, owners: &HashSet<Life>, now: u64) -> Vec<(Life, Role)> {
        let role = |member: &Member| match owners.contains(&member.life) {
            true if member.draining || !member.ready => Some(Role::Leaving),
            true if member.is_silent(now) => Some(Role::Silent),
            true => Some(Role::Active),
            false if member.draining || !member.ready || member.is_silent(now) => None,
            false => Some(Role::Spare),
        };
        let mut roles: Vec<_> = self.all.values().filter_map(|it| Some((it, role(it)?))).collect();
        // A server that keeps failing is better than none.
        let is_sound = |(it, role): &(&Member, Role)| *role != Role::Spare || !it.is_benched(now);
        let takes = |role| matches!(role, Role::Active | Role::Spare);
        if roles.iter().any(|it| is_sound(it) && takes(it.1)) {
            roles.retain(is_sound);
        }
        let count = |role| roles.iter().filter(|it| it.1 == role).count();
        let ages = roles.iter().filter(|it| it.1 == Role::Spare);
        let ages = ages.map(|(member, _)| now.saturating_sub(member.eligible));
        let settle = self.timing.settle;
        let settled = ages.clone().all(|age| age >= settle) || ages.max() >= Some(5 * settle);
        let (spares, holders) = (count(Role::Spare), roles.len() - count(Role::Spare));
        let benched = roles.iter().any(|it| !is_sound(it));
        if holders == 0 && !settled && !benched {
            // The first to be heard is seldom the only one.
            return Vec::new();
        }
        // More than a rolling restart needs are there to add capacity.
        let growing = settled && count(Role::Leaving) == 0 && spares > holders.div_ceil(4);
        let promote = |(member, role): (&Member, Role)| match role {
            Role::Spare if growing || now >= member.eligible + self.timing.spare => {
                (member.life, Role::Active)
            }
            role => (member.life, role),
        };
        roles.into_iter().map(promote).collect()
    }

    fn eligible(&self, address: SocketAddr, now: u64) -> u64 {
        now + self.failures.get(&address).map_or(0, |(count, _)| BENCH << (count - 1).min(5))
    }

    fn fail(&mut self, address: SocketAddr, now: u64) {
        let failures = self.failures.entry(address).or_default();
        *failures = (failures.0 + 1, now);
    }

    fn remove(&mut self, address: SocketAddr, now: u64) {
        let Some(member) = self.all.remove(&address) else { return };
        let failed = (!member.draining).then(|| member.failed_by().min(now));
        if failed.is_some() {
            self.fail(address, now);
        }
        self.gone.push(Gone { address, life: member.life, failed });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_whose_clock_is_behind_replaces_a_dead_one_and_not_a_live_one() {
        let (mut members, address) = (Members::default(), ([127, 0, 0, 1], 1).into());
        let session = members.join(address, 7, 0).unwrap();
        assert!(members.join(address, 6, 1).is_err());
        members.lose(session, 2);
        members.join(address, 6, 3).unwrap();
        assert_eq!(members.all[&address].life, 6);
    }
}
