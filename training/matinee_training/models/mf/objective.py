"""The matrix factorization objective that both solvers minimize.

    Σ weight (rating − p·q − biases)² + Σ penalties (row − prior)²

A user's or a movie's row is its latent factors followed by its bias coefficients (`effects`). All
users share `user_prior`; a movie's prior is a regression on its tokens and its log popularity.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from matinee_training.data.dataset import Catalog, Dataset
from matinee_training.models.layers.embeddings import compute_factor_penalty
from matinee_training.models.layers.side_features import TokenProjection
from matinee_training.models.mf.biases import BiasTerms
from matinee_training.optimization.standardized_ratings import StandardizedRatings, Standardizer
from matinee_training.optimization.trainer import Examples

BIAS_PENALTY = 5.0
INIT_STDDEV = 0.1


class Solution(NamedTuple):
    users: Tensor
    movies: Tensor
    cold_start: TokenProjection  # Computes the rows of movies that have no ratings.


@dataclass(frozen=True)
class Objective:
    ratings: StandardizedRatings
    catalog: Catalog
    standardizer: Standardizer
    biases: BiasTerms
    user_prior: Tensor

    @classmethod
    def from_dataset(cls, dataset: Dataset, factors: int, biases: BiasTerms) -> Self:
        """Without static biases, ratings are not centered: the first factor carries their mean."""
        ratings, standardizer = (
            StandardizedRatings.from_dataset(dataset),
            Standardizer.from_dataset(dataset),
        )
        user_prior = torch.zeros(factors + biases.user_width)
        if not biases.static:
            user_prior[0] = (standardizer.center / standardizer.stddev) ** 0.5
            standardizer = replace(standardizer, center=0)
        return cls(ratings, dataset.catalog, standardizer, biases, user_prior)

    @property
    def factors(self) -> int:
        return len(self.user_prior) - self.biases.user_width

    @property
    def movie_width(self) -> int:
        return self.factors + self.biases.movie_width

    def build_examples(self, ratings: StandardizedRatings, device: torch.device) -> Examples:
        """Convert training or validation `ratings` to the inputs of `predict_ratings`."""
        history, events = self.ratings.events, ratings.events
        latest_times, is_active = np.zeros(history.user_count), history.lengths > 0
        latest_times[is_active] = history.times[history.offsets[:-1][is_active]]
        times, user_times = map(torch.from_numpy, (events.times, latest_times[events.users]))
        user_basis = self.biases.compute_user_basis(times, user_times)
        movie_basis = self.biases.compute_movie_basis(times)
        return Examples.from_ratings(ratings, self.standardizer, device, user_basis, movie_basis)

    def build_validation(self, dataset: Dataset | None, device: torch.device) -> Examples | None:
        ratings = StandardizedRatings.from_validation(dataset)
        return self.build_examples(ratings, device) if ratings else None


def compute_penalties(counts: Tensor, factors: int, width: int, regularization: float) -> Tensor:
    """Return the L2 coefficients of `[rows, width]` rows, given rating `counts` `[rows, 1]`."""
    is_factor = torch.arange(width, device=counts.device) < factors
    return torch.where(is_factor, regularization * compute_factor_penalty(counts), BIAS_PENALTY)


def predict_ratings(
    users: Tensor, movies: Tensor, user_basis: Tensor, movie_basis: Tensor
) -> Tensor:
    """Return standardized ratings, given one user row and one movie row per example."""
    factors = users.shape[1] - user_basis.shape[1]
    user_factors, user_effects = users.split([factors, user_basis.shape[1]], 1)
    movie_factors, movie_effects = movies.split([factors, movie_basis.shape[1]], 1)
    biases = (user_effects * user_basis).sum(1) + (movie_effects * movie_basis).sum(1)
    return (user_factors * movie_factors).sum(1) + biases
