"""Incremental maintenance of the sliding-window counters that `data.counters` defines."""

from collections.abc import Sequence

import numpy as np

from matinee_export.data import counters
from matinee_export.data.arrays import Array

_GROWTH_FACTOR = 1.25


class EventWindows:
    """A sorted log of the latest events, and each movie's counters over its suffixes.

    An update costs in proportion to its entries, plus a copy of the log after the oldest of them.
    """

    def __init__(
        self, log: Array, table: Array, window_sizes: Sequence[int], movie_keys: Array
    ) -> None:
        """`log` is the version's, and `table` a writable copy of its counters."""
        self.table = table  # int32 [movies or more, windows, counters]
        self._sizes = np.array(window_sizes)
        self._entries, self._length = log.copy(), len(log)
        self._keys = log["key"].copy()  # A binary search would copy a strided column.
        self._min_key = self._keys[0]  # The version omits the older events, so they never count.
        self._start_keys = self._keys[self._get_starts()]  # A window has the entries from its key.
        self.clock_time = counters.get_clock_time(log)
        rows = table[: len(movie_keys)]
        self.trending = counters.rank_trending_movies(rows, movie_keys)
        self._trending_keys = counters.compute_trending_keys(rows, movie_keys)  # By movie index.

    def reserve_movies(self, movie_count: int) -> None:
        """Extend the table to at least `movie_count` rows."""
        self.table = _grow_array(self.table, movie_count)
        self._trending_keys = _grow_array(self._trending_keys, movie_count)

    def update_entries(self, removed: Array, added: Array, movie_keys: Array) -> None:
        """Remove entries that were counted earlier, and add new ones."""
        added = added[added["key"] >= self._min_key]
        changed = [added["movie"]]
        if len(removed):
            removed = removed[removed["key"] >= self._min_key]
            self._count_entries(removed, -1)
            changed.append(removed["movie"])
        self._count_entries(added, 1)
        self._splice_log(removed, added)
        changed += self._slide_windows()
        self.clock_time = counters.get_clock_time(self._entries[: self._length])
        self._update_trending(np.concatenate(changed), movie_keys)

    def _get_starts(self) -> Array:
        return np.maximum(self._length - self._sizes, 0)

    def _count_entries(self, entries: Array, sign: int) -> None:
        is_in_window = entries["key"][:, None] >= self._start_keys
        weights = (sign * is_in_window)[:, :, None] * entries["weights"][:, None]
        np.add.at(self.table, entries["movie"], weights.astype(np.int32))

    def _splice_log(self, removed: Array, added: Array) -> None:
        keys = self._keys[: self._length]
        deletions = keys.searchsorted(removed["key"])
        start = int(keys.searchsorted(added["key"]).min(initial=deletions.min(initial=len(keys))))
        suffix = added[added["key"].argsort()]
        if start < len(keys):
            kept = np.delete(self._entries[start : len(keys)], deletions - start)
            suffix = np.insert(kept, kept["key"].searchsorted(suffix["key"]), suffix)
        self._length = start + len(suffix)
        self._entries = _grow_array(self._entries, self._length)
        self._keys = _grow_array(self._keys, self._length)
        self._entries[start : self._length] = suffix
        self._keys[start : self._length] = suffix["key"]

    def _slide_windows(self) -> list[Array]:
        """Restore each window's size, and return the movies whose counters changed."""
        keys, starts = self._keys[: self._length], self._get_starts()
        movies, weights, changed = self._entries["movie"], self._entries["weights"], []
        previous_starts = keys.searchsorted(self._start_keys).tolist()
        for window, (old, new) in enumerate(zip(previous_starts, starts.tolist(), strict=True)):
            span = slice(min(old, new), max(old, new))
            operation = np.subtract if old < new else np.add
            operation.at(self.table[:, window], movies[span], weights[span].astype(np.int32))
            changed.append(movies[span])
        self._start_keys = np.where(starts > 0, self._keys[starts], self._min_key)
        return changed

    def _update_trending(self, movies: Array, movie_keys: Array) -> None:
        keys = self._trending_keys
        new_keys = counters.compute_trending_keys(self.table[movies], movie_keys[movies])
        ranking = self.trending
        if len(entering := movies[(keys[movies] == 0) & (new_keys != 0)]):
            ranking = np.concatenate([ranking, np.unique(entering)])
        keys[movies] = new_keys
        ranking_keys = keys[ranking]  # Nearly sorted, so a stable sort takes linear time.
        self.trending = ranking[
            ranking_keys.argsort(kind="stable")[: np.count_nonzero(ranking_keys)]
        ]


def _grow_array(array: Array, min_length: int) -> Array:
    if len(array) >= min_length:
        return array
    grown = np.zeros((int(min_length * _GROWTH_FACTOR), *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown
