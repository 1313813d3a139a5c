from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from matinee_export.data.movie import Movie
from matinee_export.writer.model_interface import MovieFeatures
from matinee_training.config import FitContext
from matinee_training.data.loader import read_raw_dataset
from matinee_training.data.raw_dataset import build_dataset
from matinee_training.models.two_stage.similarity import fit_similarity
from matinee_workflows.demo import movielens
from tests.support.planted_data import START_TIME, generate_planted_ratings, get_genre


def load_dataset(ratings, movies=None):
    return build_dataset(read_raw_dataset(ratings, movies)[0])


def fit_vectors(data):
    return fit_similarity(data, FitContext()).vectors.rows


def encode_movies(similarity, data, movies):
    inputs = data.catalog.vocabulary.encode(movies).pad_rows(np.arange(len(movies)))
    features = MovieFeatures(**{name: torch.from_numpy(array) for name, array in inputs.items()})
    return similarity.encode_movies(features)[similarity.vectors]


def find_neighbors(data, vectors, index, count):
    scores = vectors @ vectors[index]
    scores[index] = -torch.inf
    return [data.catalog.movies[neighbor] for neighbor in scores.topk(count).indices]


@pytest.fixture(scope="module")
def fitted_movielens():
    data = load_dataset(*movielens())
    return data, fit_similarity(data, FitContext())


@pytest.mark.parametrize(
    ("title", "expected_titles"),
    [
        ("Toy Story", {"Toy Story 2", "Toy Story 3", "Monsters, Inc."}),
        ("Before Sunrise", {"Before Sunset"}),
        ("Godfather, The", {"Godfather: Part II, The", "Goodfellas"}),
        ("Princess Mononoke (Mononoke-hime)", {"Spirited Away (Sen to Chihiro no kamikakushi)"}),
    ],
)
def test_top_ten_has_sequels_and_related_movies(fitted_movielens, title, expected_titles):
    data, similarity = fitted_movielens
    index = [movie.title for movie in data.catalog.movies].index(title)
    neighbors = find_neighbors(data, similarity.vectors.rows, index, 10)
    assert expected_titles <= {movie.title for movie in neighbors}


def test_cold_start_sequel_is_nearest_to_its_series(fitted_movielens):
    data, similarity = fitted_movielens
    sequel = Movie("new", "Toy Story 4", 2019, ("Adventure", "Animation", "Children", "Comedy"))
    scores = similarity.vectors.rows @ encode_movies(similarity, data, [sequel])[0]
    titles = {data.catalog.movies[index].title for index in scores.topk(5).indices}
    assert {"Toy Story", "Toy Story 2", "Toy Story 3"} <= titles


@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize("has_movies_file", [True, False])
def test_neighbors_share_the_planted_genre(has_times, has_movies_file):
    ratings, movies = generate_planted_ratings()
    data = load_dataset(
        ratings if has_times else ratings.drop("timestamp"), movies if has_movies_file else None
    )
    vectors = fit_vectors(data)
    matches = [
        get_genre(neighbor.movie_id) == get_genre(movie.movie_id)
        for index, movie in enumerate(data.catalog.movies)
        for neighbor in find_neighbors(data, vectors, index, 5)
    ]
    assert np.mean(matches) > 0.9
    assert vectors.norm(dim=1).max() <= 1


def test_cold_start_rows_are_those_of_unwatched_catalog_movies_at_full_scale():
    data = load_dataset(*generate_planted_ratings())
    similarity = fit_similarity(data, FitContext())
    unwatched = np.flatnonzero(data.watch_counts == 0)
    rows = encode_movies(similarity, data, [data.catalog.movies[index] for index in unwatched])
    torch.testing.assert_close(0.8 * rows, similarity.vectors.rows[unwatched])
    assert encode_movies(similarity, data, [Movie("no-metadata")]).isfinite().all()


def test_event_times_reduce_the_similarity_of_movies_from_one_period():
    """Users watch only movies of their own period, and have no other preference."""
    rng, period_count, movies_per_period = np.random.default_rng(0), 4, 30
    events = pl.DataFrame(
        {
            "user": f"u{user}",
            "movie": f"m{user % period_count + period_count * movie}",
            "time": START_TIME + 10**7 * (user % period_count) + int(rng.integers(10**6)),
        }
        for user in range(400)
        for movie in rng.choice(movies_per_period, 10, replace=False)
    )
    data = load_dataset(events)
    periods = np.array([int(movie.movie_id[1:]) % period_count for movie in data.catalog.movies])
    is_same_period = (periods[:, None] == periods) & ~np.eye(len(periods), dtype=bool)
    without_times = replace(data, histories=replace(data.histories, times=np.zeros(len(events))))
    discounted, undiscounted = (
        (vectors @ vectors.T)[is_same_period].mean()
        for vectors in map(fit_vectors, (data, without_times))
    )
    assert discounted < 0.5 * undiscounted
