"""Selects among a user's own movies: those to resume, to watch again, and to anchor a row."""

from collections.abc import Collection

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.data.rating_scale import MIN_LIKED_FRACTION
from matinee_server.domain.rows import Row
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.user_state import UserState

MIN_REWATCH_SECONDS = 30 * 86_400

_NO_MOVIES = np.empty(0, np.int64)
_POPULARITY_WEIGHT = 0.01  # Orders the movies of equal rating.


def list_dismissed_movies(user: UserState) -> Array:
    return user.activity.dismissed if user.activity else _NO_MOVIES


def list_own_movies(
    row: Row, user: UserState, catalog: Catalog, now: float
) -> tuple[Array, Array | None]:
    """Return the movies of one of `OWN_ROWS` and their scores, or None for the model's."""
    activity = user.activity
    if row is Row.SAVED:
        return activity.saved if activity else _NO_MOVIES, None
    if row is Row.CONTINUE_WATCHING:
        movies = activity.in_progress if activity else _NO_MOVIES
        return movies, 1 / np.arange(1, len(movies) + 1)
    movies, ratings, times = _list_favorites(user)
    is_due = times <= now - MIN_REWATCH_SECONDS
    movies = movies[is_due]
    ratings = np.fmax(ratings[is_due], MIN_LIKED_FRACTION, dtype=float)  # NaN is a plain watch.
    return movies, ratings + _POPULARITY_WEIGHT * catalog.popularity[movies]


def list_progress(user: UserState, movies: list[int]) -> list[float]:
    """Return the played fraction of each of `movies`, all of which are in progress."""
    if not (activity := user.activity):
        return []
    progress = dict(zip(activity.in_progress.tolist(), activity.progress.tolist(), strict=True))
    return [progress[movie] for movie in movies]


def select_anchor(
    user: UserState, catalog: Catalog, allowed: Array, used_anchors: Collection[int]
) -> int | None:
    """Return the latest favorite that is `allowed`, unused, and comparable with other movies."""
    movies = _list_favorites(user)[0]
    dismissed = set(list_dismissed_movies(user).tolist())
    for movie in map(int, movies[allowed[movies]]):
        is_unused = movie not in used_anchors and movie not in dismissed
        if is_unused and catalog.similarity_vectors[movie].any():
            return movie
    return None


def _list_favorites(user: UserState) -> tuple[Array, Array, Array]:
    """Return the finished and liked movies, latest first, with their ratings and times."""
    finished = user.activity.finished if user.activity else user.history
    is_liked = ~(finished.ratings < MIN_LIKED_FRACTION)
    movies = finished.movies[is_liked].astype(np.int64)
    return movies, finished.ratings[is_liked], finished.times[is_liked]
