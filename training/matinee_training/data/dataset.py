"""The input of every model: ratings and movies under dense integer indices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from matinee_export.data.activity import ActivityTable
from matinee_export.data.arrays import Array
from matinee_export.data.histories import Histories
from matinee_export.data.movie import Movie
from matinee_export.data.rating_scale import MAX_DISLIKED_FRACTION, RatingScale
from matinee_export.data.vocabulary import MovieTokens, Vocabulary
from matinee_training.confidence import normalize_confidences

_MIN_RATED_FRACTION = 0.05


@dataclass(frozen=True)
class Catalog:
    """Every known movie, with or without events. A movie's index is its position in `movies`."""

    movies: Sequence[Movie]

    def __len__(self) -> int:
        return len(self.movies)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.from_movies(self.movies)

    @cached_property
    def tokens(self) -> MovieTokens:
        return self.vocabulary.encode(self.movies)


@dataclass(frozen=True)
class Dataset:
    """Events grouped by user. A user's index is its position in `user_ids`."""

    user_ids: Sequence[str]
    catalog: Catalog
    histories: Histories
    scale: RatingScale | None  # None if there are only watches.
    confidences: Array | None = None  # float32 [events], if the data has them.
    activity: ActivityTable | None = None  # Stored in the version. No model is fitted on it.

    @property
    def user_count(self) -> int:
        return len(self.user_ids)

    @property
    def movie_count(self) -> int:
        return len(self.catalog)

    @cached_property
    def has_times(self) -> bool:
        """Whether most events have a timestamp, so that their order is meaningful."""
        return 2 * int(np.count_nonzero(self.histories.times)) > len(self.histories)

    @cached_property
    def is_implicit(self) -> bool:
        """Whether nearly all events are watches without a rating."""
        return int(self.histories.rated.sum()) < _MIN_RATED_FRACTION * len(self.histories)

    @cached_property
    def watch_counts(self) -> Array:
        return np.bincount(self.histories.movies, minlength=self.movie_count)

    @cached_property
    def popularity(self) -> Array:
        """The confidence-weighted fraction of users who liked each movie; watches break ties.

        In implicit feedback every event but a dislike is a like, or a few ratings would decide.
        """
        events, confidences = self.histories, self.confidences
        liked = ~(events.ratings <= MAX_DISLIKED_FRACTION) if self.is_implicit else events.liked
        weights = None if confidences is None else normalize_confidences(confidences)[liked]
        like_counts = np.bincount(events.movies[liked], weights, self.movie_count)
        tie_break = self.watch_counts / (self.watch_counts.max() + 1)
        # Weights above 1 can make a sum exceed the user count.
        max_count = max(self.user_count, like_counts.max())
        return ((like_counts + tie_break) / (max_count + 1)).astype(np.float32)

    def select_events(self, mask: Array) -> Self:
        """Return the events that `mask` selects. Users and movies keep their indices."""
        confidences = None if self.confidences is None else self.confidences[mask]
        return replace(self, histories=self.histories.select_events(mask), confidences=confidences)
