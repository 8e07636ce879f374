//! A cache whose entries move with their keys.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use spanwire::Bytes;
use spanwire::prost::Message;

use crate::server::{Forget, Inner, Tenure};
use crate::{Entry, Shard, Slices, State, key_hash, lock};

/// A replica hears nothing of the writes that other replicas take.
const REPLICA_AGE: Duration = Duration::from_secs(1);
/// Larger entries are left behind in a move.
const MAX_ENTRY: usize = 4 * 1024 * 1024;

/// A bounded cache of the keys that a [`Shard`] holds, which arrives warm at their next server.
///
/// Its keys are those that clients give to `.key(..)`. Values are protobuf messages, which include
/// `String`, `Bytes` and numbers. An entry is used only while the hold on its key is unbroken, and
/// that of a replicated key for a second at most. It is cheap to clone.
pub struct Cache<V>(Arc<Store<V>>);

struct Store<V> {
    /// The shard holds the store.
    shard: Weak<Inner>,
    name: String,
    items: quick_cache::sync::Cache<String, Item<V>>,
    /// Keys that were forgotten on their way here, and so must not be imported.
    outdated: Mutex<HashSet<String>>,
    max_age: Duration,
}

#[derive(Clone)]
struct Item<V> {
    value: V,
    hash: u64,
    tenure: Tenure,
    /// How old it was when it came to this server, and when that was.
    age: Duration,
    stored: Instant,
}

/// An item as it is handed over.
#[derive(Message)]
#[prost(prost_path = "::spanwire::prost")]
struct Packed {
    #[prost(bytes = "bytes", tag = "1")]
    value: Bytes,
    #[prost(uint64, tag = "2")]
    age_millis: u64,
}

impl<V> Item<V> {
    fn new(value: V, hash: u64, tenure: Tenure) -> Self {
        Item { value, hash, tenure, age: Duration::ZERO, stored: Instant::now() }
    }

    fn age(&self) -> Duration {
        self.age.saturating_add(self.stored.elapsed())
    }
}

impl<V: Message + Default + Clone + 'static> Cache<V> {
    /// A cache of about `capacity` entries at most, which servers know by `name`. Make it before
    /// serving. Entries expire after five minutes.
    pub fn new(shard: &Shard, name: &str, capacity: usize) -> Self {
        Self::with_max_age(shard, name, capacity, Duration::from_secs(300))
    }

    /// As [`new`](Self::new), with another age limit. That bounds how long a write that this
    /// server did not see, as during a partition, stays hidden.
    pub fn with_max_age(shard: &Shard, name: &str, capacity: usize, max_age: Duration) -> Self {
        let items = quick_cache::sync::Cache::new(capacity);
        let store = Arc::new(Store {
            shard: Arc::downgrade(&shard.0),
            name: name.into(),
            items,
            outdated: Mutex::default(),
            max_age,
        });
        shard.0.add_cache(name, store.clone());
        shard.keep(name, store.clone());
        Cache(store)
    }

    /// The cached value.
    pub async fn get(&self, key: impl fmt::Display) -> Option<V> {
        let (key, _, tenure) = self.0.resolve(key.to_string()).await;
        let item = self.0.items.get(&key)?;
        self.0.is_fresh(&item, tenure?).then_some(item.value)
    }

    /// The cached value, or else that of `load`. Calls that miss together share one load, and an
    /// insertion or removal during a load wins over it.
    pub async fn get_or_load<E>(
        &self,
        key: impl fmt::Display,
        load: impl Future<Output = Result<V, E>>,
    ) -> Result<V, E> {
        let store = &*self.0;
        let (key, hash, tenure) = store.resolve(key.to_string()).await;
        let Some(tenure) = tenure else { return load.await };
        // Twice, as the first try may find an entry that is out of date.
        for _ in 0..2 {
            match store.items.get_value_or_guard_async(&key).await {
                Ok(item) if store.is_fresh(&item, tenure) => return Ok(item.value),
                Ok(_) => _ = store.items.remove_if(&key, |item| !store.is_fresh(item, tenure)),
                Err(vacancy) => {
                    let value = load.await?;
                    if store.tenure(hash) == Some(tenure) {
                        let _ = vacancy.insert(Item::new(value.clone(), hash, tenure));
                    }
                    return Ok(value);
                }
            }
        }
        load.await
    }

    /// Stores a value. If this server does not hold the key, the one that does forgets its entry.
    pub async fn insert(&self, key: impl fmt::Display, value: V) {
        self.write(key.to_string(), Some(value)).await;
    }

    /// Forgets a key, on whichever server holds it.
    pub async fn remove(&self, key: impl fmt::Display) {
        self.write(key.to_string(), None).await;
    }

    async fn write(&self, key: String, value: Option<V>) {
        let store = &*self.0;
        let (key, hash, tenure) = store.resolve(key).await;
        match value.zip(tenure) {
            Some((value, tenure)) => {
                store.items.insert(key.clone(), Item::new(value, hash, tenure))
            }
            None => _ = store.items.remove(&key),
        }
        // If the key has left, even just now, its old value may have gone with it.
        if (tenure.is_none() || store.tenure(hash) != tenure)
            && let Some(shard) = store.shard.upgrade()
        {
            shard.forget_everywhere(&store.name, &key, 0).await;
        }
    }
}

impl<V> Store<V> {
    /// Waits for any import of the key, which would otherwise undo what the caller does next.
    async fn resolve(&self, key: String) -> (String, u64, Option<Tenure>) {
        let hash = key_hash(&key);
        let Some(shard) = self.shard.upgrade() else { return (key, hash, None) };
        (key, hash, shard.settled_tenure(hash).await)
    }

    fn tenure(&self, hash: u64) -> Option<Tenure> {
        self.shard.upgrade()?.tenure(hash)
    }

    fn is_arriving(&self, key: &str) -> bool {
        self.shard.upgrade().is_some_and(|shard| shard.is_arriving(key_hash(key)))
    }

    fn is_fresh(&self, item: &Item<V>, tenure: Tenure) -> bool {
        let limit = if tenure.replicated { self.max_age.min(REPLICA_AGE) } else { self.max_age };
        item.tenure == tenure && (limit == Duration::MAX || item.age() < limit)
    }
}

impl<V: Clone + Send + Sync> Forget for Store<V> {
    fn forget(&self, key: &str) {
        if self.is_arriving(key) {
            lock(&self.outdated).insert(key.into());
        }
        self.items.remove(key);
    }
}

impl<V: Message + Default + Clone + 'static> State for Store<V> {
    fn export(&self, slices: &Slices) -> Vec<Entry> {
        let leaving = self.items.iter().filter(|(_, item)| slices.contains_hash(item.hash));
        let entries = leaving.map(|(key, item)| {
            let age_millis = item.age().as_millis() as u64;
            let packed = Packed { value: item.value.encode_to_vec().into(), age_millis };
            Entry { key_hash: item.hash, key: key.into(), value: packed.encode_to_vec().into() }
        });
        entries.filter(|entry| entry.encoded_len() <= MAX_ENTRY).collect()
    }

    fn import(&self, entries: Vec<Entry>) {
        let unpack = |entry: Entry| {
            // From a slice, so that a value does not keep its whole parcel in memory.
            let packed = Packed::decode(&entry.value[..]).ok()?;
            let (value, hash) = (V::decode(packed.value).ok()?, entry.key_hash);
            let age = Duration::from_millis(packed.age_millis);
            let item = Item { age, ..Item::new(value, hash, self.tenure(hash)?) };
            Some((String::from_utf8(entry.key.to_vec()).ok()?, item))
        };
        for (key, item) in entries.into_iter().filter_map(unpack) {
            // Locked until the entry is in, so that a key which is forgotten just now is removed.
            let outdated = lock(&self.outdated);
            if !outdated.contains(&key) {
                self.items.insert(key, item);
            }
        }
    }

    fn discard(&self, slices: &Slices) {
        lock(&self.outdated).retain(|key| self.is_arriving(key));
        self.items.retain(|_, item| !slices.contains_hash(item.hash));
    }
}

impl<V> Clone for Cache<V> {
    fn clone(&self) -> Self {
        Cache(self.0.clone())
    }
}

impl<V> fmt::Debug for Cache<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").finish_non_exhaustive()
    }
}
