"""A worker process: its own engines and servers, on the ports that all workers share.

The supervisor runs this module with a socket's file descriptor as its only argument.
"""

import gc
import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from matinee_export.errors import InputError, VersionError
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.api.admin_service import AdminService
from matinee_server.api.api_keys import ApiKeys
from matinee_server.api.catalog_service import CatalogService
from matinee_server.api.dispatcher import Dispatcher
from matinee_server.api.feedback_service import FeedbackService
from matinee_server.api.methods import MAX_CONCURRENT_WRITES
from matinee_server.api.recommender_service import RecommenderService
from matinee_server.grpc.server import MAX_STREAM_AND_WRITE_TASKS, GrpcServer
from matinee_server.http.connect import ConnectHandler
from matinee_server.http.server import HttpServer
from matinee_server.observability.health import HealthState
from matinee_server.observability.json_logging import configure_json_logging
from matinee_server.observability.metrics import MetricsRecorder
from matinee_server.observability.traffic import Traffic
from matinee_server.process.cpus import use_batch_scheduling
from matinee_server.process.ipc_messages import (
    StartupFailure,
    VersionStatus,
    WorkerConfig,
    WorkerStatus,
)
from matinee_server.process.ports import create_listener
from matinee_server.process.results_process import ResultsProcess
from matinee_server.process.signals import StopSignal
from matinee_server.process.supervisor_connection import SupervisorConnection
from matinee_server.runtime.async_scheduler import AsyncScheduler
from matinee_server.runtime.scheduler import Scheduler
from matinee_server.runtime.served_versions import ServedVersion, ServedVersions
from matinee_server.runtime.store_replicator import StoreReplicator
from matinee_server.runtime.version_loader import load_engine
from matinee_server.runtime.version_watcher import VersionWatcher
from matinee_server.store import StoreUnavailableError, check_required_store, open_store

if TYPE_CHECKING:
    from matinee_server.observability.tracing import Tracing

_HEARTBEAT_SECONDS = 0.25
_GC_THRESHOLD = 20_000  # More objects than the calls in flight hold, so few survive a collection.
_HEALTH_WITHOUT_STORE = HealthState(can_read=True, is_store_connected=True, can_write=False)

_logger = logging.getLogger("matinee_server.worker")


class Worker:
    """Connects the layers of the server. It serves as soon as it is constructed."""

    def __init__(self, config: WorkerConfig, get_traffic: Callable[[], Traffic | None]) -> None:
        self._settings = settings = config.settings
        self._metrics = metrics = MetricsRecorder()
        self._device = settings.device
        self._repository = repository = ModelRepository(settings.models)
        live_name = repository.get_live_version()
        try:
            manifest = repository.read_manifest(live_name)
        except VersionError:  # Loading the version reports it, or falls back.
            manifest = None
        self._store = store = open_store(repository, settings.store, manifest=manifest)
        self._replicator = replicator = StoreReplicator(store) if store else None
        try:
            live = self._load_version(live_name)
        except VersionError:
            if config.fallback_version is None:
                raise
            live = self._load_version(config.fallback_version)
        max_tasks = settings.max_calls + MAX_STREAM_AND_WRITE_TASKS
        if config.http_address:
            max_tasks += settings.max_calls + MAX_CONCURRENT_WRITES
        self._scheduler = scheduler = Scheduler(
            ServedVersions(live), replicator, metrics, max_tasks
        )
        watcher = VersionWatcher(repository, scheduler, replicator, self._load_version, metrics)
        watcher.update_versions()
        threading.Thread(target=watcher.poll_forever, name="version-watcher", daemon=True).start()
        self._start_servers(config, get_traffic)

    def update_status(self) -> WorkerStatus:
        """Publish and return this worker's health. It blocks if the engine thread hangs."""
        self._scheduler.wait_for_heartbeat()
        versions = self._scheduler.versions
        live, *candidates = (
            VersionStatus(name=version.name, create_time=version.manifest.created.timestamp())
            for version in versions.all_versions
        )
        replicator = self._replicator
        health = replicator.get_health() if replicator else _HEALTH_WITHOUT_STORE
        self._grpc_server.health.publish_state(health)
        if self._http_server:
            self._http_server.publish_health(health)
        return WorkerStatus(
            live=live,
            candidate=candidates[0] if candidates else None,
            device=versions.live.engine.device,
            health=health,
            is_store_connected=replicator is not None and health.is_store_connected,
            store_lag_seconds=replicator.get_lag_seconds() if replicator else None,
            series=self._metrics.collect_series(reset=True),
        )

    def shut_down(self) -> None:
        deadline = time.monotonic() + self._settings.drain_seconds
        if self._http_server:
            self._http_server.start_draining()
        self._grpc_server.drain_calls(self._settings.drain_seconds)
        if self._http_server:
            self._http_server.wait_until_drained(deadline - time.monotonic())
        if self._tracing:
            self._tracing.flush_spans()
        if self._replicator and self._store:
            self._replicator.close()
            self._store.close()

    def _start_servers(
        self, config: WorkerConfig, get_traffic: Callable[[], Traffic | None]
    ) -> None:
        settings, scheduler, store = self._settings, self._scheduler, self._store
        keys = ApiKeys(settings.api_keys) if settings.api_keys else None
        recommender = RecommenderService(scheduler, self._metrics)
        get_results = ResultsProcess(settings).get_results if store else None
        services = (
            recommender,
            FeedbackService(scheduler, store),
            CatalogService(scheduler, store),
            AdminService(scheduler, self._repository, get_traffic, get_results, keys is not None),
        )
        methods = [method for service in services for method in service.list_methods()]
        dispatcher = Dispatcher(methods, keys, self._metrics)
        self._tracing = tracing = _create_tracing(settings.otlp_endpoint)
        address = str(config.address)
        self._grpc_server = GrpcServer(address, settings, recommender, dispatcher, tracing)
        self._http_server = None
        if config.http_address:
            connect = ConnectHandler(
                dispatcher, recommender, AsyncScheduler(scheduler), settings.max_calls, tracing
            )
            listener = create_listener(config.http_address, is_shared=True)
            self._http_server = HttpServer(listener, settings, connect)

    def _load_version(self, name: str) -> ServedVersion:
        engine = load_engine(self._repository, name, self._device)
        self._device = engine.device  # `auto` is resolved once: timing both would delay calls.
        engine.warm_up()
        if self._replicator:
            self._replicator.add_engine(engine)
        else:
            check_required_store(engine.version.manifest, store_id=None)
        return ServedVersion(engine)


def _create_tracing(endpoint: str | None) -> Tracing | None:
    if not endpoint:
        return None
    from matinee_server.observability.tracing import Tracing  # It needs the `tracing` extra.

    return Tracing(endpoint)


def run_worker(connection: socket.socket) -> None:
    configure_json_logging()
    use_batch_scheduling()
    gc.freeze()  # The collector need not traverse the imported modules again while calls wait.
    gc.set_threshold(_GC_THRESHOLD)
    supervisor = SupervisorConnection(connection)
    try:
        worker = Worker(supervisor.config, supervisor.get_traffic)
    except (InputError, OSError) as error:
        is_transient = isinstance(error, StoreUnavailableError | ConnectionError | TimeoutError)
        return supervisor.send_message(StartupFailure(reason=str(error), is_transient=is_transient))
    except ModuleNotFoundError as error:
        return supervisor.send_message(StartupFailure(reason=str(error), missing_module=error.name))
    stop_signal = StopSignal()
    supervisor.send_message(worker.update_status())
    while not stop_signal.wait(_HEARTBEAT_SECONDS):
        supervisor.send_message(worker.update_status())
    return worker.shut_down()


if __name__ == "__main__":
    try:
        run_worker(socket.socket(fileno=int(sys.argv[1])))
    except Exception:
        _logger.exception("the worker failed")
        os._exit(1)
    # Threads inside FAISS or ONNX Runtime can crash an interpreter that shuts down around them.
    os._exit(0)
