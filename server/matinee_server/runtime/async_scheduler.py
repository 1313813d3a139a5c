"""Runs tasks on the engine thread for an event loop, without a thread for each."""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import Any

from matinee_server.runtime.request_queue import BatchFunction, Deadline, Task
from matinee_server.runtime.scheduler import Scheduler


class AsyncScheduler:
    """Each direction costs one wake-up for a batch. Use it from one event loop."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._unsent_tasks: list[Task[Any]] = []
        self._futures: dict[Task[Any], asyncio.Future[Any]] = {}
        self._finished_tasks: deque[Task[Any]] = deque()
        self._is_wakeup_pending = False

    def try_submit_task[Argument, Result](
        self,
        function: BatchFunction[Argument, Result],
        argument: Argument,
        deadline: Deadline,
        user_ids: Sequence[str],
    ) -> asyncio.Future[Result] | None:
        """Like `Scheduler.submit_task`, but return None where that would wait for the store."""
        if not self._scheduler.has_all_writes(user_ids):
            return None
        if not self._unsent_tasks:  # It runs after every request that the loop has read so far.
            self._loop = asyncio.get_running_loop()
            self._loop.call_soon(self._send_tasks)
        self._unsent_tasks.append(task := Task(function, argument, deadline))
        task.on_done = self._queue_finished_task
        future = self._futures[task] = self._loop.create_future()
        return future

    def _send_tasks(self) -> None:
        tasks, self._unsent_tasks = self._unsent_tasks, []
        self._scheduler.queue_tasks(tasks)

    def _queue_finished_task(self, task: Task[Any]) -> None:
        """Runs on the engine thread."""
        self._finished_tasks.append(task)
        if not self._is_wakeup_pending:
            self._is_wakeup_pending = True
            try:
                self._loop.call_soon_threadsafe(self._resolve_futures)
            except RuntimeError:  # The loop has closed, at the drain timeout.
                return

    def _resolve_futures(self) -> None:
        self._is_wakeup_pending = False  # First, so that a task that finishes now is not missed.
        while self._finished_tasks:
            future = self._futures.pop(task := self._finished_tasks.popleft())
            if future.cancelled():
                continue
            if isinstance(task.outcome, Exception):
                future.set_exception(task.outcome)
            else:
                future.set_result(task.outcome)
