"""Exports one trace as the environment says, over `http` or `grpc`, and prints its ID."""

import sys
from contextlib import suppress
from importlib import import_module

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Link, SpanKind

exporters = import_module(f"opentelemetry.exporter.otlp.proto.{sys.argv[1]}.trace_exporter")
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(exporters.OTLPSpanExporter()))
tracer = provider.get_tracer("checkout")

attributes = {"order": 2**63 - 1, "items": ["tea", "café"], "total": 4.5}
with tracer.start_as_current_span("buy", kind=SpanKind.SERVER, attributes=attributes) as root:
    links = [Link(root.get_span_context())]
    with suppress(ValueError), tracer.start_as_current_span("pay", kind=SpanKind.CLIENT, links=links):
        raise ValueError("declined")

provider.shutdown()
print(f"{root.get_span_context().trace_id:032x}")
