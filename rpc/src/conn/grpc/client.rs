//! The client's end of the bridge: calls become HTTP/2 streams, as many at once as the server allows.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use foldhash::HashMap;
use h2::Reason;
use h2::client::{Builder, Connection, SendRequest};
use http::{HeaderMap, Method, Request, Uri};
use tokio::time::Instant;

use super::headers::{ENCODING, GZIP, TIMEOUT};
use super::news::News;
use super::orders::{Order, Payload};
use super::pipe::Pipe;
use super::reply::{Call, cut_off};
use super::request::{origin, write_timeout};
use super::{MAX_FRAME, MIN_WINDOW, SMALL_FRAME_BUDGET, ended};
use crate::conn::{Failure, Fate, Mux, Peer, Settings, Side};
use crate::wire::preface;
use crate::{ConnectionError, Status};

/// Room for a status with its message and details, and metadata, each at its limit.
const MAX_HEADERS: u32 = 128 * 1024;
/// gRPC servers close a connection that pings more often than this while they send nothing.
const QUIET_PING_PERIOD: Duration = Duration::from_secs(300);

pub(super) struct Calling {
    pub(super) h2: Connection<Pipe, Payload>,
    /// `None` once the connection is closing.
    sender: Option<SendRequest<Payload>>,
    /// The scheme and the authority, and with them the URI of each method so far.
    origin: String,
    uris: HashMap<&'static str, Uri>,
    compress: bool,
    calls: HashMap<u32, Call>,
    /// What calls have sent that have no stream yet, and whether that was all.
    held: HashMap<u32, (Vec<Payload>, bool)>,
    /// Calls that have their turn, and those of them that HTTP/2 did not take.
    opening: Vec<(u32, &'static str, Option<Instant>, HeaderMap)>,
    unopened: Vec<(u32, Status)>,
    /// How many streams the server allows, and whether calls wait for one.
    limit: usize,
    crowded: bool,
    /// When it last pinged, if the server has sent nothing to any call since.
    pinged: Option<Instant>,
}

impl Calling {
    /// Waits for the server's settings, which show that it speaks HTTP/2.
    pub(super) async fn handshake(
        pipe: &Pipe,
        peer: &Peer,
        host: &str,
        settings: &Settings,
    ) -> Result<Self, ConnectionError> {
        let ours = settings.hello(Side::Client);
        let mut builder = Builder::new();
        builder
            .initial_window_size(ours.stream_window.max(MIN_WINDOW))
            .initial_connection_window_size(ours.connection_window.max(MIN_WINDOW))
            .max_frame_size(MAX_FRAME)
            .data_frame_budget(SMALL_FRAME_BUDGET)
            .max_header_list_size(MAX_HEADERS)
            .enable_push(false)
            .initial_max_send_streams(0)
            // Replies that cross a cancellation are no fault, however many there are.
            .max_concurrent_reset_streams(settings.max_calls)
            .max_local_error_reset_streams(None);
        let mut handshake = std::pin::pin!(builder.handshake(pipe.clone()));
        let greeted = pipe.during(|cx| handshake.as_mut().poll(cx)).await?;
        let (sender, mut h2) = greeted.map_err(|error| ended(Err(error)))?;
        let settled = pipe.during(|cx| match Pin::new(&mut h2).poll(cx) {
            Poll::Ready(end) => Poll::Ready(Err(ended(end))),
            Poll::Pending if h2.max_concurrent_send_streams() > 0 => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        });
        if let Err(error) = settled.await.map_err(Into::into).flatten() {
            return Err(preface::instead_of_http2(&pipe.first_bytes()).unwrap_or(error));
        }
        Ok(Calling {
            limit: h2.max_concurrent_send_streams(),
            h2,
            sender: Some(sender),
            origin: origin(peer, host),
            uris: HashMap::default(),
            compress: settings.compress,
            calls: HashMap::default(),
            held: HashMap::default(),
            opening: Vec::new(),
            unopened: Vec::new(),
            crowded: false,
            pinged: None,
        })
    }

    pub(super) fn drive(&mut self, cx: &mut Context<'_>) -> Result<(), ConnectionError> {
        match Pin::new(&mut self.h2).poll(cx) {
            Poll::Ready(end) => Err(ended(end)),
            Poll::Pending => Ok(()),
        }
    }

    /// After a read, learns whether the server has said `GOAWAY`, or changed its limit.
    pub(super) fn notice_departure(&mut self, mux: &mut Mux) {
        let cx = &mut Context::from_waker(Waker::noop());
        let Some(Poll::Ready(Err(error))) =
            self.sender.as_mut().map(|sender| sender.poll_ready(cx))
        else {
            self.limit = self.h2.max_concurrent_send_streams();
            return;
        };
        mux.draining = true;
        // Any that still wait get their turn, and with it the news that they were never sent.
        self.limit = usize::MAX;
        if error.is_go_away()
            && let Some(failure) = cut_off(&error, &self.origin)
        {
            while let Some((id, _)) = mux.requests.pop_front() {
                self.held.remove(&id);
                mux.fail(id, failure.clone());
            }
        }
    }

    /// Gives their turn to as many of the calls that wait as the server has room for.
    pub(super) fn load(&mut self, mux: &mut Mux) {
        for (id, status) in self.unopened.drain(..) {
            self.held.remove(&id);
            mux.draining = true;
            mux.fail(id, Failure { status, fate: Fate::Unsent });
        }
        let live = |id: &u32| mux.streams.get(id).filter(|stream| !stream.is_over(Side::Client));
        while self.calls.len() + self.opening.len() < self.limit
            && let Some((id, headers)) = mux.requests.pop_front()
        {
            if let Some(stream) = live(&id) {
                self.opening.push((id, stream.label.method.name, stream.deadline, headers));
                mux.last_written = id;
            }
        }
        if mux.requests.len() > 2 * mux.streams.len() + 64 {
            mux.requests.retain(|(id, _)| live(id).is_some());
        }
        self.crowded = !mux.requests.is_empty();
    }

    pub(super) fn has_room_for_more(&self) -> bool {
        (self.crowded && self.calls.len() < self.limit) || !self.unopened.is_empty()
    }

    /// Starts the streams of the calls that have their turn.
    pub(super) fn open(&mut self, news: &News) {
        let (mut opening, mut now) = (std::mem::take(&mut self.opening), None);
        for (id, method, deadline, mut headers) in opening.drain(..) {
            if let Some(deadline) = deadline {
                let left = deadline - *now.get_or_insert_with(Instant::now);
                headers.insert(TIMEOUT, write_timeout(left));
            }
            if let Err(status) = self.start(id, method, headers, news) {
                self.unopened.push((id, status));
            }
        }
        self.opening = opening;
    }

    fn start(
        &mut self,
        id: u32,
        method: &'static str,
        mut headers: HeaderMap,
        news: &News,
    ) -> Result<(), Status> {
        let unsent = |cause: &dyn std::fmt::Display| {
            Status::unavailable(format!("cannot call {method} at {}: {cause}", self.origin))
        };
        if self.compress {
            headers.insert(ENCODING, GZIP);
        }
        let mut request = Request::new(());
        (*request.method_mut(), *request.headers_mut()) = (Method::POST, headers);
        *request.uri_mut() = match self.uris.get(method) {
            Some(uri) => uri.clone(),
            None => {
                let uri = Uri::try_from(format!("{}/{method}", self.origin));
                self.uris.entry(method).or_insert(uri.map_err(|error| unsent(&error))?).clone()
            }
        };
        // A sender remembers its last stream, and takes no other until that has been written.
        let mut sender = self.sender.clone().ok_or_else(|| unsent(&"the connection is closing"))?;
        let (reply, mut body) =
            sender.send_request(request, false).map_err(|error| unsent(&error))?;
        if let Some((payloads, ended)) = self.held.remove(&id) {
            payloads.into_iter().for_each(|payload| _ = body.send_data(payload, false));
            if ended {
                let _ = body.send_data(Payload::empty(), true);
            }
        }
        self.calls.insert(id, Call::new(news.stream_waker(id), body, reply));
        Ok(())
    }

    /// Errors in sending are those of a stream that has ended, which `visit` learns of.
    pub(super) fn obey(&mut self, id: u32, order: Order) {
        let call = self.calls.get_mut(&id);
        let (payload, last) = match order {
            Order::Send { payload, last } => (payload, last),
            Order::End(_) => (Payload::empty(), true),
            Order::Open if call.is_none() => return drop(self.held.insert(id, Default::default())),
            Order::Cancel => {
                call.into_iter().for_each(|call| call.body.send_reset(Reason::CANCEL));
                self.calls.remove(&id);
                return drop(self.held.remove(&id));
            }
            Order::Taken => return call.into_iter().for_each(Call::open_window),
            Order::Open | Order::Metadata { .. } | Order::Drain => return,
        };
        if let Some(call) = call {
            let _ = call.body.send_data(payload, last);
        } else if let Some((payloads, ended)) = self.held.get_mut(&id) {
            payloads.push(payload);
            *ended = last;
        }
    }

    /// Looks at a stream that has changed.
    pub(super) fn visit(&mut self, id: u32, mux: &mut Mux) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        if call.visit(id, mux, &mut self.pinged, &self.origin).is_ready() {
            self.calls.remove(&id);
        }
    }

    pub(super) fn may_ping(&mut self, mux: &Mux) -> bool {
        let now = Instant::now();
        let allowed = mux.calls() > 0 && self.pinged.is_none_or(|at| now - at > QUIET_PING_PERIOD);
        if allowed {
            self.pinged = Some(now);
        }
        allowed
    }

    /// `h2` says goodbye once nothing refers to its connection.
    pub(super) fn close(&mut self) {
        self.calls.clear();
        self.sender = None;
    }

    pub(super) fn shrink(&mut self) {
        self.calls.shrink_to(self.calls.len() * 2);
        self.held.shrink_to_fit();
        self.opening.shrink_to_fit();
    }
}
