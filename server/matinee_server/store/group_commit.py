"""Group commit: one thread commits all queued mutations, so concurrent callers share each fsync."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue

from matinee_server.store.commit_notifier import CommitNotifier, get_user_slot
from matinee_server.store.database import Database
from matinee_server.store.errors import StoreUnavailableError
from matinee_server.store.mutations import Mutation, MutationWriter, Operation, RecordEvents
from matinee_server.store.snapshot import StoreChanges

COMMIT_TIMEOUT_SECONDS = 5.0
_MAX_GROUP_EVENTS = 10_000  # Other processes wait for a group's transaction, so it must be short.
_TRUNCATE_RETRY_SECONDS = 1.0
# Under load a commit waits for more writes, which trades their latency against CPU time.
_LINGER_STEP_SECONDS = 0.002
_MAX_LINGER_STEPS = 10


class _PendingWrite:
    """A mutation and its outcome. A `Future` would cost several times as much."""

    __slots__ = ("done", "is_cancelled", "mutation", "outcome")

    def __init__(self, mutation: Mutation) -> None:
        self.mutation = mutation
        self.is_cancelled = False
        self.done = threading.Lock()
        self.done.acquire()

    def set_outcome(self, outcome: StoreChanges | Exception) -> None:
        self.outcome = outcome
        self.done.release()


class GroupCommitter:
    def __init__(self, database: Database, notifier: CommitNotifier) -> None:
        self._database = database
        self._writer = MutationWriter(database)
        self._notifier = notifier
        self._queue: SimpleQueue[_PendingWrite | None] = SimpleQueue()
        self._is_stopping = False
        self.last_commit_failed = False
        # When to truncate the WAL next. A killed process may have left a deleted user in it.
        self._truncate_at: float | None = time.monotonic() + _TRUNCATE_RETRY_SECONDS
        self._thread = threading.Thread(target=self._run_loop, name="store-committer", daemon=True)
        self._thread.start()

    def commit_mutation(self, mutation: Mutation) -> StoreChanges:
        """Block until `mutation` is durable and readers are notified."""
        self._queue.put(pending := _PendingWrite(mutation))
        if not pending.done.acquire(timeout=COMMIT_TIMEOUT_SECONDS):
            self.last_commit_failed = pending.is_cancelled = True
            raise StoreUnavailableError(
                f"the store {self._database.name} timed out after {COMMIT_TIMEOUT_SECONDS:g} s"
            )
        if isinstance(pending.outcome, Exception):
            raise pending.outcome
        return pending.outcome

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(COMMIT_TIMEOUT_SECONDS)

    def _run_loop(self) -> None:
        group: list[_PendingWrite] = []
        while not self._is_stopping:
            if group := self._dequeue_group(should_linger=len(group) > 1):
                self._commit_group(group)
            if self._truncate_at and (self._is_stopping or self._truncate_at < time.monotonic()):
                self._truncate_wal()

    def _dequeue_group(self, should_linger: bool) -> list[_PendingWrite]:
        group: list[_PendingWrite] = []
        event_count = 0
        with suppress(Empty):
            timeout = _TRUNCATE_RETRY_SECONDS if self._truncate_at else None
            pending = self._queue.get(timeout=timeout)
            if should_linger:
                self._wait_while_queue_grows()
            while pending:
                if not pending.is_cancelled:
                    group.append(pending)
                    event_count += _count_events(pending.mutation)
                if event_count >= _MAX_GROUP_EVENTS:
                    return group
                pending = self._queue.get_nowait()
            self._is_stopping = True
        return group

    def _wait_while_queue_grows(self) -> None:
        for _ in range(_MAX_LINGER_STEPS):
            queue_size = self._queue.qsize()
            time.sleep(_LINGER_STEP_SECONDS)
            if self._queue.qsize() == queue_size:
                return

    def _commit_group(self, group: list[_PendingWrite]) -> None:
        mutations = [pending.mutation for pending in group]
        try:
            changes = self._writer.commit_mutations(mutations)
        except Exception as error:
            if isinstance(error, StoreUnavailableError):
                self.last_commit_failed = True
            if len(group) > 1 and not isinstance(error, StoreUnavailableError):
                middle = len(group) // 2  # An invalid mutation must not fail the others: bisect.
                self._commit_group(group[:middle])
                self._commit_group(group[middle:])
            else:
                for pending in group:
                    pending.set_outcome(error)
            return
        self.last_commit_failed = False
        self._notifier.notify_readers(set().union(*map(_get_affected_slots, mutations)), changes)
        if any(isinstance(item, Operation) and item.erases_user for item in mutations):
            self._truncate_wal()
        for pending in group:
            pending.set_outcome(changes)

    def _truncate_wal(self) -> None:
        self._truncate_at = time.monotonic() + _TRUNCATE_RETRY_SECONDS
        with suppress(StoreUnavailableError):
            if self._database.truncate_wal():
                self._truncate_at = None


def _count_events(mutation: Mutation) -> int:
    return len(mutation.events) if isinstance(mutation, RecordEvents) else 1


def _get_affected_slots(mutation: Mutation) -> Iterable[int]:
    match mutation:
        case RecordEvents():
            return [get_user_slot(event.user_id) for event in mutation.events]
        case Operation():
            return mutation.notified_slots
    return ()  # No read waits for an impression.
