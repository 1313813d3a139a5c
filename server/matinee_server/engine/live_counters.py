"""Keeps a version's live counters equal to those of all users' effective events."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import batched, islice
from math import inf, nan

import numpy as np

from matinee_export.data import counters
from matinee_export.data.activity import affects_history
from matinee_export.data.arrays import Array
from matinee_export.data.events import hash_id
from matinee_export.format.model_version import ModelVersion
from matinee_server.domain.events import Event, Tombstone
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.event_windows import EventWindows
from matinee_server.engine.user_activity import UserHistory
from matinee_server.engine.user_state import UserStates

_MAX_DEFERRED_APPENDS = 256  # More are applied by the write, which bounds the next read's delay.
USERS_PER_STEP = 4  # Each takes about 2 ms to compare.
_USERS_PER_UPDATE, _EVENTS_PER_UPDATE = 1024, 1 << 16  # Bound the temporary memory of a backlog.
_NO_ENTRIES = np.empty(0, counters.ENTRY_DTYPE)
_APPENDED_DTYPE = np.dtype(
    [("time", "f8"), ("user_key", "u8"), ("movie", "i8"), ("rating", "f8"), ("position", "i8")]
)


class LiveCounters:
    """Records feedback in `UserStates`, and defers the counters' update until they are read.

    The usual event, a user's latest and first on its movie, is appended in constant time. Any
    other change may reweight the user's events, so their histories before and after are compared.
    """

    def __init__(self, version: ModelVersion, catalog: Catalog, users: UserStates) -> None:
        self._version, self._catalog, self._users = version, catalog, users
        self._windows = EventWindows(
            version.counters["log"],
            version.map_writable_counters(),
            version.manifest.counter_windows,
            catalog.keys,
        )
        self._appended: list[tuple[float, int, int, float, int]] = []  # As `_APPENDED_DTYPE`.
        # For each user to compare, the history that the counters still reflect.
        self._counted_histories: dict[str, Callable[[], UserHistory]] = {}
        self._summaries: dict[str, tuple[int, float]] = {}  # A history's length and latest time.
        self._users_by_unknown_movie: dict[str, dict[bytes, None]] = {}

    @property
    def has_backlog(self) -> bool:
        """Whether too many users have changed for a read to wait for their comparison."""
        return len(self._counted_histories) > USERS_PER_STEP

    def get_windows(self) -> EventWindows:
        """Return the counters, with every recorded change applied unless `has_backlog`."""
        if self._appended:
            self._apply_appended_events()
        if self._counted_histories and not self.has_backlog:
            self.reduce_backlog()
        return self._windows

    def reduce_backlog(self, max_users: int = _USERS_PER_UPDATE) -> None:
        self._compare_users([*islice(self._counted_histories, max_users)])

    def prepare_upsert(self, movie_ids: Iterable[str]) -> None:
        """Call before an upsert, which makes the earlier events on its new movies count."""
        for movie_id in movie_ids:
            for user_hash in self._users_by_unknown_movie.pop(movie_id, ()):
                self._save_history(self._find_user_id(user_hash))

    def record_feedback(self, events: Iterable[Event], tombstones: Sequence[Tombstone]) -> None:
        """Like `UserStates.record_feedback`, and to be called instead of it."""
        self._windows.reserve_movies(len(self._catalog))
        deleted_ids = {self._find_user_id(tombstone.user_hash) for tombstone in tombstones}
        user_ids = [user_id for user_id in deleted_ids if user_id is not None]
        for user_id in user_ids:  # A snapshot does not outlast a deletion, so build it now.
            self._save_history(user_id)
            self._counted_histories[user_id] = build_history = cache(
                self._counted_histories[user_id]
            )
            build_history()
        self._users.record_feedback((), tombstones)
        self._compare_users(user_ids)  # At once, so that no copy of the deleted events remains.
        for event in events:
            if affects_history(event):
                self._prepare_event(event)
            self._users.record_event(event)
            if len(self._appended) >= _EVENTS_PER_UPDATE:
                self._apply_appended_events()
        if len(self._appended) > _MAX_DEFERRED_APPENDS:
            self._apply_appended_events()

    def _prepare_event(self, event: Event) -> None:
        user_hash = hash_id(event.user_id)
        if (movie := self._catalog.get_row(event.movie_id)) is None:
            self._users_by_unknown_movie.setdefault(event.movie_id, {})[user_hash] = None
        elif not self._try_append(event, user_hash, movie):
            self._save_history(event.user_id)

    def _try_append(self, event: Event, user_hash: bytes, movie: int) -> bool:
        user_id, movie_id, rating, time = event[:4]
        if user_id in self._counted_histories:
            return False
        trained = self._users.get_trained_history(user_id)
        summary = self._summaries.get(user_id) or _summarize_history(trained)
        length, latest_time = summary
        if time <= latest_time or self._users.may_have_overlay_event(user_hash, movie_id):
            return False
        if (trained.movies == movie).any():
            return False
        user_key = int.from_bytes(user_hash[:8], "little")
        self._appended.append((time, user_key, movie, nan if rating is None else rating, length))
        self._summaries[user_id] = length + 1, time
        return True

    def _save_history(self, user_id: str | None) -> None:
        if user_id is not None and user_id not in self._counted_histories:
            self._counted_histories[user_id] = self._users.snapshot_history(user_id)

    def _find_user_id(self, user_hash: bytes) -> str | None:
        """Return None for a user who has no events to delete."""
        if (user_id := self._users.get_overlay_user_id(user_hash)) is not None:
            return user_id
        keys, order = (self._version.counters[name] for name in ("user_keys", "user_order"))
        key = np.frombuffer(user_hash[:8], "<u8")[0]
        for index in order[keys.searchsorted(key) : keys.searchsorted(key, "right")].tolist():
            if hash_id(user_id := self._version.user_ids[index]) == user_hash:
                return user_id
        return None

    def _apply_appended_events(self) -> None:
        rows, self._appended = np.array(self._appended, _APPENDED_DTYPE), []
        movies, movie_keys = rows["movie"], self._catalog.keys
        keys = counters.compute_event_keys(rows["time"], rows["user_key"], movie_keys[movies])
        added = counters.build_entries(keys, movies, rows["rating"], rows["position"])
        self._windows.update_entries(_NO_ENTRIES, added, movie_keys)

    def _compare_users(self, user_ids: Sequence[str]) -> None:
        if user_ids and self._appended:  # First, because a saved history includes them.
            self._apply_appended_events()
        for batch in batched(user_ids, _USERS_PER_UPDATE, strict=False):
            differences = map(self._compare_history, batch)
            removed, added = map(np.concatenate, zip(*differences, strict=True))
            self._windows.update_entries(removed, added, self._catalog.keys)

    def _compare_history(self, user_id: str) -> tuple[Array, Array]:
        """Return the user's entries to remove and to add: those from the first difference on."""
        counted = self._counted_histories.pop(user_id)()
        history = self._users.snapshot_history(user_id)()
        self._summaries[user_id] = _summarize_history(history)
        if not (len(history.movies) or len(self._users.get_trained_history(user_id).movies)):
            del self._summaries[user_id]
        old, new = (self._build_entries(user_id, events) for events in (counted, history))
        length = min(len(old), len(new))
        differences = np.flatnonzero(old[:length] != new[:length])
        start = differences[0] if len(differences) else length
        return old[start:], new[start:]

    def _build_entries(self, user_id: str, history: UserHistory) -> Array:
        user_keys, movies = counters.compute_user_keys([user_id]), history.movies
        keys = counters.compute_event_keys(history.times, user_keys, self._catalog.keys[movies])
        order, positions = keys.argsort(), np.arange(len(keys))
        return counters.build_entries(keys[order], movies[order], history.ratings[order], positions)


def _summarize_history(history: UserHistory) -> tuple[int, float]:
    return len(history.times), float(history.times[0]) if len(history.times) else -inf
