"""Combines a user's trained history with further events, into what lists need of the user."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import isnan, nan
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from matinee_export.data.activity import ActionTuple, PairState, resolve_pair
from matinee_export.data.arrays import Array
from matinee_export.data.events import Action
from matinee_export.data.histories import Histories
from matinee_export.data.rating_scale import THUMB_UP

# Clicks outnumber watches and say less, so only the latest few join the model's input.
_MAX_INTERESTS = 20

type _Entry = tuple[int, float, float]  # A movie's index, its rating or NaN, and a time.


# It is never mutated. It is not `frozen`, which would slow down every request.
@dataclass(slots=True)
class UserHistory:
    """One user's events on known movies, as parallel arrays, latest first."""

    user_index: int  # The row in the model's user tables.
    movies: Array
    ratings: Array
    times: Array

    @staticmethod
    def from_histories(histories: Histories, user_index: int) -> UserHistory:
        span = slice(*histories.offsets[user_index : user_index + 2])
        columns = histories.movies[span], histories.ratings[span], histories.times[span]
        return UserHistory(user_index, *columns)

    def list_entries(self) -> Iterable[_Entry]:
        return zip(self.movies.tolist(), self.ratings.tolist(), self.times.tolist(), strict=True)

    def select_events(self, index: Array) -> UserHistory:
        columns = self.movies[index], self.ratings[index], self.times[index]
        return UserHistory(self.user_index, *columns)


class UserActivity(NamedTuple):
    """Movie indices, as int64."""

    dismissed: Array
    saved: Array
    chosen: Array  # Clicked or saved.
    in_progress: Array  # Latest first.
    progress: Array  # For each of `in_progress`.
    finished: UserHistory  # At the time of the last viewing. A rewatch has a thumb up.


class ResolvedUser(NamedTuple):
    history: UserHistory  # Ratings and finished watches, as training would have them.
    taste: UserHistory  # The model's input: the history, recent interests, and rewatches as likes.
    excluded: Array  # int64: watched, also in part, or dismissed.
    activity: UserActivity | None  # None if the history says everything.


def resolve_user(
    trained: UserHistory, events: Iterable[ActionTuple], movie_keys: Array
) -> ResolvedUser:
    """Apply `events`, which name movies by index, in time proportional to their number.

    Args:
        events: Those of an `ActivityTable`, which replace their pairs' entries in `trained`, and
            then any others, whose user is None.
        movie_keys: For each movie, a key that orders events of equal time on every worker alike.
    """
    events_by_movie: dict[int, list[ActionTuple]] = defaultdict(list)
    for event in events:
        events_by_movie[event[1]].append(event)
    touched = np.fromiter(events_by_movie, np.int32, len(events_by_movie))
    if len(trained.movies) and (is_touched := _test_membership(trained.movies, touched)).any():
        for movie, rating, time in trained.select_events(is_touched).list_entries():
            entry = None, movie, None if isnan(rating) else rating, time, Action.WATCH, None
            if not any(event[0] is not None for event in events_by_movie[movie]):
                events_by_movie[movie].insert(0, entry)
        trained = trained.select_events(~is_touched)
    pairs = {movie: resolve_pair(own) for movie, own in events_by_movie.items()}

    def extend_history(entries: list[_Entry]) -> UserHistory:
        return _merge_entries(trained, entries, movie_keys)

    watches = [
        (m, _get_rating(pair.watch), pair.watch[3]) for m, pair in pairs.items() if pair.watch
    ]
    history = extend_history(watches)
    if all(map(_is_plain, pairs.values())):
        return ResolvedUser(history, history, history.movies.astype(np.int64), None)

    likes = [
        (movie, THUMB_UP if isnan(rating) and pairs[movie].is_rewatched else rating, time)
        for movie, rating, time in watches
    ]
    interests = [(m, nan, t) for m, pair in pairs.items() if (t := pair.interest_time) is not None]
    interests.sort(key=lambda entry: (-entry[2], movie_keys[entry[0]]))
    plays = [(m, pair.play[5], pair.play[3]) for m, pair in pairs.items() if pair.play]
    plays.sort(key=lambda entry: (-entry[2], movie_keys[entry[0]]))
    activity = UserActivity(
        dismissed=np.array([m for m, pair in pairs.items() if pair.dismissal], np.int64),
        saved=np.array([m for m, pair in pairs.items() if pair.save], np.int64),
        chosen=np.array([m for m, pair in pairs.items() if pair.click or pair.save], np.int64),
        in_progress=np.array([*map(itemgetter(0), plays)], np.int64),
        progress=np.array([*map(itemgetter(1), plays)], float),
        finished=extend_history(
            [(m, r, pairs[m].watch_time) for m, r, _ in likes if not pairs[m].play]
        ),
    )
    unfinished = [
        m for m, pair in pairs.items() if not pair.watch and (pair.play or pair.dismissal)
    ]
    excluded = np.concatenate([history.movies, np.array(unfinished, np.int64)])
    return ResolvedUser(
        history, extend_history(likes + interests[:_MAX_INTERESTS]), excluded, activity
    )


def _is_plain(pair: PairState[ActionTuple]) -> bool:
    has_activity = pair.is_rewatched or pair.play or pair.click or pair.save or pair.dismissal
    return not has_activity and (not pair.watch or pair.watch_time == pair.watch[3])


def _get_rating(event: ActionTuple) -> float:
    return nan if event[2] is None else event[2]


def _test_membership(movies: Array, others: Array) -> Array:
    # `isin` has a fixed cost of tens of microseconds, more than a few comparisons.
    return (movies == others[:, None]).any(0) if len(others) <= 32 else np.isin(movies, others)


def _merge_entries(history: UserHistory, entries: list[_Entry], movie_keys: Array) -> UserHistory:
    if not entries:
        return history
    old_columns = history.movies, history.ratings, history.times
    movies, ratings, times = (
        np.concatenate([np.array(new, old.dtype), old])
        for new, old in zip(zip(*entries, strict=True), old_columns, strict=True)
    )
    merged = UserHistory(history.user_index, movies, ratings, times)
    return merged.select_events(np.lexsort((movie_keys[movies], -times)))
