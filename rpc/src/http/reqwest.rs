//! Sends reqwest's requests through a [`ClientLayer`].

use http_body::Body as _;
use reqwest::{Body, RequestBuilder, Response, ResponseBuilderExt};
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
pub trait SendTraced: Sized {
    /// Sends the request in a child of the span that is current now, with the default settings.
    fn send_traced(self) -> impl Future<Output = reqwest::Result<Response>> + Send + 'static {
        self.send_traced_with(ClientLayer::new())
    }

    /// The same, with the settings of `layer`, which is cheap to clone.
    fn send_traced_with(
        self,
        layer: ClientLayer,
    ) -> impl Future<Output = reqwest::Result<Response>> + Send + 'static;
}

impl SendTraced for RequestBuilder {
    fn send_traced_with(
        self,
        layer: ClientLayer,
    ) -> impl Future<Output = reqwest::Result<Response>> + Send + 'static {
        send(self, layer, Context::current())
    }
}

async fn send(
    builder: RequestBuilder,
    layer: ClientLayer,
    parent: Context,
) -> reqwest::Result<Response> {
    let (client, request) = builder.build_split();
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
    response
        .extensions_mut()
        .extend(holder.extensions_mut().map(std::mem::take).unwrap_or_default());
    response
}
