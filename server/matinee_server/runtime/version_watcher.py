"""Loads the versions that the repository's pointer names, off the engine thread."""

import logging
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from matinee_export.errors import VersionError
from matinee_export.repository.model_repository import ModelRepository, Pointer
from matinee_server.observability.json_logging import describe_error
from matinee_server.observability.metrics import LOAD_FAILURES, MetricsRecorder
from matinee_server.runtime.scheduler import Scheduler
from matinee_server.runtime.served_versions import ServedVersion, ServedVersions
from matinee_server.runtime.store_replicator import StoreReplicator

_LOCAL_POLL_SECONDS = 0.5
_REMOTE_POLL_SECONDS = 2.0
_RETRY_SECONDS = 2.0
_DAMAGED_RETRY_SECONDS = 30.0  # Each attempt reads all of the version's files.
_LOADING_SWITCH_INTERVAL_SECONDS = 1e-4

_logger = logging.getLogger(__name__)


class VersionWatcher:
    """Keeps `scheduler.versions` equal to the pointer. A version that fails to load is retried."""

    def __init__(
        self,
        repository: ModelRepository,
        scheduler: Scheduler,
        replicator: StoreReplicator | None,
        load_version: Callable[[str], ServedVersion],
        metrics: MetricsRecorder,
    ) -> None:
        self._repository = repository
        self._scheduler = scheduler
        self._replicator = replicator
        self._load_version = load_version
        self._metrics = metrics
        self._pointer: Pointer | None = None
        self._retry_times: dict[str, float] = {}

    def poll_forever(self) -> None:
        interval = _LOCAL_POLL_SECONDS if self._repository.path else _REMOTE_POLL_SECONDS
        last_error = ""
        while True:
            time.sleep(interval * random.uniform(0.2, 1.8))  # Workers must not all load at once.
            try:
                self.update_versions()
                last_error = ""
            except Exception as error:
                if last_error != describe_error(error):
                    last_error = describe_error(error)
                    _logger.error("the pointer cannot be read", extra={"reason": last_error})

    def update_versions(self) -> None:
        pointer = self._repository.read_pointer()
        if pointer != self._pointer:
            self._pointer = pointer
            self._retry_times.clear()
        current = self._scheduler.versions
        live = self._get_or_load(pointer.live) or self._get_or_load(current.live.name)
        candidate = self._get_or_load(pointer.candidate)
        updated = ServedVersions(live or current.live, candidate, pointer.share if candidate else 0)
        if updated == current:
            return
        self._scheduler.versions = updated
        if self._replicator:
            self._replicator.retain_engines(
                [served_version.engine for served_version in updated.all_versions]
            )
        _logger.info(
            "switched versions",
            extra={
                "version": updated.live.name,
                "candidate": candidate and candidate.name,
                "share": updated.candidate_percent,
            },
        )

    def _get_or_load(self, name: str | None) -> ServedVersion | None:
        for served_version in self._scheduler.versions.all_versions:
            diverged = self._replicator and self._replicator.has_diverged(served_version.engine)
            if served_version.name == name and not diverged:
                return served_version
        if name is None or time.monotonic() < self._retry_times.get(name, 0):
            return None
        try:
            with _shorten_switch_interval():
                return self._load_version(name)
        except Exception as error:
            delay = _DAMAGED_RETRY_SECONDS if isinstance(error, VersionError) else _RETRY_SECONDS
            self._retry_times[name] = time.monotonic() + delay
            self._metrics.increment(LOAD_FAILURES)
            _logger.error(
                "a version cannot be loaded, and is not served",
                extra={"version": name, "reason": describe_error(error)},
            )
            return None


@contextmanager
def _shorten_switch_interval() -> Iterator[None]:
    """A call acquires the GIL many times, and would wait 5 ms for the loading thread each time."""
    default_interval = sys.getswitchinterval()
    sys.setswitchinterval(_LOADING_SWITCH_INTERVAL_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(default_interval)
