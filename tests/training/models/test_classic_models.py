"""k-NN and content models against hand-computable examples, on a rating scale of 1 to 5."""

from dataclasses import replace
from math import log, sqrt

import numpy as np
import pytest

from matinee_export.data.movie import Movie
from matinee_export.errors import InputError
from matinee_server.domain.requests import ListRequest
from matinee_training.config import FitContext
from matinee_training.models.registry import get_model_class
from matinee_workflows.training.settings import parse_settings
from tests.support.engine_factory import format_movie_id, make_dataset, make_engine

NO_REGULARIZATION = {"smoothing": 0, "fallback": 0}


def build_engine(name, settings, histories, movies, directory):
    fractions = {
        user: {movie: (rating - 1) / 4 for movie, rating in ratings.items()}
        for user, ratings in histories.items()
    }
    dataset = make_dataset(fractions, movies)
    return make_engine(
        get_model_class(name).fit(dataset, parse_settings(name, settings), FitContext()),
        dataset,
        directory,
    )


@pytest.mark.parametrize("neighbor_count", [1, 30])
def test_user_knn_matches_the_formula(neighbor_count, tmp_path):
    histories = {
        "ann": {0: 5, 1: 3},  # Mean 4; centred (1, -1, 0).
        "bob": {0: 4, 1: 1, 2: 4},  # Mean 3; centred (1, -2, 1).
        "cat": {0: 5, 1: 4, 2: 3},  # Mean 4; centred (1, 0, -1).
        "dan": {0: 1, 1: 5, 2: 3},  # The opposite of ann, and so no neighbor.
    }
    bob, cat = 3 / sqrt(2 * 6), 1 / sqrt(2 * 2)
    expected = 4 + (1 if neighbor_count == 1 else (bob * 1 + cat * -1) / (bob + cat))
    engine = build_engine(
        "user-knn", NO_REGULARIZATION | {"neighbours": neighbor_count}, histories, 3, tmp_path
    )
    assert engine.predict_ratings("ann", [format_movie_id(2)] * 2).ratings == pytest.approx(
        [expected] * 2, 1e-4
    )


def test_user_knn_exports_with_tied_neighbors(tmp_path):
    random = np.random.default_rng(0)
    histories = {
        f"u{user}": dict(zip(random.choice(8, 3, replace=False).tolist(), (1, 4, 5), strict=True))
        for user in range(400)
    }
    engine = build_engine("user-knn", {"kept": 50}, histories, 8, tmp_path)
    assert len(engine.recommend([ListRequest("u0")])[0].movies) == 5


def test_item_knn_matches_the_formula(tmp_path):
    histories = {
        "ann": {0: 5, 1: 2},
        "bob": {0: 3, 1: 5, 2: 4},
        "cat": {0: 1, 2: 1},
        "dan": {0: 3, 1: 2, 2: 4},
        "eve": {1: 3, 2: 3},
    }
    # Every mean is 3. Centred: movie 0 is (2, 0, -2, 0, _), 1 is (-1, 2, _, -1, 0), and
    # 2 is (_, 1, -2, 1, 0). Each shares three raters with movie 2.
    first, second = 4 / sqrt(8 * 6) * 3 / (3 + 2), 1 / sqrt(6 * 6) * 3 / (3 + 2)
    # The fallback expects ann's mean deviation, (2 - 1) / 2.
    expected = 3 + (first * 2 + second * -1 + 0.25 * 0.5) / (first + second + 0.25)
    settings = {"smoothing": 0, "fallback": 0.25, "shrinkage": 2}
    engine = build_engine("item-knn", settings, histories, 3, tmp_path)
    assert engine.predict_ratings("ann", [format_movie_id(2)]).ratings == pytest.approx(
        [expected], 1e-4
    )


GENRES = [("A", "B"), ("A",), ("B", "C"), ("A", "C"), ("A", "B", "D")]
SQRT_HALF = sqrt(1 / 2)
IDF_A, IDF_B, IDF_C, IDF_D = log(5 / 4), log(5 / 3), log(5 / 2), log(5 / 1)


def compute_cosine(first, second):
    def compute_dot(left, right):
        return sum(x * y for x, y in zip(left, right, strict=True))

    return compute_dot(first, second) / sqrt(
        compute_dot(first, first) * compute_dot(second, second)
    )


NORM_AB, NORM_BC = sqrt(IDF_A * IDF_A + IDF_B * IDF_B), sqrt(IDF_B * IDF_B + IDF_C * IDF_C)
TFIDF_PROFILE = (IDF_A / NORM_AB + 1, IDF_B / NORM_AB - IDF_B / NORM_BC, -IDF_C / NORM_BC, 0)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        # Liking movies 0 and 1, and not 2, gives the profile A 2, B 0, C -1.
        ({"similarity": "jaccard"}, [1 / 2, 1 / 3]),
        ({}, [1 / sqrt(5 * 2), 2 / sqrt(5 * 3)]),
        (
            {"weighting": "sqrt"},
            [
                compute_cosine((SQRT_HALF + 1, 0, -SQRT_HALF, 0), movie)
                for movie in ((1, 0, 1, 0), (1, 1, 0, 1))
            ],
        ),
        (
            {"weighting": "tfidf"},
            [
                compute_cosine(TFIDF_PROFILE, movie)
                for movie in ((IDF_A, 0, IDF_C, 0), (IDF_A, IDF_B, 0, IDF_D))
            ],
        ),
    ],
)
def test_content_matches_the_formula(settings, expected, tmp_path):
    movies = [Movie(format_movie_id(index), genres=genres) for index, genres in enumerate(GENRES)]
    engine = build_engine("content", settings, {"ann": {0: 5, 1: 4, 2: 3}}, movies, tmp_path)
    (result,) = engine.recommend([ListRequest("ann")])
    scores = dict(zip(result.movies, result.scores, strict=True))
    assert [scores[3], scores[4]] == pytest.approx(expected, abs=1e-4)


def test_content_uses_tags_only_with_tfidf_and_rejects_a_catalog_without_terms(tmp_path):
    movies = [Movie(format_movie_id(index), tags=(tag,)) for index, tag in enumerate("xyyx")]
    engine = build_engine("content", {"weighting": "tfidf"}, {"ann": {0: 5}}, movies, tmp_path)
    assert engine.recommend([ListRequest("ann", 1)])[0].movies == [3]
    with pytest.raises(InputError, match="needs genres"):
        build_engine("content", {}, {"ann": {0: 5}}, movies, tmp_path)


@pytest.mark.parametrize("name", ["user-knn", "item-knn", "content"])
def test_fit_rejects_confidences_unless_they_are_equal(name):
    movies = [Movie(format_movie_id(index), genres=genres) for index, genres in enumerate(GENRES)]
    dataset = make_dataset({"ann": {0: 1.0, 1: 0.25}, "bob": {0: 0.75}}, movies)

    def fit_with_confidences(confidences):
        weighted = replace(dataset, confidences=np.array(confidences, np.float32))
        return get_model_class(name).fit(weighted, parse_settings(name, {}), FitContext())

    fit_with_confidences([2, 2, 2])
    with pytest.raises(InputError, match=f"{name} cannot use.*--confidence-column none"):
        fit_with_confidences([1, 0.01, 1])


@pytest.mark.parametrize("genres", [(), ("Drama",)])
def test_popular_finds_similar_movies_by_cooccurrence_if_genres_do_not_differ(genres, tmp_path):
    histories = {f"u{user}": dict.fromkeys(range(user % 3, 12, 3), 4) for user in range(9)}
    movies = [Movie(format_movie_id(index), genres=genres) for index in range(12)]
    engine = build_engine("popular", {}, histories, movies, tmp_path)
    assert set(engine.find_similar_movies(format_movie_id(0), 3).movies) == {3, 6, 9}
    assert set(engine.find_similar_movies(format_movie_id(1), 3).movies) == {4, 7, 10}
