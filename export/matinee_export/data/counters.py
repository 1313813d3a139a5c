"""Live counters: each movie's watches and likes in sliding windows of the latest events.

A window is a number of events, not a duration, so a period without traffic does not empty it. The
sums are integers and the order of events is total, so the counters depend only on the set of
effective events, and not on the order or the batches in which those arrived.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.data.events import hash_id
from matinee_export.data.histories import Histories
from matinee_export.data.rating_scale import MIN_LIKED_FRACTION

# The counters of each window. A like is a positive label: a watch without a rating is one too.
WATCHES, LIKES, DAMPED_LIKES, NEW_USER_LIKES = range(4)
COUNTERS_PER_WINDOW = 4
DAMPED_LIKE_UNIT = 256  # The fixed-point weight of a like that is its user's first event.

# NumPy orders complex numbers lexicographically, so one key holds the time and a tie-breaker.
ENTRY_DTYPE = np.dtype(
    [("key", np.complex128), ("movie", np.int64), ("weights", np.int16, COUNTERS_PER_WINDOW)]
)

_WINDOW_COUNT, _WINDOW_RATIO = 5, 4
_MAX_WINDOW_SIZE = 1 << 19  # Bounds each worker's memory, and the cost of a backfilled event.
_NEW_USER_EVENTS = 20
_CLOCK_LAG_EVENTS = 8  # So many events with a time in the future cannot advance the clock.
_TRENDING_WEIGHTS = np.array([0, 8, 4, 1, 0])  # Of each window's damped likes.
_TIE_BITS = 28


def choose_window_sizes(event_count: int) -> tuple[int, ...]:
    """Return the window sizes, in ascending order, for a training set of `event_count` events."""
    largest = min(event_count // 2, _MAX_WINDOW_SIZE)
    return tuple(max(1, largest // _WINDOW_RATIO**n) for n in reversed(range(_WINDOW_COUNT)))


def compute_user_keys(user_ids: Iterable[str]) -> Array:
    """Return the first 64 bits of each `hash_id`, which a tombstone can be matched against."""
    return np.frombuffer(b"".join([hash_id(user_id)[:8] for user_id in user_ids]), "<u8")


def compute_event_keys(times: Array, user_keys: Array, movie_keys: Array) -> Array:
    """Return sort keys. Ties are broken by a hash, so that a window samples them uniformly."""
    return times + 1j * ((user_keys * (movie_keys | 1) + movie_keys) >> 11)


def build_entries(keys: Array, movies: Array, ratings: Array, positions: Array) -> Array:
    """Return an entry for each event. `positions` counts the same user's events of lower key."""
    entries = np.empty(len(keys), ENTRY_DTYPE)
    entries["key"], entries["movie"], weights = keys, movies, entries["weights"]
    liked = ~(ratings.astype(np.float32) < MIN_LIKED_FRACTION)
    weights[:, WATCHES], weights[:, LIKES] = 1, liked
    # Damping by history length prevents one heavy user from creating a trend.
    weights[:, DAMPED_LIKES] = liked * np.ceil(DAMPED_LIKE_UNIT / np.sqrt(1 + positions))
    weights[:, NEW_USER_LIKES] = liked & (positions < _NEW_USER_EVENTS)
    return entries


def build_event_log(
    histories: Histories, user_keys: Array, movie_keys: Array
) -> tuple[Array, Array]:
    """Return the entries of all events, sorted by key, and the index of each in `histories`."""
    users, movies = histories.users, histories.movies
    keys = compute_event_keys(histories.times, user_keys[users], movie_keys[movies])
    order = np.argsort(keys)
    positions = np.empty(len(order), np.int32)
    positions[np.argsort(users[order], kind="stable")] = (
        np.arange(len(order)) - histories.offsets[users]
    )
    return build_entries(keys[order], movies[order], histories.ratings[order], positions), order


def count_windows(log: Array, window_sizes: Sequence[int], movie_count: int) -> Array:
    """Return the counters at the end of a sorted `log`: int32 `[movies, windows, counters]`."""
    counters = np.empty((movie_count, len(window_sizes), COUNTERS_PER_WINDOW), np.int32)
    for window, size in enumerate(window_sizes):
        entries = log[-size:]
        for counter, weights in enumerate(entries["weights"].T):
            counters[:, window, counter] = np.bincount(entries["movie"], weights, movie_count)
    return counters


def get_clock_time(log: Array) -> float:
    """Return the Unix time that a sorted `log` has reached. It stops when no events arrive."""
    return float(log["key"][max(0, len(log) - 1 - _CLOCK_LAG_EVENTS)].real) if len(log) else 0.0


def build_live_inputs(
    counters: Array, clock_time: float, candidates: Array, latest_times: Iterable[float]
) -> dict[str, Array]:
    """Return the graph inputs for `[users, candidates]`. A user without events has time 0."""
    return {
        "counters": counters.take(candidates, 0).reshape(*candidates.shape, -1),
        "idle_seconds": np.array([clock_time - time for time in latest_times], np.float32),
    }


def compute_trending_keys(counters: Array, movie_keys: Array) -> Array:
    """Return a key for each row of `counters`: lower is more trending, and 0 is not trending."""
    scores = counters[:, :, DAMPED_LIKES] @ _TRENDING_WEIGHTS
    ties = (movie_keys >> (64 - _TIE_BITS)).astype(np.int64)
    return -((scores << _TIE_BITS) + ties) * (scores > 0)


def rank_trending_movies(counters: Array, movie_keys: Array) -> Array:
    """Return the indices of the movies with a recent like, the most trending first."""
    keys = compute_trending_keys(counters, movie_keys)
    movies = np.flatnonzero(keys)
    return movies[np.argsort(keys[movies])]
