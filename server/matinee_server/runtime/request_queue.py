"""The queue in front of the engine thread: batching, deadlines and load shedding."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from time import perf_counter
from typing import Any, NamedTuple

from matinee_server.engine.steps import Steps
from matinee_server.runtime.errors import DeadlineExceededError, OverloadedError
from matinee_server.runtime.served_versions import ServedVersions

type BatchFunction[Argument, Result] = Callable[
    [ServedVersions, list[Argument]], Steps[list[Result]]
]

_REPLY_MARGIN_SECONDS = 0.03  # For a reply to be built, sent and read at peak load.


class Deadline(NamedTuple):
    """When a call expires: at `time`, by `perf_counter`, or on cancellation."""

    time: float = math.inf
    is_call_active: Callable[[], bool] = lambda: True


class Task[Result]:
    """A call of `function` on the engine thread. Adjacent tasks of one function form a batch."""

    __slots__ = (
        "_done",
        "argument",
        "arrival_time",
        "deadline",
        "function",
        "is_batchable",
        "on_done",
        "outcome",
        "suspended_steps",
    )

    def __init__[Argument](
        self,
        function: BatchFunction[Argument, Result],
        argument: Argument,
        deadline: Deadline,
        is_batchable: bool = True,
    ) -> None:
        self.function: BatchFunction[Any, Result] = function
        self.argument: Any = argument
        self.deadline = deadline
        self.arrival_time = perf_counter()
        self.is_batchable = is_batchable
        self.suspended_steps: Steps[list[Result]] | None = None
        self.on_done: Callable[[Task[Result]], None] | None = None
        self._done = threading.Lock()  # A Future would add 6% to the cost of a call.
        self._done.acquire()

    def set_outcome(self, outcome: Result | Exception) -> None:
        self.outcome = outcome
        self._done.release()
        if self.on_done:
            self.on_done(self)

    def wait_for_result(self) -> Result:
        with self._done:
            if isinstance(self.outcome, Exception):
                raise self.outcome
            return self.outcome


class RequestQueue:
    """First in, first out. Any thread may add a task; only the engine thread removes them."""

    def __init__(self) -> None:
        self._tasks: deque[Task[Any]] = deque()
        self._wakeups: SimpleQueue[None] = SimpleQueue()  # Far cheaper than a Condition.

    def __len__(self) -> int:
        return len(self._tasks)

    def append(self, task: Task[Any]) -> None:
        self.extend((task,))

    def extend(self, tasks: Iterable[Task[Any]]) -> None:
        self._tasks.extend(tasks)
        if self._wakeups.empty():
            self._wakeups.put(None)

    def prepend(self, tasks: list[Task[Any]]) -> None:
        self._tasks.extendleft(reversed(tasks))

    def pop_batch(self, max_size: int) -> list[Task[Any]]:
        """Wait for a task, and return it with the waiting tasks that can run with it.

        No timer collects more: batches form only under load, and a lone call is not delayed.
        """
        tasks = self._tasks
        batch: list[Task[Any]] = []
        while not batch:
            while not tasks:
                self._wakeups.get()
            now, function = perf_counter(), tasks[0].function
            while tasks and len(batch) < max_size and tasks[0].function == function:
                if batch and not (batch[0].is_batchable and tasks[0].is_batchable):
                    break
                task = tasks.popleft()
                remaining = task.deadline.time - now
                if remaining <= 0 or (task.suspended_steps and not task.deadline.is_call_active()):
                    task.set_outcome(DeadlineExceededError())
                elif len(tasks) >= max_size and remaining < min(
                    now - task.arrival_time, _REPLY_MARGIN_SECONDS
                ):
                    # Serving the oldest of a backlog first would make every reply late.
                    task.set_outcome(OverloadedError())
                else:
                    batch.append(task)
        return batch
