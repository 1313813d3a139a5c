"""Maps a user id to the user's history and the model's encoding of it."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from operator import attrgetter

import numpy as np
from cachetools import LRUCache

from matinee_export.data.activity import ActionTuple
from matinee_export.data.arrays import Array, compute_offsets
from matinee_export.data.events import hash_id
from matinee_export.data.histories import Histories
from matinee_export.format import paths
from matinee_export.format.model_version import ModelVersion
from matinee_export.inference.onnx_session import OnnxSession
from matinee_server.domain.events import Event, Tombstone
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.feedback_overlay import FeedbackOverlay
from matinee_server.engine.impressions import ImpressionLog
from matinee_server.engine.trained_events import list_trained_events
from matinee_server.engine.user_activity import (
    ResolvedUser,
    UserActivity,
    UserHistory,
    resolve_user,
)

_MAX_CACHED_STATES = 8192


# It is never mutated. It is not `frozen`, which would slow down every request.
@dataclass(slots=True)
class UserState:
    history: UserHistory  # The model's input: see `ResolvedUser.taste`.
    state: Array  # The input of the score graph.
    query: Array  # The retrieval vector.
    is_personal: bool  # False for an empty history, and for a non-personalized model.
    excluded: Array  # int64: the movies that are watched, also in part, or dismissed.
    activity: UserActivity | None = None


def build_history_inputs(histories: Sequence[UserHistory]) -> dict[str, Array]:
    """Return the graph inputs `users` and `history_*`, the latter padded to `[users, longest]`."""
    get_columns = attrgetter("user_index", "movies", "ratings", "times")
    users, movies, ratings, times = zip(*map(get_columns, histories), strict=True)
    offsets = compute_offsets(map(len, movies))
    ragged = Histories(offsets, *map(np.concatenate, (movies, ratings, times)))
    return {"users": np.array(users), **ragged.pad_rows(np.arange(len(users)))}


class UserStates:
    """Reads precomputed states from the version, and folds in users who have newer feedback."""

    def __init__(self, version: ModelVersion, catalog: Catalog) -> None:
        self._version, self._catalog = version, catalog
        self._session = OnnxSession(version.path / paths.USER_GRAPH, catalog.tables)
        self._offsets = version.histories.offsets.data
        self._is_personal = version.manifest.personalized
        self._overlay, self.impressions = FeedbackOverlay(), ImpressionLog(catalog)
        self._activity_offsets = version.activity and version.activity.offsets.data
        self._movie_order = np.empty(0, np.uint64)
        self._cache = LRUCache[bytes, UserState](_MAX_CACHED_STATES)
        self._unknown_user_index = len(version.user_ids)
        self._default_state = self._get_trained_state(self._unknown_user_index)

    def record_feedback(self, events: Iterable[Event], tombstones: Iterable[Tombstone]) -> None:
        """Apply the contents of a `Changes`, whose events are newer than its tombstones."""
        for tombstone in tombstones:
            self._overlay.add_tombstone(tombstone)
            self._cache.pop(tombstone.user_hash, None)
            if tombstone.movie_hash is None:
                self.impressions.delete_user(tombstone.user_hash)
        for event in events:
            self.record_event(event)

    def record_event(self, event: Event) -> None:
        self._cache.pop(self._overlay.add_event(event), None)

    def get_overlay_user_id(self, user_hash: bytes) -> str | None:
        """Return the id of a user who has events that are newer than the version."""
        return self._overlay.get_user_id(user_hash)

    def may_have_overlay_event(self, user_hash: bytes, movie_id: str) -> bool:
        """Return False only if the pair has no rating or finished watch newer than the version."""
        return self._overlay.may_have_history_event(user_hash, movie_id)

    def get_trained_history(self, user_id: str) -> UserHistory:
        """Return a user's history in the version, without any later change."""
        index = self._version.user_ids.get_index(user_id)
        return (self._default_state if index is None else self._get_trained_state(index)).history

    def snapshot_history(self, user_id: str) -> Callable[[], UserHistory]:
        """Return, in constant time, a function that builds the user's history as it is now.

        Call it before the user's next deletion. Unlike a state's history, this one includes the
        trained ids that are outside the catalog, as the version's own histories do.
        """
        if (user_hash := hash_id(user_id)) not in self._overlay:
            return partial(self.get_trained_history, user_id)
        log, movie_count = self._overlay.copy_log(user_hash), len(self._catalog)

        def get_row(movie_id: str) -> int | None:
            row = self._catalog.get_row(movie_id)
            return row if row is not None and row < movie_count else None

        return lambda: (
            self._resolve_user(user_id, self._overlay.read_log(user_hash, log), get_row).history
        )

    def reload_tables(self) -> None:
        """Bind the catalog's new tables. Any cached state may depend on a row that changed."""
        self._session.bind_tables(self._catalog.tables)
        self._cache.clear()

    def get_state(self, user_id: str, request_events: Sequence[Event] = ()) -> UserState:
        """Return a user's state. `request_events` extend the history for this call only."""
        if request_events:
            return self._fold_in_user(user_id, request_events)
        if self._overlay.is_empty or hash_id(user_id) not in self._overlay:
            index = self._version.user_ids.get_index(user_id)
            if index is None:
                return self._default_state
            if not ((offsets := self._activity_offsets) and offsets[index] < offsets[index + 1]):
                state = self._get_trained_state(index)
                return (
                    self._default_state if self._catalog.lacks_all(state.history.movies) else state
                )
        try:
            return self._cache[user_hash := hash_id(user_id)]
        except KeyError:
            state = self._cache[user_hash] = self._fold_in_user(user_id, ())
            return state

    def get_events(self, user_id: str) -> list[Event]:
        """Return a user's current events, latest first, including movies outside the catalog."""
        return self._overlay.merge_events(user_id, list_trained_events(self._version, user_id))

    def get_ignored_impressions(self, user_id: str, now: float) -> tuple[Array, Array] | None:
        """Return the movies that a user was shown and never chose, and their decayed counts."""
        if (shown := self.impressions.count_by_user(user_id, now)) is None:
            return None
        if not (activity := self.get_state(user_id).activity):
            return shown  # A watched movie is excluded anyway.
        is_ignored = ~np.isin(shown[0], activity.chosen)
        return shown[0][is_ignored], shown[1][is_ignored]

    def get_impression_counts(self, movies: Array) -> Array:
        return self.impressions.count_by_movie(movies, time.time())

    def list_user_ids(self) -> list[str]:
        version = self._version
        if self._overlay.is_empty and not version.activity:
            return list(compress(version.user_ids, version.histories.lengths.tolist()))
        user_ids = dict.fromkeys([*version.user_ids, *sorted(self._overlay.list_user_ids())])
        return [user_id for user_id in user_ids if len(self.get_state(user_id).history.movies)]

    def encode_histories(self, histories: Sequence[UserHistory]) -> list[UserState]:
        """Run the user graph on a batch of histories."""
        values = self._session.run(build_history_inputs(histories))
        outputs = dict(zip(self._session.output_names, values, strict=True))
        return [
            *map(self._create_state, histories, outputs["state"], outputs["query"], strict=True)
        ]

    def _create_state(self, history: UserHistory, state: Array, query: Array) -> UserState:
        is_personal = self._is_personal and len(history.movies) > 0
        return UserState(history, state, query, is_personal, history.movies.astype(np.int64))

    def _get_trained_state(self, index: int) -> UserState:
        version, events = self._version, self._version.histories
        span = slice(self._offsets[index], self._offsets[index + 1])
        history = UserHistory(index, events.movies[span], events.ratings[span], events.times[span])
        return self._create_state(history, version.user_states[index], version.user_queries[index])

    def _fold_in_user(self, user_id: str, request_events: Sequence[Event]) -> UserState:
        events = [*self._overlay.read_log(user_hash := hash_id(user_id)), *request_events]
        user = self._resolve_user(
            user_id, events, self._catalog.get_index, self._catalog.in_catalog
        )
        if not len(user.taste.movies):
            state = self._default_state
        elif events or user_hash in self._overlay:
            state = self.encode_histories([user.taste])[0]
        else:  # Only trained activity, which export has encoded.
            encodings = self._version.activity_encodings
            row = encodings["users"].searchsorted(user.taste.user_index)
            state = self._create_state(
                user.taste, encodings["states"][row], encodings["queries"][row]
            )
        return replace(state, excluded=user.excluded, activity=user.activity)

    def _resolve_user(
        self,
        user_id: str,
        events: Iterable[Event],
        get_index: Callable[[str], int | None],
        movie_mask: Array | None = None,
    ) -> ResolvedUser:
        """Apply `events` to the user's trained data that is in `movie_mask` and is not deleted."""
        history, activity = self._default_state.history, list[ActionTuple]()
        index, user_hash = self._version.user_ids.get_index(user_id), hash_id(user_id)
        if index is not None and not self._overlay.is_user_deleted(user_hash):
            history = self._get_trained_state(index).history
            activity = self._version.activity.list_events(index) if self._version.activity else []
            if movie_mask is not None:
                history = history.select_events(movie_mask[history.movies])
                activity = [event for event in activity if movie_mask[event[1]]]
            if self._overlay.has_deletions(user_hash):

                def is_retained(movie: int) -> bool:
                    return not self._overlay.masks_trained_pair(
                        user_hash, self._catalog.get_id(movie)
                    )

                history = history.select_events(
                    np.fromiter(map(is_retained, history.movies.tolist()), bool)
                )
                activity = [event for event in activity if is_retained(event[1])]
        for event in events:
            if (movie := get_index(event.movie_id)) is not None:
                activity.append(
                    (None, movie, event.rating, event.time, event.action, event.progress)
                )
        return resolve_user(history, activity, self._get_movie_order())

    def _get_movie_order(self) -> Array:
        """Return the version's order of movies, then the added ones by key, not by arrival."""
        if len(self._movie_order) < len(self._catalog):
            trained_count = self._version.manifest.movie_count
            added_keys = self._catalog.keys[trained_count:] | np.uint64(1 << 63)
            self._movie_order = np.concatenate(
                [np.arange(trained_count, dtype=np.uint64), added_keys]
            )
        return self._movie_order
