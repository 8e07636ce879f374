//! What handlers and middleware can know of the call that they serve.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::fmt;
use std::mem::DropGuard;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use crate::conn::Key;
use crate::sync::lock;
use crate::{Metadata, Peer};

thread_local! {
    static CURRENT: RefCell<Option<ServerCall>> = const { RefCell::new(None) };
}

/// The call that the current handler, middleware or stream producer is serving.
///
/// Anywhere else, spawned tasks included, it is a call with no method, peer or metadata. To use it
/// in a task, move the handle there.
pub fn call() -> ServerCall {
    let current = CURRENT.try_with(|current| current.borrow().clone()).ok().flatten();
    current.unwrap_or_else(|| ServerCall::new("", None, Metadata::new(), None, None))
}

/// An incoming call. It is cheap to clone.
#[derive(Clone)]
pub struct ServerCall(Arc<Inner>);

struct Inner {
    method: &'static str,
    peer: Option<Peer>,
    metadata: Metadata,
    deadline: Option<Instant>,
    key: Key,
    added: OnceLock<Box<Mutex<Added>>>,
}

/// What the application added. Most calls have none.
#[derive(Default)]
struct Added {
    extensions: Vec<Box<dyn Any + Send>>,
    reply_metadata: Metadata,
}

impl ServerCall {
    #[inline]
    pub(super) fn new(
        method: &'static str,
        peer: Option<Peer>,
        metadata: Metadata,
        deadline: Option<Instant>,
        key: Key,
    ) -> Self {
        ServerCall(Arc::new(Inner {
            method,
            peer,
            metadata,
            deadline,
            key,
            added: OnceLock::new(),
        }))
    }

    /// The method, as `package.Service/Method`.
    pub fn method(&self) -> &'static str {
        self.0.method
    }

    /// Who is calling.
    pub fn peer(&self) -> Option<&Peer> {
        self.0.peer.as_ref()
    }

    /// The request's metadata. Calls that the handler makes do not carry it.
    pub fn metadata(&self) -> &Metadata {
        &self.0.metadata
    }

    /// When the caller gives up. Calls that the handler makes inherit it.
    pub fn deadline(&self) -> Option<Instant> {
        self.0.deadline
    }

    /// The [hash](crate::routing::key_hash) of the key that the caller gave, if it gave one.
    pub fn key_hash(&self) -> Option<u64> {
        self.0.key.map(|(hash, _)| hash)
    }

    /// The generation by which the caller's [`Picker`](crate::routing::Picker) routed the key, or 0.
    pub fn generation(&self) -> u64 {
        self.0.key.map_or(0, |(_, generation)| generation)
    }

    /// Attaches a value for later middleware and the handler, in place of any of its type.
    pub fn insert<T: Clone + Send + 'static>(&self, value: T) {
        let mut added = lock(self.added());
        added.extensions.retain(|old| !old.is::<T>());
        added.extensions.push(Box::new(value));
    }

    /// The attached value of this type.
    pub fn get<T: Clone + Send + 'static>(&self) -> Option<T> {
        lock(self.0.added.get()?).extensions.iter().find_map(|value| value.downcast_ref()).cloned()
    }

    /// Adds an entry to the reply's metadata. It is sent when the handler returns or, if it is added
    /// during a stream of replies, when that ends.
    pub fn reply_metadata(&self, key: &str, value: impl Into<Vec<u8>>) {
        lock(self.added()).reply_metadata.append(key, value);
    }

    /// Adds an entry that is sent when the call ends, whenever it was added: a trailer in gRPC.
    pub fn reply_trailer(&self, key: &str, value: impl Into<Vec<u8>>) {
        lock(self.added()).reply_metadata.push(key, value.into(), true);
    }

    fn added(&self) -> &Mutex<Added> {
        self.0.added.get_or_init(Box::default)
    }

    /// Takes what is due. Trailers are only at the call's `end`.
    #[inline]
    pub(super) fn take_reply_metadata(&self, end: bool) -> Metadata {
        let Some(added) = self.0.added.get() else { return Metadata::new() };
        let pairs = &mut lock(added).reply_metadata.0;
        Metadata(pairs.extract_if(.., |pair| end || !pair.trailer).collect())
    }

    /// Runs `work` with the call in `slot` as the current one, without touching its count.
    #[inline]
    pub(super) fn enter<T>(slot: &mut Option<ServerCall>, work: impl FnOnce() -> T) -> T {
        let slot = Cell::from_mut(slot);
        let swap = || CURRENT.with(|current| slot.set(current.replace(slot.take())));
        swap();
        let _restore = DropGuard::new((), |()| swap());
        work()
    }
}

impl fmt::Debug for ServerCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerCall")
            .field("method", &self.method())
            .field("peer", &self.peer())
            .finish_non_exhaustive()
    }
}
