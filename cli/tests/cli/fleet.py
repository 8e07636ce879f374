"""The two ends of a mixed fleet, both traced by OpenTelemetry, which exports over gRPC.

`serve` is a gRPC server that prints its port, and runs until its input ends.
`ask URL` sends one HTTP request, and prints the reply and the trace's ID.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import requests
from google.protobuf.wrappers_pb2 import Int64Value
from opentelemetry import baggage, context, propagate, trace
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.grpc import server_interceptor
from opentelemetry.instrumentation.requests import RequestsInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)


def double(number, _):
    trace.get_current_span().set_attribute("tenant", baggage.get_baggage("tenant"))
    return Int64Value(value=number.value * 2)


def serve():
    # kinds.Number has the same encoding as Int64Value.
    method = grpc.unary_unary_rpc_method_handler(
        double, Int64Value.FromString, Int64Value.SerializeToString
    )
    handlers = [grpc.method_handlers_generic_handler("kinds.Counter", {"Double": method})]
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, handlers, interceptors=[server_interceptor()])
        print("port", server.add_insecure_port("127.0.0.1:0"), flush=True)
        server.start()
        sys.stdin.read()
        server.stop(5).wait()


def ask(url):
    RequestsInstrumentor().instrument()
    # As if another vendor's service had begun the trace.
    upstream = {
        "traceparent": "00-4bf92f3577b34da6a3fe929d0e0e4736-00f067aa0ba902b7-01",
        "tracestate": "ot=th:c,vendor=kept",
        "baggage": "tenant=caf%C3%A9",
    }
    context.attach(propagate.extract(upstream))
    with trace.get_tracer("till").start_as_current_span("buy") as root:
        print(requests.get(url).text, f"{root.get_span_context().trace_id:032x}")


{"serve": serve, "ask": ask}[sys.argv[1]](*sys.argv[2:])
provider.shutdown()
