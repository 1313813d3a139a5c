"""Retrieval recall on a realistic catalog: a small head, and a long tail of short vectors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matinee_export.data.movie import Movie
from matinee_export.format.model_version import ModelVersion
from matinee_server.domain.events import Changes, Event
from matinee_server.domain.filters import Filter
from matinee_server.domain.requests import ListRequest
from matinee_server.engine.engine import Engine
from tests.support.engine_factory import (
    SumOfMovies,
    format_movie_id,
    generate_vectors,
    make_dataset,
    make_engine,
)

MOVIE_COUNT, HEAD_COUNT, USER_COUNT = 30_000, 1500, 300
OUTLIERS = range(MOVIE_COUNT - 100, MOVIE_COUNT)  # Unwatched, and expected in using dimension 0.
VECTORS = generate_vectors(MOVIE_COUNT, 16)
VECTORS[HEAD_COUNT:] *= 0.15
VECTORS[:, 0] = 0
VECTORS[OUTLIERS] *= 0.2
VECTORS[OUTLIERS, 0] = np.linspace(1, 3, len(OUTLIERS))
LABELS = {
    "tail": range(HEAD_COUNT, MOVIE_COUNT, 7),
    "few": range(HEAD_COUNT, MOVIE_COUNT, 20),
    "half": range(0, MOVIE_COUNT, 2),
}
USER_IDS = [f"u{user}" for user in range(USER_COUNT)]


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    random = np.random.default_rng(0)
    histories = {
        user: dict.fromkeys(random.choice(HEAD_COUNT, 5).tolist(), 1.0) for user in USER_IDS
    }
    movies = [
        Movie(format_movie_id(i), labels=tuple(label for label in LABELS if i in LABELS[label]))
        for i in range(MOVIE_COUNT)
    ]
    directory = tmp_path_factory.mktemp("version")
    return make_engine(SumOfMovies(VECTORS), make_dataset(histories, movies), directory)


def compute_recall(movies, query, eligible):
    eligible = np.array(eligible)
    return np.isin(movies, eligible[np.argsort(VECTORS[eligible] @ -query)[:10]]).mean()


def compute_mean_recall(engine, eligible, movie_filter=None):
    version, recalls = engine.version, []
    lists = engine.recommend([ListRequest(user, filter=movie_filter) for user in version.user_ids])
    for user, result in enumerate(lists):
        watched = version.histories.movies[version.histories.users == user]
        unwatched = np.setdiff1d(eligible, watched)
        recalls.append(compute_recall(result.movies, version.user_queries[user], unwatched))
    return np.mean(recalls)


def test_recommend_uses_only_first_tier_for_trained_users(engine, monkeypatch):
    monkeypatch.setattr(engine.version.retrieval_index, "search", None)
    assert compute_mean_recall(engine, range(MOVIE_COUNT)) >= 0.99


@pytest.mark.parametrize("watched", [1, 85])
def test_recommend_searches_full_index_for_outlier_history(engine, watched):
    history = [Event("", format_movie_id(movie), 1.0, 1.0) for movie in OUTLIERS[-watched:]]
    (result,) = engine.recommend([ListRequest(history=history)])
    assert (
        compute_recall(result.movies, VECTORS[OUTLIERS[-watched:]].sum(0), OUTLIERS[:-watched])
        >= 0.9
    )


@pytest.mark.parametrize(("label", "min_recall"), [("half", 0.99), ("tail", 0.9), ("few", 1)])
def test_label_filter_keeps_recall(engine, label, min_recall):
    """`tail` is the hardest case: too large for exact search, and quantized coarsely."""
    assert compute_mean_recall(engine, LABELS[label], Filter(labels=(label,))) >= min_recall


def test_recommend_returns_full_lists_when_head_is_hidden(engine):
    mutable_engine = Engine(ModelVersion(engine.version.path))
    mutable_engine.apply_changes(
        Changes(1, hidden={format_movie_id(index): True for index in range(HEAD_COUNT)})
    )
    for result in mutable_engine.recommend([ListRequest(user) for user in USER_IDS]):
        assert len(result.movies) == 10
        assert min(result.movies) >= HEAD_COUNT


def test_find_similar_movies_has_high_recall(engine):
    vectors, recalls = engine.version.similarity_vectors, []
    for movie in range(100):
        exact = np.argsort(vectors @ -vectors[movie])[1:11]
        recalls.append(
            np.isin(engine.find_similar_movies(format_movie_id(movie), 10).movies, exact).mean()
        )
    assert np.mean(recalls) >= 0.97


requests = st.builds(
    lambda **fields: ListRequest(**fields),  # Given the class, Hypothesis would fill every field.
    user_id=st.sampled_from([*USER_IDS[:5], "unknown"]),
    length=st.sampled_from([1, 4, 10, 40]),
    history=st.sampled_from([(), (), (Event("", format_movie_id(OUTLIERS[0]), 1.0, 1.0),)]),
    filter=st.sampled_from(
        [
            None,
            *(Filter(labels=(label,)) for label in LABELS),
            Filter(min_predicted_rating=3.5),
            Filter(movie_ids=(format_movie_id(1), format_movie_id(2))),
            Filter(labels=("no such label",)),
        ]
    ),
    diversity=st.sampled_from([0, 0.5]),
    exploration=st.sampled_from([0, 0, 0.3]),
)


@given(st.lists(requests, min_size=2, max_size=8))
def test_recommend_mixed_batch_equals_single_requests(engine, batch):
    for request, result in zip(batch, engine.recommend(batch), strict=True):
        (expected,) = engine.recommend([request])
        assert (result.movies, result.next_page_token) == (
            expected.movies,
            expected.next_page_token,
        )
        assert result.ratings == pytest.approx(expected.ratings, abs=1e-4)
