"""The statistics of a version's report, excluding deleted users and hidden movies."""

from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from matinee_export.data.movie import Movie
from matinee_export.data.titles import format_title_with_year
from matinee_export.errors import InputError
from matinee_server.domain.requests import DEFAULT_COUNT, ListRequest
from matinee_server.domain.results import GenreAffinity
from matinee_workflows.inference.loaded_model import recommend_or_raise
from matinee_workflows.inference.loaded_version import LoadedVersion

_TABLE_ROW_COUNT = DEFAULT_COUNT
_SAMPLE_USER_COUNT = 3
_MAX_GENRE_COUNT = 12
_MIN_USERS_FOR_BIAS = 20
_ANONYMOUS_USER_ID = ""


class MovieRow(NamedTuple):
    title: str
    genres: tuple[str, ...]
    value: float | None  # A rating or a bias.


class MovieBiases(NamedTuple):
    min_user_count: int
    highest: list[MovieRow]
    lowest: list[MovieRow]


class UserSummary(NamedTuple):
    user_id: str
    event_count: int
    genres: list[GenreAffinity]
    top_rated: list[MovieRow]
    recommendations: list[MovieRow]


def format_movie_label(movie: Movie) -> str:
    return format_title_with_year(movie.title or f"Movie {movie.movie_id}", movie.year)


class VersionStatistics:
    def __init__(self, live: LoadedVersion) -> None:
        self.live = live
        version, current_user_ids = live.data, set(live.engine.list_user_ids())
        histories, self._scale = version.histories, version.manifest.scale
        # The last history is the anonymous user's, and is empty.
        user_ids = (*version.user_ids, _ANONYMOUS_USER_ID)
        user_mask = np.array([user_id in current_user_ids for user_id in user_ids])
        mask = np.repeat(user_mask, histories.lengths) & live.get_visible_mask()[histories.movies]
        self.user_indices = np.flatnonzero(user_mask & (histories.lengths > 0))
        self.ratings = histories.ratings[mask & histories.rated]
        self.watch_counts = np.bincount(
            histories.movies[mask], minlength=version.manifest.movie_count
        )
        order = np.argsort(-self.watch_counts, kind="stable")
        self.watched_movies = order[: np.count_nonzero(self.watch_counts)]  # By descending count.
        self.mean_rating: float | None = None
        if self._scale and len(self.ratings):
            self.mean_rating = self._scale.to_rating(float(self.ratings.mean(dtype=np.float64)))

    def compute_biases(self) -> MovieBiases | None:
        """Return the extreme biases: an anonymous user's predicted rating minus the mean rating."""
        if self.mean_rating is None or not self.live.manifest.predicts_ratings:
            return None
        counts = self.watch_counts[self.watched_movies]
        min_count = min(_MIN_USERS_FOR_BIAS, int(counts[len(counts) // 4]))
        movies = self.watched_movies[counts >= min_count].tolist()
        movie_ids = [self.live.data.movie_ids[movie] for movie in movies]
        user_ids = [_ANONYMOUS_USER_ID] * len(movies)
        predicted = self.live.engine.predict_pairs(user_ids, movie_ids).ratings
        if not np.ptp(predicted):
            return None
        biases, order = predicted - self.mean_rating, np.argsort(predicted, kind="stable")
        row_count = min(_TABLE_ROW_COUNT, len(order) // 2)
        highest, lowest = (
            [self._make_row(movies[index], float(biases[index])) for index in indices[:row_count]]
            for indices in (order[::-1], order)
        )
        return MovieBiases(min_count, highest, lowest)

    def sample_active_users(self, seed: int) -> list[str]:
        """Sample user ids from the half with the longer histories, which are more informative."""
        version, users = self.live.data, self.user_indices
        by_length = users[np.argsort(version.histories.lengths[users], kind="stable")]
        shuffled = np.random.default_rng(seed).permutation(by_length[len(by_length) // 2 :])
        return [version.user_ids[user] for user in shuffled[:_SAMPLE_USER_COUNT]]

    def summarize_user(self, user_id: str) -> UserSummary:
        profile = self.live.engine.get_user_profile(user_id)
        if not profile.events:
            raise InputError(f"there is no user {user_id!r} with a history")
        history = [
            (movie, event.rating)
            for event in profile.events
            if (movie := self.live.find_visible_movie(event.movie_id)) is not None
        ]
        history.sort(key=lambda pair: -1 if pair[1] is None else pair[1], reverse=True)
        (result,) = recommend_or_raise(self.live.engine, [ListRequest(user_id, _TABLE_ROW_COUNT)])
        top_genres = sorted(profile.genres, key=lambda genre: -genre.watched)[:_MAX_GENRE_COUNT]
        genres = [genre for genre in profile.genres if genre in top_genres]
        top_rated = [
            self._make_row(movie, self._convert_to_rating(fraction))
            for movie, fraction in history[:_TABLE_ROW_COUNT]
        ]
        rows = [self._make_row(*pair) for pair in zip_longest(result.movies, result.ratings or ())]
        return UserSummary(user_id, len(profile.events), genres, top_rated, recommendations=rows)

    def _convert_to_rating(self, fraction: float | None) -> float | None:
        if fraction is None or not self._scale:
            return None
        return round(self._scale.to_rating(fraction), 2)

    def _make_row(self, movie_index: int, value: float | None) -> MovieRow:
        movie = self.live.get_movie(movie_index)
        return MovieRow(format_movie_label(movie), movie.genres, value)
