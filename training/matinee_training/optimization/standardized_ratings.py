"""The rated events of a data set, and the z-scores that rating models are fitted to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from matinee_export.data.arrays import Array
from matinee_export.data.histories import Histories
from matinee_training.confidence import normalize_confidences
from matinee_training.data.dataset import Dataset

_MIN_STDDEV = 0.01
_MIN_VALIDATION_RATINGS = 50


@dataclass(frozen=True)
class Standardizer:
    """Converts ratings to z-scores, so that one default setting suits every rating scale."""

    center: float
    stddev: float

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        ratings = dataset.histories.ratings[dataset.histories.rated]
        if not len(ratings):
            return cls(0.5, _MIN_STDDEV)
        return cls(float(ratings.mean()), max(float(ratings.std()), _MIN_STDDEV))

    def standardize(self, fractions: Tensor) -> Tensor:
        return (fractions - self.center) / self.stddev

    def compute_rmse(self, predictions: Tensor, targets: Tensor) -> float:
        """Return the RMSE as a fraction of the scale, after clipping `predictions` to it."""
        clipped = predictions.clamp(-self.center / self.stddev, (1 - self.center) / self.stddev)
        return self.stddev * float((clipped - targets).square().mean().sqrt())


@dataclass(frozen=True)
class StandardizedRatings:
    events: Histories
    weights: Array  # float32 [events]: confidences, clipped and scaled to a mean of 1
    movie_count: int

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        is_rated = dataset.histories.rated
        rated = dataset if is_rated.all() else dataset.select_events(is_rated)
        weights = np.ones(len(rated.histories), np.float32)
        if rated.confidences is not None:
            weights = normalize_confidences(rated.confidences)
        return cls(rated.histories, weights, dataset.movie_count)

    @classmethod
    def from_validation(cls, validation: Dataset | None) -> Self | None:
        """Return None if `validation` has too few ratings to select a hyperparameter."""
        if validation is None or validation.histories.rated.sum() < _MIN_VALIDATION_RATINGS:
            return None
        return cls.from_dataset(validation)

    @cached_property
    def user_counts(self) -> Tensor:
        """The total weight of each user's ratings, `[users, 1]`."""
        return self._sum_weights(self.events.users, self.events.user_count)

    @cached_property
    def movie_counts(self) -> Tensor:
        return self._sum_weights(self.events.movies, self.movie_count)

    def _sum_weights(self, rows: Array, row_count: int) -> Tensor:
        return torch.from_numpy(np.bincount(rows, self.weights, row_count)).float()[:, None]
