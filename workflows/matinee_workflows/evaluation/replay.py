"""Evaluates a model on later events, which reach its engine in steps as in production."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from math import isnan

import numpy as np

from matinee_export.data import counters
from matinee_export.data.arrays import Array
from matinee_export.data.histories import Histories
from matinee_export.format import paths
from matinee_server.domain.events import Changes, Event
from matinee_server.engine.engine import Engine
from matinee_workflows.evaluation.holdout import Holdout, Measurement, Step

TRENDING = "trending"  # The name of the baseline that lists ROW_TRENDING.

_EVENTS_PER_CHANGE = 50_000


@dataclass(frozen=True)
class Replay(Holdout):
    """A holdout whose test events all follow the training events.

    They are divided by time into `step_count` equal steps. Each user with an event in a step gets
    a list and predicted ratings, and then the engine receives all of the step's events.
    """

    step_count: int = 20
    max_lists: int = 50_000  # If all steps together need more, a sample of users is evaluated.

    def measure_trending(self, confusion: bool = False) -> Measurement:
        """Measure the order of ROW_TRENDING, from the server's formulas but without an engine."""
        train, movie_count = self.train.histories, self.train.movie_count
        window_sizes = counters.choose_window_sizes(len(train))
        latest = np.argpartition(train.times, -window_sizes[-1])[-window_sizes[-1] :]
        earlier = _build_entries(train, latest[np.argsort(train.times[latest])], train.lengths)
        test, order = self.test.histories, np.concatenate(self._step_indices)
        log = np.concatenate([earlier, _build_entries(test, order, train.lengths + test.lengths)])

        def rank_movies(step: Step) -> Array:
            end = len(earlier) + len(step.replayed or ())
            table = counters.count_windows(log[:end], window_sizes, movie_count)
            keys = counters.compute_trending_keys(table, np.zeros(movie_count, np.uint64))
            return np.lexsort((-self.train.popularity, keys))

        return self.measure_ranking(rank_movies, confusion)

    def generate_steps(self, engine: Engine | None = None) -> Iterator[Step]:
        events = self.test.histories
        is_evaluated = np.isin(events.users, self._user_indices)
        step_numbers = np.empty(len(events), np.int32)
        for number, indices in enumerate(self._step_indices):
            step_numbers[indices] = number
        for number in range(len(self._step_indices)):
            if engine and number:
                previous = self._step_indices[number - 1]
                # Other users' events affect a list only through the live ranker's counters.
                is_needed = is_evaluated[previous] | _has_live_ranker(engine)
                self._apply_events(engine, previous[is_needed])
            step_events = events.select_events(is_evaluated & (step_numbers == number))
            replayed = events.select_events(step_numbers < number)
            yield Step(step_events, np.flatnonzero(step_events.lengths), replayed)

    def _apply_events(self, engine: Engine, indices: Array) -> None:
        events, user_ids, movies = self.test.histories, self.test.user_ids, self.test.catalog.movies
        columns = events.users, events.movies, events.ratings, events.times
        rows = zip(*(column[indices].tolist() for column in columns), strict=True)
        feedback = (
            Event(user_ids[user], movies[movie].movie_id, None if isnan(rating) else rating, time)
            for user, movie, rating, time in rows
        )
        for batch in batched(feedback, _EVENTS_PER_CHANGE, strict=False):
            engine.apply_changes(Changes(events=batch), defer_counters=not _has_live_ranker(engine))

    @cached_property
    def _step_indices(self) -> list[Array]:
        """Each step's indices into the test events, by time. Equal times are in random order."""
        times = self.test.histories.times
        order = np.lexsort((np.random.default_rng(self.seed).random(len(times)), times))
        return np.array_split(order, max(1, min(self.step_count, len(order))))

    @cached_property
    def _user_indices(self) -> Array:
        events = self.test.histories
        list_counts = np.zeros(events.user_count, np.int64)
        for indices in self._step_indices:
            list_counts[np.unique(events.users[indices])] += 1
        users = np.random.default_rng(self.seed).permutation(np.flatnonzero(list_counts))
        return users[list_counts[users].cumsum() <= self.max_lists][: self.max_users]


def _has_live_ranker(engine: Engine) -> bool:
    return paths.LIVE_SCORE_GRAPH in engine.version.manifest.checksums


def _build_entries(events: Histories, indices: Array, history_lengths: Array) -> Array:
    """Return counter entries for `events[indices]`, the ends of histories of `history_lengths`."""
    users = events.users[indices]
    positions = history_lengths[users] - 1 - (indices - events.offsets[users])
    return counters.build_entries(
        events.times[indices], events.movies[indices], events.ratings[indices], positions
    )
