//! The layer for the requests that a process serves.

use std::fmt;
use std::sync::Arc;
use std::task::{self, Poll};

use axum::extract::MatchedPath;
use http::{Request, Response, Uri};
use http_body::Body;
use spanwire_trace::{Context, w3c};
use tower_layer::Layer;
use tower_service::Service;

use super::exchange::{Asked, Exchange};
use super::route::{Route, Router};
use super::status::Failure;
use super::{ResponseBody, ResponseFuture};
use crate::conn::Side;

/// Gives each request to an axum or hyper server a span, named by its method and route.
///
/// Give it to axum's `Router::layer`, where it sees which route matched.
#[derive(Clone)]
pub struct ServerLayer {
    base: Context,
    trusts_callers: bool,
    record_paths: bool,
    router: Option<Router>,
}

impl ServerLayer {
    /// A layer that is safe at a public edge. Each request starts a trace of its own, which links
    /// to the caller's. Its `traceparent`, `tracestate` and `baggage` headers have no other effect,
    /// and are removed, so that a handler that forwards headers cannot pass them on.
    pub fn new() -> Self {
        crate::metrics::serve_from_env();
        let base = Context::none();
        ServerLayer { base, trusts_callers: false, record_paths: false, router: None }
    }

    /// Continues callers' traces, with their decision to sample, their weight and their baggage.
    /// Use it only where every caller is your own.
    #[must_use]
    pub fn trust_callers(mut self) -> Self {
        self.trusts_callers = true;
        self
    }

    /// Finds the route, such as `/orders/{id}`, of a request that axum has not matched.
    #[must_use]
    pub fn routes(
        mut self,
        route: impl Fn(&Uri) -> Option<&'static str> + Send + Sync + 'static,
    ) -> Self {
        self.router = Some(Arc::new(route));
        self
    }

    /// Records each request's path as `url.path`. Use it only if no path holds a secret.
    #[must_use]
    pub fn record_paths(mut self) -> Self {
        self.record_paths = true;
        self
    }

    fn start<B: Body>(&self, request: &mut Request<B>) -> Box<Exchange> {
        let matched = request.extensions().get::<MatchedPath>().map(MatchedPath::as_str);
        let template = matched.or_else(|| self.router.as_ref()?(request.uri()));
        let route = Route::of(Side::Server, request.method(), template);
        let mut incoming = w3c::Incoming::default();
        for name in w3c::HEADERS {
            for value in request.headers().get_all(name) {
                incoming.read(name, value.as_bytes());
            }
            if !self.trusts_callers {
                request.headers_mut().remove(name);
            }
        }
        let (parent, caller) = match self.trusts_callers {
            true => (&incoming.context(&self.base, route.method.name), None),
            false => (&self.base, incoming.header()),
        };
        let asked = Asked {
            method: request.method().clone(),
            uri: request.uri().clone(),
            size: request.body().size_hint().exact(),
            record_path: self.record_paths,
            caller,
        };
        let mut exchange = Exchange::start(parent, route, asked);
        exchange.version = Some(request.version());
        exchange
    }
}

impl Default for ServerLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ServerLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerLayer")
            .field("trusts_callers", &self.trusts_callers)
            .field("record_paths", &self.record_paths)
            .finish_non_exhaustive()
    }
}

impl<S> Layer<S> for ServerLayer {
    type Service = ServerService<S>;

    fn layer(&self, inner: S) -> ServerService<S> {
        ServerService { inner, layer: self.clone() }
    }
}

/// A service inside a [`ServerLayer`].
#[derive(Debug, Clone)]
pub struct ServerService<S> {
    inner: S,
    layer: ServerLayer,
}

impl<S, In, Out> Service<Request<In>> for ServerService<S>
where
    S: Service<Request<In>, Response = Response<Out>>,
    In: Body,
    Out: Body,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, S::Error>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let exchange = self.layer.start(&mut request);
        let explain = |_: &_| Failure::of_type::<S::Error>("the service gave no response");
        ResponseFuture::new(exchange, || self.inner.call(request), explain)
    }
}
