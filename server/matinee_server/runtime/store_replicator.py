"""Replicates the store's changes to a worker's engines."""

import logging
import threading
from collections import deque
from collections.abc import Collection, Iterable
from contextlib import suppress
from time import perf_counter

from matinee_server.engine.engine import Engine
from matinee_server.observability.health import HealthState
from matinee_server.observability.json_logging import describe_error
from matinee_server.runtime.errors import DeadlineExceededError, UnavailableError
from matinee_server.store.commit_notifier import SlotUpdate, get_slots
from matinee_server.store.errors import StoreHistoryChangedError, StoreUnavailableError
from matinee_server.store.snapshot import StoreChanges
from matinee_server.store.store import Store

_POLL_SECONDS = 0.2  # For the writes of other machines.
_PROBE_SECONDS = 1.0
_EXPIRY_SECONDS = 60.0
_EXPIRY_PAUSE_SECONDS = 0.1  # Between batches, so that a large expiry leaves time for calls.
_FETCH_TIMEOUT_SECONDS = 4.0
_MAX_LOCAL_UPDATES = 100_000  # Forgetting one only makes a read wait for a fetch.

_logger = logging.getLogger(__name__)


class StoreReplicator:
    """A background thread fetches changes, and the engine thread applies them.

    The worker's own commits are queued without being read back. A read waits for the database
    only if another process has written to its user or to the catalog since the last fetch.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._notifier = store.commit_notifier
        self._condition = threading.Condition()  # Guards the state below. Never held during I/O.
        self._positions: dict[Engine, tuple[int, str]] = {}  # The revision and token queued so far.
        self._diverged_engines: set[Engine] = set()
        self._pending_changes: deque[tuple[Engine, StoreChanges]] = deque()
        self._replicated_slots = self._notifier.copy_slots()  # Values whose writes are queued.
        self._local_updates: deque[SlotUpdate] = deque(maxlen=_MAX_LOCAL_UPDATES)
        self._fetch_time = perf_counter()  # When the last successful fetch started.
        self._fetch_error = ""
        self._fetch_requested = threading.Event()
        self._closed = threading.Event()
        self._notifier.listener = self._queue_local_commit
        threading.Thread(target=self._probe_forever, name="store-probe", daemon=True).start()
        threading.Thread(target=self._expire_forever, name="store-expiry", daemon=True).start()
        self._thread = threading.Thread(target=self._poll_forever, name="store-poll", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._fetch_requested.set()
        self._thread.join(_FETCH_TIMEOUT_SECONDS)

    def add_engine(self, engine: Engine) -> None:
        """Bring an engine that does not serve yet up to date, on this thread, and keep it so."""
        changes = self._store.read_changes_for(engine.version.manifest)
        engine.apply_changes(changes)
        changes = self._store.read_changes_since(changes.revision, changes.token)
        engine.apply_changes(changes)
        with self._condition:
            self._positions[engine] = changes.revision, changes.token
        try:  # A write since the last read may already count as replicated.
            self._fetch_changes({engine: (changes.revision, changes.token)})
        except Exception:
            self.retain_engines([other for other in [*self._positions] if other is not engine])
            raise

    def retain_engines(self, engines: Collection[Engine]) -> None:
        with self._condition:
            self._positions = {e: at for e, at in self._positions.items() if e in engines}
            self._diverged_engines.intersection_update(engines)

    def has_diverged(self, engine: Engine) -> bool:
        """Return whether `engine` no longer matches the store, and so must be loaded again."""
        return engine in self._diverged_engines

    def get_health(self) -> HealthState:
        is_store_connected = self._is_connected()
        has_all_writes = is_store_connected or self._notifier.slots == self._replicated_slots
        return HealthState(
            can_read=has_all_writes and not self._diverged_engines,
            is_store_connected=is_store_connected,
            can_write=is_store_connected and not self._store.last_commit_failed,
        )

    def get_lag_seconds(self) -> float:
        """Return the age of the last successful fetch, which bounds the lag behind the store."""
        return perf_counter() - self._fetch_time

    def wait_for_writes(self, user_ids: Iterable[str], deadline: float) -> None:
        """Wait until the writes to the catalog and `user_ids` acknowledged here are queued."""
        slots, replicated = self._notifier.slots, self._replicated_slots
        missing = [(i, slots[i]) for i in get_slots(user_ids) if slots[i] != replicated[i]]
        if not missing:
            return
        start_time = perf_counter()

        def is_replicated() -> bool:
            replicated = self._replicated_slots
            return self._fetch_time > start_time or all(replicated[i] == v for i, v in missing)

        self._fetch_requested.set()
        timeout = min(_FETCH_TIMEOUT_SECONDS if self._is_connected() else 0, deadline - start_time)
        with self._condition:
            if self._condition.wait_for(is_replicated, timeout):
                return
        if perf_counter() >= deadline:
            raise DeadlineExceededError
        raise UnavailableError("recent writes cannot be read from the feedback store: call again")

    def apply_pending_changes(self) -> None:
        """Apply the queued changes, on the engine thread. Raises if an engine would be stale."""
        while self._pending_changes:
            engine, changes = self._pending_changes.popleft()
            try:
                engine.apply_changes(changes, defer_counters=True)
            except Exception as error:
                self._mark_diverged(engine, error)
        if self._diverged_engines:
            raise UnavailableError("the worker is reloading the feedback store: call again")

    def _is_connected(self) -> bool:
        return not self._fetch_error and perf_counter() - self._fetch_time < _FETCH_TIMEOUT_SECONDS

    def _mark_diverged(self, engine: Engine, error: Exception) -> None:
        with self._condition:
            if self._positions.pop(engine, None):
                self._diverged_engines.add(engine)
                _logger.error("an engine no longer matches the store", exc_info=error)

    def _queue_changes(self, engine: Engine, changes: StoreChanges) -> None:
        self._pending_changes.append((engine, changes))
        self._positions[engine] = changes.revision, changes.token

    def _queue_local_commit(self, changes: StoreChanges, updates: list[SlotUpdate]) -> None:
        with self._condition:
            previous_position = changes.previous_revision, changes.previous_token
            if any(position != previous_position for position in self._positions.values()):
                return  # Another process committed in between, so a fetch must fill the gap.
            for engine in self._positions:
                self._queue_changes(engine, changes)
            self._local_updates.extend(updates)
            _advance_slots(self._replicated_slots, updates)
            self._condition.notify_all()

    def _fetch_changes(self, positions: dict[Engine, tuple[int, str]]) -> None:
        for position in set(positions.values()):
            engines = [engine for engine in positions if positions[engine] == position]
            try:
                changes = self._store.read_changes_since(*position)
            except StoreHistoryChangedError as error:
                for engine in engines:
                    self._mark_diverged(engine, error)
                continue
            with self._condition:
                for engine in engines:  # A local commit may be newer than this fetch.
                    if engine in self._positions and self._positions[engine][0] < changes.revision:
                        self._queue_changes(engine, changes)

    def _poll_store(self) -> None:
        with self._condition:
            start_time, slots = perf_counter(), self._notifier.copy_slots()
            positions = self._positions.copy()
            self._local_updates.clear()
        self._fetch_changes(positions)
        with self._condition:
            _advance_slots(slots, self._local_updates)
            self._replicated_slots, self._fetch_time = slots, start_time
            self._condition.notify_all()

    def _poll_forever(self) -> None:
        while not self._closed.is_set():
            try:
                self._poll_store()
                if self._fetch_error:
                    _logger.info("the store is back")
                self._fetch_error = ""
            except Exception as error:
                if not self._fetch_error:
                    _logger.error(
                        "the store is out of reach", extra={"reason": describe_error(error)}
                    )
                self._fetch_error = describe_error(error)
            self._fetch_requested.wait(_POLL_SECONDS)
            self._fetch_requested.clear()

    def _probe_forever(self) -> None:
        """Retry writing after a failure, since no caller writes to a service that is unhealthy."""
        while not self._closed.wait(_PROBE_SECONDS):
            if self._store.last_commit_failed:
                with suppress(StoreUnavailableError):
                    self._store.probe_write()

    def _expire_forever(self) -> None:
        while not self._closed.wait(_EXPIRY_SECONDS):
            with suppress(StoreUnavailableError):
                while self._store.expire_impressions():
                    if self._closed.wait(_EXPIRY_PAUSE_SECONDS):
                        return


def _advance_slots(replicated_slots: memoryview, updates: Iterable[SlotUpdate]) -> None:
    """Mark local writes as replicated, except where an unfetched write preceded one in its slot."""
    for index, previous_value, value in updates:
        if replicated_slots[index] == previous_value:
            replicated_slots[index] = value
