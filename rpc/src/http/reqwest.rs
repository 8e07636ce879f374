//! Sends reqwest's requests through a [`ClientLayer`].

use std::ops::Deref;

use http_body::Body as _;
use reqwest::redirect::Policy;
use reqwest::{Body, Client, ClientBuilder, Request, RequestBuilder, Response, ResponseBuilderExt};
use spanwire_trace::Context;

use super::status::Failure;
use super::{ClientLayer, ResponseFuture};

/// Stands in for the `send` of reqwest's `RequestBuilder`.
///
/// ```no_run
/// use spanwire::http::SendTraced;
///
/// # async fn run(client: reqwest::Client) -> reqwest::Result<()> {
/// let rates = client.get("http://127.0.0.1:8080/rates").send_traced().await?.text().await?;
/// # Ok(())
/// # }
/// ```
///
/// It never sends baggage, which reqwest would take along wherever a redirect leads. Use a
/// [`TracedClient`] for that.
pub trait SendTraced {
    /// Sends the request in a child of the span that is current now.
    fn send_traced(self) -> impl Future<Output = reqwest::Result<Response>> + Send + 'static;

    /// The same, with the span named by a route such as `/rates/{currency}`.
    fn send_traced_as(
        self,
        route: &'static str,
    ) -> impl Future<Output = reqwest::Result<Response>> + Send + 'static;
}

impl SendTraced for RequestBuilder {
    fn send_traced(self) -> impl Future<Output = reqwest::Result<Response>> + Send + 'static {
        let (client, request) = self.build_split();
        send(client, request, ClientLayer::new(), Context::current())
    }

    fn send_traced_as(
        self,
        route: &'static str,
    ) -> impl Future<Output = reqwest::Result<Response>> + Send + 'static {
        let (client, request) = self.build_split();
        send(client, request, ClientLayer::new().routes(move |_| Some(route)), Context::current())
    }
}

/// A reqwest client that can send baggage. It follows no redirects, so that baggage reaches only
/// the hosts that [`ClientLayer::send_baggage_to`] accepts.
///
/// ```no_run
/// use spanwire::http::{ClientLayer, TracedClient};
///
/// # async fn run() -> reqwest::Result<()> {
/// let layer = ClientLayer::new().send_baggage_to(|host| host.ends_with(".internal"));
/// let http = TracedClient::new(reqwest::Client::builder(), layer)?;
/// let stock = http.send(http.get("http://warehouse.internal/stock")).await?.text().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct TracedClient {
    client: Client,
    layer: ClientLayer,
}

impl TracedClient {
    /// Builds the client, with all of `builder`'s settings but its policy for redirects.
    pub fn new(builder: ClientBuilder, layer: ClientLayer) -> reqwest::Result<Self> {
        Ok(TracedClient { client: builder.redirect(Policy::none()).build()?, layer })
    }

    /// Sends the request with this client, in a child of the span that is current now.
    pub fn send(
        &self,
        request: RequestBuilder,
    ) -> impl Future<Output = reqwest::Result<Response>> + Send + use<> {
        send(self.client.clone(), request.build(), self.layer.clone(), Context::current())
    }
}

/// For `get`, `post` and the other ways to start a request.
impl Deref for TracedClient {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

async fn send(
    client: Client,
    request: reqwest::Result<Request>,
    layer: ClientLayer,
    parent: Context,
) -> reqwest::Result<Response> {
    let mut request = request?;
    let uri = request.url().as_str().parse().unwrap_or_default();
    let size = request.body().and_then(|body| body.size_hint().exact());
    let exchange =
        layer.start(&parent, (request.method().clone(), uri, size), request.headers_mut());
    let call = || async { client.execute(request).await.map(with_url) };
    let response = ResponseFuture::new(exchange, call, Failure::of_error).await?;
    Ok(response.map(Body::wrap).into())
}

/// reqwest's own conversion forgets the URL, unless it is put among the extensions.
fn with_url(response: Response) -> http::Response<Body> {
    let mut holder = http::Response::builder().url(response.url().clone());
    let mut response = http::Response::from(response);
    response.extensions_mut().extend(holder.extensions_mut().map_or_default(std::mem::take));
    response
}
