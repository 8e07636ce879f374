//! What most tests need. `use crate::support::*` brings all of it.

pub(crate) mod process;
pub(crate) mod proxy;
pub(crate) mod raw;
mod served;
mod spans;
mod wire;

pub(crate) use std::future::pending;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
pub(crate) use std::time::Duration;

pub(crate) use futures_util::future::join_all;
pub(crate) use futures_util::{StreamExt, stream};
use spanwire::prost::Message;
use spanwire::trace::TestRecorder;
pub(crate) use spanwire::trace::{self, Context, SpanKind, Value, keys};
pub(crate) use spanwire::{Channel, ChannelBuilder, Code, Server, Status, Streaming};
pub(crate) use spanwire_cases::lab::{LabClient, Note};
pub(crate) use spanwire_cases::{Handlers, collect, lab, note};
use tokio::sync::watch;
pub(crate) use tokio::time::{Instant, sleep};

pub(crate) use self::served::*;
pub(crate) use self::spans::*;
pub(crate) use self::wire::*;

pub(crate) const MS: Duration = Duration::from_millis(1);
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const KIB: usize = 1024;
pub(crate) const MIB: usize = 1024 * KIB;

/// A test's spans. While it lives, a test that hangs ends the run and is named.
pub(crate) struct Test {
    spans: TestRecorder,
    _alive: SyncSender<()>,
}

#[track_caller]
pub(crate) fn begin() -> Test {
    let (place, (alive, ended)) = (std::panic::Location::caller(), sync_channel(0));
    std::thread::spawn(move || {
        if ended.recv_timeout(SECOND * 90) == Err(RecvTimeoutError::Timeout) {
            // Not `eprintln!`, which the test harness would hold back.
            trace::transport::warn(format_args!("the test at {place} hangs"));
            std::process::exit(1);
        }
    });
    Test { spans: TestRecorder::start(), _alive: alive }
}

impl std::ops::Deref for Test {
    type Target = TestRecorder;

    fn deref(&self) -> &TestRecorder {
        &self.spans
    }
}

/// A counter to wait on. It is `Copy`, so that handlers capture it without ceremony.
#[derive(Clone, Copy)]
pub(crate) struct Count(&'static watch::Sender<usize>);

impl Count {
    pub(crate) fn many<const N: usize>() -> [Count; N] {
        std::array::from_fn(|_| Count::new())
    }

    pub(crate) fn new() -> Count {
        Count(Box::leak(Box::new(watch::Sender::new(0))))
    }

    /// Adds one, and returns the sum.
    pub(crate) fn add(self) -> usize {
        let mut sum = 0;
        self.0.send_modify(|count| (*count, sum) = (*count + 1, *count + 1));
        sum
    }

    pub(crate) fn get(self) -> usize {
        *self.0.borrow()
    }

    pub(crate) async fn reaches(self, goal: usize) {
        self.0.subscribe().wait_for(|count| *count >= goal).await.unwrap();
    }

    /// Something that adds one when it is dropped.
    pub(crate) fn on_drop(self) -> impl Send + Sync {
        std::mem::DropGuard::new(self, |count| _ = count.add())
    }
}

/// For a condition that nothing announces.
pub(crate) async fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        sleep(MS * 2).await;
    }
}

/// Runs `work` as one trace, and then waits until neither end has any of its calls in flight.
pub(crate) async fn leaving_nothing<T>(work: impl Future<Output = T>) -> T {
    let root = trace::span("test");
    let id = root.context().trace_id();
    let result = root.scope(work).await;
    until(|| spanwire::metrics::calls_in_flight().iter().all(|call| call.trace_id != id)).await;
    result
}

pub(crate) fn text(text: impl Into<String>) -> Note {
    Note { text: text.into(), ..Note::default() }
}

/// A note that encodes to exactly `size` bytes, no two neighbours of which are the same.
pub(crate) fn sized(size: usize) -> Note {
    let cycle: Vec<u8> = (0..251).collect();
    let data = spanwire::Bytes::from(cycle.repeat(size / 251 + 1));
    let mut notes = (0..8).map(|n| Note { data: data.slice(..size.saturating_sub(n)), ..note(0) });
    notes.find(|note| note.encoded_len() == size).expect("a note can have that size")
}

/// The failure, as `CODE: message`.
#[track_caller]
pub(crate) fn error<T>(result: Result<T, Status>) -> String {
    result.map(drop).unwrap_err().to_string()
}

pub(crate) fn code<T>(result: Result<T, Status>) -> Code {
    result.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in {text:?}");
}

/// Unary handlers that count themselves in, and echo once `release` is above zero.
pub(crate) fn held(entered: Count, release: Count) -> Handlers {
    lab().on_one(move |request| async move {
        entered.add();
        release.reaches(1).await;
        Ok(request)
    })
}

/// Unary handlers that never answer.
pub(crate) fn hanging(entered: Count, dropped: Count) -> Handlers {
    lab().on_one(move |_| async move {
        let _dropped = dropped.on_drop();
        entered.add();
        pending().await
    })
}

/// Unary handlers that answer with this number.
pub(crate) fn numbered(n: u64) -> Handlers {
    lab().on_one(move |_| async move { Ok(note(n)) })
}

/// Unary handlers that pass the request on.
pub(crate) fn relay(next: LabClient) -> Handlers {
    lab().on_one(move |request| next.one(request))
}

/// A stream of copies of `note` that counts them.
pub(crate) fn endless(note: Note, made: Count) -> impl spanwire::Stream<Item = Note> + Send {
    stream::repeat_with(move || (made.add(), note.clone()).1)
}
