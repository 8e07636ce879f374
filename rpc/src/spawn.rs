//! Starting tasks and threads that stay in the current trace.

use spanwire_trace::Context;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

/// `tokio::spawn` that keeps the current trace. The task does not inherit the deadline.
#[track_caller]
pub fn spawn<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    tokio::spawn(inherited().scope(future))
}

/// `tokio::task::spawn_blocking` that keeps the current trace.
#[track_caller]
pub fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let context = inherited();
    tokio::task::spawn_blocking(move || context.scope(work))
}

/// `std::thread::spawn` that keeps the current trace.
pub fn spawn_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> std::thread::JoinHandle<T> {
    let context = inherited();
    std::thread::spawn(move || context.scope(work))
}

/// The context of a task that is started now.
pub(crate) fn inherited() -> Context {
    Context::current().without_deadline()
}

/// Starts one of the framework's own tasks, which belong to no trace even under task hooks.
pub(crate) fn background(future: impl Future<Output = ()> + Send + 'static) {
    background_on(&Handle::current(), future);
}

/// The same on a given runtime.
pub(crate) fn background_on(runtime: &Handle, future: impl Future<Output = ()> + Send + 'static) {
    Context::none().scope(|| drop(runtime.spawn(future)));
}
