"""The variational posterior of a batch of rows, which fitting and fold-in both update.

A row is a user's or a movie's `[factors, bias]`, in coordinates in which the prior covariance is
the identity. Each row also has two gamma variables of mean 1, which scale the precision of its
noise and of its prior: some users rate inconsistently, and some are far from the prior mean.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from matinee_training.optimization.linalg import solve_conjugate_gradients

_PRIOR_DEGREES_OF_FREEDOM = 6.0  # The marginal prior is a Student's t.


class NormalEquations(NamedTuple):
    """Each row's expected squared error over the noise variance: xᵀGx − 2 rhs·x + constant."""

    multiply_gram: Callable[[Tensor], Tensor]
    diagonal: Tensor  # [rows, width]: that of G
    rhs: Tensor  # [rows, width]
    constant: Tensor  # [rows, 1]
    rating_counts: Tensor  # [rows, 1]


class Posterior(NamedTuple):
    means: Tensor  # [rows, width]
    variances: Tensor  # [rows, width]
    noise_precision: Tensor  # [rows, 1]: relative to the global one
    prior_precision: Tensor  # [rows, 1]

    @classmethod
    def from_prior(cls, means: Tensor) -> Self:
        """Return the posterior of rows without ratings, given their prior means."""
        column = means[:, :1]
        return cls(means, torch.ones_like(means), torch.ones_like(column), torch.ones_like(column))

    @property
    def leverage(self) -> Tensor:
        """The fraction of each coordinate's precision that comes from ratings, not the prior."""
        return 1 - self.prior_precision * self.variances

    def update_moments(self, equations: NormalEquations, prior_means: Tensor, steps: int) -> Self:
        """Return a copy whose means and variances are optimized, given the precisions."""
        ridge = self.prior_precision / self.noise_precision
        diagonal, multiply_gram = equations.diagonal + ridge, equations.multiply_gram
        residual = equations.rhs - multiply_gram(self.means) + ridge * (prior_means - self.means)
        delta = solve_conjugate_gradients(
            lambda rows: multiply_gram(rows) + ridge * rows, residual, steps, diagonal
        )
        variances = 1 / (self.noise_precision * diagonal)
        return self._replace(means=self.means + delta, variances=variances)

    def compute_squared_errors(self, equations: NormalEquations) -> Tensor:
        """Return each row's expected sum of squared errors, `[rows, 1]`."""
        mean_terms = self.means * (equations.multiply_gram(self.means) - 2 * equations.rhs)
        errors = (mean_terms + equations.diagonal * self.variances).sum(1, keepdim=True)
        return (errors + equations.constant).relu()

    def update_precisions(
        self, errors: Tensor, rating_counts: Tensor, prior_means: Tensor, noise_pseudo_count: float
    ) -> Self:
        """Return a copy whose precisions are optimized, given the means and squared `errors`."""
        distances = (self.means - prior_means).square().sum(1, keepdim=True)
        leverage, degrees = self.leverage.sum(1, keepdim=True), _PRIOR_DEGREES_OF_FREEDOM
        return self._replace(
            noise_precision=(rating_counts + noise_pseudo_count) / (errors + noise_pseudo_count),
            prior_precision=(leverage + degrees) / (distances + degrees),
        )
