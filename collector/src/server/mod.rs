//! The collector's server: ingest, the web UI, spanwire's API and Jaeger's, on one port.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use spanwire_collector::server::Server;
//! use spanwire_collector::{SqliteStore, StoreOptions};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let store = SqliteStore::open("traces".as_ref(), StoreOptions::default())?;
//! let server = Server::new(Arc::new(store)).bind("127.0.0.1:4318").await?;
//! println!("listening on {}", server.url());
//! server.serve_until(std::future::pending()).await;
//! # Ok(())
//! # }
//! ```

mod access;
mod analysis;
mod body;
mod failure;
mod grpc;
mod ingest;
mod jaeger;
mod listen;
mod metrics;
mod otlp;
mod params;
mod ports;
mod query;
mod sampling;
mod shards;
mod state;
mod ui;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};
use spanwire::Status;
use spanwire::tls::ServerTls;

pub use self::access::{Token, TokenError, is_loopback};
use self::failure::Failure;
pub use self::listen::Listening;
pub use self::ports::{ListenError, Ports};
use self::state::Collector;
use crate::{Repository, agent};

const HEALTH: &str = "/health";

/// A collector that is yet to listen.
pub struct Server {
    repository: Arc<dyn Repository>,
    token: Option<Token>,
    tls: Option<ServerTls>,
    patience: Duration,
    agent: Option<agent::Counters>,
    assigner: Option<shards::Assigner>,
}

impl Server {
    /// Serves this repository to loopback clients.
    pub fn new(repository: Arc<dyn Repository>) -> Self {
        let patience = Duration::from_secs(30);
        Server { repository, token: None, tls: None, patience, agent: None, assigner: None }
    }

    /// Asks every client for this bearer token. With one, it can listen on any address.
    pub fn token(self, token: Token) -> Self {
        Server { token: Some(token), ..self }
    }

    /// Speaks HTTPS, and nothing else.
    pub fn tls(self, tls: ServerTls) -> Self {
        Server { tls: Some(tls), ..self }
    }

    /// How long a client has for each of: its TLS handshake, its next request's head, that
    /// request's body, and taking some of a reply. The default is 30 s.
    pub fn patience(self, patience: Duration) -> Self {
        Server { patience, ..self }
    }

    /// Shows an agent's totals in `/metrics`.
    pub fn agent_counters(self, counters: agent::Counters) -> Self {
        Server { agent: Some(counters), ..self }
    }

    /// Fills the UI's page of shards. `report` is given a target's name, or none for all targets,
    /// and gets the assigner's report as JSON.
    pub fn assigner<F>(self, report: impl Fn(Option<String>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<serde_json::Value, Status>> + Send + 'static,
    {
        Server { assigner: Some(Arc::new(move |target| Box::pin(report(target)))), ..self }
    }

    /// Every HTTP route, behind its access checks, for a program with an HTTP server of its own. Without
    /// a token, that server must listen on loopback only.
    pub fn router(&self) -> Router {
        self.routes(Collector::new(self))
    }

    fn routes(&self, collector: Arc<Collector>) -> Router {
        Router::new()
            .route("/v1/traces", post(otlp::traces))
            .route("/v1/blocks", post(ingest::blocks))
            .route("/v1/sampling", post(sampling::consult))
            .route("/api/v1/sampling", get(sampling::status).put(sampling::change))
            .nest("/api/v1", query::routes().merge(analysis::routes()))
            .route("/api/v1/shards", get(shards::report))
            .nest("/api", jaeger::routes())
            .route("/metrics", get(metrics::page))
            .route(HEALTH, get(metrics::health))
            .fallback(not_found)
            .method_not_allowed_fallback(wrong_method)
            .layer(from_fn_with_state(self.token.clone(), access::check))
            .merge(ui::routes().method_not_allowed_fallback(not_found))
            .layer(from_fn_with_state(collector.clone(), failure::explain))
            .with_state(collector)
    }
}

async fn not_found(uri: Uri) -> Failure {
    let message = format!(
        "there is nothing at {}; OTLP traces go to /v1/traces, and searches to /api/v1/search",
        uri.path()
    );
    Failure::new(StatusCode::NOT_FOUND, message)
}

async fn wrong_method(method: Method, uri: Uri) -> Failure {
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} takes no {method}", uri.path()))
}
