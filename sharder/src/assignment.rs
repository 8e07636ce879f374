//! An assignment that has been checked, and looking keys up in it.

use std::net::SocketAddr;
use std::ops::{Deref, RangeInclusive};

use spanwire::Status;
use spanwire::trace::transport::random;

use crate::proto::{self, Slice};
use crate::slices::{bucket, first_hash, pieces};

/// Generations follow the clock. One past this could not be counted on from.
pub(crate) const MAX_GENERATION: u64 = 1 << 53;

#[derive(Debug)]
pub(crate) struct Assignment {
    wire: proto::Assignment,
    /// For each value of a hash's top bits, the slice of the lowest such hash.
    index: Vec<u32>,
    index_shift: u32,
    /// The slices, packed so that a lookup touches little memory.
    routes: Vec<Route>,
    addresses: Vec<SocketAddr>,
}

#[derive(Debug)]
struct Route {
    last: u64,
    /// Its one server, unless it is replicated or in quarantine.
    plain_owner: Option<u32>,
}

impl Assignment {
    /// Accepts an assignment of `target` that covers the key space once, with known servers.
    pub(crate) fn check(wire: proto::Assignment, target: &str) -> Result<Self, &'static str> {
        let require = |holds: bool, problem| if holds { Ok(()) } else { Err(problem) };
        require(wire.target == target, "it is of another target")?;
        require((1..MAX_GENERATION).contains(&wire.generation), "its generation is out of range")?;
        let starts: Vec<_> = wire.slices.iter().map(|slice| slice.start).collect();
        require(starts.first() == Some(&0), "its slices do not start at 0")?;
        require(starts.is_sorted_by(|a, b| a < b), "its slices are out of order")?;
        for Slice { owners, since, .. } in &wire.slices {
            let known = owners.iter().all(|&owner| (owner as usize) < wire.servers.len());
            require(known && !owners.is_empty(), "a slice has no known server")?;
            require(*since <= wire.generation, "a slice is newer than the whole")?;
        }
        let addresses = wire.servers.iter().map(|server| server.address.parse());
        let addresses = addresses.collect::<Result<_, _>>().or(Err("an address is malformed"))?;
        let route = |(slice, range): (&Slice, RangeInclusive<u64>)| Route {
            last: *range.end(),
            plain_owner: (slice.owners.len() == 1 && !slice.quarantined).then(|| slice.owners[0]),
        };
        let routes = wire.slices.iter().zip(pieces(starts.iter().copied())).map(route).collect();
        let bits = starts.len().ilog2() + 1;
        let first = |top: u64| starts.partition_point(|&start| start <= top << (64 - bits)) - 1;
        let index = (0..1 << bits).map(|top| first(top) as u32).collect();
        Ok(Assignment { wire, index, index_shift: 64 - bits, routes, addresses })
    }

    #[inline]
    fn position(&self, hash: u64) -> usize {
        let mut at = self.index[(hash >> self.index_shift) as usize] as usize;
        while self.routes[at].last < hash {
            at += 1;
        }
        at
    }

    /// The server of a key that has exactly one, and is not in quarantine.
    #[inline]
    pub(crate) fn plain_server(&self, hash: u64) -> Option<SocketAddr> {
        Some(self.addresses[self.routes[self.position(hash)].plain_owner? as usize])
    }

    #[inline]
    pub(crate) fn slice(&self, hash: u64) -> &Slice {
        &self.wire.slices[self.position(hash)]
    }

    /// One of a slice's servers at random: other than `avoid`, if there is another.
    #[inline]
    pub(crate) fn choose(&self, slice: &Slice, avoid: Option<SocketAddr>) -> SocketAddr {
        let count = slice.owners.len();
        let nth = |n: usize| self.addresses[slice.owners[n] as usize];
        if count == 1 {
            return nth(0);
        }
        let first = random() as usize % count;
        if Some(nth(first)) == avoid { nth((first + 1) % count) } else { nth(first) }
    }

    pub(crate) fn lives<'a>(&'a self, slice: &'a Slice) -> impl Iterator<Item = u64> + 'a {
        slice.owners.iter().map(|&owner| self.wire.servers[owner as usize].life)
    }

    /// In the order of its servers.
    pub(crate) fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// Names a key's slice for spans. A hot key's slice starts at its hash and the next one just
    /// after, and a short key can be guessed from that, so both go by the slice that they cut.
    pub(crate) fn label(&self, hash: u64) -> String {
        let so_far = &self.wire.slices[..=self.position(hash)];
        let whole = so_far.iter().rfind(|slice| slice.start == first_hash(bucket(slice.start)));
        let hot = if self.slice(hash).hot { "/hot" } else { "" };
        format!("{:016x}{hot}", whole.map_or(0, |slice| slice.start))
    }

    /// What a call for a quarantined key fails with.
    pub(crate) fn quarantine(&self, hash: u64) -> Status {
        Status::failed_precondition(format!(
            "slice {} of target {:?} is quarantined, because three servers in a row crashed \
             after taking it; it is tried again later",
            self.label(hash),
            self.target
        ))
    }
}

impl Deref for Assignment {
    type Target = proto::Assignment;

    fn deref(&self) -> &proto::Assignment {
        &self.wire
    }
}

/// The assignment, if it is sound and later than generation `have`.
pub(crate) fn if_newer(wire: proto::Assignment, target: &str, have: u64) -> Option<Assignment> {
    let checked = Assignment::check(wire, target).inspect_err(|problem| {
        spanwire::trace::transport::warn(format_args!(
            "ignored an assignment for target {target:?}: {problem}"
        ));
    });
    checked.ok().filter(|assignment| assignment.generation > have)
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn the_first_and_last_hash_of_every_slice_lead_to_it() {
        let mut rng = SmallRng::seed_from_u64(3);
        for count in [0, 1, 2, 7, 8, 300] {
            let ranges = pieces((0..count).map(|n| rng.next_u64() >> (n % 5 * 15)));
            let slice = |it: &RangeInclusive<u64>| Slice {
                start: *it.start(),
                owners: vec![0],
                ..Slice::default()
            };
            let servers = vec![proto::Server { address: "127.0.0.1:1".into(), life: 1 }];
            let slices = ranges.iter().map(slice).collect();
            let wire = proto::Assignment { generation: 1, servers, slices, ..Default::default() };
            let assignment = Assignment::check(wire, "").unwrap();
            for (first, last) in ranges.into_iter().map(RangeInclusive::into_inner) {
                assert_eq!([first, last].map(|hash| assignment.slice(hash).start), [first; 2]);
            }
        }
    }
}
