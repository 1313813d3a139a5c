"""Rating and ranking metrics with confidence intervals, as the evaluation guide defines them.

Every metric is a ratio of two sums over users, so one formula gives every interval, and folds are
pooled by adding their sums.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from math import inf, sqrt
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.data.histories import Histories
from matinee_export.data.rating_scale import MAX_DISLIKED_FRACTION, RatingScale

NO_MOVIE = -1

_Z_SCORE_95 = NormalDist().inv_cdf(0.975)
_Z_SCORE_80 = NormalDist().inv_cdf(0.9)


class Metric(NamedTuple):
    title: str
    description: str
    better: Literal["lower", "higher"] | None
    upper_bound: float = 1.0


RATING_METRICS = {
    "rmse": Metric("RMSE", "root of the mean squared error of a rating", "lower", inf),
    "mse": Metric("MSE", "mean squared error of a rating", "lower", inf),
    "mae": Metric("MAE", "mean absolute error of a rating", "lower", inf),
    "within_80": Metric("Within 80%", "ratings inside their 80% interval; 0.8 is right", None),
}
METRICS = RATING_METRICS | {
    "ndcg": Metric("NDCG@10", "relevant movies in the top ten, discounted by rank", "higher"),
    "precision": Metric("Precision@10", "fraction of the top ten that is relevant", "higher"),
    "recall": Metric("Recall@10", "fraction of relevant movies in the top ten", "higher"),
    "hit_rate": Metric("Hit rate@10", "users with a relevant movie in the top ten", "higher"),
    "coverage": Metric("Coverage", "fraction of watched movies in any top ten", "higher"),
    "disliked": Metric("Disliked", "low ratings among the top ten's rated movies", "lower"),
}


@dataclass(frozen=True)
class Estimate:
    """A metric's value and 95% confidence interval, whose ends are None for a single user."""

    value: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class RatioSums:
    """Each user's contribution to a metric's numerator and denominator, both `[users]`."""

    numerators: Array
    denominators: Array

    def __add__(self, other: RatioSums) -> RatioSums:
        return RatioSums(self.numerators + other.numerators, self.denominators + other.denominators)

    def compute_estimate(self, upper_bound: float = inf) -> Estimate:
        """Return the ratio, with the delta method's interval for a sample of users."""
        total = float(self.denominators.sum())
        value = min(float(self.numerators.sum()) / total, upper_bound)  # Rounding may exceed it.
        user_count = int(np.count_nonzero(self.denominators))
        if user_count < 2:
            return Estimate(value, None, None)
        residuals = self.numerators - value * self.denominators
        margin = _Z_SCORE_95 * sqrt(residuals @ residuals * user_count / (user_count - 1)) / total
        return Estimate(value, max(0.0, value - margin), min(upper_bound, value + margin))


def add_metric_sums(totals: dict[str, RatioSums], sums: dict[str, RatioSums]) -> None:
    for name, addend in sums.items():
        totals[name] = totals[name] + addend if name in totals else addend


def is_significantly_higher(first: RatioSums, second: RatioSums) -> bool:
    """Test at the 95% level whether `first` exceeds `second`, paired on equal denominators."""
    difference = RatioSums(first.numerators - second.numerators, first.denominators)
    return bool(first.denominators.any() and difference.compute_estimate().low)


def compute_estimates(metric_sums: dict[str, RatioSums]) -> dict[str, Estimate]:
    """Estimate each metric that has a nonzero denominator, and derive RMSE from MSE."""
    results = {
        name: sums.compute_estimate(METRICS[name].upper_bound)
        for name, sums in metric_sums.items()
        if sums.denominators.any()
    }
    if (mse := results.get("mse")) is None:
        return results
    rmse = Estimate(sqrt(mse.value), mse.low and sqrt(mse.low), mse.high and sqrt(mse.high))
    return {"rmse": rmse} | results


def compute_rating_sums(
    test: Histories, scale: RatingScale, predicted: Array, stddevs: Array | None = None
) -> dict[str, RatioSums]:
    """Sum the errors, in the scale's units, of one prediction per rating of `test`."""
    errors = np.abs(predicted - scale.to_rating(test.ratings.astype(np.float64)))
    terms = {"mse": errors**2, "mae": errors}
    if stddevs is not None:
        terms["within_80"] = errors <= _Z_SCORE_80 * stddevs
    return {
        name: RatioSums(np.bincount(test.users, values, test.user_count), test.lengths)
        for name, values in terms.items()
    }


@dataclass(frozen=True)
class ConfusionMatrix:
    """A confusion matrix at one list length, averaged over users. Positive means recommended."""

    length: int
    true_positives: float
    false_positives: float
    false_negatives: float
    true_negatives: float
    precision: float
    recall: float
    false_positive_rate: float


@dataclass(frozen=True)
class ListEvaluation:
    """Each user's recommendation list, with the training and test events to evaluate it on."""

    movies: Array  # [users, length], padded with NO_MOVIE
    train: Histories
    test: Histories
    relevant: Array  # A mask over the events of `test`.
    movie_count: int
    replayed_counts: Array | None = None  # [users]: events between `train` and the lists.

    def compute_metric_sums(self) -> dict[str, RatioSums]:
        hits, has_relevant = self._match_events(self.relevant), self._relevant_counts > 0
        hit_counts = hits.sum(1)
        discounts = 1 / np.log2(np.arange(hits.shape[1]) + 2)
        ideal = discounts.cumsum()[np.clip(self._relevant_counts, 1, len(discounts)) - 1]
        per_user = {
            "ndcg": hits @ discounts / ideal,
            "precision": _divide_counts(hit_counts, (self.movies != NO_MOVIE).sum(1)),
            "recall": _divide_counts(hit_counts, self._relevant_counts),
            "hit_rate": np.minimum(hit_counts, 1),
        }
        disliked = (self.test.ratings <= MAX_DISLIKED_FRACTION) & ~self.relevant
        evaluated = has_relevant.astype(int)
        sums = {name: RatioSums(values, evaluated) for name, values in per_user.items()}
        sums["coverage"] = compute_coverage(self.movies, self.train, self.movie_count)
        rated_counts = self._match_events(self.test.rated).sum(1)
        sums["disliked"] = RatioSums(self._match_events(disliked).sum(1), rated_counts)
        return sums

    def compute_confusion_sums(self, lengths: tuple[int, ...]) -> Array:
        """Return `[lengths, 8]`: the user count, then the sums behind `Confusion`'s means."""
        evaluated, ends = self._relevant_counts > 0, np.array(lengths) - 1
        positives = self._relevant_counts[evaluated, None]
        replayed_counts = 0 if self.replayed_counts is None else self.replayed_counts
        watched_counts = self.train.lengths + replayed_counts
        negatives = self.movie_count - watched_counts[evaluated, None] - positives
        hits = self._match_events(self.relevant)[evaluated].cumsum(1)[:, ends]
        listed = (self.movies[evaluated] != NO_MOVIE).cumsum(1)[:, ends]
        false_hits = listed - hits
        counts = np.ones_like(hits), hits, false_hits, positives - hits, negatives - false_hits
        ratios = (hits, listed), (hits, positives), (false_hits, negatives)
        rates = starmap(_divide_counts, ratios)
        return np.column_stack([values.sum(0) for values in (*counts, *rates)])

    @cached_property
    def _relevant_counts(self) -> Array:
        return np.bincount(self.test.users[self.relevant], minlength=self.test.user_count)

    def _match_events(self, events: Array) -> Array:
        """Return `[users, length]`: whether a list entry is one of the masked test `events`."""
        user_offsets = np.arange(len(self.movies), dtype=np.int64) * self.movie_count
        pairs = user_offsets[self.test.users[events]] + self.test.movies[events]
        is_listed = self.movies != NO_MOVIE
        is_listed[is_listed] = np.isin((user_offsets[:, None] + self.movies)[is_listed], pairs)
        return is_listed


def compute_coverage(lists: Array, train: Histories, movie_count: int) -> RatioSums:
    """Count the movies with training events that are in any list, over all such movies.

    The sums are jackknife pseudo-values: a user contributes the movies in no other list.
    """
    is_watched = np.bincount(train.movies, minlength=movie_count) > 0
    is_listed = lists != NO_MOVIE
    is_counted = is_listed & is_watched[lists]
    counts = np.bincount(lists[is_counted], minlength=movie_count)
    unique_counts = (is_counted & (counts[lists] == 1)).sum(1)
    weights = _divide_counts(is_listed.any(1), is_listed.any(1).sum())
    covered = unique_counts + weights * (np.count_nonzero(counts) - unique_counts.sum())
    return RatioSums(covered, weights * is_watched.sum())


def build_confusion_table(lengths: tuple[int, ...], sums: Array) -> list[ConfusionMatrix]:
    """Convert `ListEvaluation`'s confusion sums, possibly added over folds, to means."""
    return [
        ConfusionMatrix(length, *(totals[1:] / totals[0]).tolist())
        for length, totals in zip(lengths, sums, strict=True)
        if totals[0]
    ]


def _divide_counts(numerators: Array, denominators: Array | np.integer) -> Array:
    return numerators / np.maximum(denominators, 1)
