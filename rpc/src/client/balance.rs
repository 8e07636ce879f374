//! Chooses one of the connected servers for an attempt.

use std::fmt::{self, Write};

use xxhash_rust::xxh64::{Xxh64, xxh64};

use crate::Address;

/// What an attempt asks of the choice.
#[derive(Debug, Default)]
pub(super) struct Wish {
    pub(super) key_hash: Option<u64>,
    /// The server that the last attempt used.
    pub(super) avoid: Option<Address>,
    /// The server that the last attempt was redirected to.
    pub(super) prefer: Option<Address>,
    /// The generation of that redirect, and how many the call has had.
    pub(super) generation: u64,
    pub(super) redirects: u32,
    /// How many of the call's attempts have missed a connection that was closing.
    pub(super) misses: u32,
}

/// A server to choose.
pub(super) trait Candidate {
    fn address(&self) -> &Address;
    /// The [`hash`] of its address.
    fn seed(&self) -> u64;
    /// Its calls in flight, give or take a constant.
    fn load(&self) -> usize;
}

/// The less loaded of two random servers or, for a key, the server that scores highest for it
/// (rendezvous hashing, so that only a departed server's keys move). Servers that are not
/// `healthy` are a last resort.
#[inline]
pub(super) fn choose<'a, C: Candidate>(
    servers: &'a [C],
    wish: &Wish,
    healthy: impl Fn(&C) -> bool,
    mut random: impl FnMut() -> u64,
) -> Option<&'a C> {
    if servers.len() < 2 {
        return servers.first();
    }
    if let Some(address) = &wish.prefer
        && let Some(server) = servers.iter().find(|server| server.address() == address)
    {
        return Some(server);
    }
    // Being the server that has just failed this call weighs more than having failed others.
    let fitness = |server: &C| (wish.avoid.as_ref() != Some(server.address()), healthy(server));
    if let Some(key) = wish.key_hash {
        return servers.iter().max_by_key(|server| (fitness(server), score(key, server.seed())));
    }
    let mut lighter_of_two = |count: usize, nth: &dyn Fn(usize) -> &'a C| {
        let bits = random();
        let first = (bits >> 32) as usize % count;
        let second = (first + 1 + bits as u32 as usize % (count - 1).max(1)) % count;
        std::cmp::min_by_key(nth(first), nth(second), |server| server.load())
    };
    let choice = lighter_of_two(servers.len(), &|n| &servers[n]);
    if fitness(choice) == (true, true) {
        return Some(choice);
    }
    let ranked: Vec<_> = servers.iter().map(|server| (fitness(server), server)).collect();
    let best = ranked.iter().map(|(fitness, _)| *fitness).max()?;
    let fittest: Vec<_> = ranked.iter().filter(|(fitness, _)| *fitness == best).collect();
    Some(lighter_of_two(fittest.len(), &|n| fittest[n].1))
}

/// How strongly a key is drawn to the server with this [`seed`](Candidate::seed).
#[inline]
pub(super) fn score(key_hash: u64, seed: u64) -> u64 {
    xxh64(&key_hash.to_le_bytes(), seed)
}

/// XXH64 of the text, with seed 0: the same in every process and language.
pub fn hash(text: impl fmt::Display) -> u64 {
    struct Hasher(Xxh64);

    impl Write for Hasher {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.update(text.as_bytes());
            Ok(())
        }
    }

    let mut hasher = Hasher(Xxh64::new(0));
    let _ = write!(hasher, "{text}");
    hasher.0.digest()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    struct Server(Address, Cell<usize>);

    impl Candidate for Server {
        fn address(&self) -> &Address {
            &self.0
        }

        fn seed(&self) -> u64 {
            hash(&self.0)
        }

        fn load(&self) -> usize {
            self.1.get()
        }
    }

    fn servers(count: u16) -> Vec<Server> {
        (0..count)
            .map(|port| Server(Address::Tcp(([127, 0, 0, 1], port).into()), Cell::new(0)))
            .collect()
    }

    fn loads(servers: &[Server], wish: &Wish, healthy: impl Fn(&Server) -> bool) -> Vec<usize> {
        let mut rng = SmallRng::seed_from_u64(7);
        for _ in 0..1200 {
            choose(servers, wish, &healthy, || rng.next_u64()).unwrap().1.update(|load| load + 1);
        }
        servers.iter().map(|server| server.1.take()).collect()
    }

    #[test]
    fn load_is_spread_evenly_over_the_servers_that_are_fit() {
        let all = servers(4);
        assert!(loads(&all, &Wish::default(), |_| true).iter().all(|load| load.abs_diff(300) <= 3));
        let wish = Wish { avoid: Some(all[0].0.clone()), ..Wish::default() };
        let loads = loads(&all, &wish, |server| server.0 != all[1].0);
        assert!(loads[..2] == [0, 0] && loads[2].abs_diff(600) <= 3, "{loads:?}");
    }

    #[test]
    fn with_no_fit_server_all_are_used() {
        assert!(
            loads(&servers(3), &Wish::default(), |_| false)
                .iter()
                .all(|load| load.abs_diff(400) <= 3)
        );
    }

    #[test]
    fn only_the_keys_of_a_server_that_leaves_move() {
        let all = servers(5);
        let owner = |servers: &[Server], key: u32| {
            let wish = Wish { key_hash: Some(hash(key)), ..Wish::default() };
            choose(servers, &wish, |_| true, || 0).unwrap().0.clone()
        };
        let moved = (0..1000).filter(|&key| owner(&all, key) != owner(&all[..4], key));
        let moved: Vec<_> = moved.map(|key| owner(&all, key)).collect();
        assert!(moved.len().abs_diff(200) < 50 && moved.iter().all(|from| *from == all[4].0));
    }

    #[test]
    fn a_key_is_the_xxh64_of_its_text() {
        assert_eq!(hash(""), 0xef46_db37_51d8_e999);
        assert_eq!(hash(7), hash("7"));
    }
}
