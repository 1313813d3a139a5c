"""Admission control: the executor that runs gRPC's handlers, one thread for each admitted call.

gRPC rejects a call while `maximum_concurrent_rpcs` of its executor's futures are unfinished, at a
fraction of the cost of a rejection by a handler. So every limit here works by choosing when those
futures finish. This module alone depends on how grpcio uses an executor: `submit`, then
`add_done_callback`. tests/server/grpc/test_executor.py fails if that changes.
"""

import itertools
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

from matinee_server.runtime.errors import OverloadedError

_LATE_MARGIN_SECONDS = 0.05
_LATENESS_WINDOW_CALLS = 32
_SHEDDING_SECONDS = 1.0
_SHEDDING_LIMIT_FRACTION = 1 / 8

type _WorkItem = tuple[Permit, Callable[..., object], tuple[Any, ...]]


class Permit:
    """One call's share of the concurrency limit. To gRPC it is a Future, at 6% less a call."""

    def __init__(self) -> None:
        self._event_counter = itertools.count(1)

    def add_done_callback(self, callback: Callable[[Permit], object]) -> None:
        self._callback = callback
        self.count_down()

    def count_down(self) -> None:
        """Run the callback once it is added and the permit is released, in either order."""
        if next(self._event_counter) == 2:
            self._callback(self)


class CallExecutor:
    def __init__(self, max_calls: int) -> None:
        self.max_calls = max_calls
        self.admitted_count = 0
        self._shedding_limit = math.ceil(max_calls * _SHEDDING_LIMIT_FRACTION)
        self._acquired_permits: set[Permit] = set()
        self._thread_state = threading.local()
        self._idle_threads: list[SimpleQueue[_WorkItem]] = []  # LIFO, for cache locality.
        self._finished_count = self._late_count = 0
        self._withheld_permits: list[Permit] | None = None  # A list while load is being shed.
        self._shedding_lock = threading.Lock()

    @property
    def is_full(self) -> bool:
        return len(self._acquired_permits) >= self.max_calls

    def submit(self, function: Callable[..., object], *arguments: Any) -> Permit:
        try:
            work_queue = self._idle_threads.pop()
        except IndexError:
            work_queue = SimpleQueue()
            threading.Thread(target=self._run_calls, args=(work_queue,), daemon=True).start()
        self.admitted_count += 1
        self._acquired_permits.add(permit := Permit())
        work_queue.put((permit, function, arguments))
        return permit

    @contextmanager
    def switch_limit(self, limit: threading.Semaphore) -> Iterator[None]:
        """Count this thread's call against `limit`, so that long calls do not use `max_calls`."""
        if not limit.acquire(blocking=False):
            raise OverloadedError
        try:
            self._release_own_permit()
            yield
        finally:
            limit.release()

    def record_time_remaining(self, seconds: float) -> None:
        """Lower the limit, and so shorten the queue, when most calls finish late or nearly so.

        A majority is required so that one caller's short deadlines fail no other caller.
        """
        self._finished_count += 1
        self._late_count += seconds < _LATE_MARGIN_SECONDS
        if self._finished_count < _LATENESS_WINDOW_CALLS:
            return
        is_late = 2 * self._late_count > self._finished_count
        self._finished_count = self._late_count = 0
        if is_late and len(self._acquired_permits) > 2 * self._shedding_limit:
            with self._shedding_lock:
                if self._withheld_permits is None:
                    self._withheld_permits = []
                    threading.Timer(_SHEDDING_SECONDS, self._stop_shedding).start()

    def _run_calls(self, work_queue: SimpleQueue[_WorkItem]) -> None:
        while True:
            self._run_call(*work_queue.get())
            self._idle_threads.append(work_queue)

    def _run_call(
        self, permit: Permit, function: Callable[..., object], arguments: tuple[Any, ...]
    ) -> None:
        self._thread_state.permit = permit
        try:
            function(*arguments)
        finally:
            self._release_own_permit()

    def _release_own_permit(self) -> None:
        permit, self._thread_state.permit = self._thread_state.permit, None
        if permit and (self._withheld_permits is None or not self._withhold_permit(permit)):
            self._release_permit(permit)

    def _withhold_permit(self, permit: Permit) -> bool:
        with self._shedding_lock:
            withheld = self._withheld_permits
            if withheld is None or len(withheld) >= self.max_calls - self._shedding_limit:
                return False
            withheld.append(permit)
            return True

    def _stop_shedding(self) -> None:
        with self._shedding_lock:
            withheld, self._withheld_permits = self._withheld_permits, None
        for permit in withheld or ():
            self._release_permit(permit)

    def _release_permit(self, permit: Permit) -> None:
        self._acquired_permits.remove(permit)
        permit.count_down()
