//! The origins and shapes that some rows point to.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::shape::Vocabulary;
use super::{Origin, Shape};
use crate::sqlite::codec::{Decoded, Put, Take};

#[derive(Default)]
pub(in crate::sqlite) struct Dictionary {
    pub(in crate::sqlite) origins: Vec<Arc<Origin>>,
    pub(in crate::sqlite) shapes: Vec<Arc<Shape>>,
    /// About how much memory it takes, at most.
    pub(in crate::sqlite) size: usize,
}

impl Dictionary {
    pub(in crate::sqlite) fn encode(&self, out: &mut Vec<u8>) {
        out.count(self.origins.len());
        self.origins.iter().for_each(|origin| out.sized(&origin.bytes));
        out.count(self.shapes.len());
        self.shapes.iter().for_each(|shape| out.sized(&shape.bytes));
    }

    pub(in crate::sqlite) fn decode(input: &mut &[u8], catalog: &Catalog) -> Decoded<Dictionary> {
        let (origins, shapes) = (input.list(Take::sized)?, input.list(Take::sized)?);
        catalog.dictionary(origins.into_iter(), shapes.into_iter())
    }
}

/// The origins and shapes seen lately. Most batches repeat them, and so share one decoded copy.
#[derive(Default)]
pub(in crate::sqlite) struct Catalog(Mutex<(Shelf<Origin>, Shelf<Shape>)>);

struct Shelf<T: Item> {
    items: HashTable<Arc<T>>,
    hasher: RandomState,
    shared: T::Shared,
    size: usize,
}

trait Item: Sized {
    /// What items that are decoded together have in common.
    type Shared: Default;
    /// A shelf of more than this is emptied.
    const MAX_SIZE: usize;

    fn read(bytes: &[u8], shared: &mut Self::Shared) -> Decoded<Self>;
    fn bytes(&self) -> &[u8];
}

impl Item for Origin {
    type Shared = ();
    /// Every segment has nearly all of a fleet's processes, so this holds some 30,000.
    const MAX_SIZE: usize = 32 << 20;

    fn read(bytes: &[u8], (): &mut ()) -> Decoded<Self> {
        Origin::decode(bytes)
    }

    fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl Item for Shape {
    type Shared = Vocabulary;
    const MAX_SIZE: usize = 8 << 20;

    fn read(bytes: &[u8], vocabulary: &mut Vocabulary) -> Decoded<Self> {
        Shape::decode(bytes, vocabulary)
    }

    fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl Catalog {
    pub(super) fn dictionary<'a>(
        &self,
        origins: impl Iterator<Item = &'a [u8]>,
        shapes: impl Iterator<Item = &'a [u8]>,
    ) -> Decoded<Dictionary> {
        let shelves = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut size = 0;
        let origins = shelves.0.get_all(origins, &mut size)?;
        let shapes = shelves.1.get_all(shapes, &mut size)?;
        Ok(Dictionary { origins, shapes, size })
    }
}

/// About how much memory this many origins or shapes take once decoded, from their bytes' length.
pub(super) fn decoded_size(items: usize, len: usize) -> usize {
    500 * items + 5 * len
}

impl<T: Item> Shelf<T> {
    fn get_all<'a>(
        &mut self,
        encoded: impl Iterator<Item = &'a [u8]>,
        total: &mut usize,
    ) -> Decoded<Vec<Arc<T>>> {
        if self.size > T::MAX_SIZE {
            *self = Shelf::default();
        }
        let get = |bytes: &[u8]| {
            let (hash, size) = (self.hasher.hash_one(bytes), decoded_size(1, bytes.len()));
            *total += size;
            if let Some(item) = self.items.find(hash, |item| item.bytes() == bytes) {
                return Ok(item.clone());
            }
            let item = Arc::new(T::read(bytes, &mut self.shared)?);
            if self.size <= T::MAX_SIZE {
                self.size += size;
                self.items.insert_unique(hash, item.clone(), |it| self.hasher.hash_one(it.bytes()));
            }
            Ok(item)
        };
        encoded.map(get).collect()
    }
}

impl<T: Item> Default for Shelf<T> {
    fn default() -> Self {
        let (items, hasher, shared) = Default::default();
        Shelf { items, hasher, shared, size: 0 }
    }
}
