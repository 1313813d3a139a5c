"""The availability windows and the newness of a catalog's movies."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.data.movie import Movie
from matinee_export.format import paths
from matinee_export.format.model_version import ModelVersion
from matinee_export.format.movie_columns import TIME_FIELDS, build_time_columns

_SECONDS_PER_YEAR = 365.2425 * 86_400


class MovieTimes:
    """Columns `[movies]` of Unix times, NaN where unset."""

    def __init__(self, version: ModelVersion) -> None:
        stored = paths.map_arrays(version.path / paths.MOVIE_STATISTICS)
        unset = np.broadcast_to(np.nan, len(version.years))
        self._version = version
        self._trained_columns = {field: stored.get(field, unset) for field in TIME_FIELDS}
        self._columns = self._trained_columns  # Shared between workers until the first upsert.
        self._has_windows = _has_windows(self._columns)

    def set_movies(self, indices: list[int], movies: Sequence[Movie], movie_count: int) -> None:
        """Replace the times at `indices`, which include every index added since the last call."""
        capacity = len(self._columns["added_time"])
        if self._columns is self._trained_columns or capacity < movie_count:
            spare = np.full(movie_count * 9 // 8 - capacity, np.nan)
            self._columns = {f: np.concatenate([c, spare]) for f, c in self._columns.items()}
        new_columns = build_time_columns(movies)
        for field, values in new_columns.items():
            self._columns[field][indices] = values
        self._has_windows |= _has_windows(new_columns)

    def find_unavailable(self, now: float) -> tuple[Array, float]:
        """Return the indices of the movies unavailable at `now`, and when they next change."""
        if not self._has_windows:
            return np.empty(0, np.int64), np.inf
        start, end = self._columns["available_from"], self._columns["available_until"]
        is_early = start > now
        next_time = min(start[is_early].min(initial=np.inf), end[end > now].min(initial=np.inf))
        return np.flatnonzero(is_early | (end <= now)), float(next_time)

    def sort_by_newness(self, years: Array) -> Array:
        """Return all indices by the latest of release, addition and start of availability."""
        # Starting from the trained order makes the stable sort nearly linear.
        order = np.concatenate(
            [self._trained_order, np.arange(len(self._version.years), len(years))]
        )
        return _sort_by_newness(order, self._columns, years)

    @cached_property
    def _trained_order(self) -> Array:
        version = self._version
        return _sort_by_newness(version.popularity_order, self._trained_columns, version.years)


def _has_windows(columns: dict[str, Array]) -> bool:
    return not all(np.isnan(columns[f]).all() for f in ("available_from", "available_until"))


def _sort_by_newness(order: Array, columns: dict[str, Array], years: Array) -> Array:
    arrival = np.fmax(columns["added_time"], columns["available_from"])[: len(years)]
    newness = np.fmax(arrival, (years - 1970) * _SECONDS_PER_YEAR)
    return order[np.argsort(-newness[order], kind="stable")]
