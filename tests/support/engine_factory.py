"""Builds engines from hand-written histories, without the validation that `train` adds."""

import numpy as np
import polars as pl
import torch

from matinee_export.data.movie import Movie
from matinee_export.data.rating_scale import RatingScale
from matinee_export.format.manifest import TrainingMetadata
from matinee_export.format.model_version import ModelVersion
from matinee_export.writer.model_interface import EncodedUsers, MovieTable, Recommender, Scores
from matinee_server.engine.engine import Engine
from matinee_training.data.raw_dataset import RawDataset, build_dataset
from matinee_training.optimization.linalg import normalize_rows
from matinee_workflows.training.fitting import FittedModel, export_version


class SumOfMovies(Recommender):
    """A user's embedding is the sum of their movies' vectors, weighted by `rating − 0.5`."""

    def __init__(self, vectors):
        super().__init__()
        vectors = torch.as_tensor(vectors, dtype=torch.float32)
        self.retrieval_vectors = MovieTable(vectors)
        self.similarity_vectors = MovieTable(normalize_rows(vectors))

    def encode_movies(self, features):
        rows = features.years[:, None] / 2000 * torch.ones_like(self.retrieval_vectors.rows[:1])
        return {self.retrieval_vectors: rows, self.similarity_vectors: normalize_rows(rows)}

    def encode_users(self, history):
        weights = history.rated * (history.ratings - 0.5)
        embedding = (weights[:, :, None] * self.retrieval_vectors(history.movies)).sum(1)
        return EncodedUsers(embedding, embedding)

    def score(self, state, candidates, history, now):
        score = (self.retrieval_vectors(candidates) * state[:, None]).sum(2)
        return Scores(score, torch.sigmoid(score / 10))


def format_movie_id(index):
    """Return a zero-padded id, so that sorting by id keeps `index` as the catalog index."""
    return f"m{index:07}"


def make_dataset(histories, movies):
    """`histories` maps user ids to {movie index: rating fraction}; `movies` may be a count."""
    if isinstance(movies, int):
        movies = [Movie(format_movie_id(index)) for index in range(movies)]
    rows = [
        (user, format_movie_id(movie), fraction, 0.0)
        for user, history in histories.items()
        for movie, fraction in history.items()
    ]
    schema = {"user_id": pl.String, "movie_id": pl.String, "rating": pl.Float32, "time": pl.Float64}
    return build_dataset(
        RawDataset(pl.DataFrame(rows, schema, orient="row"), movies, RatingScale(1, 5))
    )


def make_engine(model, dataset, directory):
    export_version(
        FittedModel(model, TrainingMetadata(model="test", settings={}, seed=0)),
        dataset,
        "test",
        directory,
    )
    return Engine(ModelVersion(directory))


def generate_vectors(count, dimensions=8):
    return np.random.default_rng(0).standard_normal((count, dimensions), np.float32)
