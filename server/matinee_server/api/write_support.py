"""What the services that write to the store share."""

from collections.abc import Iterable
from time import perf_counter

from google.protobuf.message import Message

from matinee_server.api.errors import Code, StatusError
from matinee_server.api.methods import Reply, build_reply
from matinee_server.runtime.errors import DeadlineExceededError
from matinee_server.runtime.request_queue import Deadline
from matinee_server.runtime.scheduler import Scheduler
from matinee_server.runtime.served_versions import ServedVersions
from matinee_server.store.commit_notifier import CATALOG_SLOT
from matinee_server.store.store import Store


class WriteService:
    """A write waits for the database on its caller's thread, and returns once it is durable."""

    def __init__(self, scheduler: Scheduler, store: Store | None) -> None:
        self._scheduler = scheduler
        self._store = store
        self._slots = store.commit_notifier.slots if store else [0]
        self._applied_catalog_stamp = self._slots[CATALOG_SLOT]

    def _build_reply(self, response: Message) -> Reply:
        return build_reply(response, self._scheduler.versions.live.name)

    def _get_store(self, deadline: Deadline) -> Store:
        if self._store is None:
            raise StatusError(
                Code.FAILED_PRECONDITION, "the server has no feedback store: start it with --store"
            )
        if deadline.time <= perf_counter():
            raise DeadlineExceededError
        return self._store

    def _find_unknown_ids(self, movie_ids: Iterable[str], deadline: Deadline) -> list[str]:
        # Unless the catalog has just changed, a trained id needs no task on the engine thread.
        engine, stamp = self._scheduler.versions.live.engine, self._slots[CATALOG_SLOT]
        is_current = stamp == self._applied_catalog_stamp
        trained_ids, in_catalog = engine.version.movie_ids, engine.catalog.in_catalog
        other_ids = [
            id_
            for id_ in dict.fromkeys(movie_ids)
            if not is_current
            or (index := trained_ids.get_index(id_)) is None
            or not in_catalog[index]
        ]

        def check_catalog(versions: ServedVersions) -> list[str]:
            self._applied_catalog_stamp = stamp
            return [id_ for id_ in other_ids if versions.live.engine.catalog.get_index(id_) is None]

        return self._scheduler.run_function(check_catalog, deadline) if other_ids else []
