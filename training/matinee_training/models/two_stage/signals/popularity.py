"""The non-personalized signal: a movie's log watch count and its smoothed like rate."""

import numpy as np
import torch
from torch import Tensor, nn

from matinee_export.writer.model_interface import HistoryBatch, MovieFeatures
from matinee_training.data.dataset import Dataset
from matinee_training.models.two_stage.description import (
    DescriptionRegression,
    fit_description_regression,
)
from matinee_training.models.two_stage.signals.base import (
    Signal,
    is_relevant,
    to_float_tensor,
)

_PSEUDO_COUNT = 5
_LOG_COUNT_SCALE = 4
_LIKE_RATE_WEIGHT, _MAX_DISLIKE_PENALTY = 0.6, 6


class PopularitySignal(Signal):
    """Movie vectors are `[log count, like rate]`, each centered on its mean over events."""

    def __init__(
        self, regression: DescriptionRegression, typical_share: float, dislike_penalty: float
    ) -> None:
        """`typical_share` is the share of all events that a movie with log count 0 has."""
        # Retrieval applies the penalty too, since the ranker can only reorder its candidates.
        like_rate_weight = _LIKE_RATE_WEIGHT * (1 + min(dislike_penalty, _MAX_DISLIKE_PENALTY))
        super().__init__(2, [0.0, like_rate_weight])
        self.regression, self._typical_share = regression, typical_share
        self.identity = nn.Buffer(torch.eye(2))

    def encode_users(self, history: HistoryBatch, vectors: Tensor) -> Tensor:
        return torch.ones_like(history.watched[:, :1, None]) * self.identity

    def encode_movies(self, features: MovieFeatures) -> Tensor:
        return self.regression(features)

    def predict_shares(self, features: MovieFeatures) -> Tensor:
        """Return the share of all events that each cold-start movie would get, `[movies, 1]`."""
        return self._typical_share * (_LOG_COUNT_SCALE * self.regression(features)[:, :1]).exp()


def fit_popularity_signal(
    data: Dataset, dislike_penalty: float, device: torch.device
) -> tuple[PopularitySignal, Tensor]:
    counts, relevant = data.watch_counts, is_relevant(data.histories.ratings)
    like_counts = np.bincount(data.histories.movies[relevant], minlength=data.movie_count)
    like_rates = (like_counts - counts * relevant.mean()) / (counts + _PSEUDO_COUNT)
    mean = float(np.average(np.log1p(counts), weights=counts))
    vectors = np.c_[(np.log1p(counts) - mean) / _LOG_COUNT_SCALE, like_rates]
    regression, imputed = fit_description_regression(data, to_float_tensor(vectors, device))
    return PopularitySignal(
        regression, float(np.exp(mean)) / len(relevant), dislike_penalty
    ), imputed
