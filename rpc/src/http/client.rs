//! The layer for the requests that a process sends.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::task::{self, Poll};

use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri};
use http_body::Body;
use spanwire_trace::{Context, w3c};
use tower_layer::Layer;
use tower_service::Service;

use super::exchange::{Asked, Exchange};
use super::route::{Route, Router};
use super::status::Failure;
use super::{ResponseBody, ResponseFuture};
use crate::conn::Side;

type HostTest = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Gives each outgoing request a span, and passes the trace on in its headers.
///
/// It wraps hyper-util's client, or any tower service like it. With feature `reqwest`, give it to
/// a `TracedClient`.
#[derive(Clone, Default)]
pub struct ClientLayer {
    gets_baggage: Option<HostTest>,
    record_paths: bool,
    router: Option<Router>,
}

impl ClientLayer {
    /// A layer that is safe with third parties: it sends `traceparent` and `tracestate`, and no
    /// baggage.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sends the baggage to the hosts that pass this test. It is given a URL's host, in lower case
    /// and without the port.
    #[must_use]
    pub fn send_baggage_to(mut self, host: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.gets_baggage = Some(Arc::new(host));
        self
    }

    /// Finds a request's route, such as `/rates/{currency}`, to name its span by.
    #[must_use]
    pub fn routes(
        mut self,
        route: impl Fn(&Uri) -> Option<&'static str> + Send + Sync + 'static,
    ) -> Self {
        self.router = Some(Arc::new(route));
        self
    }

    /// Records each URL as `url.full`, less its query and credentials. Use it only if no path holds
    /// a secret, as a webhook's does.
    #[must_use]
    pub fn record_paths(mut self) -> Self {
        self.record_paths = true;
        self
    }

    /// Starts a request's span, and makes its trace headers those of that span.
    pub(super) fn start(
        &self,
        parent: &Context,
        (method, uri, size): (Method, Uri, Option<u64>),
        headers: &mut HeaderMap,
    ) -> Box<Exchange> {
        crate::metrics::serve_from_env();
        let template = self.router.as_ref().and_then(|route| route(&uri));
        let route = Route::of(Side::Client, &method, template);
        let gets_baggage = (self.gets_baggage.as_ref().zip(uri.host()))
            .is_some_and(|(test, host)| test(&host.to_ascii_lowercase()));
        let asked = Asked { method, uri, size, record_path: self.record_paths, caller: None };
        let exchange = Exchange::start(parent, route, asked);
        for name in w3c::HEADERS {
            headers.remove(name);
        }
        w3c::inject(exchange.context(), |name, value| {
            if (gets_baggage || name != "baggage")
                && let Ok(value) = HeaderValue::from_str(value)
            {
                // A map that is full goes without.
                let _ = headers.try_insert(name, value);
            }
        });
        exchange
    }
}

impl fmt::Debug for ClientLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientLayer")
            .field("sends_baggage", &self.gets_baggage.is_some())
            .field("record_paths", &self.record_paths)
            .finish_non_exhaustive()
    }
}

impl<S> Layer<S> for ClientLayer {
    type Service = ClientService<S>;

    fn layer(&self, inner: S) -> ClientService<S> {
        ClientService { inner, layer: self.clone() }
    }
}

/// A client inside a [`ClientLayer`].
#[derive(Debug, Clone)]
pub struct ClientService<S> {
    inner: S,
    layer: ClientLayer,
}

impl<S, Out, In> Service<Request<Out>> for ClientService<S>
where
    S: Service<Request<Out>, Response = Response<In>, Error: Error + 'static>,
    Out: Body,
    In: Body,
{
    type Response = Response<ResponseBody<In>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, S::Error>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<Out>) -> Self::Future {
        let size = request.body().size_hint().exact();
        let target = (request.method().clone(), request.uri().clone(), size);
        let exchange = self.layer.start(&Context::current(), target, request.headers_mut());
        ResponseFuture::new(exchange, || self.inner.call(request), Failure::of_error)
    }
}
