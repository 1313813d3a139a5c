"""The interaction histories of all users, in CSR layout."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from matinee_export.data.arrays import (
    Array,
    compute_offsets,
    compute_padded_positions,
    gather_padded,
)
from matinee_export.data.rating_scale import MIN_LIKED_FRACTION

_STORED_NAMES = ("offsets", "movies", "ratings", "times")


@dataclass(frozen=True)
class Histories:
    """Events grouped by user, latest first, with at most one event per (user, movie) pair.

    A user's events lie between `offsets[user]` and `offsets[user + 1]`; there may be none.
    Events with equal times are ordered by movie index.
    """

    offsets: Array  # int64 [users + 1]
    movies: Array  # int32 [events]
    ratings: Array  # float32 [events]: a fraction of the scale, NaN for a watch
    times: Array  # float64 [events]: seconds since 1970, 0 if unknown

    @classmethod
    def deserialize(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(*(arrays[name] for name in _STORED_NAMES))

    def serialize(self) -> dict[str, Array]:
        arrays = self.offsets, self.movies, self.ratings, self.times
        return dict(zip(_STORED_NAMES, arrays, strict=True))

    def __len__(self) -> int:
        return len(self.movies)

    @property
    def user_count(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    @cached_property
    def users(self) -> Array:
        """The user index of each event."""
        return np.repeat(np.arange(self.user_count, dtype=np.int32), self.lengths)

    @cached_property
    def rated(self) -> Array:
        return ~np.isnan(self.ratings)

    @cached_property
    def liked(self) -> Array:
        """The mask of positive events; all events if none is positive, as in implicit feedback."""
        liked = self.ratings >= MIN_LIKED_FRACTION
        return liked if liked.any() else np.ones(len(self), bool)

    def select_events(self, mask: Array) -> Self:
        """Return the events where `mask` is true. User indices do not change."""
        offsets = compute_offsets(np.bincount(self.users[mask], minlength=self.user_count))
        return type(self)(offsets, self.movies[mask], self.ratings[mask], self.times[mask])

    def pad_rows(self, users: Array) -> dict[str, Array]:
        """Return the ONNX history inputs of `users`: `[users, max_length]`, zero-padded."""
        positions, mask = compute_padded_positions(self.offsets, users)
        ratings = gather_padded(self.ratings, positions, mask)
        rated = mask & ~np.isnan(ratings)
        return {
            "history_movies": gather_padded(self.movies, positions, mask).astype(np.int64),
            "history_watched": mask.astype(np.float32),
            "history_rated": rated.astype(np.float32),
            "history_ratings": np.where(rated, ratings, np.float32(0)),
            "history_times": gather_padded(self.times, positions, mask),
        }
