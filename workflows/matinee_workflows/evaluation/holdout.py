"""Evaluates a model on held-out events through its engine, so metrics describe what is served."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import batched
from typing import NamedTuple

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.data.histories import Histories
from matinee_export.data.rating_scale import MIN_LIKED_FRACTION
from matinee_export.errors import InputError
from matinee_server.domain.requests import DEFAULT_COUNT, AsOf, ListRequest
from matinee_server.engine.engine import Engine
from matinee_training.data.dataset import Dataset
from matinee_training.data.raw_dataset import RawDataset
from matinee_training.evaluation import metrics
from matinee_training.evaluation.metrics import Estimate, ListEvaluation, RatioSums
from matinee_workflows.inference.loaded_model import recommend_or_raise

LIST_LENGTH = DEFAULT_COUNT
CONFUSION_LENGTHS = (1, 3, 5, 10, 15, 20)

_USERS_PER_BATCH = 1000
_PAIRS_PER_BATCH = 200_000
_FLOAT32_TOLERANCE = 1e-6


def evaluate_holdout(engine: Engine, train: Dataset, test: Dataset) -> dict[str, Estimate]:
    """Return every applicable metric on `test` of an engine whose model was fitted on `train`."""
    return Holdout(train, test).compute_metrics(engine)


def get_relevance_threshold(good_rating: float | None, dataset: RawDataset) -> float:
    """Convert `--good-rating`, the minimum relevant rating, to a fraction of the scale."""
    if good_rating is None:
        return MIN_LIKED_FRACTION
    if not dataset.scale or good_rating not in dataset.scale:
        cause = f"the scale is {dataset.scale}" if dataset.scale else "the data has no ratings"
        raise InputError(f"--good-rating {good_rating:g} is invalid: {cause}")
    threshold = dataset.scale.to_fraction(good_rating) - _FLOAT32_TOLERANCE
    if not (dataset.events["rating"] >= threshold).any():
        raise InputError(f"--good-rating {good_rating:g} is invalid: all ratings are lower")
    return threshold


@dataclass(frozen=True)
class Measurement:
    """One recommender's sums, which add across steps and folds."""

    metric_sums: dict[str, RatioSums] = field(default_factory=dict)
    confusion_sums: list[Array] = field(default_factory=list)


class Step(NamedTuple):
    """The test events that are predicted from one state of the engine."""

    events: Histories
    users: Array  # The indices of the users who get a list.
    replayed: Histories | None = None  # The test events of all earlier steps.


# Returns the movie indices for each user of a step, given the list length.
type ListSource = Callable[[Step, int], Iterable[Sequence[int] | Array]]


@dataclass(frozen=True)
class Holdout:
    """A train/test split, and the metrics of any model that was fitted on its training set."""

    train: Dataset
    test: Dataset
    max_users: int | None = None  # If more users have test events, a sample is evaluated.
    seed: int = 0
    relevance_threshold: float = MIN_LIKED_FRACTION
    is_live: bool = False  # Request lists as of now, whatever the times of the test events.

    def compute_metrics(self, engine: Engine) -> dict[str, Estimate]:
        return metrics.compute_estimates(self.measure_engine(engine).metric_sums)

    def measure_engine(
        self, engine: Engine, *, ratings: bool = True, lists: bool = True, confusion: bool = False
    ) -> Measurement:
        """Measure predicted `ratings` and `lists`. A replay leaves its events in `engine`."""
        return self._measure_steps(
            self.generate_steps(engine),
            partial(self._compute_rating_sums, engine) if ratings else None,
            partial(self._request_lists, engine) if lists else None,
            confusion,
        )

    def measure_popular(self) -> Measurement:
        """Measure the mean rating and `popular`'s lists, without the cost of a fit and export."""
        ranking = np.argsort(-self.train.popularity, kind="stable")
        measurement = self.measure_ranking(lambda _: ranking)
        measurement.metric_sums.update(self.evaluate_mean_rating())
        return measurement

    def measure_ranking(
        self, rank_movies: Callable[[Step], Array], confusion: bool = False
    ) -> Measurement:
        """Measure lists that follow one ranking for all users, without their watched movies."""

        def build_lists(step: Step, length: int) -> Iterator[Array]:
            ranking, sources = rank_movies(step), (self.train.histories, step.replayed)
            for user in step.users.tolist():
                watched = np.concatenate(
                    [
                        s.movies[s.offsets[user] : s.offsets[user + 1]]
                        for s in sources
                        if s is not None
                    ]
                )
                candidates = ranking[: len(watched) + length]
                yield candidates[~np.isin(candidates, watched)][:length]

        return self.measure_lists(build_lists, confusion)

    def measure_lists(self, build_lists: ListSource, confusion: bool = False) -> Measurement:
        """Measure a recommender that has no engine."""
        return self._measure_steps(self.generate_steps(), None, build_lists, confusion)

    def evaluate_mean_rating(self) -> dict[str, RatioSums]:
        train_events, scale = self.train.histories, self.train.scale
        if not (scale and train_events.rated.any()):
            return {}
        rated = self.test_events.select_events(self.test_events.rated)
        mean = scale.to_rating(float(np.nanmean(train_events.ratings, dtype=np.float64)))
        return metrics.compute_rating_sums(rated, scale, np.full(len(rated), mean))

    def generate_steps(self, engine: Engine | None = None) -> Iterator[Step]:
        """Yield each step when `engine` has received the events that precede it."""
        yield Step(self.test_events, self._user_indices)

    def _measure_steps(
        self,
        steps: Iterator[Step],
        compute_rating_sums: Callable[[Histories], dict[str, RatioSums]] | None,
        build_lists: ListSource | None,
        confusion: bool,
    ) -> Measurement:
        result, train = Measurement(), self.train
        if not len(self.test_events):
            return result
        latest_lists = np.full((train.user_count, LIST_LENGTH), metrics.NO_MOVIE)
        for step in steps:
            if compute_rating_sums:
                metrics.add_metric_sums(result.metric_sums, compute_rating_sums(step.events))
            if build_lists:
                lists = self.evaluate_lists(build_lists, step, LIST_LENGTH)
                metrics.add_metric_sums(result.metric_sums, lists.compute_metric_sums())
                latest_lists[step.users] = lists.movies[step.users]
            if build_lists and confusion:
                lists = self.evaluate_lists(build_lists, step, max(CONFUSION_LENGTHS))
                result.confusion_sums.append(lists.compute_confusion_sums(CONFUSION_LENGTHS))
        if build_lists:  # Coverage does not add over steps, so it counts each user's latest list.
            coverage = metrics.compute_coverage(latest_lists, train.histories, train.movie_count)
            result.metric_sums["coverage"] = coverage
        return result

    def _compute_rating_sums(self, engine: Engine, events: Histories) -> dict[str, RatioSums]:
        rated, scale = events.select_events(events.rated), self.train.scale
        if not (len(rated) and scale and engine.version.manifest.predicts_ratings):
            return {}
        movies, batches = self.train.catalog.movies, []
        for start in range(0, len(rated), _PAIRS_PER_BATCH):
            rows = slice(start, start + _PAIRS_PER_BATCH)
            user_ids = [self.train.user_ids[user] for user in rated.users[rows].tolist()]
            movie_ids = [movies[movie].movie_id for movie in rated.movies[rows].tolist()]
            batches.append(engine.predict_pairs(user_ids, movie_ids))
        predicted = np.concatenate([batch.ratings for batch in batches])
        stddev_batches = [batch.stddevs for batch in batches if batch.stddevs is not None]
        stddevs = np.concatenate(stddev_batches) if stddev_batches else None
        return metrics.compute_rating_sums(rated, scale, predicted, stddevs)

    def _request_lists(self, engine: Engine, step: Step, length: int) -> Iterator[Sequence[int]]:
        for users in batched(step.users.tolist(), _USERS_PER_BATCH, strict=False):
            requests = [ListRequest(self.train.user_ids[user], length) for user in users]
            yield from (
                ranked.movies for ranked in recommend_or_raise(engine, requests, self.as_of)
            )

    def evaluate_lists(self, build_lists: ListSource, step: Step, length: int) -> ListEvaluation:
        train, events = self.train, step.events
        movies = np.full((train.user_count, length), metrics.NO_MOVIE)
        for user, listed in zip(step.users.tolist(), build_lists(step, length), strict=True):
            movies[user, : len(listed)] = listed
        relevant = ~events.rated | (events.ratings >= (self.min_relevant_fraction or 0))
        replayed_counts = step.replayed.lengths if step.replayed else None
        return ListEvaluation(
            movies, train.histories, events, relevant, train.movie_count, replayed_counts
        )

    @cached_property
    def as_of(self) -> AsOf:
        """`now` if the split is one cutoff for all users: no test event precedes a training one."""
        if self.is_live:
            return "now"
        first_test_time = self.test.histories.times.min(initial=np.inf)
        return "now" if first_test_time >= self.train.histories.times.max() else "last-event"

    @cached_property
    def test_events(self) -> Histories:
        """The test events of the evaluated users."""
        events = self.test.histories
        return events.select_events(np.isin(events.users, self._user_indices))

    @cached_property
    def min_relevant_fraction(self) -> float | None:
        """The lowest relevant rating in the data, as a fraction of the scale.

        A watch without a rating is always relevant. None if all test events are relevant: none
        has a rating, or no rating meets the threshold.
        """
        ratings = np.concatenate([self.train.histories.ratings, self.test.histories.ratings])
        relevant = ratings[ratings >= self.relevance_threshold]
        return float(relevant.min()) if len(relevant) and self.test.histories.rated.any() else None

    @cached_property
    def _user_indices(self) -> Array:
        tested = np.flatnonzero(self.test.histories.lengths)
        if self.max_users is not None and len(tested) > self.max_users:
            return np.random.default_rng(self.seed).choice(tested, self.max_users, replace=False)
        if self.max_users is not None and self.train.user_count > self.max_users:
            return tested
        return np.union1d(tested, np.flatnonzero(self.train.histories.lengths))
