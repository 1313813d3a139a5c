"""Variational inference by coordinate ascent, alternating between users and movies.

A row's covariance is approximated as diagonal in a basis that its whole block shares: the one that
diagonalizes both the prior and the mean Gram matrix. That is close to the full covariance, and a
sweep then takes O(ratings × factors) time and O(rows × factors) memory.
"""

import torch
from torch import Tensor

from matinee_training.models.bayes_mf.features import FeatureMatrix
from matinee_training.models.bayes_mf.posterior import NormalEquations, Posterior
from matinee_training.optimization.linalg import solve_conjugate_gradients
from matinee_training.optimization.sparse_matrix import SparseMatrix

_ROW_CG_STEPS, _PRIOR_CG_STEPS = 2, 3
_MIN_NOISE_VARIANCE = 0.01
# The prior covariance is shrunk toward a decaying spectrum, with the weight of this many rows.
# Otherwise variational inference prunes factors that the data would support.
_HYPERPRIOR_ROWS = 20
_MAX_FACTOR_VARIANCE, _BIAS_VARIANCE = 0.2, 0.1


def to_design_rows(vectors: Tensor) -> Tensor:
    """Convert `[factors, bias]` to `[factors, 1]`, which multiplies the other block's rows."""
    return torch.cat([vectors[:, :-1], torch.ones_like(vectors[:, -1:])], 1)


class FactorBlock:
    """All users or all movies. `posterior` and `coefficients` are in the coordinates of `basis`."""

    def __init__(
        self,
        ratings: SparseMatrix,
        weights: Tensor,
        features: FeatureMatrix,
        factors: int,
        noise_pseudo_count: float,
        generator: torch.Generator,
    ) -> None:
        """A rating with weight w in `weights` `[ratings]` counts as w observations."""
        device = ratings.values.device
        self.ratings, self.features, self.noise_pseudo_count = ratings, features, noise_pseudo_count
        self._weights = weights
        self._rating_counts = ratings.multiply_dense(
            weights.new_ones(int(ratings.columns.max()) + 1, 1), weights
        )
        self._total_count = float(self._rating_counts.double().sum())
        self.rating_fractions = self._rating_counts / self._total_count  # [rows, 1]
        self.basis = torch.eye(factors + 1, device=device)
        means = 0.1 * torch.randn(len(ratings.lengths), factors + 1, generator=generator)
        means[:, -1] = 0
        self.posterior = Posterior.from_prior(means.to(device))
        self.posterior.variances.zero_()
        self.coefficients = torch.zeros(len(features.groups), factors + 1, device=device)
        self._ridges = features.initial_ridges
        spectrum = _MAX_FACTOR_VARIANCE * torch.arange(1, factors + 2, device=device).rsqrt()
        spectrum[-1] = _BIAS_VARIANCE
        self._covariance = self._hyperprior = spectrum.diag()

    def compute_vectors(self) -> Tensor:
        """Return each row's posterior mean `[factors, bias]`, in the original coordinates."""
        return self.posterior.means @ self.basis.T

    def compute_variance_weights(self, other: FactorBlock) -> Tensor:
        """Return what unit variance in each coordinate adds to the mean predictive variance."""
        design = to_design_rows(other.compute_vectors()) @ self.basis
        return design.square().T @ other.rating_fractions

    def compute_pseudo_ratings(self, other: FactorBlock) -> tuple[Tensor, Tensor]:
        """Return a design row and a target for each coordinate of `other`.

        In the expected squared error, its variance acts as the weight of one additional rating.
        """
        return other.basis[:-1].T @ self.basis[:-1], -other.basis[-1]

    def update_posterior(self, other: FactorBlock, noise_variance: float) -> float:
        """Update every row and the prior, with `other` fixed. Return the new noise variance."""
        vectors = other.compute_vectors()
        self._update_basis(other, vectors)
        equations = self._build_equations(other, vectors, noise_variance)
        prior_means = self.features.multiply(self.coefficients)
        self.posterior = self.posterior.update_moments(equations, prior_means, _ROW_CG_STEPS)
        prior_means = self._update_prior_means(equations, prior_means)
        self._update_prior_covariance(prior_means)
        errors = self.posterior.compute_squared_errors(equations)
        total_error = float((self.posterior.noise_precision * errors).sum())
        self.posterior = self.posterior.update_precisions(
            errors, equations.rating_counts, prior_means, self.noise_pseudo_count
        )
        return max(noise_variance * (total_error / self._total_count), _MIN_NOISE_VARIANCE)

    def _update_basis(self, other: FactorBlock, vectors: Tensor) -> None:
        weights = other.rating_fractions * other.posterior.noise_precision
        design = to_design_rows(vectors)
        gram = design.T @ (weights * design)
        variances = (weights * other.posterior.variances).sum(0)
        gram[:-1, :-1] += other.basis[:-1] * variances @ other.basis[:-1].T
        root = torch.linalg.cholesky(self._covariance.double())
        basis = root @ torch.linalg.eigh(root.T @ gram.double() @ root).eigenvectors
        transform = torch.linalg.solve(basis, self.basis.double()).T.float()
        self.basis, self.coefficients = basis.float(), self.coefficients @ transform
        self.posterior = self.posterior._replace(means=self.posterior.means @ transform)

    def _build_equations(
        self, other: FactorBlock, vectors: Tensor, noise_variance: float
    ) -> NormalEquations:
        ratings, precisions = self.ratings, other.posterior.noise_precision / noise_variance
        design = to_design_rows(vectors) @ self.basis
        weighted = precisions * design
        targets = ratings.values - vectors[:, -1].index_select(0, ratings.columns)
        weights = self._weights
        variances = ratings.multiply_dense(precisions * other.posterior.variances, weights)
        pseudo_design, pseudo_targets = self.compute_pseudo_ratings(other)

        def multiply_gram(rows: Tensor) -> Tensor:
            product = ratings.multiply_dense(
                weighted, weights * ratings.compute_sampled_products(rows, design)
            )
            return product.addmm_(variances * (rows @ pseudo_design.T), pseudo_design)

        diagonal = (
            ratings.multiply_dense(weighted * design, weights) + variances @ pseudo_design.square()
        )
        rhs = (
            ratings.multiply_dense(weighted, weights * targets)
            + variances * pseudo_targets @ pseudo_design
        )
        constant = ratings.multiply_dense(precisions, weights * targets**2)
        constant += variances @ pseudo_targets[:, None] ** 2
        return NormalEquations(multiply_gram, diagonal, rhs, constant, self._rating_counts)

    def _update_prior_means(self, equations: NormalEquations, prior_means: Tensor) -> Tensor:
        """Take a Newton step on the coefficients, with the rows marginalized. Return the means.

        Each row moves with its prior mean by 1 − leverage. Regressing on fixed rows instead would
        take hundreds of sweeps when most rows have one or two ratings.
        """
        features, posterior = self.features, self.posterior
        leverage, ridges = posterior.leverage, features.groups @ self._ridges
        weights = posterior.prior_precision * leverage
        information = features.multiply_squared_transposed(weights)
        deviations = posterior.prior_precision * (posterior.means - prior_means)
        gradient = features.multiply_transposed(deviations) - ridges * self.coefficients

        def multiply_hessian(rows: Tensor) -> Tensor:
            product = features.multiply_transposed(weights * features.multiply(rows.T))
            return product.T + ridges.T * rows

        diagonal = (information + ridges).T
        step = solve_conjugate_gradients(multiply_hessian, gradient.T, _PRIOR_CG_STEPS, diagonal).T
        # That Hessian ignores interactions between coordinates, so an exact line search follows.
        shift = features.multiply(step)
        drift = (1 - leverage) * shift
        curvature = (posterior.noise_precision * drift * equations.multiply_gram(drift)).sum()
        curvature += (weights * leverage * shift.square()).sum() + (ridges * step.square()).sum()
        step_size = (gradient * step).sum() / (curvature + 1e-20)
        self.coefficients += step_size * step
        self.posterior = posterior._replace(means=posterior.means + step_size * drift)

        # MacKay (1992): a group's effective number of parameters, over their squared norm.
        parameter_counts = features.groups.T @ (information / diagonal.T).sum(1, keepdim=True)
        squared_norms = features.groups.T @ self.coefficients.square().sum(1, keepdim=True)
        self._ridges = (parameter_counts + 1) / (squared_norms + 1 / self._ridges)
        return prior_means + step_size * shift

    def _update_prior_covariance(self, prior_means: Tensor) -> None:
        is_rated, deviations = self._rating_counts > 0, self.posterior.means - prior_means
        weights = is_rated * self.posterior.prior_precision
        scatter = (weights * deviations).T @ deviations
        scatter += (weights * self.posterior.variances).sum(0).diag()
        total = self.basis @ scatter @ self.basis.T + _HYPERPRIOR_ROWS * self._hyperprior
        self._covariance = total / (is_rated.sum() + _HYPERPRIOR_ROWS)
