"""Computes GetResults in a process of its own: a scan in a worker would hold the GIL for long."""

import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait

from matinee_export.repository.model_repository import Pointer
from matinee_server.domain.settings import ServerSettings
from matinee_server.process.results_job import RESULTS_ADAPTER, ResultsJob
from matinee_server.results.summary import Results
from matinee_server.runtime.errors import DeadlineExceededError, UnavailableError
from matinee_server.runtime.request_queue import Deadline

_COMMAND = (sys.executable, "-P", "-m", "matinee_server.process.results_job")
_TIMEOUT_SECONDS = 900
_POLL_SECONDS = 0.1
_MIN_REUSE_SECONDS = 5.0
_REUSE_FACTOR = 4  # Times the duration of a scan, which bounds the share of time spent scanning.


class ResultsProcess:
    """Runs one scan at a time. Concurrent callers share it, and later ones reuse it for a while."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._executor = ThreadPoolExecutor(1, "results")
        self._lock = threading.Lock()
        self._scan: Future[tuple[Results, float]] | None = None
        self._pointer = Pointer()
        self._expiry_time = 0.0

    def get_results(self, pointer: Pointer, deadline: Deadline) -> tuple[Results, float]:
        """Return the results, and the Unix time of their scan. A scan outlasts `deadline`."""
        with self._lock:
            scan = self._scan
            is_stale = time.monotonic() > self._expiry_time
            if scan is None or (scan.done() and is_stale) or pointer != self._pointer:
                scan = self._scan = self._executor.submit(self._run_scan, pointer)
                self._pointer = pointer
        while not wait([scan], _POLL_SECONDS).done:
            if time.perf_counter() > deadline.time or not deadline.is_call_active():
                raise DeadlineExceededError
        return scan.result()

    def _run_scan(self, pointer: Pointer) -> tuple[Results, float]:
        start_time, start_clock = time.time(), time.monotonic()
        job = ResultsJob(models=self._settings.models, store=self._settings.store, pointer=pointer)
        payload = job.model_dump_json().encode()
        try:
            output = subprocess.check_output(_COMMAND, input=payload, timeout=_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise UnavailableError(f"the results took over {_TIMEOUT_SECONDS} seconds") from None
        except subprocess.CalledProcessError:
            message = "the results cannot be computed: the server's log has the cause"
            raise UnavailableError(message) from None
        finally:
            now = time.monotonic()
            self._expiry_time = now + max(_MIN_REUSE_SECONDS, _REUSE_FACTOR * (now - start_clock))
        return RESULTS_ADAPTER.validate_json(output), start_time
