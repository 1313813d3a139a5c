"""A model version's movies, with those added, edited, hidden and deleted since its training."""

import time
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.data.inverted_index import (
    InvertedIndex,
    MutableInvertedIndex,
    build_inverted_index,
)
from matinee_export.data.movie import Movie
from matinee_export.data.movie_validation import trim_movie
from matinee_export.data.string_table import compute_id_key
from matinee_export.format import paths
from matinee_export.format.model_version import ModelVersion
from matinee_export.format.movie_columns import compute_imdb_key
from matinee_export.inference.onnx_session import OnnxSession
from matinee_server.domain.events import Event
from matinee_server.engine.duplicates import DuplicateGroups
from matinee_server.engine.movie_times import MovieTimes

_ENCODING_BATCH_SIZE = 1024
_MAX_CACHED_MOVIES = 8192


class Catalog:
    """Movies by index. An index never changes: added movies follow the trained ones."""

    def __init__(self, version: ModelVersion) -> None:
        self._version = version
        self._buffers = version.map_writable_movie_tables()  # Movie tables with spare rows.
        self._session = OnnxSession(
            version.path / paths.MOVIE_GRAPH, version.tables | self._buffers
        )
        self._get_trained_movie = lru_cache(_MAX_CACHED_MOVIES)(version.get_movie)
        self._added_by_id: dict[str, int] = {}
        self._added_by_key: dict[int, int] = {}
        self._upserted: dict[int, Movie] = {}
        self._upserted_index = MutableInvertedIndex()
        self._is_upserted = np.zeros(len(self), bool)
        self._trained_index = version.inverted_index
        if not self._trained_index.is_current:
            movies = map(version.get_movie, range(len(self)))
            self._trained_index = InvertedIndex(build_inverted_index(movies))
        self._times = MovieTimes(version)
        self._by_newness: Array | None = None
        self.imdb_keys = version.imdb_keys
        # Ids that are deleted, or that only feedback names. They have rows, but are unknown.
        self._outside_catalog = set(np.flatnonzero(~version.in_catalog).tolist())
        self._hidden_ids: set[str] = set()

        self.upsert_count = 0  # Incremented by each upsert that changes a movie.
        self.keys, self.years = version.movie_ids.keys, version.years
        self.popularity, self.by_popularity = version.popularity, version.popularity_order
        self.in_catalog, self.hidden = version.in_catalog, np.zeros(len(self), bool)
        self._availability_time = time.time()
        self._update_visible()
        self.duplicates = DuplicateGroups(self.imdb_keys, self.popularity)
        self.unindexed = np.empty(0, np.int64)  # Sorted; their vectors are not in the ANN indexes.
        self._update_tables()

    def __len__(self) -> int:
        return self._version.manifest.movie_count + len(self._added_by_id)

    def __getitem__(self, index: int) -> Movie:
        return self._upserted.get(index) or self._get_trained_movie(index)

    @property
    def by_newness(self) -> Array:
        """All indices, newest first and then by popularity. An upsert replaces the array."""
        if self._by_newness is None:
            self._by_newness = self._times.sort_by_newness(self.years)
        return self._by_newness

    def get_id(self, index: int) -> str:
        upserted = self._upserted.get(index)
        return upserted.movie_id if upserted else self._version.movie_ids[index]

    def get_index(self, movie_id: str) -> int | None:
        index = self.get_row(movie_id)
        return None if index in self._outside_catalog else index

    def get_row(self, movie_id: str) -> int | None:
        """Like `get_index`, but also for a trained id that is outside the catalog."""
        index = self._version.movie_ids.get_index(movie_id)
        return self._added_by_id.get(movie_id) if index is None else index

    def lacks_all(self, movies: Array) -> bool:
        """Return whether all of these indices are of ids outside the catalog."""
        outside = self._outside_catalog
        return bool(outside) and all(movie in outside for movie in movies)

    def resolve_ids(self, movie_ids: Iterable[str]) -> tuple[Array, list[str]]:
        """Return the indices of the known movies, and the ids of the unknown ones."""
        indices, unknown_ids = [], []
        for movie_id in movie_ids:
            if (index := self.get_index(movie_id)) is None:
                unknown_ids.append(movie_id)
            else:
                indices.append(index)
        return np.array(indices, np.int64), unknown_ids

    def resolve_keys(self, keys: Iterable[int]) -> Array:
        """Return the indices of the movies whose ids have these 64-bit hashes."""
        indices = []
        for key in keys:
            indices += self._version.movie_ids.find_indices_by_key(key)
            if key in self._added_by_key:
                indices.append(self._added_by_key[key])
        return np.array(indices, np.int64)

    def list_unknown_ids(self, events: Iterable[Event], other_ids: Iterable[str]) -> list[str]:
        """Return the unknown movie ids of `events`, then `other_ids`, without duplicates."""
        unknown_ids = [e.movie_id for e in events if self.get_index(e.movie_id) is None]
        return [*dict.fromkeys([*unknown_ids, *other_ids])]

    def match_terms(self, terms: Iterable[str], prefix: bool = False) -> Array:
        """Return a mask of the movies that have any of these inverted index terms, or prefixes."""
        terms = tuple(terms)
        mask = np.zeros(len(self), bool)
        for term in terms:
            mask[self._trained_index.get_postings(term, prefix)] = True
        if self._upserted:
            mask &= ~self._is_upserted
            for term in terms:
                mask[self._upserted_index.get_postings(term, prefix)] = True
        return mask

    def get_postings(self, term: str, prefix: bool = False) -> Array:
        """Like `match_terms` for one term, but return indices, which may repeat."""
        trained = self._trained_index.get_postings(term, prefix)
        if not self._upserted:
            return trained
        upserted = self._upserted_index.get_postings(term, prefix)
        return np.concatenate([trained[~self._is_upserted[trained]], upserted])

    def find_similar_terms(self, term: str, max_edits: int) -> dict[str, int]:
        """Return the terms of the same kind within `max_edits` of `term`, with their distances."""
        trained = self._trained_index.find_similar_terms(term, max_edits)
        return trained | self._upserted_index.find_similar_terms(term, max_edits)

    def update_availability(self, now: float) -> bool:
        """Make `visible` hold at `now`, and return whether it may have changed."""
        previous_time, self._availability_time = self._availability_time, now
        if previous_time <= now < self._next_window_time:  # A clock can also be set back.
            return False
        self._update_visible()
        return True

    def upsert_movies(self, movies: Sequence[Movie]) -> bool:
        """Add, replace or delete movies, and return whether `tables` or the known ids changed.

        Only cold-start movies are encoded from their metadata. The others keep their trained rows.
        """
        trained_count, previous_count = self._version.manifest.movie_count, len(self)
        if not (upserted := self._assign_indices(movies)):
            return False
        self._upserted_index.remove_movies(
            {index: self._upserted[index] for index in upserted if index in self._upserted}
        )
        self._upserted_index.add_movies(upserted)
        self._upserted |= upserted
        self._append_rows([upserted[index].movie_id for index in range(previous_count, len(self))])
        deleted = {index for index, movie in upserted.items() if not movie.in_catalog}
        admitted = self._outside_catalog.intersection(upserted) - deleted
        self._outside_catalog -= admitted
        self._outside_catalog |= deleted
        indices = list(upserted)
        self._is_upserted[indices] = True
        self.in_catalog[indices] = [movie.in_catalog for movie in upserted.values()]
        self.hidden[indices] = [movie.movie_id in self._hidden_ids for movie in upserted.values()]
        self._times.set_movies(indices, list(upserted.values()), len(self))
        self._by_newness = None
        self._update_visible()
        imdb_keys = [compute_imdb_key(movie) for movie in upserted.values()]
        if len(self) > previous_count or imdb_keys != self.imdb_keys[indices].tolist():
            self.imdb_keys[indices] = imdb_keys
            self.duplicates = DuplicateGroups(self.imdb_keys, self.popularity)
        self.years[indices] = [movie.year or 0 for movie in upserted.values()]

        cold_start = [
            i
            for i in upserted
            if i not in deleted and (i >= trained_count or not self._version.watch_counts[i])
        ]
        for start in range(0, len(cold_start), _ENCODING_BATCH_SIZE):
            self._encode_movies(cold_start[start : start + _ENCODING_BATCH_SIZE])
        is_unindexed = np.zeros(len(self), bool)  # Many times faster than `np.union1d`.
        is_unindexed[self.unindexed] = is_unindexed[cold_start] = True
        self.unindexed = np.flatnonzero(is_unindexed)
        self._update_tables()
        self.upsert_count += 1
        return bool(cold_start or admitted or deleted)

    def set_hidden(self, hidden: Mapping[str, bool]) -> None:
        """Hide or unhide movies by id. A movie may be hidden before it is added."""
        for movie_id, is_hidden in hidden.items():
            (self._hidden_ids.add if is_hidden else self._hidden_ids.discard)(movie_id)
            if (index := self.get_row(movie_id)) is not None:
                self.hidden[index] = is_hidden
        if hidden:
            self._update_visible()

    def _update_visible(self) -> None:
        """Set `visible`, the mask of the movies that a list may contain."""
        unavailable, self._next_window_time = self._times.find_unavailable(self._availability_time)
        self.visible = self.in_catalog & ~self.hidden
        self.visible[unavailable] = False

    def _assign_indices(self, movies: Sequence[Movie]) -> dict[int, Movie]:
        """Return the trimmed movies that differ from the catalog's, by index. New ids get one."""
        changed = {}
        for movie in {movie.movie_id: trim_movie(movie) for movie in movies}.values():
            index = self._version.movie_ids.get_index(movie.movie_id)
            if index is None and (index := self._added_by_id.get(movie.movie_id)) is None:
                if not movie.in_catalog:
                    continue
                index = self._added_by_id[movie.movie_id] = len(self)
                self._added_by_key[compute_id_key(movie.movie_id)] = index
                changed[index] = movie
                continue
            # The API has no field for the IMDb id, so an upsert must not clear it.
            updated = movie._replace(imdb_id=movie.imdb_id or self[index].imdb_id)
            if updated != self[index]:
                changed[index] = updated
        return changed

    def _append_rows(self, movie_ids: list[str]) -> None:
        zeros = [0] * len(movie_ids)
        self.by_popularity = _extend_array(self.by_popularity, range(len(self.keys), len(self)))
        self.keys = _extend_array(self.keys, map(compute_id_key, movie_ids))
        self.in_catalog = _extend_array(self.in_catalog, zeros)
        self.hidden = _extend_array(self.hidden, zeros)
        self._is_upserted = _extend_array(self._is_upserted, zeros)
        self.imdb_keys = _extend_array(self.imdb_keys, zeros)
        self.years = _extend_array(self.years, zeros)
        self.popularity = _extend_array(self.popularity, zeros)
        for name, table in self._buffers.items():
            if len(table) < len(self):
                spare = np.zeros((len(self) * 5 // 4 - len(table), *table.shape[1:]), table.dtype)
                self._buffers[name] = np.concatenate([table, spare])

    def _encode_movies(self, indices: list[int]) -> None:
        tokens = self._version.vocabulary.encode([self._upserted[index] for index in indices])
        outputs = self._session.run(tokens.pad_rows(np.arange(len(indices))))
        for name, rows in zip(self._session.output_names, outputs, strict=True):
            self._buffers[name.removeprefix(paths.NEW_ROWS_PREFIX)][indices] = rows

    def _update_tables(self) -> None:
        """Set `tables` to every table that a graph may read, without the spare rows."""
        movie_tables = {name: table[: len(self)] for name, table in self._buffers.items()}
        self.tables = self._version.tables | movie_tables
        self.similarity_vectors = self.tables[paths.SIMILARITY_TABLE]


def _extend_array(array: Array, values: Iterable[object]) -> Array:
    return np.concatenate([array, np.fromiter(values, array.dtype)])
