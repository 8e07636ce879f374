//! One call on a server, from the start of its handler to its reply and its span.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use spanwire_trace::ActiveSpan;
use spanwire_trace::transport::{CallEnd, Ticks};
use tokio::time::Instant;

use super::ServerCall;
use super::crowd::Exit;
use super::load::is_too_late;
use super::phase::{Phase, Step};
use super::routes::Route;
use super::session::{Job, Session};
use crate::conn::{Inbox, Mux, Outgoing, Sent, Side};
use crate::method::Kind;
use crate::metrics::Timing;
use crate::wire::End;
use crate::{Code, Metadata, Status};

/// A call that has left its queue. Whoever polls it wakes the connection's driver afterwards.
pub(super) struct Running {
    pub(super) session: Arc<Session>,
    id: u32,
    route: usize,
    /// `None` only while it is the thread's current call.
    call: Option<ServerCall>,
    span: ActiveSpan,
    timing: Timing,
    /// When it left the queue, and how long it had been there.
    started: Ticks,
    waited: u64,
    phase: Phase,
    /// Its timeout, while it counts in its route's crowd.
    crowded: Option<Duration>,
    /// How much it has replied, once it has ended.
    pub(super) reply_bytes: u64,
}

impl Running {
    #[inline]
    pub(super) fn new(job: Job, now: Ticks) -> Self {
        let route = job.route();
        Running {
            span: job.session.span(Some(route), &job.context, job.arrived),
            timing: Timing::new(route.method, Side::Server, job.arrived),
            route: job.route,
            id: job.id,
            call: Some(job.call),
            started: now,
            waited: now.nanos_since(job.arrived),
            phase: Phase::Starting { timeout: job.timeout, cost: job.cost },
            session: job.session,
            crowded: None,
            reply_bytes: 0,
        }
    }

    /// Polls for the first time, and learns from that how costly the method is. Returns the time.
    #[inline]
    pub(super) fn start(&mut self, cx: &mut Context<'_>) -> (Poll<()>, Ticks) {
        let Phase::Starting { timeout, cost } = self.phase else {
            return (self.poll(cx), Ticks::now());
        };
        let mut inbox = Inbox::default();
        let waited = Duration::from_nanos(self.waited);
        let mut admitted = self.session.conn.quietly(|mux| mux.start(self.id, &mut inbox));
        let late =
            |waited| timeout.is_some_and(|of| is_too_late(waited, of, Duration::from_nanos(cost)));
        // Deadlines are on tokio's clock, which is dearer to read, and which a test may have paused.
        let waited_by_tokio = || {
            let deadline = self.call.as_ref().and_then(ServerCall::deadline)?;
            let left = deadline.saturating_duration_since(Instant::now().into_std());
            Some(timeout?.saturating_sub(left))
        };
        if late(waited) && waited_by_tokio().is_some_and(late) {
            admitted = Err(Status::deadline_exceeded(
                "the call ran out of time before its handler could start",
            ));
        }
        if admitted.is_ok() && self.route().crowd.is_full(Instant::now) {
            admitted = Err(self.refuse());
        }
        if let Err(status) = admitted {
            return (Poll::Ready(()), self.end(Err(status), None));
        }
        let (poll, now) = self.advance(Some(inbox), cx);
        let now = now.unwrap_or_else(Ticks::now);
        self.route().cost.observe(now.nanos_since(self.started), poll.is_pending());
        if matches!(self.phase, Phase::Handling(_)) && self.route().method.kind == Kind::Unary {
            self.crowded = timeout.inspect(|_| self.route().crowd.join());
        }
        (poll, now)
    }

    #[inline]
    fn route(&self) -> &Route {
        &self.session.shared.server.router.routes[self.route]
    }

    #[cold]
    fn refuse(&mut self) -> Status {
        let status = Status::resource_exhausted(
            "the server is overloaded: calls to this method wait in its handler until they time out",
        );
        self.session.conn.quietly(|mux| mux.turn_down(self.id, status.clone(), true));
        self.timing.refuse(status.code());
        status
    }

    fn leave_crowd(&self, code: Code, timeout: Duration) {
        let (now, deadline) = (Instant::now(), self.call.as_ref().and_then(ServerCall::deadline));
        let left = deadline.map_or(timeout, |at| at.saturating_duration_since(now.into_std()));
        let exit = match code {
            _ if left > timeout / 2 && code != Code::Cancelled => Exit::Quick,
            Code::DeadlineExceeded => Exit::Expired,
            Code::Cancelled => Exit::Cancelled,
            _ => Exit::Late,
        };
        self.route().crowd.leave(exit, timeout, now);
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.advance(None, cx).0
    }

    /// Does what can be done now. Also returns the time, if the call's span has just ended.
    #[inline]
    fn advance(
        &mut self,
        mut request: Option<Inbox>,
        cx: &mut Context<'_>,
    ) -> (Poll<()>, Option<Ticks>) {
        let mut ended = None;
        loop {
            if matches!(self.phase, Phase::Sending | Phase::Done) {
                return (self.poll_sent(cx), ended);
            }
            let id = self.id;
            ended = Some(match self.run_application(request.take(), cx) {
                Poll::Ready(Ok(Step::Reply(reply))) => {
                    self.end(self.session.conn.prepare(&*reply).map(Some), None)
                }
                Poll::Ready(Ok(Step::StreamEnded)) => self.end(Ok(None), None),
                Poll::Ready(Ok(Step::StreamBegan)) => match self.reply_metadata(false) {
                    Ok(metadata) => {
                        self.session.conn.quietly(|mux| mux.send_metadata(id, metadata, false));
                        continue;
                    }
                    Err(status) => self.end(Err(status), None),
                },
                Poll::Ready(Err((status, panic))) => self.end(Err(status), panic),
                Poll::Pending => match self.session.conn.quietly(|mux| mux.poll_over(id, cx)) {
                    Poll::Ready(status) => self.end(Err(status), None),
                    Poll::Pending => return (Poll::Pending, None),
                },
            });
        }
    }

    /// Runs the application's code in the call's context, and contains its panics.
    #[inline]
    fn guarded<T>(
        &mut self,
        work: impl FnOnce(&mut Phase, &Arc<Session>) -> T,
    ) -> Result<T, Box<dyn Any + Send>> {
        let Running { span, call, phase, session, .. } = self;
        span.enter(|| {
            ServerCall::enter(call, || catch_unwind(AssertUnwindSafe(|| work(phase, session))))
        })
    }

    /// An error comes with the message of the panic that caused it, if one did.
    #[inline]
    fn run_application(
        &mut self,
        request: Option<Inbox>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Step, (Status, Option<String>)>> {
        let (id, route) = (self.id, self.route);
        let step = self.guarded(|phase, session| {
            if let Some(inbox) = request {
                *phase = Phase::handling(session, route, id, inbox);
            }
            phase.poll(&session.conn, id, cx)
        });
        match step {
            Ok(step) => step.map_err(|status| (status, None)),
            // The panic's text stays on this side: it may hold anything.
            Err(panic) => Poll::Ready(Err((
                Status::internal("the handler panicked"),
                Some(describe(&*panic)),
            ))),
        }
    }

    #[inline]
    fn reply_metadata(&self, end: bool) -> Result<Metadata, Status> {
        let metadata = self.call.as_ref().map(|call| call.take_reply_metadata(end));
        let metadata = metadata.unwrap_or_default();
        if !metadata.is_empty() {
            let checked = self.session.conn.check_reply(&metadata);
            checked.map_err(|bad| Status::internal(format!("the reply's {}", bad.message())))?;
        }
        Ok(metadata)
    }

    /// Sends the call's last frame and records it. Returns the time.
    #[inline]
    fn end(&mut self, reply: Result<Option<Outgoing<'_>>, Status>, panic: Option<String>) -> Ticks {
        if matches!(self.phase, Phase::Handling(_) | Phase::Streaming(..)) {
            // Dropping a handler cancels the calls that it made, and runs the application's code.
            let _ = self.guarded(|phase, _| drop(std::mem::replace(phase, Phase::Done)));
        }
        let (metadata, reply) = match self.reply_metadata(true) {
            Ok(metadata) => (metadata, reply),
            Err(status) => (Metadata::new(), Err(status)),
        };
        // Before the reply can leave, so that this span lies within the client's.
        let at = Ticks::now();
        let (sent, request_bytes, response_bytes) =
            self.session.conn.quietly(|mux| finish(mux, self.id, metadata, reply));
        self.phase = if sent == Ok(Sent::Parked) { Phase::Sending } else { Phase::Done };
        self.reply_bytes = response_bytes;
        let error = sent.as_ref().err();
        let code = error.map_or(Code::Ok, Status::code);
        if let Some(timeout) = self.crowded.take() {
            self.leave_crowd(code, timeout);
        }
        let slow = self.timing.end(code, at, self.span.context_ref());
        self.span.end_call(CallEnd {
            at,
            code: code as u8,
            error: panic.as_deref().or(error.and_then(Status::span_error)),
            request_bytes,
            response_bytes,
            wait_ns: self.waited,
            slow,
            peer: self.session.conn.peer.attributes(),
        });
        at
    }

    #[inline]
    fn poll_sent(&mut self, cx: &Context<'_>) -> Poll<()> {
        if let Phase::Sending = self.phase {
            ready!(
                self.session.conn.quietly(|mux| mux
                    .poll_unparked(self.id, cx)
                    .map(|_| drop(mux.remove(self.id))))
            );
            self.phase = Phase::Done;
        }
        Poll::Ready(())
    }
}

/// Ends the stream, and removes it unless its reply is parked. Also returns its bytes in and out.
#[inline]
fn finish(
    mux: &mut Mux,
    id: u32,
    metadata: Metadata,
    reply: Result<Option<Outgoing<'_>>, Status>,
) -> (Result<Sent, Status>, u64, u64) {
    if !metadata.is_empty() {
        mux.send_metadata(id, metadata, true);
    }
    let sent = match reply {
        Ok(Some(message)) => mux.send(id, message, true),
        Ok(None) => mux.send_end(id, &End::default()).map(|()| Sent::Buffered),
        Err(status) => Err(status),
    };
    if let Err(status) = &sent {
        mux.stop(id, status.clone());
    }
    let bytes = mux.stream(id).map_or((0, 0), |stream| (stream.received_bytes, stream.sent_bytes));
    if sent != Ok(Sent::Parked) {
        mux.remove(id);
    }
    (sent, bytes.0, bytes.1)
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let text = panic
        .downcast_ref::<&str>()
        .copied()
        .or(panic.downcast_ref::<String>().map(|text| &**text));
    format!("the handler panicked: {}", text.unwrap_or("(no message)"))
}
