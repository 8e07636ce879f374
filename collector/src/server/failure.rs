//! A refused request, and its reply in the form that the client's protocol expects.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde_json::json;

use super::otlp::Encoding;
use super::state::Collector;
use crate::StoreError;
use crate::filter::FilterError;

#[derive(Debug, Clone)]
pub(super) struct Failure {
    pub(super) status: StatusCode,
    pub(super) message: String,
    /// The place of a mistake in a filter.
    at: Option<Range<usize>>,
}

impl Failure {
    pub(super) fn new(status: StatusCode, message: impl Display) -> Self {
        Failure { status, message: message.to_string(), at: None }
    }

    pub(super) fn invalid(message: impl Display) -> Self {
        Failure::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn busy(work: &str) -> Self {
        let message = format!("the collector is busy with other {work}; try again");
        Failure::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub(super) fn internal(message: impl Display) -> Self {
        Failure::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    /// Exporters drop their spans on a 500 or a 408, and keep them on a 503.
    pub(super) fn for_exporter(mut self) -> Self {
        if matches!(self.status.as_u16(), 408 | 500) {
            self.status = StatusCode::SERVICE_UNAVAILABLE;
        }
        self
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Invalid(_) => Failure::invalid(error),
            StoreError::Unavailable(_) => Failure::new(StatusCode::SERVICE_UNAVAILABLE, error),
            StoreError::Unreadable(_) => Failure::internal(error),
        }
    }
}

impl From<FilterError> for Failure {
    fn from(error: FilterError) -> Self {
        Failure { at: Some(error.at), ..Failure::invalid(error.message) }
    }
}

/// [`explain`] writes the body.
impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Extension(self)).into_response()
    }
}

/// Gives every failure its body and headers, and counts it.
pub(super) async fn explain(
    State(collector): State<Arc<Collector>>,
    request: Request,
    next: Next,
) -> Response {
    let (uri, encoding) = (request.uri().clone(), Encoding::of(request.headers()));
    let has_body = !request.body().is_end_stream();
    let mut response = next.run(request).await;
    if let Some(failure) = response.extensions_mut().remove::<Failure>() {
        let allow = response.headers_mut().remove(header::ALLOW);
        response = reply(failure, uri.path(), encoding);
        response.headers_mut().extend(allow.map(|methods| (header::ALLOW, methods)));
        // An unread body ends the connection, and a client that is not told would use it again.
        if has_body {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        collector.counters.refused(response.status());
    }
    let (status, headers) = (response.status(), response.headers_mut());
    let mut set = |name, value| headers.insert(name, HeaderValue::from_static(value));
    // Replies quote what clients sent, so no browser may take one for a page.
    set(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    match status {
        StatusCode::UNAUTHORIZED => set(header::WWW_AUTHENTICATE, "Bearer"),
        StatusCode::SERVICE_UNAVAILABLE => set(header::RETRY_AFTER, "1"),
        _ => None,
    };
    response
}

fn reply(failure: Failure, path: &str, encoding: Option<Encoding>) -> Response {
    let is_ingest = path.starts_with("/v1/");
    let Failure { status, message, at } = if is_ingest { failure.for_exporter() } else { failure };
    let code = status.as_u16();
    let body = if is_ingest {
        return (status, encoding.unwrap_or(Encoding::Json).status(message)).into_response();
    } else if path.starts_with("/api/v3/") {
        json!({"error": {"httpCode": code, "message": message}})
    } else if path.starts_with("/api/") && !path.starts_with("/api/v1/") {
        super::jaeger::refusal(code, &message)
    } else if let Some(at) = at {
        json!({"message": message, "at": [at.start, at.end]})
    } else {
        json!({"message": message})
    };
    (status, Json(body)).into_response()
}
