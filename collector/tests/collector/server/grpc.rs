//! OTLP over gRPC.

use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use prost::Message;
use spanwire::codegen::{Kind, Method, unary};
use spanwire::{Call, Channel, Code, Status};
use spanwire_collector::server::Server;
use spanwire_trace::{Span, otlp};

use super::{Collector, skewed_call, span};

pub(super) fn request(spans: &[Span]) -> ExportTraceServiceRequest {
    ExportTraceServiceRequest::decode(&*otlp::to_protobuf(spans)).unwrap()
}

impl Collector {
    pub(super) fn export(
        &self,
        request: impl Message + 'static,
    ) -> Call<ExportTraceServiceResponse> {
        static EXPORT: Method = Method::new(
            "opentelemetry.proto.collector.trace.v1.TraceService/Export",
            Kind::Unary,
            false,
        );
        let channel = Channel::builder(&format!("grpc://{}", self.address));
        let channel: Channel = channel.untraced().max_attempts(1).connect().unwrap();
        unary(&channel, &EXPORT, request)
    }

    pub(super) fn outcome<T>(&self, call: Call<T>) -> Result<T, Status> {
        self._runtime.block_on(call)
    }
}

#[test]
fn spans_are_stored_once_and_those_without_ids_are_counted() {
    let collector = Collector::start();
    let mut sent = request(&skewed_call());
    assert_eq!(collector.outcome(collector.export(sent.clone())).unwrap().partial_success, None);
    let stored = collector.store.trace(skewed_call()[0].trace_id).unwrap().unwrap();
    assert!(skewed_call().iter().all(|span| stored.spans().contains(span)));

    sent.resource_spans[0].scope_spans[0].spans[0].trace_id.clear();
    let partial = collector.outcome(collector.export(sent)).unwrap().partial_success.unwrap();
    assert_eq!((partial.rejected_spans, collector.spans()), (1, 2));
    assert!(partial.error_message.contains("trace ID"), "{}", partial.error_message);
}

#[test]
fn a_malformed_or_oversized_request_is_refused_for_good() {
    let collector = Collector::start();
    // Each is a message whose field 1 has these bytes.
    let code = |bytes: Vec<u8>| collector.outcome(collector.export(bytes)).unwrap_err().code();
    assert_eq!(code(vec![0xff; 9]), Code::InvalidArgument);
    assert_eq!(code(vec![0; 16 << 20]), Code::ResourceExhausted);
    assert_eq!(collector.spans(), 0);
}

#[test]
fn a_token_guards_it_too() {
    let collector = Collector::with(|store| Server::new(store).token("s3cret".parse().unwrap()));
    let export = || collector.export(request(&[span(1, 1, "shop", (0, 1))]));
    for call in [export(), export().metadata("authorization", "Bearer guess")] {
        assert_eq!(collector.outcome(call).unwrap_err().code(), Code::Unauthenticated);
    }
    assert_eq!(collector.spans(), 0);
    collector.outcome(export().metadata("authorization", "Bearer s3cret")).unwrap();
    assert_eq!(collector.spans(), 1);
}
