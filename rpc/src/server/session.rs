//! A server's side of one connection: which calls it admits, and where they queue.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use spanwire_trace::transport::{CallEnd, Ticks};
use spanwire_trace::{ActiveSpan, Context, SpanKind};
use tokio::sync::watch;
use tokio::time::Instant;

use super::ServerCall;
use super::lane::Lane;
use super::load::Backlog;
use super::routes::Route;
use super::serve::Shared;
use crate::conn::{Conn, Label, Mux, Opening, Role, SLICE_NANOS, Settings, Side};
use crate::method::{Kind, Method};
use crate::metrics::Timing;
use crate::wire::End;
use crate::{ConnectionError, Status};

/// Stands for every method that the server does not have, by OpenTelemetry's name for that.
static UNKNOWN: Method = Method::new("_OTHER", Kind::Unary, false);

/// What a connection's calls share.
pub(super) struct Session {
    pub(super) shared: Arc<Shared>,
    pub(super) conn: Arc<Conn>,
    lane: Arc<Lane>,
    /// Shutdown waits for this to drop.
    _draining: watch::Receiver<bool>,
}

impl Session {
    pub(super) fn new(
        shared: Arc<Shared>,
        conn: Arc<Conn>,
        draining: watch::Receiver<bool>,
    ) -> Arc<Self> {
        Arc::new(Session {
            lane: Lane::for_quick_calls(conn.clone()),
            shared,
            conn,
            _draining: draining,
        })
    }

    /// Starts a call's span. Without a route, the method is unknown.
    #[inline]
    pub(super) fn span(
        &self,
        route: Option<&Route>,
        context: &Context,
        start: Ticks,
    ) -> ActiveSpan {
        if self.shared.server.settings.traced && route.is_none_or(|route| route.traced) {
            let method = route.map_or(&UNKNOWN, |route| route.method);
            ActiveSpan::call(context, SpanKind::Server, method.name, start)
        } else {
            ActiveSpan::untraced(context)
        }
    }
}

/// An admitted call that has not started.
pub(super) struct Job {
    pub(super) session: Arc<Session>,
    pub(super) id: u32,
    pub(super) route: usize,
    pub(super) call: ServerCall,
    pub(super) context: Context,
    pub(super) arrived: Ticks,
    pub(super) timeout: Option<Duration>,
    /// How long its handler is expected to hold a thread, in nanoseconds.
    pub(super) cost: u64,
}

impl Job {
    #[inline]
    pub(super) fn route(&self) -> &Route {
        &self.session.shared.server.router.routes[self.route]
    }
}

/// The part of a session that the connection's driver owns.
pub(super) struct Admission {
    session: Arc<Session>,
    /// When the current batch of frames arrived, on both clocks.
    now: Instant,
    arrived: Ticks,
    /// Admitted since the last inspection.
    fresh: Vec<Job>,
    /// Admitted, with a request that has not fully arrived.
    waiting: HashMap<u32, Job>,
    /// Ready to start, by what their handlers usually do: finish, compute for long, or wait.
    quick: Vec<Job>,
    slow: Vec<Job>,
    alone: VecDeque<Job>,
    /// This connection's shares of the server's load, and what the others leave it of `max_calls`.
    calls: usize,
    bytes: usize,
    max_calls: usize,
    /// Whether too many replies were waiting at the last review.
    hoarding: bool,
}

impl Admission {
    pub(super) fn new(session: Arc<Session>) -> Self {
        Admission {
            session,
            now: Instant::now(),
            arrived: Ticks::now(),
            fresh: Vec::new(),
            waiting: HashMap::default(),
            quick: Vec::new(),
            slow: Vec::new(),
            alone: VecDeque::new(),
            calls: 0,
            bytes: 0,
            max_calls: 0,
            hoarding: false,
        }
    }

    /// Learns how much of the server's limits the other connections leave to this one.
    #[inline]
    fn limit(&mut self, mux: &mut Mux) {
        let Shared { load, server, .. } = &*self.session.shared;
        self.max_calls = load.calls.left_of(server.settings.max_calls, self.calls);
        let Settings { max_buffered, max_message, .. } = server.settings;
        // However many clients do not read their replies, each leaves room for the others.
        let left = load.bytes.left_of(max_buffered, self.bytes);
        mux.budget = left.min((left / 2).max(max_message.saturating_mul(2)));
    }

    /// Why the server has no room for this call, if it has none.
    #[inline]
    fn overload(&self, mux: &Mux, cost: u64, timeout: Option<Duration>) -> Option<Status> {
        let shared = &*self.session.shared;
        let max_calls = shared.server.settings.max_calls;
        let backlog = match cost >= SLICE_NANOS {
            true => shared.slow_lane.backlog(self.arrived),
            false => Backlog::default(),
        };
        if mux.retired {
            Some(Status::unavailable("the connection is past its age limit; make a new one"))
        } else if mux.calls() >= self.max_calls || backlog.calls >= max_calls {
            Some(Status::resource_exhausted(format!(
                "the server is at its limit of {max_calls} calls; raise it with `max_calls`"
            )))
        } else if mux.buffered() > mux.budget {
            Some(Mux::out_of_memory())
        } else if backlog.is_too_long_for(timeout) {
            Some(Status::resource_exhausted(format!(
                "the server is overloaded: the call would wait {} ms, over half of its time",
                backlog.wait.as_millis()
            )))
        } else {
            None
        }
    }

    /// Answers a call without running it, and records that.
    #[cold]
    fn refuse(&self, mux: &mut Mux, id: u32, route: Option<&Route>, context: &Context, end: End) {
        mux.refuse(id, &end);
        let (status, at) = (end.into_status(), Ticks::now());
        let mut span = self.session.span(route, context, self.arrived);
        let method = route.map_or(&UNKNOWN, |route| route.method);
        Timing::new(method, Side::Server, self.arrived).refuse(status.code());
        span.end_call(CallEnd {
            at,
            code: status.code() as u8,
            error: status.span_error(),
            request_bytes: 0,
            response_bytes: 0,
            wait_ns: 0,
            slow: false,
            peer: self.session.conn.peer.attributes(),
        });
    }

    fn queue(&mut self, job: Job) {
        match job.cost {
            SLICE_NANOS.. => self.slow.push(job),
            _ if job.route().cost.waits() => self.alone.push_back(job),
            _ => self.quick.push(job),
        }
    }
}

impl Role for Admission {
    #[inline]
    fn begin_read(&mut self, mux: &mut Mux) {
        (self.now, self.arrived) = (Instant::now(), Ticks::now());
        self.limit(mux);
    }

    #[inline]
    fn open(&mut self, mux: &mut Mux, id: u32, open: impl Opening) -> Result<(), ConnectionError> {
        let server = &*self.session.shared.server;
        let index = server.router.find(open.method());
        let route = index.map(|index| &server.router.routes[index]);
        let method = route.map_or(&UNKNOWN, |route| route.method);
        let unknown = route.is_none().then(|| server.router.unknown(open.method()));
        let (timeout, size) = (open.timeout(), open.size());
        let (mut context, metadata, key) = open.unpack(&server.context, method.name)?;
        let (Some(index), Some(route)) = (index, route) else {
            unknown.inspect(|status| self.refuse(mux, id, None, &context, End::of(status)));
            return Ok(());
        };
        let cost = route.cost.nanos();
        let refusal = match metadata.check() {
            Ok(()) => self
                .overload(mux, cost, timeout)
                .map(|status| End { not_run: true, ..End::of(&status) }),
            Err(status) => Some(End::of(&status)),
        };
        if let Some(end) = refusal {
            self.refuse(mux, id, Some(route), &context, end);
            return Ok(());
        }
        let deadline = timeout.and_then(|timeout| self.now.checked_add(timeout));
        if let Some(deadline) = deadline {
            context = context.with_deadline(deadline.into_std());
        }
        if server.settings.traced && route.traced {
            context = context.or_new_trace(method.name);
        }
        let label = Label { method, trace_id: context.trace_id(), start: self.arrived };
        mux.insert(id, label, deadline, size);
        let peer = Some(self.session.conn.peer.clone());
        self.fresh.push(Job {
            session: self.session.clone(),
            id,
            route: index,
            call: ServerCall::new(method.name, peer, metadata, context.deadline(), key),
            context,
            arrived: self.arrived,
            timeout,
            cost,
        });
        Ok(())
    }

    #[inline]
    fn inspect(&mut self, mux: &mut Mux) {
        let mut fresh = std::mem::take(&mut self.fresh);
        for job in fresh.drain(..) {
            if job.route().method.kind.streams_requests() || mux.can_start(job.id) {
                self.queue(job);
            } else {
                self.waiting.insert(job.id, job);
            }
        }
        self.fresh = fresh;
        for id in mux.startable.drain(..) {
            if let Some(job) = self.waiting.remove(&id) {
                self.queue(job);
            }
        }
        let load = &self.session.shared.load;
        load.calls.report(&mut self.calls, mux.calls());
        load.bytes.report(&mut self.bytes, mux.buffered());
        self.limit(mux);
    }

    #[inline]
    fn act(&mut self) {
        self.session.lane.spawn_alone(&mut self.alone);
        self.session.lane.push(&mut self.quick);
        if !self.slow.is_empty() {
            self.session.shared.slow_lane.push(&mut self.slow);
        }
    }

    fn review(&mut self, mux: &mut Mux) -> Result<(), ConnectionError> {
        let Settings { max_buffered, max_message, keepalive, .. } =
            self.session.shared.server.settings;
        let (held, moved) = (mux.unsent(), std::mem::take(&mut mux.unparked));
        let hoarding = held > (max_buffered / 8).max(max_message);
        match std::mem::replace(&mut self.hoarding, hoarding) && hoarding && !moved {
            true => Err(ConnectionError::NotReading { bytes: held, period: keepalive }),
            false => Ok(()),
        }
    }

    fn shrink(&mut self) {
        [&mut self.fresh, &mut self.quick, &mut self.slow].into_iter().for_each(Vec::shrink_to_fit);
        self.alone.shrink_to_fit();
        self.waiting.shrink_to_fit();
        self.session.lane.shrink();
    }

    fn lost(&self, cause: &ConnectionError) -> Status {
        Status::cancelled(format!("lost the connection to the client: {cause}"))
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        let load = &self.session.shared.load;
        load.calls.report(&mut self.calls, 0);
        load.bytes.report(&mut self.bytes, 0);
    }
}
