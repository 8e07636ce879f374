//! The server's end of the bridge: HTTP/2 streams become calls, and their replies responses.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use foldhash::HashMap;
use h2::server::{Builder, Connection, SendResponse};
use h2::{Reason, RecvStream, SendStream};
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use tokio::time::Instant;

use super::headers::{self, ACCEPT_ENCODING, ENCODING, GRPC, GZIP};
use super::inflow::Inflow;
use super::news::News;
use super::orders::{Order, Payload};
use super::pipe::Pipe;
use super::request::{Caller, Request};
use super::{MAX_FRAME, MIN_WINDOW, SMALL_FRAME_BUDGET, ended, status};
use crate::conn::{Conn, Mux, Opening, Role, Settings, Side};
use crate::wire::{End, Pair};
use crate::{ConnectionError, Status};

/// Room for metadata in base64 and baggage, each at its limit.
const MAX_HEADERS: u32 = 32 * 1024;
/// How many calls a client may both start and reset within a second.
const MAX_RAPID_RESETS: usize = 20_000;

pub(super) struct Serving {
    pub(super) h2: Connection<Pipe, Payload>,
    calls: HashMap<u32, Call>,
    /// Requests that the mux has not seen yet. They are read one at a time, since a few bytes of
    /// HPACK can stand for much metadata.
    arrived: Vec<(http::Request<RecvStream>, SendResponse<Payload>)>,
    resets: Resets,
    compress: bool,
}

struct Call {
    waker: Waker,
    /// `None` once the client has sent everything.
    inflow: Option<Inflow>,
    respond: SendResponse<Payload>,
    /// Set once the headers have gone.
    body: Option<SendStream<Payload>>,
    /// Reply metadata that has not.
    metadata: Vec<Pair>,
    caller: Caller,
    /// From when on a reset means that the client's deadline has passed. HTTP/2 does not say.
    late: Option<Instant>,
}

/// Counts the resets of calls that began in the current second.
struct Resets {
    since: Instant,
    /// The newest stream before that, and the newest of all.
    before: u32,
    newest: u32,
    count: usize,
}

impl Resets {
    fn opened(&mut self, id: u32, now: Instant) {
        if now - self.since >= Duration::from_secs(1) {
            (self.since, self.before, self.count) = (now, self.newest, 0);
        }
        self.newest = id;
    }

    fn reset(&mut self, id: u32) {
        self.count += usize::from(id > self.before);
    }
}

impl Serving {
    pub(super) async fn handshake(
        pipe: &Pipe,
        settings: &Settings,
    ) -> Result<Self, ConnectionError> {
        let ours = settings.hello(Side::Server);
        // Above the server's own limit, whose refusal says more than a client's waiting does.
        let streams = u32::try_from(settings.max_calls.saturating_add(100)).unwrap_or(u32::MAX);
        let mut handshake = Builder::new()
            .initial_window_size(ours.stream_window.max(MIN_WINDOW))
            .initial_connection_window_size(ours.connection_window.max(MIN_WINDOW))
            .max_frame_size(MAX_FRAME)
            .data_frame_budget(SMALL_FRAME_BUDGET)
            .max_header_list_size(MAX_HEADERS)
            .max_concurrent_streams(streams.min(i32::MAX as u32))
            .max_pending_accept_reset_streams(MAX_RAPID_RESETS)
            .handshake(pipe.clone());
        let h2 = pipe.during(|cx| Pin::new(&mut handshake).poll(cx)).await?;
        Ok(Serving {
            h2: h2.map_err(|error| ended(Err(error)))?,
            calls: HashMap::default(),
            arrived: Vec::new(),
            resets: Resets { since: Instant::now(), before: 0, newest: 0, count: 0 },
            compress: settings.compress,
        })
    }

    pub(super) fn drive(&mut self, cx: &mut Context<'_>) -> Result<(), ConnectionError> {
        while let Poll::Ready(next) = self.h2.poll_accept(cx) {
            match next {
                Some(Ok(stream)) => self.arrived.push(stream),
                end => return Err(ended(end.transpose().map(drop))),
            }
        }
        Ok(())
    }

    pub(super) fn has_arrivals(&self) -> bool {
        !self.arrived.is_empty()
    }

    /// Offers the calls that have arrived to the server.
    pub(super) fn admit(
        &mut self,
        conn: &Conn,
        mux: &mut Mux,
        role: &mut impl Role,
        news: &News,
    ) -> Result<(), ConnectionError> {
        role.begin_read(mux);
        // Once the mux is closed, nothing may start.
        if self.arrived.is_empty() || mux.closed.is_some() {
            self.arrived.clear();
            return Ok(());
        }
        let now = Instant::now();
        for (request, mut respond) in self.arrived.drain(..) {
            let (parts, body) = request.into_parts();
            let request = match Request::read(parts) {
                Ok(request) => request,
                Err((http, status)) => {
                    let _ = respond.send_response(refusal(http, &status), true);
                    continue;
                }
            };
            let (id, caller) = (respond.stream_id().as_u32(), request.caller);
            let mut call = Call {
                waker: news.stream_waker(id),
                inflow: Some(Inflow::new(body, caller.sends_gzip)),
                respond,
                body: None,
                metadata: Vec::new(),
                caller,
                late: request.timeout().and_then(|timeout| {
                    now.checked_add(timeout - (timeout / 10).min(Duration::from_millis(50)))
                }),
            };
            self.resets.opened(id, now);
            if call.is_reset() {
                self.resets.reset(id);
                continue;
            }
            if self.compress && !caller.reads_gzip {
                conn.stop_compressing();
            }
            role.open(mux, id, request)?;
            call.receive(id, mux);
            self.calls.insert(id, call);
        }
        Ok(())
    }

    /// Looks at a stream that has changed.
    pub(super) fn visit(&mut self, id: u32, mux: &mut Mux) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        if !call.is_reset() {
            return call.receive(id, mux);
        }
        let late = call.late.is_some_and(|late| late <= Instant::now());
        mux.cancelled(id, late);
        self.calls.remove(&id);
        self.resets.reset(id);
    }

    pub(super) fn check_resets(&self) -> Result<(), ConnectionError> {
        match self.resets.count > MAX_RAPID_RESETS {
            true => Err(ConnectionError::TooManyResets(MAX_RAPID_RESETS)),
            false => Ok(()),
        }
    }

    /// Errors in sending are those of a stream that was reset, which `visit` learns of.
    pub(super) fn obey(&mut self, id: u32, order: Order) {
        if let Order::Drain = order {
            return self.h2.graceful_shutdown();
        }
        let Some(call) = self.calls.get_mut(&id) else { return };
        let end = match order {
            Order::Send { payload, last } => {
                let _ = call.begin(self.compress).map(|body| body.send_data(payload, false));
                last.then(End::default)
            }
            Order::Metadata { pairs, last } => {
                call.metadata.extend(pairs);
                if !last {
                    call.begin(self.compress);
                }
                None
            }
            Order::End(end) => Some(end),
            Order::Taken => {
                call.inflow.iter_mut().for_each(Inflow::open_window);
                None
            }
            Order::Open | Order::Cancel | Order::Drain => None,
        };
        if let Some(end) = end {
            call.end(end, self.compress);
            self.calls.remove(&id);
        }
    }

    pub(super) fn close(&mut self, calm: bool) {
        self.h2.abrupt_shutdown(if calm { Reason::ENHANCE_YOUR_CALM } else { Reason::NO_ERROR });
    }

    pub(super) fn shrink(&mut self) {
        self.calls.shrink_to(self.calls.len() * 2);
        self.arrived.shrink_to_fit();
    }
}

impl Call {
    /// The loss of the connection is no reset: the driver tells every call of that, with its cause.
    fn is_reset(&mut self) -> bool {
        let cx = &mut Context::from_waker(&self.waker);
        let reset = match &mut self.body {
            Some(body) => body.poll_reset(cx),
            None => self.respond.poll_reset(cx),
        };
        matches!(reset, Poll::Ready(Ok(_)))
    }

    fn receive(&mut self, id: u32, mux: &mut Mux) {
        if let Some(inflow) = &mut self.inflow
            && let Poll::Ready(Ok(())) = inflow.poll(id, mux, &mut Context::from_waker(&self.waker))
        {
            inflow.check_end(id, mux);
            // `h2` would keep this part of the connection's window until the call has ended.
            inflow.open_window();
            // The check has failed any stream for which this would be an error.
            let _ = mux.end(id, End::default());
            self.inflow = None;
        }
    }

    /// Sends the headers, unless they have gone.
    fn begin(&mut self, compress: bool) -> Option<&mut SendStream<Payload>> {
        if self.body.is_none() {
            let mut response = response(self.caller);
            if compress && self.caller.reads_gzip {
                response.headers_mut().insert(ENCODING, GZIP);
            }
            let pairs = self.metadata.extract_if(.., |pair| !pair.trailer);
            headers::write(pairs, response.headers_mut());
            self.body = self.respond.send_response(response, false).ok();
        }
        self.body.as_mut()
    }

    fn end(&mut self, end: End, compress: bool) {
        // A failure has no headers of its own: clients retry only a call that had none.
        if end.code == 0 && self.metadata.iter().any(|pair| !pair.trailer) {
            self.begin(compress);
        }
        let (kin, pairs) = (self.caller.kin, std::mem::take(&mut self.metadata));
        let write = |trailers: &mut HeaderMap| {
            status::write(end, kin, trailers);
            headers::write(pairs, trailers);
        };
        if let Some(body) = &mut self.body {
            let mut trailers = HeaderMap::with_capacity(1);
            write(&mut trailers);
            let _ = body.send_trailers(trailers);
        } else {
            let mut response = response(self.caller);
            write(response.headers_mut());
            let _ = self.respond.send_response(response, true);
        }
    }
}

fn response(caller: Caller) -> Response<()> {
    let mut headers = HeaderMap::with_capacity(1);
    headers.insert(CONTENT_TYPE, GRPC);
    if caller.sends_gzip {
        headers.insert(ACCEPT_ENCODING, GZIP);
    }
    let mut response = Response::new(());
    *response.headers_mut() = headers;
    response
}

/// The answer to a request that is no sound gRPC.
fn refusal(http: StatusCode, status: &Status) -> Response<()> {
    let mut response = response(Caller { sends_gzip: true, ..Caller::default() });
    *response.status_mut() = http;
    if http == StatusCode::METHOD_NOT_ALLOWED {
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
    }
    status::write(End::of(status), false, response.headers_mut());
    response
}
