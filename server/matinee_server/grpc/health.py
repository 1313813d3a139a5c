"""The standard health service: on every worker, and on the supervisor's health port."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from matinee_server.observability.health import HealthState


class HealthService(health.HealthServicer):
    def __init__(self) -> None:
        super().__init__()
        self._published: dict[str, bool] = {}
        self._watch_contexts: set[grpc.ServicerContext] = set()
        self.publish_state(HealthState())

    def publish_state(self, state: HealthState) -> None:
        for service, is_serving in (
            (health.OVERALL_HEALTH, state.can_read),
            ("matinee.v1.RecommenderService", state.can_read and state.is_store_connected),
            ("matinee.v1.AdminService", state.can_read),
            ("matinee.v1.FeedbackService", state.can_write),
            ("matinee.v1.CatalogService", state.can_write),
        ):
            if self._published.get(service) != is_serving:  # `set` notifies every watcher.
                self._published[service] = is_serving
                status = HealthCheckResponse
                self.set(service, status.SERVING if is_serving else status.NOT_SERVING)

    def Watch(
        self, request: HealthCheckRequest, context: grpc.ServicerContext, *arguments: Any
    ) -> Any:
        self._watch_contexts.add(context)
        if not context.add_callback(lambda: self._watch_contexts.discard(context)):
            self._watch_contexts.discard(context)
        return super().Watch(request, context, *arguments)

    def end_watches(self) -> None:
        """A Watch stream never ends by itself, so a stopping server would wait for it."""
        for context in [*self._watch_contexts]:
            context.cancel()


def start_health_server(service: HealthService, address: str) -> tuple[grpc.Server, int]:
    """Serve health alone, without TLS or keys, which Kubernetes's probes cannot send."""
    server = grpc.server(
        ThreadPoolExecutor(2),
        options=[("grpc.so_reuseport", 0), ("grpc.max_concurrent_streams", 16)],
        maximum_concurrent_rpcs=64,
    )
    health_pb2_grpc.add_HealthServicer_to_server(service, server)
    port = server.add_insecure_port(address)
    server.start()
    return server, port
