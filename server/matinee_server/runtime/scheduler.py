"""The engine thread: the only thread that uses the engines being served."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import perf_counter
from typing import Any

from matinee_server.engine.steps import Steps
from matinee_server.observability.metrics import STAGE_SECONDS, MetricsRecorder
from matinee_server.runtime.errors import DeadlineExceededError, OverloadedError, UnavailableError
from matinee_server.runtime.request_queue import BatchFunction, Deadline, RequestQueue, Task
from matinee_server.runtime.served_versions import ServedVersions
from matinee_server.runtime.store_replicator import StoreReplicator

TIME_SLICE_SECONDS = 0.005  # Longer slices make larger batches, and delay light calls more.
MAX_BATCH_SIZE = 64
_MAX_HEARTBEAT_SECONDS = 0.5  # Longer finishes a backlog sooner, and delays health reports.


def estimate_batch_size(request_count: int, elapsed_seconds: float) -> int:
    """Return how many requests fit a time slice, given the time that `request_count` took."""
    return max(1, min(int(TIME_SLICE_SECONDS * request_count / elapsed_seconds), MAX_BATCH_SIZE))


class Scheduler:
    """Runs tasks in time slices, so a heavy call delays a light one by milliseconds.

    Any thread may read or replace `versions`. A task keeps the versions that it started with.
    """

    def __init__(
        self,
        versions: ServedVersions,
        replicator: StoreReplicator | None,
        metrics: MetricsRecorder,
        max_queued_tasks: int,
    ) -> None:
        self.versions = versions
        self._replicator = replicator
        self._metrics = metrics
        self._max_queued_tasks = max_queued_tasks
        self._queue = RequestQueue()
        self._batch_size = 1
        threading.Thread(target=self._run_forever, name="engine", daemon=True).start()

    def submit_task[Argument, Result](
        self,
        function: BatchFunction[Argument, Result],
        argument: Argument,
        deadline: Deadline,
        user_ids: Iterable[str] = (),
        is_batchable: bool = True,
    ) -> Task[Result]:
        """Queue a task that sees all acknowledged writes to the catalog and to `user_ids`."""
        if self._replicator:  # On the caller's thread: the engine thread never waits for I/O.
            self._replicator.wait_for_writes(user_ids, deadline.time)
        if len(self._queue) >= self._max_queued_tasks:
            raise OverloadedError
        self._queue.append(task := Task(function, argument, deadline, is_batchable))
        return task

    def has_all_writes(self, user_ids: Iterable[str]) -> bool:
        """Return whether `submit_task` would not have to wait for the store. It never blocks."""
        try:
            if self._replicator:
                self._replicator.wait_for_writes(user_ids, 0)
        except DeadlineExceededError:
            return False
        return True

    def queue_tasks(self, tasks: list[Task[Any]]) -> None:
        """Queue tasks that passed `has_all_writes`, with one wake-up. The caller limits them."""
        self._queue.extend(tasks)

    def run_steps[Result](
        self,
        function: Callable[[ServedVersions], Steps[Result]],
        deadline: Deadline,
        user_ids: Iterable[str] = (),
    ) -> Result:
        """Run a generator function as a task that joins no batch, and wait for its result."""

        def run_alone(versions: ServedVersions, _: list[None]) -> Steps[list[Result]]:
            return [(yield from function(versions))]

        task = self.submit_task(run_alone, None, deadline, user_ids, is_batchable=False)
        return task.wait_for_result()

    def run_function[Result](
        self,
        function: Callable[[ServedVersions], Result],
        deadline: Deadline,
        user_ids: Iterable[str] = (),
    ) -> Result:
        """Like `run_steps`, for a function that is quick enough to need no steps."""

        def run_one_step(versions: ServedVersions) -> Steps[Result]:
            yield from ()
            return function(versions)

        return self.run_steps(run_one_step, deadline, user_ids)

    def wait_for_heartbeat(self) -> None:
        """Have the engine thread apply pending changes and deferred work; block if it hangs."""

        def update_counters(versions: ServedVersions, arguments: list[None]) -> Steps[list[None]]:
            for version in versions.all_versions:
                for _ in version.engine.update_counters_in_steps():
                    yield
                    if perf_counter() > end_time:
                        break
            return arguments

        end_time = perf_counter() + _MAX_HEARTBEAT_SECONDS
        self._queue.append(task := Task(update_counters, None, Deadline(), is_batchable=False))
        with suppress(UnavailableError):
            task.wait_for_result()

    def _run_forever(self) -> None:
        while True:
            batch = self._queue.pop_batch(self._batch_size)
            try:
                self._run_time_slice(batch)
            except Exception as error:
                for task in batch:
                    task.set_outcome(error)

    def _run_time_slice(self, batch: list[Task[Any]]) -> None:
        if self._replicator:
            self._replicator.apply_pending_changes()
        first, start_time = batch[0], perf_counter()
        if not (steps := first.suspended_steps):
            self._metrics.observe(STAGE_SECONDS, ("queue",), start_time - first.arrival_time)
            steps = first.function(self.versions, [task.argument for task in batch])
        # A batch is sized to fill one slice, so it gets a second before it counts as heavy.
        end_time = start_time + TIME_SLICE_SECONDS * min(len(batch), 2)
        try:
            next(steps)
            while perf_counter() < end_time:
                next(steps)
        except StopIteration as stop:
            if first.is_batchable:
                self._batch_size = estimate_batch_size(len(batch), perf_counter() - start_time)
            for task, result in [*zip(batch, stop.value, strict=True)]:  # Raises before any is set.
                task.set_outcome(result)
            return
        for task in batch:
            task.is_batchable = False
        if len(batch) == 1:
            first.suspended_steps = steps
            self._queue.append(first)
        else:  # Restart each alone, so that the light ones do not wait for a heavy one.
            self._batch_size = len(batch) // 2
            self._queue.prepend(batch)
