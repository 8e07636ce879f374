//! The span of one request, on either side, until its response's body ends.

use http::header::CONTENT_LENGTH;
use http::uri::PathAndQuery;
use http::{HeaderMap, Method, StatusCode, Uri, Version};
use spanwire_trace::transport::{Header, Ticks};
use spanwire_trace::{ActiveSpan, Context, SpanKind, keys};

use super::route::Route;
use super::status::{self, Failure};
use crate::Code;
use crate::conn::Side;
use crate::metrics::Timing;

/// What a span may say of its request.
pub(super) struct Asked {
    pub(super) method: Method,
    pub(super) uri: Uri,
    pub(super) size: Option<u64>,
    pub(super) record_path: bool,
    /// Where an untrusted caller says that it is.
    pub(super) caller: Option<Header>,
}

/// Dropping it ends the span.
pub(super) struct Exchange {
    span: ActiveSpan,
    route: &'static Route,
    /// Ends with the response's head: a body lasts as long as its reader likes.
    timing: Timing,
    /// Until it has been written to the span, which for an unsampled one may be never.
    asked: Option<Asked>,
    pub(super) version: Option<Version>,
    status: Option<StatusCode>,
    failure: Option<Failure>,
    slow: bool,
    /// Whether the response can have no body, whatever its head says.
    is_head: bool,
    /// The body's length, if the head gave one.
    length: Option<u64>,
    bytes: u64,
    /// When a client was last given a part of the response. It may hold on to it for long after.
    last_read: Option<Ticks>,
    complete: bool,
    /// Stays set if the wrapped code panics.
    inside: bool,
}

impl Exchange {
    pub(super) fn start(parent: &Context, route: &'static Route, asked: Asked) -> Box<Exchange> {
        let kind = if route.side == Side::Server { SpanKind::Server } else { SpanKind::Client };
        let start = Ticks::now();
        let mut exchange = Box::new(Exchange {
            span: ActiveSpan::call(parent, kind, route.method.name, start),
            route,
            timing: Timing::new(&route.method, route.side, start),
            is_head: asked.method == Method::HEAD,
            asked: Some(asked),
            version: None,
            status: None,
            failure: None,
            slow: false,
            length: None,
            bytes: 0,
            last_read: None,
            complete: false,
            inside: false,
        });
        exchange.describe_request();
        exchange
    }

    pub(super) fn context(&self) -> &Context {
        self.span.context_ref()
    }

    /// Runs the wrapped service's code, with this as the current span.
    pub(super) fn enter<R>(&mut self, work: impl FnOnce() -> R) -> R {
        self.inside = true;
        let output = self.span.enter(work);
        self.inside = false;
        output
    }

    /// Drops a part of the wrapped service, whose destructors are part of the request's work.
    pub(super) fn clean_up(&mut self, work: impl FnOnce()) {
        self.span.enter(work);
    }

    /// Takes note of the response's head. Returns whether a body is to come.
    pub(super) fn answer(
        &mut self,
        status: StatusCode,
        version: Version,
        headers: &HeaderMap,
        is_empty: bool,
    ) -> bool {
        let now = Ticks::now();
        self.slow = self.timing.end(status::code(status), now, self.span.context_ref());
        self.status = Some(status);
        self.version.get_or_insert(version);
        self.failure = Failure::of_status(status, self.route.side);
        self.last_read = (self.route.side == Side::Client).then_some(now);
        self.length = headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
        self.complete = is_empty
            || self.is_head
            || self.length == Some(0)
            || matches!(status.as_u16(), ..200 | 204 | 304);
        !self.complete
    }

    /// Counts a part of the body. Returns whether that makes up its stated length, after which
    /// hyper asks for no more.
    pub(super) fn count(&mut self, bytes: usize) -> bool {
        self.bytes += bytes as u64;
        self.length.is_some_and(|length| self.bytes >= length)
    }

    pub(super) fn note_read(&mut self) {
        if let Some(last_read) = &mut self.last_read {
            *last_read = Ticks::now();
        }
    }

    pub(super) fn complete(mut self: Box<Self>) {
        self.complete = true;
    }

    pub(super) fn fail(mut self: Box<Self>, failure: Failure) {
        self.failure = Some(failure);
    }

    fn describe_request(&mut self) {
        let span = &mut self.span;
        let Some(asked) = self.asked.take_if(|_| span.is_recording()) else { return };
        let Asked { method, uri, size, record_path, caller } = asked;
        if !self.route.has_known_method {
            span.set("http.request.method_original", method.as_str());
        }
        if let Some(size) = size.filter(|&size| size > 0) {
            span.set("http.request.body.size", size);
        }
        if let Some(caller) = caller {
            span.link(&span.context().remote(Some(caller), self.route.method.name));
        }
        let path = record_path.then(|| uri.path_and_query().map_or("/", PathAndQuery::path));
        match (self.route.side, path) {
            (Side::Client, _) => describe_target(span, &uri, path),
            (Side::Server, Some(path)) => span.set("url.path", path),
            (Side::Server, None) => {}
        }
    }
}

/// Builds on the URI's host and port, never on its authority, which may hold a password.
fn describe_target(span: &mut ActiveSpan, uri: &Uri, path: Option<&str>) {
    let (Some(scheme), Some(host)) = (uri.scheme_str(), uri.host()) else { return };
    span.set("url.scheme", scheme);
    span.set(keys::SERVER_ADDRESS, host.trim_matches(['[', ']']));
    span.set("server.port", uri.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 }));
    if let Some(path) = path {
        let port = uri.port_u16().map_or_default(|port| format!(":{port}"));
        span.set("url.full", format!("{scheme}://{host}{port}{path}"));
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let now = Ticks::now();
        let failure = if self.inside { Some(Failure::PANIC) } else { self.failure.take() };
        let unanswered = match &failure {
            None => Code::Cancelled,
            Some(_) if self.route.side == Side::Client => Code::Unavailable,
            Some(_) => Code::Internal,
        };
        let slow = self.slow || self.timing.end(unanswered, now, self.span.context_ref());
        if slow || failure.is_some() {
            self.span.keep(now);
        }
        if !self.span.is_recording() {
            return self.span.end_at(now, &Default::default());
        }
        self.describe_request();
        if self.complete && self.bytes > 0 {
            self.span.set("http.response.body.size", self.bytes);
        }
        if let Some(Failure { kind, message }) = &failure {
            self.span.set("error.type", kind);
            // The handler's own account says more than a status does.
            if !self.span.has_failed() {
                self.span.fail(message);
            }
        }
        // A client that has its answer is free to leave the body unread.
        if !self.complete && failure.is_none() && self.last_read.is_none() {
            self.span.annotate("cancelled");
        }
        let attributes = self.route.attributes(self.status, self.version);
        self.span.end_at(self.last_read.unwrap_or(now), &attributes);
    }
}
