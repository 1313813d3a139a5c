"""Assembles one worker's gRPC server."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, cast

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from matinee_server.api.dispatcher import Dispatcher
from matinee_server.api.methods import MAX_CONCURRENT_WRITES, MAX_WRITE_REQUEST_BYTES
from matinee_server.api.recommender_service import RECOMMENDER_SERVICE, RecommenderService
from matinee_server.domain.settings import ServerSettings
from matinee_server.grpc.auth_interceptor import AuthInterceptor
from matinee_server.grpc.executor import CallExecutor
from matinee_server.grpc.health import HealthService
from matinee_server.grpc.routing import Router
from matinee_server.grpc.streams import MAX_READ_AHEAD, MAX_STREAMS, STREAM_RPC, StreamHandler
from matinee_server.grpc.tls import create_credentials
from matinee_server.runtime.certificates import CertificateFiles

if TYPE_CHECKING:
    from matinee_server.observability.tracing import Tracing

# Queue capacity in addition to that for the `max_calls` unary reads.
MAX_STREAM_AND_WRITE_TASKS = MAX_STREAMS * (MAX_READ_AHEAD + 1) + MAX_CONCURRENT_WRITES

_IDLE_SECONDS = 0.05
_IDLE_TIMEOUT_SECONDS = 1.0
_MAX_PENDING_CALLS = 20_000
_MIN_PING_INTERVAL_MILLISECONDS = 4_000  # Under the keepalive time of clients, for jitter.
# grpcio ships only v1alpha, whose messages are the same on the wire as those of v1.
_REFLECTION_SERVICES = (reflection.SERVICE_NAME, "grpc.reflection.v1.ServerReflection")


class GrpcServer:
    """Listens on `address` as soon as it is constructed."""

    def __init__(
        self,
        address: str,
        settings: ServerSettings,
        recommender: RecommenderService,
        dispatcher: Dispatcher,
        tracing: Tracing | None,
    ) -> None:
        self._executor = executor = CallExecutor(settings.max_calls)
        self._streams = StreamHandler(recommender, executor, dispatcher)
        router = Router(dispatcher, executor)
        router.handlers[f"/{RECOMMENDER_SERVICE.full_name}/{STREAM_RPC}"] = (
            grpc.stream_stream_rpc_method_handler(self._streams.handle_stream)
        )
        service_names = sorted({method.service for method in dispatcher.methods})
        self._server = grpc.server(
            cast(ThreadPoolExecutor, executor),
            handlers=[router, *_create_reflection_handlers(service_names)],
            interceptors=_create_interceptors(dispatcher, tracing),
            options=_build_options(settings),
            maximum_concurrent_rpcs=settings.max_calls,
        )
        self.health = HealthService()
        health_pb2_grpc.add_HealthServicer_to_server(self.health, self._server)
        if settings.tls_cert and settings.tls_key:
            files = CertificateFiles(settings.tls_cert, settings.tls_key, settings.client_ca)
            self._server.add_secure_port(address, create_credentials(files))
        else:
            self._server.add_insecure_port(address)
        self._server.start()

    def drain_calls(self, timeout_seconds: float) -> None:
        """Accept no more calls, and wait for those in progress."""
        deadline = time.monotonic() + timeout_seconds
        self.health.enter_graceful_shutdown()
        self._wait_until_idle(min(timeout_seconds / 2, _IDLE_TIMEOUT_SECONDS))
        stopped = self._server.stop(deadline - time.monotonic())
        self._streams.end_streams()
        self.health.end_watches()
        stopped.wait()

    def _wait_until_idle(self, timeout_seconds: float) -> None:
        """As it stops, gRPC cancels the calls that it has accepted and not yet handed to Python."""
        deadline, admitted_count = time.monotonic() + timeout_seconds, None
        while admitted_count != self._executor.admitted_count and time.monotonic() < deadline:
            admitted_count = self._executor.admitted_count
            time.sleep(_IDLE_SECONDS)


def _create_interceptors(
    dispatcher: Dispatcher, tracing: Tracing | None
) -> list[grpc.ServerInterceptor]:
    interceptors: list[grpc.ServerInterceptor] = []
    if tracing:
        from opentelemetry.instrumentation.grpc import filters, server_interceptor

        is_traced = filters.negate(filters.health_check())
        interceptors.append(server_interceptor(tracing.provider, is_traced))
    if dispatcher.keys:
        interceptors.append(AuthInterceptor(dispatcher))
    return interceptors


def _create_reflection_handlers(service_names: list[str]) -> list[grpc.GenericRpcHandler]:
    names = [*service_names, health.SERVICE_NAME, reflection.SERVICE_NAME]
    handler = grpc.stream_stream_rpc_method_handler(
        reflection.ReflectionServicer(names).ServerReflectionInfo,
        reflection_pb2.ServerReflectionRequest.FromString,
        reflection_pb2.ServerReflectionResponse.SerializeToString,
    )
    return [
        grpc.method_handlers_generic_handler(name, {"ServerReflectionInfo": handler})
        for name in _REFLECTION_SERVICES
    ]


def _build_options(settings: ServerSettings) -> list[tuple[str, int]]:
    max_calls = settings.max_calls + MAX_STREAMS + MAX_CONCURRENT_WRITES
    options = [
        ("grpc.so_reuseport", 1),
        ("grpc.max_receive_message_length", MAX_WRITE_REQUEST_BYTES),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.min_ping_interval_without_data_ms", _MIN_PING_INTERVAL_MILLISECONDS),
        # These bound the calls that gRPC holds before Python sees them. Above the last two it
        # returns CANCELLED, so they far exceed the load at which Python returns RESOURCE_EXHAUSTED.
        ("grpc.max_concurrent_streams", 2 * max_calls),
        ("grpc.server.max_pending_requests", _MAX_PENDING_CALLS),
        ("grpc.server.max_pending_requests_hard_limit", _MAX_PENDING_CALLS + 1),
    ]
    if settings.max_connection_age:
        options.append(("grpc.max_connection_age_ms", settings.max_connection_age * 1000))
    return options
