"""The server's parent process: reserves the port, restarts workers, and reports their health."""

import logging
from contextlib import ExitStack

from matinee_export.errors import InputError
from matinee_server.api.api_keys import ApiKeys
from matinee_server.domain.settings import ServerSettings
from matinee_server.grpc.health import HealthService, start_health_server
from matinee_server.http.origins import OriginPolicy
from matinee_server.observability.health import combine_health
from matinee_server.observability.json_logging import configure_json_logging
from matinee_server.process.ipc_messages import WorkerStatus
from matinee_server.process.metrics_server import WorkerMetricsCollector, start_metrics_server
from matinee_server.process.ports import Address, check_port_free, reserve_port, resolve_address
from matinee_server.process.signals import StopSignal
from matinee_server.process.training_metrics import TrainingCollector
from matinee_server.process.worker_pool import WorkerPool
from matinee_server.runtime.certificates import CertificateFiles

_STARTUP_POLL_SECONDS = 0.02
_POLL_SECONDS = 0.25

_logger = logging.getLogger(__name__)


def run_server(settings: ServerSettings) -> None:
    """Serve until SIGTERM or SIGINT, then drain. Call it on the main thread."""
    configure_json_logging()
    stop_signal = StopSignal()
    address = resolve_address(settings.host, settings.port)
    _check_access_settings(settings, address)
    with ExitStack() as resources:
        address = resources.enter_context(reserve_port(address))
        addresses, http_address = {"address": str(address)}, None
        if settings.http_port is not None:
            http_address = address._replace(port=settings.http_port)
            http_address = resources.enter_context(reserve_port(http_address))
            addresses["http_address"] = str(http_address)
        pool, health = WorkerPool(settings, address, http_address), HealthService()
        addresses |= _start_monitoring_servers(settings, pool, health, resources)
        pool.start_workers()
        resources.callback(pool.stop_workers)
        resources.callback(health.enter_graceful_shutdown)
        is_ready = False
        while not stop_signal.wait(_POLL_SECONDS if is_ready else _STARTUP_POLL_SECONDS):
            statuses = pool.get_statuses()
            health.publish_state(combine_health([status.health for status in statuses]))
            if not is_ready:
                pool.raise_startup_failure()
                if is_ready := len(statuses) == pool.worker_count:
                    _log_ready(settings, address, addresses, statuses)
        _logger.info("stopping")


def _check_access_settings(settings: ServerSettings, address: Address) -> None:
    if not (address.is_loopback or settings.api_keys or settings.client_ca or settings.insecure):
        raise InputError(
            f"--host {settings.host} would let anyone read and write: "
            "add --api-keys or --client-ca, or else --insecure"
        )
    OriginPolicy(settings)
    if settings.api_keys:
        ApiKeys(settings.api_keys)
    if settings.tls_cert and settings.tls_key:
        CertificateFiles(settings.tls_cert, settings.tls_key, settings.client_ca)
    elif settings.tls_cert or settings.tls_key or settings.client_ca:
        raise InputError("TLS needs both --tls-cert and --tls-key")


def _start_monitoring_servers(
    settings: ServerSettings, pool: WorkerPool, health: HealthService, resources: ExitStack
) -> dict[str, str]:
    """Start the health and metrics servers that `settings` asks for, and return their addresses."""
    addresses = {}
    if settings.health_port is not None:
        address = resolve_address(settings.health_host or settings.host, settings.health_port)
        check_port_free(address)
        server, port = start_health_server(health, str(address))
        resources.callback(server.stop, None)
        addresses["health_address"] = str(address._replace(port=port))
    if settings.metrics_port is not None:
        address = resolve_address(settings.host, settings.metrics_port)
        collectors = [
            WorkerMetricsCollector(pool.metrics, pool.get_statuses),
            TrainingCollector(settings.models),
        ]
        addresses["metrics_address"] = str(start_metrics_server(collectors, address))
    return addresses


def _log_ready(
    settings: ServerSettings,
    address: Address,
    addresses: dict[str, str],
    statuses: list[WorkerStatus],
) -> None:
    if not (address.is_loopback or settings.tls_cert):
        _logger.warning("there is no TLS: calls and keys cross the network as plain text")
    first = statuses[0]
    fields = {"version": first.live.name, "device": first.device, "workers": len(statuses)}
    message = f"serving on {address}"
    if http_address := addresses.get("http_address"):
        message += f" and {'https' if settings.tls_cert else 'http'}://{http_address}/"
    _logger.info(message, extra=addresses | fields)
