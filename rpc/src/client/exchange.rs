//! One attempt: a stream on one connection, and its client span.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use spanwire_trace::transport::{CallEnd, SharedAttributes, Ticks};
use spanwire_trace::{ActiveSpan, SpanKind, keys};
use tokio::time::Instant;

use super::balance::Wish;
use super::link::Link;
use super::{ClientCall, Shared};
use crate::conn::{Failure, Fate, Inbox, Label, Side, Stream};
use crate::message::Encode;
use crate::method::Method;
use crate::wire::Open;
use crate::{Address, Code, Metadata, Status};

/// What an attempt is to do.
pub(super) struct Attempt<'a> {
    pub(super) call: &'a ClientCall,
    pub(super) extras: &'a [u8],
    pub(super) number: u32,
    pub(super) hedge: bool,
    pub(super) wish: Wish,
    /// Its start, on both clocks.
    pub(super) now: Instant,
    pub(super) start: Ticks,
}

impl Attempt<'_> {
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.call.context.deadline().map(Instant::from_std)
    }

    /// Becomes the next attempt, starting now.
    pub(super) fn advance(&mut self, hedge: bool) {
        (self.number, self.hedge) = (self.number + 1, hedge);
        (self.now, self.start) = (Instant::now(), Ticks::now());
    }
}

/// An attempt under way. Dropping it cancels the stream.
pub(super) struct Exchange {
    pub(super) method: &'static Method,
    pub(super) span: ActiveSpan,
    /// Its server, and its connection unless it has a `spare`.
    pub(super) link: Option<Arc<Link>>,
    pub(super) spare: Option<Arc<Link>>,
    /// Its stream, or 0 when it has none in the connection's table.
    pub(super) id: u32,
    pub(super) inbox: Inbox,
    pub(super) metadata: Metadata,
    /// Stands in for the peer's attributes when no server was reached.
    unreached: Option<Box<SharedAttributes>>,
    sent_bytes: u64,
    received_bytes: u64,
    /// Whether its result shows how the server is doing: not if it was never sent, or redirected.
    tells_of_server: bool,
    ended: bool,
}

impl Exchange {
    #[inline]
    pub(super) fn new(attempt: &Attempt<'_>) -> Self {
        let ClientCall { channel, method, context, .. } = attempt.call;
        let mut span = match channel.0.pool.settings().traced {
            true => ActiveSpan::call(context, SpanKind::Client, method.name, attempt.start),
            false => ActiveSpan::untraced(context),
        };
        if attempt.number > 1 {
            span.set(keys::ATTEMPT, i64::from(attempt.number));
            if attempt.wish.redirects > 0 {
                span.set(keys::REDIRECTS, i64::from(attempt.wish.redirects));
            }
        }
        if attempt.hedge {
            span.set(keys::HEDGE, true);
        }
        Exchange {
            method,
            span,
            link: None,
            spare: None,
            id: 0,
            inbox: Inbox::default(),
            metadata: Metadata::new(),
            unreached: None,
            sent_bytes: 0,
            received_bytes: 0,
            tells_of_server: false,
            ended: false,
        }
    }

    /// Picks a server and sends the header, and the request if it is one message.
    #[inline]
    pub(super) async fn open(
        &mut self,
        attempt: &Attempt<'_>,
        request: Option<&dyn Encode>,
    ) -> Result<(), Failure> {
        let Shared { pool, picked, .. } = &*attempt.call.channel.0;
        let mut now = attempt.now;
        let size = request.map_or(0, Encode::size);
        loop {
            if attempt.deadline().is_some_and(|deadline| deadline <= now) {
                self.unreached = Some(Box::new(pool.attributes()));
                return Err(Status::deadline_exceeded(
                    "the deadline passed before the call was sent",
                )
                .into());
            }
            if let Some(key_hash) = attempt.wish.key_hash
                && pool.expects_owner(key_hash, now).is_some()
            {
                Box::pin(pool.wait_for_owner(key_hash, attempt.deadline())).await;
                self.annotate(format_args!("waited for the key's server to connect"));
                now = Instant::now();
                continue;
            }
            let mut extras = None;
            let link = pool.pick(&attempt.wish, now).or_else(|| {
                let (link, own) = picked.as_ref()?.link(attempt, now, &mut self.span)?;
                extras = Some(own);
                Some(link)
            });
            let Some(link) = link else {
                self.unreached = Some(Box::new(pool.attributes()));
                let (deadline, patient) = (attempt.deadline(), attempt.call.wait_for_ready);
                match picked {
                    None => Box::pin(pool.wait(now, deadline, patient)).await?,
                    Some(picked) => Box::pin(picked.wait(attempt)).await?,
                }
                self.annotate(format_args!("connected"));
                now = Instant::now();
                continue;
            };
            let link = self.link.insert(link);
            let mut calls_elsewhere = link.spares.as_ref().map_or(0, |spares| spares.calls());
            // Whatever broke one spare may have broken all, and they would use up the retries.
            if let Some(spares) = link.spares.as_ref().filter(|s| s.suit(self.method, size))
                && (attempt.number == 1 || attempt.hedge)
            {
                let on_main = link.conn.quietly(|mux| mux.calls());
                self.spare = spares.take(on_main > 0, now);
                calls_elsewhere += self.spare.as_ref().map_or(0, |_| on_main);
            }
            let conn = &self.spare.as_ref().unwrap_or(link).conn;
            let request = request.map(|request| conn.prepare_sized(request, size)).transpose()?;
            let context = self.span.context_ref();
            let open = Open {
                trace: context.header(),
                timeout: attempt.deadline().map(|deadline| deadline - now),
                method: self.method.name.as_bytes(),
                extras: extras.as_deref().unwrap_or(attempt.extras),
            };
            #[cfg(feature = "grpc")]
            let headers = match conn.wire {
                crate::conn::Wire::Native => None,
                _ => Some(Box::new(crate::conn::grpc::request_headers(context, open.extras)?)),
            };
            let label =
                Label { method: self.method, trace_id: context.trace_id(), start: attempt.start };
            let opened = conn.update(|mux| {
                if !mux.is_usable() {
                    return Ok(false);
                }
                pool.admit(mux, calls_elsewhere)?;
                self.id = mux.open(&open, label, attempt.deadline());
                #[cfg(feature = "grpc")]
                if let Some(headers) = headers {
                    mux.requests.push_back((self.id, *headers));
                }
                if let Some(request) = request {
                    mux.send(self.id, request, true)?;
                }
                Ok::<_, Failure>(true)
            });
            if opened? {
                self.tells_of_server = true;
                return Ok(());
            }
            // It has only just begun to close.
            match (self.spare.take().zip(link.spares.as_ref()), picked) {
                (Some((spare, spares)), _) => spares.retire(Arc::as_ptr(&spare)),
                (None, None) => pool.retire(link),
                (None, Some(picked)) => picked.retire(link),
            }
            self.link = None;
        }
    }

    /// Waits for the whole reply or, if replies are a stream, for its start.
    #[inline]
    pub(super) fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        let Some(link) = self.spare.as_ref().or(self.link.as_ref()) else {
            return Poll::Ready(Ok(()));
        };
        let (id, streamed) = (self.id, self.method.kind.streams_replies());
        let removed = ready!(link.conn.update(|mux| {
            if !streamed {
                return mux
                    .poll_until(id, cx, |stream| stream.is_over(Side::Client))
                    .map(|()| mux.remove(id));
            }
            ready!(mux.poll_until(id, cx, Stream::is_answered));
            let stream = mux.stream(id);
            let begun = stream.is_some_and(|stream| {
                self.metadata = stream.metadata.clone();
                stream.has_begun() || stream.failure.is_none()
            });
            Poll::Ready(if begun { None } else { mux.remove(id) })
        }));
        Poll::Ready(removed.map_or(Ok(()), |stream| self.absorb(stream)))
    }

    /// Takes what is left of the stream, which has left its table.
    #[inline]
    fn absorb(&mut self, stream: Stream) -> Result<(), Failure> {
        self.id = 0;
        (self.sent_bytes, self.received_bytes) = (stream.sent_bytes, stream.received_bytes);
        (self.inbox, self.metadata) = (stream.inbox, stream.metadata);
        if let Some(Failure { fate: Fate::Refused { redirect: Some(_) }, .. }) = stream.failure {
            self.tells_of_server = false;
        }
        match stream.failure {
            None => {
                if let Some(spares) = self.link.as_ref().and_then(|link| link.spares.as_ref()) {
                    spares.replied(self.method, self.received_bytes as usize);
                }
                Ok(())
            }
            Some(Failure { status, fate }) => {
                Err(Failure { status: self.explain(status, &fate), fate })
            }
        }
    }

    /// Adds what only the caller's side knows to a stream's failure.
    pub(super) fn explain(&self, status: Status, fate: &Fate) -> Status {
        match (status.code(), fate, self.address()) {
            (Code::DeadlineExceeded, Fate::Stopped, Some(address)) => Status::deadline_exceeded(
                format!("the deadline passed before {address} had answered {}", self.method.name),
            ),
            _ => status,
        }
        .with_metadata(self.metadata.clone())
    }

    pub(super) fn address(&self) -> Option<&Address> {
        self.link.as_ref().map(|link| link.conn.peer.address())
    }

    pub(super) fn annotate(&mut self, text: fmt::Arguments<'_>) {
        if self.span.is_recording() {
            self.span.annotate(text.to_string());
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended
    }

    /// Ends the attempt now, with this error if it failed.
    pub(super) fn end(&mut self, error: Option<&Status>, slow: bool) {
        self.end_at(Ticks::now(), error, slow);
    }

    #[inline]
    pub(super) fn end_at(&mut self, at: Ticks, error: Option<&Status>, slow: bool) {
        if std::mem::replace(&mut self.ended, true) {
            return;
        }
        let code = error.map_or(Code::Ok, Status::code);
        if let Some(link) = &self.link {
            if self.id != 0 {
                let stream = self.spare.as_ref().unwrap_or(link).conn.update(|mux| {
                    mux.stop(self.id, Status::cancelled(""));
                    mux.remove(self.id)
                });
                if let Some(stream) = stream {
                    (self.sent_bytes, self.received_bytes) =
                        (stream.sent_bytes, stream.received_bytes);
                }
                self.id = 0;
            }
            if self.tells_of_server && link.outlier.record(code, Instant::now) {
                self.annotate(format_args!(
                    "this server keeps failing, and is avoided for a while"
                ));
            }
        }
        let none = SharedAttributes::default();
        let reached = self.link.as_ref().map(|link| link.conn.peer.attributes());
        self.span.end_call(CallEnd {
            at,
            code: code as u8,
            error: error.and_then(Status::span_error),
            request_bytes: self.sent_bytes,
            response_bytes: self.received_bytes,
            wait_ns: 0,
            slow,
            peer: reached.or(self.unreached.as_deref()).unwrap_or(&none),
        });
    }
}

impl Drop for Exchange {
    #[inline]
    fn drop(&mut self) {
        if !self.ended {
            // A handler that ran out of time drops its calls, a moment before their own timers.
            let late = self
                .span
                .context_ref()
                .deadline()
                .is_some_and(|at| at <= Instant::now().into_std());
            let status = match late {
                true => {
                    self.explain(Status::deadline_exceeded("the deadline passed"), &Fate::Stopped)
                }
                false => Status::cancelled(""),
            };
            if let Some(link) = self.spare.as_ref().or(self.link.as_ref()).filter(|_| self.id != 0)
            {
                link.conn.update(|mux| mux.stop(self.id, status.clone()));
            }
            self.end(Some(&status), false);
        }
    }
}
