//! The HTTP layers, around real axum and hyper servers and real clients.

mod client;
mod queue;
mod server;

use axum::Router;
use axum::body::Body;
use axum::http::HeaderMap;
use axum::routing::{any, get};
use spanwire::http::{ClientLayer, SendTraced, ServerLayer, TracedClient};
use spanwire::trace::{Span, SpanStatus, w3c};
use tokio::net::TcpListener;

use crate::support::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const SAMPLED: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
const UNSAMPLED: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-00";

/// Serves `app`, and gives its URL.
async fn host(app: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

fn browser() -> reqwest::Client {
    browser_builder().build().unwrap()
}

fn browser_builder() -> reqwest::ClientBuilder {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}

/// Answers with the names of the trace headers that it was sent, and the current baggage.
async fn tell(headers: HeaderMap) -> String {
    let names: Vec<_> =
        w3c::HEADERS.into_iter().filter(|name| headers.contains_key(*name)).collect();
    format!("{names:?} {:?}", trace::baggage("tier"))
}

/// A body of one chunk that never ends.
fn stalled(dropped: Count) -> Body {
    let guard = dropped.on_drop();
    let chunks = stream::iter(["first"]).chain(stream::pending());
    Body::from_stream(chunks.map(move |chunk| {
        let _held = &guard;
        Ok::<_, Status>(chunk)
    }))
}

/// A body that fails once its first chunk is on its way.
fn broken() -> Body {
    let failure = async {
        tokio::task::yield_now().await;
        Err(Status::internal("secret"))
    };
    Body::from_stream(stream::iter([Ok("first")]).chain(stream::once(failure)))
}

/// All of a span's attributes, sorted, one to a line.
fn attributes(span: &Span) -> String {
    let line = |(key, _): &(std::sync::Arc<str>, _)| format!("{key}={}", attribute(span, key));
    let mut lines: Vec<_> = span.attributes.iter().map(line).collect();
    lines.sort();
    lines.join("\n")
}

fn failure(span: &Span) -> String {
    match &span.status {
        SpanStatus::Error(message) => format!("{}: {message}", attribute(span, "error.type")),
        _ => "-".into(),
    }
}
