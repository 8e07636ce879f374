//! Sends a call's stream of requests.
//!
//! Until the server has started on the call, what was sent is kept, so that a call that was refused
//! can be sent elsewhere. From then on a task of its own sends the rest, whether or not the caller
//! is reading replies.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;

use super::exchange::{Attempt, Exchange};
use crate::Status;
use crate::conn::{Conn, Failure, Pieces, Pump, Rope, Stream, Wire};
use crate::message::{Encode, Sink, Source};
use crate::wire::End;

/// Flow control keeps a sound server's calls far below this.
const MAX_KEPT: usize = 16 * 1024 * 1024;

pub(super) struct Upload {
    replay: Option<Replay>,
    /// Tells [`Early`](super::early::Early) that the call has gone to a gRPC server.
    sent: Option<oneshot::Sender<()>>,
}

impl Upload {
    pub(super) fn new(source: Box<dyn Source>, sent: Option<oneshot::Sender<()>>) -> Self {
        let replay =
            Some(Replay { source, kept: Kept::default(), resent: 0, keeping: true, ended: false });
        Upload { replay, sent }
    }

    /// Whether another attempt could send all of the requests.
    pub(super) fn is_repeatable(&self) -> bool {
        self.replay.as_ref().is_some_and(|replay| replay.keeping)
    }

    /// Opens the attempt and waits for its answer, sending all the while.
    pub(super) async fn attempt(
        &mut self,
        exchange: &mut Exchange,
        attempt: &Attempt<'_>,
    ) -> Result<(), Failure> {
        exchange.open(attempt, None).await?;
        if let (Some(link), Some(mut replay)) = (&exchange.link, self.replay.take()) {
            if let Some(sent) = self.sent.take_if(|_| link.conn.wire != Wire::Native) {
                let _ = sent.send(());
            }
            replay.resent = 0;
            let context = attempt.call.context.clone();
            let mut sending = Sending {
                conn: link.conn.clone(),
                id: exchange.id,
                pump: Pump::default(),
                done: false,
            };
            let begun = poll_fn(|cx| {
                let _ = context.clone().scope(|| sending.poll(&mut replay, cx));
                sending.conn.update(|mux| {
                    ready!(mux.poll_until(sending.id, cx, Stream::is_answered));
                    Poll::Ready(mux.stream(sending.id).is_some_and(|stream| stream.has_begun()))
                })
            });
            if !begun.await {
                self.replay = Some(replay);
            } else if !sending.done {
                replay.keeping = false;
                let rest = poll_fn(move |cx| sending.poll(&mut replay, cx));
                crate::spawn::background(context.scope(rest));
            }
        }
        poll_fn(|cx| exchange.poll_answer(cx)).await
    }
}

/// The sending half of one attempt's stream.
struct Sending {
    conn: Arc<Conn>,
    id: u32,
    pump: Pump,
    done: bool,
}

impl Sending {
    /// Ready when all is sent, or nothing more can be.
    fn poll(&mut self, source: &mut dyn Source, cx: &mut Context<'_>) -> Poll<()> {
        if !self.done {
            let sent = self.pump.poll(&self.conn, self.id, source, cx);
            self.done = self.conn.update(|mux| {
                match sent {
                    Poll::Pending => return mux.poll_over(self.id, cx).is_ready(),
                    Poll::Ready(Ok(())) => _ = mux.send_end(self.id, &End::default()),
                    Poll::Ready(Err(status)) => mux.stop(self.id, status),
                }
                true
            });
        }
        if self.done { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        // A request stream that panics must not look finished, nor leave the call waiting.
        if !self.done {
            let status = Status::cancelled("the stream of requests stopped before its end");
            self.conn.update(|mux| mux.stop(self.id, status));
        }
    }
}

/// A source that can start over.
struct Replay {
    source: Box<dyn Source>,
    kept: Kept,
    /// How many of `kept` the current attempt has sent.
    resent: usize,
    keeping: bool,
    ended: bool,
}

impl Source for Replay {
    fn poll_next(&mut self, cx: &mut Context<'_>, sink: Sink<'_>) -> Poll<Result<bool, Status>> {
        while self.resent < self.kept.messages.len() {
            self.resent += 1;
            if !self.kept.send(self.resent - 1, sink)? {
                return Poll::Ready(Ok(true));
            }
        }
        if self.ended {
            return Poll::Ready(Ok(false));
        }
        self.keeping &= self.kept.bytes <= MAX_KEPT;
        if !self.keeping {
            self.kept = Kept::default();
        }
        let more = ready!(self.source.poll_next(cx, &mut |message| {
            if !self.keeping {
                return sink(message);
            }
            self.kept.push(message);
            self.resent += 1;
            self.kept.send(self.resent - 1, sink)
        }))?;
        self.ended = !more;
        Poll::Ready(Ok(more))
    }
}

/// Encoded messages. The small ones share a buffer, which spares each its own allocations.
#[derive(Default)]
struct Kept {
    messages: Vec<Place>,
    small: Rope,
    bytes: usize,
}

enum Place {
    Small(Range<usize>),
    Large(Box<Pieces>),
}

impl Kept {
    fn push(&mut self, message: &dyn Encode) {
        let size = message.size();
        self.bytes += size + size_of::<Place>();
        self.messages.push(match self.small.write_flat(message, size) {
            Some(range) => Place::Small(range),
            None => Place::Large(Box::new(Pieces::encode(message, size))),
        });
    }

    fn send(&self, index: usize, sink: Sink<'_>) -> Result<bool, Status> {
        match &self.messages[index] {
            Place::Small(range) => sink(&self.small.flat(range.clone())),
            Place::Large(pieces) => sink(&**pieces),
        }
    }
}
