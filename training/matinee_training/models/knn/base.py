"""The base of `user-knn` and `item-knn`: neighborhood-based collaborative filtering."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from matinee_export.data.arrays import Array
from matinee_export.data.histories import Histories
from matinee_export.writer.model_interface import HistoryBatch, MovieFeatures, MovieTable, Scores
from matinee_training.config import Settings, Tunable
from matinee_training.data.dataset import Dataset
from matinee_training.models.base import NonIterativeModel
from matinee_training.models.layers.cooccurrence import compute_cooccurrence_vectors
from matinee_training.models.layers.side_features import build_content_vectors, fit_projection
from matinee_training.optimization.linalg import normalize_rows

EPSILON = 1e-9
# Added to each deviation, so that 0 can mean no rating and one large gather replaces two.
DEVIATION_OFFSET = 2.0

_GENRE_SMOOTHING = 5.0


class KNNSettings(Settings):
    neighbor_count: Annotated[int, Field(ge=1, alias="neighbours"), Tunable(5, 100, log=True)] = 30
    """The k of k-NN: how many of the nearest neighbors with a rating make a prediction."""

    stored_neighbor_count: Annotated[int, Field(ge=1, alias="kept")] = 300
    """How many nearest neighbors are stored, from which those k are selected."""

    smoothing: Annotated[float, Field(ge=0), Tunable(0.5, 20, log=True)] = 4.0
    """The pseudo-count of the global mean in each user's and movie's mean rating."""

    prior_weight: Annotated[float, Field(ge=0, alias="fallback"), Tunable(0.02, 3, log=True)] = 0.3
    """The similarity of a virtual neighbor that predicts from the means and genres alone."""


class KNNModel(NonIterativeModel):
    """Ranks the whole catalog by a similarity-weighted average of the neighbors' ratings."""

    min_candidate_count = None
    settings: KNNSettings

    def __init__(self, dataset: Dataset, settings: KNNSettings, movie_biases: Array) -> None:
        """`movie_biases` is `[movies]`; those of unrated movies are regressed on their tokens."""
        super().__init__()
        self.settings = settings
        events = dataset.histories
        counts = np.bincount(events.movies[events.rated], minlength=dataset.movie_count)
        is_rated = torch.from_numpy(counts > 0)[:, None]
        biases = torch.from_numpy(movie_biases).float()[:, None]
        targets = torch.cat([biases, compute_cooccurrence_vectors(dataset)], 1)
        reliability = torch.from_numpy(counts / (counts + 5)).float()
        self.cold_start = fit_projection(dataset.catalog, targets, reliability)
        rows = torch.where(is_rated, targets, self.cold_start.project_catalog(dataset.catalog))
        self.retrieval_vectors = MovieTable(rows[:, :1])
        self.similarity_vectors = MovieTable(normalize_rows(rows[:, 1:]))
        self.content_projection, content_vectors = build_content_vectors(dataset.catalog, seed=0)
        self.content_vectors = MovieTable(content_vectors)

    def get_movie_biases(self, movies: Tensor) -> Tensor:
        return self.retrieval_vectors(movies)[:, :, 0]

    def encode_movies(self, features: MovieFeatures) -> dict[MovieTable, Tensor]:
        rows = self.cold_start(features)
        return {
            self.retrieval_vectors: rows[:, :1],
            self.similarity_vectors: normalize_rows(rows[:, 1:]),
            self.content_vectors: normalize_rows(self.content_projection(features)),
        }

    def compute_user_bias(self, history: HistoryBatch, deviations: Tensor) -> Tensor:
        """Return the smoothed mean `[users, 1]` of `deviations`, which are 0 where unrated."""
        count = history.rated.sum(1, keepdim=True)
        return deviations.sum(1, keepdim=True) / (count + self.settings.smoothing + EPSILON)

    def compute_content_profile(self, history: HistoryBatch, residuals: Tensor) -> Tensor:
        """Return vectors whose dot product with `content_vectors` estimates rating residuals."""
        weights = history.rated * residuals
        total = (weights[:, None] @ self.content_vectors(history.movies))[:, 0]
        return total / (history.rated.sum(1, keepdim=True) + _GENRE_SMOOTHING)

    def predict_ratings(
        self,
        candidates: Tensor,
        baseline: Tensor,
        prior_deviation: Tensor,
        content_profile: Tensor,
        similarities: Tensor,
        offset_deviations: Tensor,
    ) -> Scores:
        """Return `baseline` plus the neighbors' mean deviation, shrunk toward `prior_deviation`.

        `similarities` and `offset_deviations` are `[users, neighbors, candidates]`, nearest first.
        ONNX Runtime is many times slower at a cumulative sum along the last axis.
        """
        has_rating = (offset_deviations > 0).float()
        weights = similarities * has_rating * (has_rating.cumsum(1) <= self.settings.neighbor_count)
        content_term = (self.content_vectors(candidates) @ content_profile[:, :, None])[:, :, 0]
        prior_weight = self.settings.prior_weight + EPSILON
        total = (weights * (offset_deviations - DEVIATION_OFFSET)).sum(1)
        total = total + prior_weight * (prior_deviation + content_term)
        rating = baseline + total / (weights.sum(1) + prior_weight)
        return Scores(rating, rating)


def compute_shrunk_means(groups: Array, values: Array, count: int, smoothing: float) -> Array:
    """Return each group's mean of `values`, shrunk toward 0 by the pseudo-count `smoothing`."""
    sizes = np.bincount(groups, minlength=count)
    return np.bincount(groups, values, count) / (sizes + smoothing + EPSILON)


def select_rated_events(dataset: Dataset) -> tuple[Histories, float]:
    """Return the events that have a rating, and their mean rating."""
    events = dataset.histories.select_events(dataset.histories.rated)
    return events, float(events.ratings.mean(dtype=np.float64))
