from dataclasses import astuple
from math import log2

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matinee_export.data.arrays import compute_offsets
from matinee_export.data.histories import Histories
from matinee_export.data.rating_scale import MIN_LIKED_FRACTION, RatingScale
from matinee_training.evaluation.metrics import (
    NO_MOVIE,
    Estimate,
    ListEvaluation,
    RatioSums,
    build_confusion_table,
    compute_estimates,
    compute_rating_sums,
)

STARS = RatingScale(1, 5)
MOVIE_COUNT = 30


def make_histories(*users):
    """Each user is a dict from movies to stars, with None for a watch."""
    stars = np.array([rating for user in users for rating in user.values()], np.float32)
    movies = np.array([movie for user in users for movie in user], np.int32)
    return Histories(
        compute_offsets(map(len, users)), movies, STARS.to_fraction(stars), movies * 0.0
    )


def make_evaluation(lists, train, test, length=10):
    movies = np.array([[*row, *[NO_MOVIE] * (length - len(row))] for row in lists])
    held_out = make_histories(*test)
    return ListEvaluation(
        movies,
        make_histories(*train),
        held_out,
        held_out.ratings >= MIN_LIKED_FRACTION,
        MOVIE_COUNT,
    )


def compute_values(metric_sums):
    return {name: estimate.value for name, estimate in compute_estimates(metric_sums).items()}


def test_list_metrics_for_three_hits_in_ten():
    lists = make_evaluation(
        [range(10), []], [{}, dict.fromkeys(range(20), 3)], [{0: 5, 2: 4, 6: 4, 7: 3}, {}]
    )
    assert compute_values(lists.compute_metric_sums()) == pytest.approx(
        {
            "ndcg": (1 + 1 / 2 + 1 / 3) / (1 + 1 / log2(3) + 1 / 2),
            "precision": 0.3,
            "recall": 1,
            "hit_rate": 1,
            "coverage": 0.5,
            "disliked": 0.25,
        }
    )


def test_list_metrics_count_a_user_without_relevant_movies_only_in_coverage_and_disliked():
    actual = compute_values(
        make_evaluation(
            [[0], [1, 2]], [{1: 3, 2: 3}, {0: 3, 9: 3}], [{0: 5}, {1: 1, 2: None}]
        ).compute_metric_sums()
    )
    assert (actual["ndcg"], actual["coverage"], actual["disliked"]) == (1, 0.75, 0.5)


def test_hit_rate_ignores_padding():
    lists = make_evaluation([[0], []], [{8: 3}, {9: 3}], [{MOVIE_COUNT - 1: 5}, {3: 5}])
    assert compute_values(lists.compute_metric_sums())["hit_rate"] == 0


def test_estimates_omit_a_metric_with_a_zero_denominator():
    assert set(compute_estimates(make_evaluation([[0]], [{8: 3}], [{}]).compute_metric_sums())) == {
        "coverage"
    }


def test_rating_errors_use_scale_units_and_equal_weights():
    test = make_histories({0: 5, 1: 3, 2: 1}, {0: 2})
    metric_sums = compute_rating_sums(test, STARS, np.array([4, 3, 1, 5.0]), np.full(4, 0.8))
    expected = {"rmse": 2.5**0.5, "mse": 2.5, "mae": 1, "within_80": 0.75}
    assert compute_values(metric_sums) == pytest.approx(expected)


def test_confusion_table_counts_every_unwatched_movie():
    lists = make_evaluation([[0, 1, 2]], [{20: 3, 21: 5}], [{1: 5, 9: 5, 2: 2}], length=3)
    first, third = map(astuple, build_confusion_table((1, 3), lists.compute_confusion_sums((1, 3))))
    assert first == pytest.approx((1, 0, 1, 2, 25, 0, 0, 1 / 26))
    assert third == pytest.approx((3, 1, 2, 1, 24, 1 / 3, 1 / 2, 2 / 26))


def test_estimate_has_no_interval_for_one_user():
    assert RatioSums(np.array([3.0, 0]), np.array([4, 0])).compute_estimate() == Estimate(
        0.75, None, None
    )


def test_estimate_intervals_cover_95_percent_with_correlated_errors():
    random = np.random.default_rng(0)
    covered_count = 0
    for _ in range(1000):
        counts = random.integers(1, 50, 300)
        estimate = RatioSums(counts * random.uniform(0, 2, 300), counts).compute_estimate()
        covered_count += estimate.low < 1 < estimate.high
    assert 930 <= covered_count <= 970


def test_estimate_does_not_narrow_when_folds_repeat_users():
    fold = RatioSums(np.array([1.0, 2, 6]), np.array([2, 3, 7]))
    assert (fold + fold).compute_estimate() == fold.compute_estimate()


movie = st.integers(0, MOVIE_COUNT - 2)
user = st.tuples(
    st.lists(movie, max_size=10, unique=True),
    st.dictionaries(movie, st.integers(1, 5), max_size=15).map(lambda rated: rated | {29: 5}),
)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(user, min_size=2, max_size=5))
def test_list_metrics_match_a_reference_implementation(users):
    ndcgs, recalls = [], []
    for movies, ratings in users:
        relevant = {movie for movie, stars in ratings.items() if stars >= 4}
        gain = sum(
            1 / log2(position + 2) for position, movie in enumerate(movies) if movie in relevant
        )
        ndcgs.append(
            gain / sum(1 / log2(position + 2) for position in range(min(10, len(relevant))))
        )
        recalls.append(len(relevant & set(movies)) / len(relevant))
    lists, test = zip(*users, strict=True)
    actual = compute_estimates(
        make_evaluation(lists, [{0: 3}] * len(users), test).compute_metric_sums()
    )
    assert actual["ndcg"].value == pytest.approx(np.mean(ndcgs))
    assert actual["recall"].value == pytest.approx(np.mean(recalls))
    assert 0 <= actual["ndcg"].low <= actual["ndcg"].value <= actual["ndcg"].high <= 1


@given(
    st.lists(
        st.tuples(st.sets(movie, min_size=1, max_size=10), st.sets(movie, min_size=1)),
        min_size=1,
        max_size=5,
    )
)
def test_coverage_is_the_fraction_of_training_movies_that_are_listed(users):
    lists, histories = zip(*users, strict=True)
    train = [dict.fromkeys(history, 3) for history in histories]
    coverage = compute_estimates(
        make_evaluation(lists, train, [{}] * len(users)).compute_metric_sums()
    )["coverage"]
    listed, watched = set().union(*lists), set().union(*histories)
    assert coverage.value == pytest.approx(len(listed & watched) / len(watched))
    assert coverage.value <= (coverage.high or coverage.value) <= 1
