"""The worker processes, each restarted whenever it exits or hangs."""

import logging
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

from pydantic import TypeAdapter

from matinee_export.errors import InputError
from matinee_server.domain.settings import ServerSettings
from matinee_server.observability.metrics import WORKER_RESTARTS, MetricsRecorder
from matinee_server.observability.traffic import Traffic, WorkerSummary, select_calls
from matinee_server.process.cpus import count_available_cpus
from matinee_server.process.ipc_messages import StartupFailure, WorkerConfig, WorkerStatus
from matinee_server.process.ports import Address

# A new interpreter, since a fork would copy the locks of gRPC's threads. -P keeps the working
# directory off the import path.
_WORKER_COMMAND = (sys.executable, "-P", "-m", "matinee_server.process.worker")
_HEARTBEAT_TIMEOUT_SECONDS = 60.0
_RESTART_DELAY_SECONDS = 1.0
_EXIT_TIMEOUT_SECONDS = 2.0
# A worker computes on one thread. The libraries would start one for each core of the machine,
# whatever a container's quota.
_WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "1",  # Threads share the GIL, so more arenas only fragment memory.
    "ORT_DISABLE_TELEMETRY": "1",
}
_MESSAGE_ADAPTER: TypeAdapter[WorkerStatus | StartupFailure] = TypeAdapter(
    WorkerStatus | StartupFailure
)

_logger = logging.getLogger(__name__)


class WorkerPool:
    def __init__(
        self, settings: ServerSettings, address: Address, http_address: Address | None
    ) -> None:
        self._settings = settings
        self.worker_count = settings.workers or count_available_cpus()
        self.metrics = MetricsRecorder()  # Summed over all workers, past and present.
        self._calls = MetricsRecorder()  # Unlike `metrics`, never expired.
        self._start_time, self._start_clock = time.time(), time.monotonic()
        self._address, self._http_address = address, http_address
        self._lock = threading.Lock()
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._statuses: dict[int, WorkerStatus] = {}
        self._last_served_version: str | None = None
        self._startup_failure: StartupFailure | None = None
        self._is_stopping = False

    def start_workers(self) -> None:
        for slot in range(self.worker_count):
            threading.Thread(target=self._supervise_slot, args=(slot,), daemon=True).start()

    def get_statuses(self) -> list[WorkerStatus]:
        """Return the latest status of each worker that is serving."""
        return [*self._statuses.values()]

    def raise_startup_failure(self) -> None:
        if failure := self._startup_failure:
            if failure.missing_module:
                raise ModuleNotFoundError(failure.reason, name=failure.missing_module)
            raise (ConnectionError if failure.is_transient else InputError)(failure.reason)

    def stop_workers(self) -> None:
        """Let the workers drain, and kill any that exceeds the drain timeout."""
        with self._lock:
            self._is_stopping = True
        processes = [*self._processes.values()]
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + self._settings.drain_seconds + _EXIT_TIMEOUT_SECONDS
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())
            process.kill()
            process.wait()

    def _supervise_slot(self, slot: int) -> None:
        while True:
            supervisor_end, worker_end = socket.socketpair()
            with supervisor_end:
                with worker_end, self._lock:
                    if self._is_stopping:
                        return
                    process = self._processes[slot] = _spawn_worker(worker_end)
                failure = self._receive_heartbeats(slot, supervisor_end)
                has_served = self._statuses.pop(slot, None) is not None
                process.kill()
                status = process.wait()
            if self._is_stopping:
                return
            if not has_served:
                self._startup_failure = failure or StartupFailure(
                    reason=f"a worker exited with status {status}"
                )
            if self._last_served_version:
                self.metrics.increment(WORKER_RESTARTS)
                fields = {"worker": process.pid, "status": status}
                _logger.error(
                    "a worker has ended, and is being replaced",
                    extra={**fields, "reason": failure and failure.reason},
                )
            if not has_served:
                time.sleep(_RESTART_DELAY_SECONDS)

    def _receive_heartbeats(self, slot: int, connection: socket.socket) -> StartupFailure | None:
        """Record a worker's heartbeats until it exits or times out."""
        config = WorkerConfig(
            settings=self._settings,
            address=self._address,
            http_address=self._http_address,
            fallback_version=self._last_served_version,
        )
        with suppress(OSError), connection.makefile("rb") as lines:
            connection.sendall(config.model_dump_json().encode() + b"\n")
            for line in lines:
                if not line.endswith(b"\n"):  # It exited while writing.
                    break
                message = _MESSAGE_ADAPTER.validate_json(line)
                if isinstance(message, StartupFailure):
                    return message
                if slot not in self._statuses:
                    _logger.info("a worker is ready", extra={"worker": self._processes[slot].pid})
                    connection.settimeout(_HEARTBEAT_TIMEOUT_SECONDS + self._settings.drain_seconds)
                if self._settings.metrics_port is not None:  # Only a scrape expires its series.
                    self.metrics.add_series(message.series)
                self._calls.add_series(select_calls(message.series))
                self._last_served_version = message.live.name
                self._statuses[slot] = message
                connection.sendall(self._summarize_traffic().model_dump_json().encode() + b"\n")
        return None

    def _summarize_traffic(self) -> Traffic:
        return Traffic(
            start_time=self._start_time,
            uptime_seconds=time.monotonic() - self._start_clock,
            calls=self._calls.collect_series(),
            workers=[
                WorkerSummary(
                    status.live.name,
                    status.candidate.name if status.candidate else "",
                    status.health.can_read,
                    status.store_lag_seconds,
                )
                for status in self.get_statuses()
            ],
        )


def _spawn_worker(connection: socket.socket) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [*_WORKER_COMMAND, str(connection.fileno())],
        stdin=subprocess.DEVNULL,
        pass_fds=[connection.fileno()],
        env=os.environ | _WORKER_ENVIRONMENT,
        process_group=0,  # Ctrl-C reaches the supervisor alone, which then drains its workers.
    )
