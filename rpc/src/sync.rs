//! Small helpers for shared state and futures.

use std::pin::{Pin, pin};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Waker};

pub(crate) type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Locks, also after a panic: one call's panic must not spread to the calls that share its state.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Stores the task's waker, without a clone if it is there already.
#[inline]
pub(crate) fn register(slot: &mut Option<Waker>, cx: &Context<'_>) {
    match slot {
        Some(waker) => waker.clone_from(cx.waker()),
        None => *slot = Some(cx.waker().clone()),
    }
}

/// Wakes `waker` once the thread has run its other tasks and looked at its sockets.
pub(crate) fn defer(waker: &Waker) {
    // The first poll of this future always schedules the wake-up.
    let _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(waker));
}
