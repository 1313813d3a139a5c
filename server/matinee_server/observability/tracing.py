"""OpenTelemetry traces: a span for each call, joined to the caller's trace."""

import threading
from collections.abc import Mapping

from opentelemetry import propagate
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode

_FLUSH_TIMEOUT_SECONDS = 1.0
_SERVER_ERROR_CODES = {"deadline_exceeded", "internal", "unavailable", "unimplemented"}


class Tracing:
    """The service name, sampling, headers and certificates follow the OTEL_* variables."""

    def __init__(self, endpoint: str) -> None:
        resource = Resource.create({SERVICE_NAME: "matinee"}).merge(OTELResourceDetector().detect())
        self.provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self.provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
        self._tracer = self.provider.get_tracer("matinee_server")

    def start_connect_span(self, service: str, rpc: str, headers: Mapping[bytes, bytes]) -> Span:
        """Start the span of an HTTP call, under the name that gRPC's instrumentation would use."""
        carrier = {key.decode("latin-1"): value.decode("latin-1") for key, value in headers.items()}
        attributes = {"rpc.system": "connect_rpc", "rpc.service": service, "rpc.method": rpc}
        parent = propagate.extract(carrier)
        return self._tracer.start_span(f"/{service}/{rpc}", parent, SpanKind.SERVER, attributes)

    def end_connect_span(self, span: Span, error_code: str | None) -> None:
        if error_code:
            span.set_attribute("rpc.connect_rpc.error_code", error_code)
        if error_code in _SERVER_ERROR_CODES:
            span.set_status(StatusCode.ERROR)
        span.end()

    def flush_spans(self) -> None:
        # The SDK ignores the timeout of `force_flush`, so a collector outage would delay shutdown.
        thread = threading.Thread(target=self.provider.force_flush, daemon=True)
        thread.start()
        thread.join(_FLUSH_TIMEOUT_SECONDS)
