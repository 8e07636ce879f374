//! One call's state within a connection.
//!
//! ```text
//!            END, or a LAST message
//!   open ------------------------------> finished
//!     |                                     |  on a server only: a client's call
//!     |   an error, CANCEL, the deadline,   |  is over once the reply has finished
//!     |   or the connection's loss          v
//!     +---------------------------------> failed
//! ```
//!
//! In every state the stream stays in its table until the call that owns it removes it.

use std::task::Waker;

use spanwire_trace::TraceId;
use spanwire_trace::transport::Ticks;
use tokio::time::Instant;

use super::buffer::Buffer;
use super::credit::{Credit, Window};
use super::{Inbox, Pieces, Side};
use crate::method::Method;
use crate::routing::Redirect;
use crate::wire::Flags;
use crate::{Metadata, Status};

/// A failed call, and what is known of how far it got.
#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub(crate) status: Status,
    pub(crate) fate: Fate,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Fate {
    /// It never reached the server.
    Unsent,
    /// It missed a connection that the server was closing in good order.
    Missed,
    /// The server did not run it, and may have named another that will.
    Refused { redirect: Option<Box<Redirect>> },
    /// The connection broke, so it may have run.
    Lost,
    /// The server gave this status.
    Answered,
    /// This end stopped it, and would do so again.
    Stopped,
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Failure { status, fate: Fate::Stopped }
    }
}

/// What the list of calls in flight shows of a call.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub(crate) method: &'static Method,
    pub(crate) trace_id: Option<TraceId>,
    pub(crate) start: Ticks,
}

pub(crate) struct Stream {
    pub(crate) label: Label,
    pub(super) deadline: Option<Instant>,

    pub(crate) inbox: Inbox,
    pub(crate) received_bytes: u64,
    pub(super) received_any: bool,
    pub(super) window: Window,
    /// The cost of the messages in `inbox`.
    pub(super) unreleased: u64,
    /// The memory that the call holds: its inbox, the batch that it took last, and its metadata.
    pub(super) held: usize,
    pub(super) held_by_inbox: usize,
    /// The part of that which is room to inflate the inbox's largest compressed message.
    pub(super) inflation: u32,
    /// Set while a large message is arriving.
    pub(super) arriving: Option<Box<Arriving>>,
    pub(super) reader: Option<Waker>,

    pub(crate) sent_bytes: u64,
    pub(super) sent_any: bool,
    pub(super) credit: Credit,
    pub(super) parked: Option<Box<Parked>>,
    pub(super) writer: Option<Waker>,

    /// On a client, the reply metadata so far.
    pub(crate) metadata: Metadata,
    /// On a client, the server has started on the call. On a server, the call may start: it is not
    /// waiting for its request.
    pub(super) started: bool,
    pub(super) finished: bool,
    pub(crate) failure: Option<Failure>,
}

/// A large message that is being put together.
pub(super) struct Arriving {
    /// The reader borrows this while it fills in a fragment.
    pub(super) buffer: Option<Buffer>,
    pub(super) size: usize,
    pub(super) flags: Flags,
}

/// A message that waits for credit, or for its turn on the socket.
pub(super) struct Parked {
    pub(super) rest: Pieces,
    pub(super) flags: Flags,
    /// How many of its fragments have gone.
    pub(super) fragments: u32,
    /// Whether its stream is in one of the mux's queues.
    pub(super) queued: bool,
}

impl Stream {
    #[inline]
    pub(super) fn new(label: Label, deadline: Option<Instant>, ours: u32, theirs: u32) -> Self {
        Stream {
            label,
            deadline,
            inbox: Inbox::default(),
            received_bytes: 0,
            received_any: false,
            window: Window::new(ours),
            unreleased: 0,
            held: 0,
            held_by_inbox: 0,
            inflation: 0,
            arriving: None,
            reader: None,
            sent_bytes: 0,
            sent_any: false,
            credit: Credit::new(theirs),
            parked: None,
            writer: None,
            metadata: Metadata::new(),
            started: false,
            finished: false,
            failure: None,
        }
    }

    /// Whether nothing more can happen to it.
    #[inline]
    pub(crate) fn is_over(&self, side: Side) -> bool {
        self.failure.is_some() || (self.finished && side == Side::Client)
    }

    /// Whether the server has started on a client's call.
    pub(crate) fn has_begun(&self) -> bool {
        self.started
    }

    /// Whether a client has any word from the server.
    pub(crate) fn is_answered(&self) -> bool {
        self.started || self.is_over(Side::Client)
    }

    /// Makes room for a message that comes in fragments.
    pub(super) fn expect(&mut self, size: usize, flags: Flags) {
        let buffer = Some(Buffer::with_capacity(size));
        self.arriving = Some(Box::new(Arriving { buffer, size, flags }));
    }

    /// Stops counting what the call has taken. Returns how much that was.
    #[inline]
    pub(super) fn forget_taken(&mut self) -> usize {
        let held = self.held_by_inbox + self.arriving.as_ref().map_or(0, |arriving| arriving.size);
        std::mem::replace(&mut self.held, held) - held
    }

    /// The status for a send to a stream that is over.
    pub(super) fn why_over(&self) -> Status {
        self.failure.as_ref().map_or_else(over, |failure| failure.status.clone())
    }
}

/// The status for any use of a stream after its call has ended.
pub(super) fn over() -> Status {
    Status::cancelled("the call is over")
}
