"""The contract that every model meets, through training, export and a real server."""

import shutil

import numpy as np
import polars as pl
import pytest

import matinee_workflows
from matinee import Client
from matinee.v1.recommender_pb2 import RecommendRequest
from matinee.v1.types_pb2 import BASIS_PERSONAL, BASIS_POPULAR, Feedback, Filter, Movie
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.requests import ListRequest
from matinee_training.models.registry import MODELS, get_model_class
from tests.support.live_engine import open_engine
from tests.support.planted_data import MOVIE_COUNT, START_TIME, generate_planted_ratings, get_genre
from tests.support.server_process import run_server

USERS = [f"u{number}" for number in range(0, 240, 7)]
COMEDY_FAN_RATINGS = {
    f"m{movie}": 5.0 if get_genre(f"m{movie}") == "Comedy" else 1.0 for movie in range(32)
}


def get_movie_ids(response):
    return [entry.movie_id for entry in response.recommendations]


def compute_genre_fraction(genre, movie_ids):
    return np.mean([get_genre(movie_id) == genre for movie_id in movie_ids])


@pytest.mark.parametrize("model", MODELS)
def test_model_is_served_and_applies_feedback(model, trained, tmp_path):
    models = shutil.copytree(trained(model), tmp_path / "models")
    with run_server(models) as server, Client(server.address) as client:
        model_info = client.get_model()
        assert (model_info.model, model_info.movies) == (model, MOVIE_COUNT)
        check_lists(client, model_info)
        check_ratings(client, model_info)
        check_new_user(client, model_info)
        check_new_movie(client, model_info)


def check_lists(client, model_info):
    ratings, _ = generate_planted_ratings()
    batch = client.batch_recommend(RecommendRequest(user_id=user) for user in USERS)
    fractions = []
    for user, result in zip(USERS, batch.results, strict=True):
        listed, unbatched = result.response, client.recommend(user)
        assert len(set(get_movie_ids(listed)) - set(ratings.filter(user_id=user)["movie_id"])) == 10
        assert listed.basis == (BASIS_PERSONAL if model_info.personal else BASIS_POPULAR)
        scores = [entry.score for entry in listed.recommendations]
        assert scores == sorted(scores, reverse=True)
        assert [entry.score for entry in unbatched.recommendations] == pytest.approx(
            scores, abs=1e-4
        )
        for entry in listed.recommendations:
            assert entry.HasField("predicted_rating") == model_info.predicts_ratings
            assert entry.HasField("rating_stddev") == model_info.predicts_stddev
        fractions.append(compute_genre_fraction(get_genre(user), get_movie_ids(listed)))
    assert np.mean(fractions) > 0.85 or not model_info.personal
    assert client.recommend("unknown-user").basis == BASIS_POPULAR
    assert compute_genre_fraction("Comedy", get_movie_ids(client.find_similar_movies("m1"))) >= 0.8


def check_ratings(client, model_info):
    if model_info.predicts_ratings:
        predictions = client.predict_ratings(
            "u1", [f"m{n}" for n in range(MOVIE_COUNT)]
        ).predictions
        liked = np.array([get_genre(entry.movie_id) == "Comedy" for entry in predictions])
        ratings = np.array([entry.predicted_rating for entry in predictions])
        assert ((ratings >= 1) & (ratings <= 5)).all()
        assert ratings[liked].mean() > ratings[~liked].mean() + 1.5


def check_new_user(client, model_info):
    feedback = [
        Feedback(
            user_id="new", movie_id=movie, rating=rating, event_time={"seconds": START_TIME + step}
        )
        for step, (movie, rating) in enumerate(COMEDY_FAN_RATINGS.items())
    ]
    anonymous_response = client.recommend(history=feedback, explain=True)
    client.record_feedback(feedback)
    assert get_movie_ids(client.recommend("new")) == get_movie_ids(anonymous_response)
    assert not COMEDY_FAN_RATINGS.keys() & set(get_movie_ids(anonymous_response))
    if model_info.personal:
        assert compute_genre_fraction("Comedy", get_movie_ids(anonymous_response)) >= 0.8
        reasons = [
            entry.movie_id
            for movie in anonymous_response.recommendations
            for entry in movie.reasons
        ]
        assert all(COMEDY_FAN_RATINGS[reason] == 5 for reason in reasons)
    client.delete_user("new")
    assert client.recommend("new").basis == BASIS_POPULAR


def check_new_movie(client, model_info):
    client.upsert_movies(
        Movie(movie_id=genre, title="Premiere", year=2000, genres=[genre], labels=["new"])
        for genre in ("Comedy", "Horror")
    )
    for user, genre in (("u1", "Comedy"), ("u3", "Horror")):
        new_movie_ids = get_movie_ids(client.recommend(user, filter=Filter(labels=["new"])))
        assert len(new_movie_ids) == 2
        assert new_movie_ids[0] == genre or not model_info.personal
    client.rate("u1", "Comedy", 5)
    assert get_movie_ids(client.recommend("u1", filter=Filter(labels=["new"]))) == ["Horror"]


@pytest.mark.parametrize("model", MODELS)
def test_train_is_deterministic_for_the_same_data_and_seed(model, trained, tmp_path):
    ratings, movies = generate_planted_ratings()
    repeated = matinee_workflows.train(ratings, tmp_path, movies=movies, model=model)
    first = ModelRepository(trained(model))
    assert repeated.checksums == first.read_manifest(first.get_live_version()).checksums


@pytest.mark.parametrize("model", MODELS)
def test_train_accepts_three_users_and_four_movies(model, tmp_path):
    ratings = pl.DataFrame(
        {"user": list("aabbcc"), "movie": list("wxxyyz"), "rating": [5, 1, 4, 2, 0, 3]}
    )
    movies = pl.DataFrame({"movie": list("wxyz"), "genres": ["Drama", "Drama", "War", None]})
    matinee_workflows.train(ratings, tmp_path, movies=movies, model=model)
    for result in open_engine(tmp_path).recommend([ListRequest(user) for user in "abc"]):
        assert len(result.movies) == 2
        assert np.isfinite(result.scores + (result.ratings or [])).all()


@pytest.mark.parametrize(
    "model", [name for name in MODELS if not get_model_class(name).needs_ratings]
)
def test_train_learns_from_implicit_feedback(model, tmp_path):
    ratings, movies = generate_planted_ratings()
    watches = ratings.filter(pl.col("rating") > 3).select("user_id", "movie_id")
    manifest = matinee_workflows.train(watches, tmp_path, movies=movies, model=model)
    engine = open_engine(tmp_path)
    (result,) = engine.recommend([ListRequest("u1")])
    assert result.ratings is None
    listed = [engine.catalog.get_id(movie) for movie in result.movies]
    assert compute_genre_fraction("Comedy", listed) >= 0.8 or not manifest.personalized
