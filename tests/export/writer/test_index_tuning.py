import numpy as np

from matinee_server.domain.filters import Filter
from matinee_server.domain.requests import ListRequest
from tests.export.datasets import make_random_dataset
from tests.support.engine_factory import (
    SumOfMovies,
    format_movie_id,
    generate_vectors,
    make_engine,
)


def measure_recall(engine, vectors):
    version, recalls = engine.version, []
    lists = engine.recommend([ListRequest(user_id) for user_id in version.user_ids])
    for user, result in enumerate(lists):
        scores = vectors @ version.user_queries[user]
        scores[version.histories.movies[version.histories.users == user]] = -np.inf
        recalls.append(np.isin(result.movies, np.argsort(-scores)[:10]).mean())
    return np.mean(recalls)


def test_tune_retrieval_increases_depth_to_reach_target_recall(tmp_path):
    vectors = generate_vectors(5000, 32)
    vectors[0] *= 4  # An outlier widens the quantization range of all vectors.
    engine = make_engine(SumOfMovies(vectors), make_random_dataset(5000), tmp_path)
    assert engine.version.manifest.retrieval.candidate_count > SumOfMovies.min_candidate_count
    assert measure_recall(engine, vectors) >= 0.99


def test_tune_retrieval_uses_ivf_for_large_catalog_and_serves_narrow_filter(tmp_path):
    vectors = generate_vectors(40_000)
    engine = make_engine(SumOfMovies(vectors), make_random_dataset(40_000), tmp_path)
    assert engine.version.manifest.retrieval.index == "inverted-lists"
    assert measure_recall(engine, vectors) >= 0.99
    narrow_filter = Filter(movie_ids=tuple(format_movie_id(index) for index in range(100, 112)))
    (result,) = engine.recommend([ListRequest("u0", filter=narrow_filter)])
    assert len(set(result.movies) & set(range(100, 112))) == 10


class Ranker(SumOfMovies):
    target_recall = None


def test_tune_retrieval_reaches_ranker_recall_of_98_percent(tmp_path):
    vectors = generate_vectors(5000, 32)
    vectors[0] *= 4
    engine = make_engine(Ranker(vectors), make_random_dataset(5000), tmp_path)
    # Tuning halves the allowed miss rate.
    assert engine.version.manifest.retrieval.recall >= 0.99
    assert measure_recall(engine, vectors) >= 0.98
