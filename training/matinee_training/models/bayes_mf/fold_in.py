"""Fold-in: a user's posterior from their history alone, by the update that fitting uses."""

from typing import NamedTuple

from torch import Tensor, nn

from matinee_export.writer.model_interface import HistoryBatch
from matinee_training.models.bayes_mf.features import encode_counts
from matinee_training.models.bayes_mf.fitting import Factorization
from matinee_training.models.bayes_mf.posterior import NormalEquations, Posterior
from matinee_training.optimization.linalg import solve_conjugate_gradients

_SOLVER_STEPS = 5
_KERNEL_SOLVER_STEPS, _KERNEL_RIDGE = 3, 2.5
_RECENCY_DECAY_LENGTH, _RECENCY_RIDGE = 20.0, 6.0  # Both in ratings.


class HistoryMovies(NamedTuple):
    """The parameters of the movies in a batch of histories, each `[users, length, width]`."""

    factors: Tensor
    biases: Tensor
    kernel_features: Tensor
    noise_precisions: Tensor
    variances: Tensor
    implicit_vectors: Tensor  # What a watch adds to the user's prior mean.


class UserParameters(NamedTuple):
    """Each is `[users, width]`, in standardized units."""

    vector: Tensor  # [factors, bias]
    kernel_coefficients: Tensor
    recency_bias: Tensor
    noise_variance: Tensor
    posterior_variance: Tensor  # The mean predictive variance due to uncertainty in `vector`.


class FoldIn(nn.Module):
    def __init__(self, fitted: Factorization) -> None:
        super().__init__()
        users, movies = fitted.users, fitted.movies
        self._standardizer, self._noise_variance = fitted.standardizer, fitted.noise_variance
        self._min_count, self._pseudo_count = users.features.min_count, users.noise_pseudo_count
        prior = users.features.split_coefficients(users.coefficients)
        self.basis, self.intercept = nn.Buffer(users.basis), nn.Buffer(prior.intercept)
        self.count_coefficients = nn.Buffer(prior.counts.clone())
        pseudo_ratings = users.compute_pseudo_ratings(movies)
        self.pseudo_design, self.pseudo_targets = map(nn.Buffer, pseudo_ratings)
        self.variance_weights = nn.Buffer(users.compute_variance_weights(movies))

    def forward(
        self, history: HistoryBatch, movies: HistoryMovies, weights: Tensor
    ) -> UserParameters:
        """`weights` `[users, length]` are those of the ratings, and 0 for other events."""
        design = movies.factors @ self.basis[:-1] + self.basis[-1]
        targets = self._standardizer.standardize(history.ratings) - movies.biases[:, :, 0]
        equations = self._build_equations(weights, movies, design, targets)
        watch_counts = history.watched.sum(1, keepdim=True)
        prior = (
            self.intercept
            + encode_counts(watch_counts, self._min_count) @ self.count_coefficients
            + _sum_rows(history.watched, movies.implicit_vectors) / (watch_counts + 1).sqrt()
        )
        posterior = Posterior.from_prior(prior).update_moments(equations, prior, _SOLVER_STEPS)
        errors, counts = posterior.compute_squared_errors(equations), equations.rating_counts
        posterior = posterior.update_precisions(errors, counts, prior, self._pseudo_count)
        posterior = posterior.update_moments(equations, prior, _SOLVER_STEPS)
        residuals = targets - _dot_rows(design, posterior.means)
        scales = weights.sqrt()
        return UserParameters(
            posterior.means @ self.basis.T,
            _fit_kernel_regression(scales[:, :, None] * movies.kernel_features, scales * residuals),
            _compute_recency_bias(history.times, weights, residuals),
            self._noise_variance / posterior.noise_precision,
            posterior.variances @ self.variance_weights,
        )

    def _build_equations(
        self, weights: Tensor, movies: HistoryMovies, design: Tensor, targets: Tensor
    ) -> NormalEquations:
        pseudo_design, pseudo_targets = self.pseudo_design, self.pseudo_targets
        precisions = weights * movies.noise_precisions[:, :, 0] / self._noise_variance
        variances = _sum_rows(precisions, movies.variances)
        gram = (precisions[:, :, None] * design).transpose(1, 2) @ design
        gram = gram + (variances[:, None] * pseudo_design.T) @ pseudo_design
        weighted, pseudo_weighted = precisions * targets, variances * pseudo_targets
        return NormalEquations(
            lambda rows: _dot_rows(gram, rows),
            _sum_rows(precisions, design.square()) + variances @ pseudo_design.square(),
            _sum_rows(weighted, design) + pseudo_weighted @ pseudo_design,
            (weighted * targets).sum(1, keepdim=True) + pseudo_weighted @ pseudo_targets[:, None],
            weights.sum(1, keepdim=True),
        )


def _fit_kernel_regression(features: Tensor, residuals: Tensor) -> Tensor:
    """Return the coefficients of a ridge regression of `residuals` on the kernel `features`."""
    return solve_conjugate_gradients(
        lambda rows: _sum_rows(_dot_rows(features, rows), features) + _KERNEL_RIDGE * rows,
        _sum_rows(residuals, features),
        _KERNEL_SOLVER_STEPS,
        diagonal=features.square().sum(1) + _KERNEL_RIDGE,
    )


def _compute_recency_bias(times: Tensor, rating_weights: Tensor, residuals: Tensor) -> Tensor:
    """Return a shrunk mean of the latest residuals. Ratings without a time have no order."""
    weights = rating_weights * (times != 0).float()
    weights = weights * (-weights.cumsum(1) / _RECENCY_DECAY_LENGTH).exp()
    total_weight = weights.sum(1, keepdim=True) + _RECENCY_RIDGE
    return (weights * residuals).sum(1, keepdim=True) / total_weight


def _sum_rows(weights: Tensor, rows: Tensor) -> Tensor:
    """`[users, length]` weights of `[users, length, width]` rows give `[users, width]`."""
    return (weights[:, None] @ rows)[:, 0]


def _dot_rows(rows: Tensor, vectors: Tensor) -> Tensor:
    """`[users, length, width]` rows and `[users, width]` vectors give `[users, length]`."""
    return (vectors[:, None] @ rows.transpose(1, 2))[:, 0]
