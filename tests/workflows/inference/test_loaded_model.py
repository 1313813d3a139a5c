import shutil

import polars as pl
import pytest

from matinee import RecommendRequest
from matinee_export.errors import InputError
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.events import Event
from matinee_server.runtime.served_versions import is_assigned_to_candidate
from matinee_server.store import open_store
from matinee_workflows import predict, recommend_all, train
from matinee_workflows.inference.loaded_model import open_model
from tests.support.planted_data import generate_planted_ratings

USER_IDS = [f"u{number}" for number in range(20)]


@pytest.fixture(scope="module")
def repository(trained, tmp_path_factory):
    """A repository with a candidate at 50%, whose training data has 20 additional users."""
    path = shutil.copytree(trained("biased-mf"), tmp_path_factory.mktemp("trial") / "models")
    ratings, movies = generate_planted_ratings(seed=1)
    added = ratings.filter(pl.col("user_id").is_in(USER_IDS))
    ratings = pl.concat([ratings, added.with_columns(user_id="new-" + pl.col("user_id"))])
    candidate = train(ratings, path, movies=movies, model="biased-mf", promote=False)
    repository = ModelRepository(path)
    repository.promote(candidate.name, 50)
    with open_store(repository) as store:
        store.record_events([Event("stored", "m1", 1.0, 1.6e9)])
    return repository


def get_expected_version(repository, user_id):
    pointer = repository.read_pointer()
    return (
        pointer.candidate
        if is_assigned_to_candidate(user_id, pointer.candidate, 50)
        else pointer.live
    )


def test_recommend_routes_users_as_the_server_does(repository):
    model = open_model(repository.path)
    versions = [model.recommend(user_id).model_version for user_id in USER_IDS]
    assert versions == [get_expected_version(repository, user_id) for user_id in USER_IDS]
    assert len(set(versions)) == 2


def test_recommend_honors_model_version_and_applies_the_store_to_both_versions(repository):
    model = open_model(repository.path)
    for version in repository.list_versions():
        response = model.recommend(RecommendRequest(user_id="stored", model_version=version))
        assert (response.model_version, response.basis) == (version, model.recommend("u1").basis)
    with pytest.raises(InputError, match="model_version"):
        model.recommend(RecommendRequest(model_version="unknown"))


def test_load_model_loads_the_candidate_only_when_needed(repository, tmp_path):
    path = shutil.copytree(repository.path, tmp_path / "models")
    pointer = repository.read_pointer()
    shutil.rmtree(ModelRepository(path).fetch_version(pointer.candidate))
    user_by_version = {get_expected_version(repository, user_id): user_id for user_id in USER_IDS}
    model = open_model(path)
    assert model.recommend(user_by_version[pointer.live]).model_version == pointer.live
    assert model.recommend("").model_version == pointer.live
    with pytest.raises(InputError, match=pointer.candidate):
        model.recommend(user_by_version[pointer.candidate])


def test_recommend_all_and_predict_route_each_user(repository, tmp_path):
    model = open_model(repository.path)
    expected = [model.recommend(user_id).recommendations[0] for user_id in USER_IDS]
    recommend_all(repository.path, tmp_path / "all.parquet")
    table = pl.read_parquet(tmp_path / "all.parquet").filter(rank=1)
    top_movies = dict(table.select("user_id", "movie_id").rows())
    movie_ids = [movie.movie_id for movie in expected]
    assert [top_movies[user_id] for user_id in USER_IDS] == movie_ids
    candidate = repository.read_pointer().candidate
    for user_id in (f"new-{user_id}" for user_id in USER_IDS):
        assert (user_id in top_movies) == (get_expected_version(repository, user_id) == candidate)

    pairs = pl.DataFrame({"user_id": USER_IDS, "movie_id": movie_ids})
    predict(repository.path, pairs, tmp_path / "ratings.parquet")
    predicted = pl.read_parquet(tmp_path / "ratings.parquet")["predicted_rating"].to_list()
    assert predicted == pytest.approx([movie.predicted_rating for movie in expected], abs=1e-4)
