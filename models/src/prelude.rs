//! Loom's primitives under the product's names, and stand-ins for what the product gets elsewhere.

pub use std::collections::{HashMap, VecDeque};
pub use std::sync::atomic::Ordering::{self, *};
pub use std::sync::{Arc, PoisonError, Weak};
pub use std::time::{Duration, Instant};

pub use loom::sync::atomic::{AtomicBool, AtomicIsize, AtomicU32, AtomicU64, AtomicUsize, fence};
pub use loom::sync::{Mutex, MutexGuard};

pub type CachePadded<T> = T;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

/// Runs `first` here and `second` on another thread, both with `shared`.
pub fn race<S: 'static, A, B: 'static>(
    shared: &Arc<S>,
    first: impl FnOnce(&Arc<S>) -> A,
    second: impl FnOnce(&Arc<S>) -> B + 'static,
) -> (A, B) {
    let other = shared.clone();
    let thread = loom::thread::spawn(move || second(&other));
    (first(shared), thread.join().unwrap())
}

/// What a model notes for itself. Loom does not see it, so it orders nothing.
#[derive(Default)]
pub struct Note<T>(std::sync::Mutex<T>);

impl<T: Clone> Note<T> {
    pub fn get(&self) -> T {
        self.update(|value| value.clone())
    }

    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        change(&mut self.0.lock().unwrap())
    }
}

/// Like crossbeam's, it orders each push before its pop.
pub struct ArrayQueue<T>(Mutex<VecDeque<T>>);

impl<T> Default for ArrayQueue<T> {
    fn default() -> Self {
        ArrayQueue(Mutex::default())
    }
}

impl<T> ArrayQueue<T> {
    pub fn push(&self, item: T) -> Result<(), T> {
        Ok(lock(&self.0).push_back(item))
    }

    pub fn pop(&self) -> Option<T> {
        lock(&self.0).pop_front()
    }
}

/// A thread's token for `park`.
#[derive(Default)]
pub struct Thread(AtomicBool);

impl Thread {
    pub fn unpark(&self) {
        self.0.swap(true, Release);
    }

    pub fn take_token(&self) -> bool {
        self.0.swap(false, Acquire)
    }
}

/// Each atomic change as a load and then a store: what is left to weaken where all is `Relaxed`.
pub trait Torn<T: Copy> {
    fn torn_update(
        &self,
        set: Ordering,
        get: Ordering,
        change: impl FnOnce(T) -> Option<T>,
    ) -> Result<T, T>;

    fn torn_add(&self, more: T, order: Ordering) -> T
    where
        std::num::Wrapping<T>: std::ops::Add<Output = std::num::Wrapping<T>>,
    {
        let add = |old| Some((std::num::Wrapping(old) + std::num::Wrapping(more)).0);
        self.torn_update(order, order, add).unwrap_or_else(|old| old)
    }

    fn torn_swap(&self, new: T, order: Ordering) -> T {
        self.torn_update(order, order, |_| Some(new)).unwrap_or_else(|old| old)
    }
}

macro_rules! torn {
    ($($atomic:ty: $value:ty),*) => {$(
        impl Torn<$value> for $atomic {
            fn torn_update(
                &self,
                set: Ordering,
                get: Ordering,
                change: impl FnOnce($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let old = self.load(get);
                // A swap, since loom lets a later load miss a plain store that came last.
                change(old).map(|new| self.swap(new, set)).map(|_| old).ok_or(old)
            }
        }
    )*};
}

torn!(AtomicBool: bool, AtomicIsize: isize, AtomicU32: u32, AtomicU64: u64, AtomicUsize: usize);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Ticks(pub u64);
