//! A connection's table of streams, from opening to removal. It does no I/O and reads no clock.
//!
//! `send.rs` and `receive.rs` hold the two directions.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use super::credit::{Credit, Window, cost};
use super::send::Outbox;
use super::stream::over;
use super::{Failure, Fate, Label, Side, Stream, Wire};
use crate::method::Kind;
use crate::sync::register;
use crate::wire::{End, Flags, FrameKind, GoAway, Hello, Open};
use crate::{Code, Status};

pub(crate) struct Mux {
    pub(super) wire: Wire,
    pub(super) side: Side,
    pub(super) streams: HashMap<u32, Stream>,
    /// How many of them are of calls with one request and one reply.
    pub(super) unary: usize,
    /// The newest stream, and the newest that a client has begun to write to the socket.
    pub(super) last_opened: u32,
    pub(super) last_written: u32,
    /// No later than any stream's deadline.
    pub(super) next_deadline: Option<Instant>,

    /// The headers of a gRPC client's calls that have no HTTP/2 stream yet.
    #[cfg(feature = "grpc")]
    pub(crate) requests: VecDeque<(u32, http::HeaderMap)>,
    pub(super) out: Outbox,
    /// Streams whose parked message can go, and those that wait for the connection's credit.
    pub(super) sendable: VecDeque<u32>,
    pub(super) starved: Vec<u32>,
    pub(super) credit: Credit,
    pub(super) window: Window,
    pub(super) our_stream_window: u32,
    pub(super) their_stream_window: u32,
    pub(super) max_message: usize,

    /// The memory that streams hold: what they received, and what they parked.
    pub(super) held: usize,
    pub(super) parked: usize,
    /// Whether parked bytes have gone out since this was last cleared.
    pub(crate) unparked: bool,
    /// How much a server's other connections leave for this one to buffer.
    pub(crate) budget: usize,

    /// Streams that were waiting for their request and can now start.
    pub(crate) startable: Vec<u32>,
    /// Tasks for the driver to wake once it has let go of the lock.
    pub(super) woken: Vec<Waker>,
    pub(super) driver: Option<Waker>,
    /// Whether the driver has work, beside what is in `out`.
    pub(super) dirty: bool,
    pub(super) draining: bool,
    /// Whether a server's client has had long enough to heed its notice.
    pub(crate) retired: bool,
    pub(super) closed: Option<Status>,
}

impl Mux {
    pub(super) fn new(wire: Wire, side: Side, ours: &Hello, theirs: &Hello) -> Self {
        Mux {
            wire,
            side,
            streams: HashMap::default(),
            unary: 0,
            last_opened: 0,
            last_written: 0,
            next_deadline: None,
            #[cfg(feature = "grpc")]
            requests: VecDeque::new(),
            out: Outbox::default(),
            sendable: VecDeque::new(),
            starved: Vec::new(),
            credit: Credit::new(theirs.connection_window),
            window: Window::new(ours.connection_window),
            our_stream_window: ours.stream_window,
            their_stream_window: theirs.stream_window,
            max_message: ours.max_message as usize,
            held: 0,
            parked: 0,
            unparked: false,
            budget: usize::MAX,
            startable: Vec::new(),
            woken: Vec::new(),
            driver: None,
            dirty: false,
            draining: false,
            retired: false,
            closed: None,
        }
    }

    pub(crate) fn calls(&self) -> usize {
        self.streams.len()
    }

    pub(crate) fn labels(&self) -> impl Iterator<Item = Label> {
        self.streams.values().filter(|stream| !stream.is_over(self.side)).map(|stream| stream.label)
    }

    /// The bytes that wait in memory, in either direction.
    #[inline]
    pub(crate) fn buffered(&self) -> usize {
        self.held + self.unsent()
    }

    /// The bytes that wait to be sent.
    #[inline]
    pub(crate) fn unsent(&self) -> usize {
        self.parked + self.out.len()
    }

    /// Whether a client may start calls here.
    #[inline]
    pub(crate) fn is_usable(&self) -> bool {
        !self.draining && self.closed.is_none()
    }

    /// Starts a call on a client's usable connection.
    #[inline]
    pub(crate) fn open(&mut self, open: &Open<'_>, label: Label, deadline: Option<Instant>) -> u32 {
        self.last_opened += 1;
        let id = self.last_opened;
        self.draining |= id == u32::MAX;
        self.out.frame(id, FrameKind::Open, Flags::NONE, |out| open.write(&mut out.own));
        self.insert(id, label, deadline, 0);
        id
    }

    /// Adds a stream, whose header takes `held` bytes of memory.
    #[inline]
    pub(crate) fn insert(&mut self, id: u32, label: Label, deadline: Option<Instant>, held: usize) {
        if let Some(deadline) = deadline
            && self.next_deadline.is_none_or(|next| deadline < next)
        {
            self.next_deadline = Some(deadline);
        }
        let mut stream =
            Stream::new(label, deadline, self.our_stream_window, self.their_stream_window);
        stream.started = self.side == Side::Server;
        stream.held = held;
        self.held += held;
        self.unary += usize::from(label.method.kind == Kind::Unary);
        self.streams.insert(id, stream);
    }

    /// Whether a server's stream has its request. If not, it joins `startable` when it has.
    #[inline]
    pub(crate) fn can_start(&mut self, id: u32) -> bool {
        self.streams.get_mut(&id).is_none_or(|stream| {
            stream.started =
                !stream.inbox.is_empty() || stream.finished || stream.failure.is_some();
            stream.started
        })
    }

    /// Removes a stream, and returns the memory and credit that it held.
    #[inline]
    pub(crate) fn remove(&mut self, id: u32) -> Option<Stream> {
        let mut stream = self.streams.remove(&id)?;
        self.held -= stream.held;
        self.unary -= usize::from(stream.label.method.kind == Kind::Unary);
        self.parked -= stream.parked.take().map_or(0, |parked| parked.rest.len());
        // Credit returns even for a cancelled stream, or the connection starves.
        let arriving = stream.arriving.take().map_or(0, |arriving| cost(arriving.size));
        self.release(stream.unreleased + arriving);
        if stream.reader.is_some() || stream.writer.is_some() {
            self.woken.extend(stream.reader.take().into_iter().chain(stream.writer.take()));
            self.dirty = true;
        }
        self.dirty |= self.draining || self.side == Side::Server;
        Some(stream)
    }

    /// Waits until a client's stream is as `ready` wants it.
    #[inline]
    pub(crate) fn poll_until(
        &mut self,
        id: u32,
        cx: &Context<'_>,
        ready: impl FnOnce(&Stream) -> bool,
    ) -> Poll<()> {
        match self.streams.get_mut(&id) {
            Some(stream) if !ready(stream) => {
                register(&mut stream.reader, cx);
                Poll::Pending
            }
            _ => Poll::Ready(()),
        }
    }

    /// Waits until nothing more can be sent on a stream, and says why.
    pub(crate) fn poll_over(&mut self, id: u32, cx: &Context<'_>) -> Poll<Status> {
        match self.streams.get_mut(&id) {
            Some(stream) if !stream.is_over(self.side) => {
                register(&mut stream.writer, cx);
                Poll::Pending
            }
            stream => Poll::Ready(stream.map_or_else(over, |stream| stream.why_over())),
        }
    }

    pub(crate) fn stream(&mut self, id: u32) -> Option<&mut Stream> {
        self.streams.get_mut(&id)
    }

    /// Fails a stream that is not over yet, and tells the peer.
    pub(crate) fn stop(&mut self, id: u32, status: Status) {
        let end = match self.side {
            // The cause is the client's own affair, and may hold anything.
            Side::Client => End { code: status.code() as u32, ..End::default() },
            Side::Server => End::of(&status),
        };
        if self.fail(id, status.into()) {
            let kind = if self.side == Side::Client { FrameKind::Cancel } else { FrameKind::End };
            self.out.fields(id, kind, &end);
        }
    }

    /// Fails a stream that is not over yet. Returns whether it did.
    pub(super) fn fail(&mut self, id: u32, failure: Failure) -> bool {
        let side = self.side;
        let Some(stream) = self.streams.get_mut(&id).filter(|stream| !stream.is_over(side)) else {
            return false;
        };
        stream.failure = Some(failure);
        self.parked -= stream.parked.take().map_or(0, |parked| parked.rest.len());
        self.woken.extend(stream.reader.take().into_iter().chain(stream.writer.take()));
        if side == Side::Server && !std::mem::replace(&mut stream.started, true) {
            self.startable.push(id);
        }
        self.dirty = true;
        true
    }

    /// Fails the streams whose time is up.
    pub(super) fn expire(&mut self, now: Instant) {
        if self.next_deadline.is_none_or(|next| next > now) {
            return;
        }
        let live = self.streams.iter().filter(|(_, stream)| !stream.is_over(self.side));
        let deadlines = live.filter_map(|(&id, stream)| Some((id, stream.deadline?)));
        let expired: Vec<u32> = deadlines.clone().filter(|d| d.1 <= now).map(|d| d.0).collect();
        // Each scan visits every stream, so with very many they are spaced out.
        let rest = now + Duration::from_nanos(self.streams.len() as u64 * 200);
        self.next_deadline =
            deadlines.map(|d| d.1).filter(|&at| at > now).min().map(|at| at.max(rest));
        for id in expired {
            self.stop(id, Status::new(Code::DeadlineExceeded, "the deadline passed"));
        }
    }

    /// Lets running calls finish, and has new ones go elsewhere.
    pub(crate) fn drain(&mut self, reason: &str) {
        if !std::mem::replace(&mut self.draining, true) && self.side == Side::Server {
            self.out.fields(
                0,
                FrameKind::GoAway,
                &GoAway { last_stream: None, reason: reason.into() },
            );
        }
        self.dirty = true;
    }

    /// Fails every stream, for good.
    pub(crate) fn close(&mut self, status: Status) {
        let status = self.closed.get_or_insert(status).clone();
        for id in self.streams.keys().copied().collect::<Vec<_>>() {
            let fate = if id > self.last_written { Fate::Unsent } else { Fate::Lost };
            self.fail(id, Failure { status: status.clone(), fate });
        }
        self.dirty = true;
    }

    /// Asks for a pass of the driver. Returns whether there is one to make it.
    pub(crate) fn summon_driver(&mut self) -> bool {
        self.dirty = true;
        self.closed.is_none()
    }

    /// Gives back memory that a burst left behind.
    pub(super) fn shrink(&mut self) {
        self.streams.shrink_to(self.streams.len() * 2);
        self.out.shrink();
        self.sendable.shrink_to_fit();
        self.woken.shrink_to_fit();
    }

    #[inline]
    pub(super) fn is_dirty(&self) -> bool {
        self.dirty || self.out.len() > 0
    }

    #[inline]
    pub(super) fn driver_to_wake(&mut self) -> Option<Waker> {
        if self.is_dirty() { self.driver.take() } else { None }
    }
}
