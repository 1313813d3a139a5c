import numpy as np
import polars as pl
import pytest

import matinee_workflows
from matinee import Feedback, RecommendRequest
from matinee.v1.types_pb2 import THUMB_DOWN, THUMB_UP
from matinee_server.domain.requests import ListRequest
from tests.support.live_engine import open_engine
from tests.support.planted_data import START_TIME, generate_planted_ratings, get_genre


def recommend_movie_ids(repository, user_ids, length=10):
    engine = open_engine(repository)
    results = engine.recommend([ListRequest(user_id, length) for user_id in user_ids])
    return [[engine.catalog.get_id(movie) for movie in result.movies] for result in results]


def compute_preferred_genre_fraction(repository, user_ids):
    lists = zip(user_ids, recommend_movie_ids(repository, user_ids), strict=True)
    return np.mean([get_genre(movie) == get_genre(user) for user, ids in lists for movie in ids])


@pytest.mark.parametrize("rating_model", ["mf", "biased-mf", "ncf", "hybrid"])
def test_rating_model_setting_selects_the_rating_model(rating_model, tmp_path):
    ratings, movies = generate_planted_ratings()
    settings = {"rating_model": rating_model, "rating.factors": 8}
    manifest = matinee_workflows.train(ratings, tmp_path, movies=movies, settings=settings)
    assert manifest.training.settings["rating"]["factors"] == 8
    assert (manifest.predicts_ratings, manifest.predicts_stddev) == (True, False)
    assert compute_preferred_genre_fraction(tmp_path, ["u0", "u1", "u2", "u3"]) > 0.85


def test_fit_accepts_sparse_ratings_without_times_or_movie_metadata(tmp_path):
    ratings, _ = generate_planted_ratings()
    is_rated = pl.int_range(pl.len()) % 50 == 0
    events = ratings.filter(is_rated | (pl.col("rating") > 3)).select(
        "user_id", "movie_id", rating=pl.when(is_rated).then("rating")
    )
    assert matinee_workflows.train(events, tmp_path).predicts_ratings
    assert compute_preferred_genre_fraction(tmp_path, ["u0", "u1", "u2", "u3"]) > 0.85


def test_transitions_predict_the_next_episode(tmp_path):
    """Histories are windows of a circular series, so only order distinguishes their two ends."""
    episode_count, length = 100, 20
    events = pl.DataFrame(
        {
            "user": f"u{user}",
            "movie": str((user + step) % episode_count),
            "time": START_TIME + 3600 * step,
        }
        for user in range(300)
        for step in range(length)
    )
    matinee_workflows.train(events, tmp_path)
    top_movies = recommend_movie_ids(tmp_path, [f"u{user}" for user in range(episode_count)], 1)
    offsets = [
        (int(movie) - user - length) % episode_count for user, (movie,) in enumerate(top_movies)
    ]
    assert np.mean(np.array(offsets) < 5) > 0.9


def test_caution_demotes_a_popular_movie_with_a_low_like_rate(tmp_path):
    ratings, _ = generate_planted_ratings()
    polarizing_ratings = pl.DataFrame(
        {"user_id": f"u{user}", "movie_id": "polarizing", "rating": 4.0 if user % 8 < 4 else 1.0}
        for user in range(20, 240)
    )
    events, users = (
        pl.concat([ratings.drop("timestamp"), polarizing_ratings]),
        [f"u{n}" for n in range(20)],
    )

    def compute_recommended_fraction(caution):
        matinee_workflows.train(events, tmp_path / str(caution), settings={"caution": caution})
        return np.mean(
            ["polarizing" in ids for ids in recommend_movie_ids(tmp_path / str(caution), users)]
        )

    assert compute_recommended_fraction(0) > compute_recommended_fraction(20) + 0.5


@pytest.mark.parametrize("rating_count", [0, 10])
def test_thumb_down_demotes_similar_movies_after_training_on_watches(rating_count, tmp_path):
    ratings, movies = generate_planted_ratings()
    is_rated = pl.int_range(pl.len()) < rating_count
    events = ratings.filter(is_rated | (pl.col("rating") > 3))
    events = events.with_columns(rating=pl.when(is_rated).then("rating"))
    matinee_workflows.train(
        events if rating_count else events.drop("rating"), tmp_path, movies=movies
    )
    comedies, dramas = ([f"m{index}" for index in range(start, 28, 4)] for start in (1, 2))

    def recommend_genres(thumb, watched=()):
        history = [Feedback(movie_id=movie, thumb=thumb) for movie in comedies]
        history += [Feedback(movie_id=movie) for movie in watched]
        response = matinee_workflows.recommend(tmp_path, RecommendRequest(history=history))
        return [get_genre(movie.movie_id) for movie in response.recommendations]

    assert recommend_genres(THUMB_UP).count("Comedy") >= 8
    assert recommend_genres(THUMB_DOWN).count("Comedy") == 0
    assert recommend_genres(THUMB_DOWN, watched=dramas).count("Drama") >= 8


def test_confidences_reach_the_rating_model(tmp_path):
    ratings, _ = generate_planted_ratings()
    events = ratings.with_columns(confidence=pl.when(pl.col("rating") >= 4).then(1).otherwise(0.01))
    matinee_workflows.train(events, tmp_path)
    disliked = ratings.filter(pl.col("rating") < 3, user_id="u0")["movie_id"].to_list()
    assert np.mean(open_engine(tmp_path).predict_ratings("u0", disliked).ratings) > 3
