//! Takes in OTLP from any SDK, and answers it over HTTP.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use prost::Message;
use serde_json::json;
use spanwire_trace::otlp::{self, Rejected};

use super::body::Received;
use super::failure::Failure;
use super::sampling;
use super::state::Collector;
use crate::api;
use crate::batch::Batcher;

const PROTOBUF: &str = "application/x-protobuf";
/// JSON is parsed whole, and `{},` takes many times its three bytes in memory.
const MAX_JSON_OBJECTS: usize = 1_000_000;
/// Bounds the work of a small body that has a large resource with many scopes.
const MAX_ORIGIN_BYTES: usize = 128 << 20;

/// One of OTLP's two encodings. A reply has its request's.
#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Protobuf,
    Json,
}

/// `google.rpc.Status`, whose other fields OTLP does not use.
#[derive(Message)]
struct Status {
    #[prost(string, tag = 2)]
    message: String,
}

#[derive(Message)]
pub(super) struct ExportTraceServiceResponse {
    #[prost(message, tag = 1)]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(uint64, tag = 1)]
    rejected_spans: u64,
    #[prost(string, tag = 2)]
    error_message: String,
}

impl From<Rejected> for ExportTraceServiceResponse {
    fn from(Rejected { spans, reason }: Rejected) -> Self {
        let partial = PartialSuccess { rejected_spans: spans, error_message: reason };
        ExportTraceServiceResponse { partial_success: (spans > 0).then_some(partial) }
    }
}

pub(super) async fn traces(
    State(collector): State<Arc<Collector>>,
    request: Request,
) -> Result<Response, Failure> {
    let encoding = Encoding::of(request.headers()).ok_or_else(|| {
        let message = format!("OTLP needs the Content-Type {PROTOBUF} or application/json");
        Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message)
    })?;
    let (body, shared) = (Received::from(request, &collector).await?, collector.clone());
    let store = move || take(&shared, encoding, &body.inflated()?);
    Ok(encoding.success(collector.writes.run(store).await?))
}

/// Stores a request's spans, or those that the sampling lets through. It blocks.
pub(super) fn take(
    collector: &Arc<Collector>,
    encoding: Encoding,
    body: &[u8],
) -> Result<Rejected, Failure> {
    let is_gated = collector.gate.prepare(&collector.board, &*collector.repository, api::now())?;
    let stored = read_and_store(collector, encoding, body, is_gated);
    if is_gated {
        sampling::tend_gate(collector);
        // What is known to matter must not be acknowledged while only memory has it.
        let tended = collector.gate.tend(&collector.board, &*collector.repository, api::now());
        collector.counters.written(tended?);
    }
    stored
}

fn read_and_store(
    collector: &Collector,
    encoding: Encoding,
    body: &[u8],
    is_gated: bool,
) -> Result<Rejected, Failure> {
    let mut batcher =
        Batcher::new(|spans: &[_]| collector.counters.wrote(collector.repository.write(spans)));
    let sink = |span| {
        if batcher.origin_bytes() <= MAX_ORIGIN_BYTES
            && let Some(span) = if is_gated { collector.gate.pass(span) } else { Some(span) }
        {
            batcher.push(span);
        }
    };
    let read = match encoding {
        Encoding::Protobuf => otlp::read_protobuf(body, sink),
        Encoding::Json if body.iter().filter(|b| b"{[".contains(b)).count() > MAX_JSON_OBJECTS => {
            let message = "the body has more than a million JSON objects; send smaller batches";
            return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        Encoding::Json => otlp::read_json(body, sink),
    };
    let rejected = read.map_err(Failure::invalid)?;
    if batcher.origin_bytes() > MAX_ORIGIN_BYTES {
        let message = format!(
            "the resources, counted once for each scope, take more than {} MiB; send smaller batches",
            MAX_ORIGIN_BYTES >> 20
        );
        return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    batcher.finish()?;
    collector.counters.rejected(rejected.spans);
    Ok(rejected)
}

impl Encoding {
    pub(super) fn of(headers: &HeaderMap) -> Option<Self> {
        let media_type = headers.get(header::CONTENT_TYPE)?.to_str().ok()?.split(';').next()?;
        match &*media_type.trim().to_ascii_lowercase() {
            PROTOBUF | "application/protobuf" => Some(Encoding::Protobuf),
            "application/json" => Some(Encoding::Json),
            _ => None,
        }
    }

    /// The body of a failure.
    pub(super) fn status(self, message: String) -> Response {
        match self {
            Encoding::Protobuf => protobuf(Status { message }),
            Encoding::Json => Json(json!({"message": message})).into_response(),
        }
    }

    fn success(self, rejected: Rejected) -> Response {
        match (self, ExportTraceServiceResponse::from(rejected).partial_success) {
            (Encoding::Protobuf, partial_success) => {
                protobuf(ExportTraceServiceResponse { partial_success })
            }
            (Encoding::Json, None) => Json(json!({})).into_response(),
            (Encoding::Json, Some(partial)) => {
                let (spans, reason) = (partial.rejected_spans.to_string(), partial.error_message);
                let partial = json!({"rejectedSpans": spans, "errorMessage": reason});
                Json(json!({"partialSuccess": partial})).into_response()
            }
        }
    }
}

fn protobuf(message: impl Message) -> Response {
    ([(header::CONTENT_TYPE, PROTOBUF)], message.encode_to_vec()).into_response()
}
