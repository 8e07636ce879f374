//! OTLP over gRPC, as an ordinary spanwire service that is not traced.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use prost::bytes::{Buf, BufMut, Bytes};
use prost::encoding::{DecodeContext, WireType, skip_field};
use prost::{DecodeError, Message};
use spanwire::codegen::{Kind, Method, Routes};
use spanwire::{Acceptor, Channel, Code, ServerCall, Service, Status};

use super::access::{self, Token};
use super::body::{MAX_BODIES, MAX_BODY};
use super::failure::Failure;
use super::listen::MAX_CONNECTIONS;
use super::otlp::{self, Encoding, ExportTraceServiceResponse};
use super::state::Collector;

const SERVICE: &str = "opentelemetry.proto.collector.trace.v1.TraceService";
static EXPORT: Method =
    Method::new("opentelemetry.proto.collector.trace.v1.TraceService/Export", Kind::Unary, true);

/// Serves connections that have turned out not to be HTTP/1. Calls get `grace` to end at shutdown.
pub(super) fn acceptor(
    collector: Arc<Collector>,
    token: Option<Token>,
    grace: Duration,
) -> Acceptor {
    let server = spanwire::Server::new()
        .service(TraceService(collector.clone()))
        .untraced()
        .without_reflection()
        .max_message_size(MAX_BODY)
        .max_buffered(MAX_BODIES)
        .max_connections(MAX_CONNECTIONS)
        .shutdown_grace(grace)
        .middleware(move |call: ServerCall, next| {
            // As over HTTP, a probe of its health needs no token.
            let token = token.as_ref().filter(|_| call.method().starts_with(SERVICE));
            let sent = call.metadata().get("authorization");
            let admitted = token.map_or(Ok(()), |token| access::check_token(token, sent));
            let admitted = admitted.map_err(|failure| refuse(&collector, failure));
            async move {
                admitted?;
                next.run(call).await
            }
        });
    server.acceptor().expect("its settings are constants")
}

struct TraceService(Arc<Collector>);

impl Service for TraceService {
    type Client = Channel;

    fn routes(self) -> Routes {
        Routes::new(SERVICE, &[]).route(&EXPORT, &self.0, export)
    }
}

async fn export(
    collector: Arc<Collector>,
    request: Encoded,
) -> Result<ExportTraceServiceResponse, Status> {
    let shared = collector.clone();
    let store = move || otlp::take(&shared, Encoding::Protobuf, &request.0);
    collector.writes.run(store).await.map(Into::into).map_err(|failure| refuse(&collector, failure))
}

/// Exporters send again after `Unavailable`, and drop their spans after the other codes.
fn refuse(collector: &Collector, failure: Failure) -> Status {
    let Failure { status, message, .. } = failure.for_exporter();
    collector.counters.refused(status);
    let code = match status {
        StatusCode::BAD_REQUEST => Code::InvalidArgument,
        StatusCode::UNAUTHORIZED => Code::Unauthenticated,
        StatusCode::PAYLOAD_TOO_LARGE => Code::ResourceExhausted,
        _ => Code::Unavailable,
    };
    Status::new(code, message)
}

/// A request as it came, so that the reader of OTLP/HTTP reads it, within the same limits.
#[derive(Default)]
struct Encoded(Bytes);

impl Message for Encoded {
    fn merge(&mut self, mut buffer: impl Buf) -> Result<(), DecodeError> {
        self.0 = buffer.copy_to_bytes(buffer.remaining());
        Ok(())
    }

    fn merge_field(
        &mut self,
        number: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        skip_field(wire_type, number, buffer, context)
    }

    fn encode_raw(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(&self.0);
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}
