//! Calls to the target's other servers, and word to them of writes that they did not take.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use spanwire::trace::{self, Context};
use spanwire::{Channel, Status};

use super::Inner;
use crate::proto::{ForgetRequest, HandoverClient};
use crate::{key_hash, lock};

/// A cache that can drop one entry.
pub(crate) trait Forget: Send + Sync {
    /// It must not wait for the key to arrive: the hand-over may be waiting for the caller.
    fn forget(&self, key: &str);
}

#[derive(Default)]
pub(super) struct Peers {
    clients: Mutex<HashMap<SocketAddr, HandoverClient>>,
    caches: Mutex<HashMap<String, Arc<dyn Forget>>>,
}

impl Peers {
    pub(super) fn keep_only(&self, servers: &[SocketAddr]) {
        lock(&self.clients).retain(|address, _| servers.contains(address));
    }
}

impl Inner {
    pub(crate) fn add_cache(&self, name: &str, cache: Arc<dyn Forget>) {
        lock(&self.peers.caches).insert(name.into(), cache);
    }

    pub(super) fn dial(&self, address: &str) -> Result<HandoverClient, Status> {
        let client = (self.options.peers)(Channel::builder(address).untraced()).connect();
        client.map_err(|error| Status::invalid_argument(error.to_string()))
    }

    /// Drops a key from the cache `state`, here and on the servers that hold it. Those are told only
    /// by a generation later than `after`, so that word which is passed on cannot go round.
    pub(crate) async fn forget_everywhere(&self, state: &str, key: &str, after: u64) {
        let cache = lock(&self.peers.caches).get(state).cloned();
        cache.inspect(|cache| cache.forget(key));
        let view = self.view.load_full();
        let Some(assignment) = view.assignment.as_ref().filter(|it| it.generation > after) else {
            return;
        };
        let owners = assignment.slice(key_hash(key)).owners.iter().map(|&owner| owner as usize);
        let others = owners.filter(|&owner| assignment.servers[owner].life != self.life);
        let generation = assignment.generation;
        let request = ForgetRequest { state: state.into(), key: key.into(), generation };
        let calls = others.map(|owner| self.tell(assignment.addresses()[owner], request.clone()));
        for status in join_all(calls).await.into_iter().filter_map(Result::err) {
            let problem = format!("the key's server was not told of a write: {status}");
            trace::transport::warn(format_args!("{problem}"));
            trace::annotate(problem);
        }
    }

    async fn tell(&self, server: SocketAddr, request: ForgetRequest) -> Result<(), Status> {
        let known = lock(&self.peers.clients).get(&server).cloned();
        let client = known.map_or_else(|| self.dial(&server.to_string()), Ok)?;
        lock(&self.peers.clients).insert(server, client.clone());
        // The write has happened, however little time its call has left.
        let call = Context::none().scope(|| client.forget(request));
        call.timeout(self.options.handover_limit).await.map(drop)
    }
}
