"""The side features of users and movies, from which their prior means are predicted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matinee_export.data.arrays import Array
from matinee_training.data.dataset import Catalog, Dataset
from matinee_training.models.layers.side_features import build_token_matrix
from matinee_training.optimization.sparse_matrix import SparseMatrix
from matinee_training.optimization.subspace_iteration import find_singular_subspace

_POPULARITY_DAMPING = 0.3
_COUNT_BASIS_SIZE = 8
# The feature groups that share a ridge penalty, and its initial value.
_DENSE_RIDGES = {"intercept": 1.0, "watches": 3.0, "counts": 30.0}
_INITIAL_RIDGES = _DENSE_RIDGES | {"genre": 10.0, "period": 10.0, "tag": 30.0, "word": 100.0}


class WatchFactors(NamedTuple):
    """Factors of the binary watch matrix: SVD++'s implicit feedback (Koren 2008) at low rank."""

    users: Tensor  # [users, rank]
    movies: Tensor  # [movies, rank]
    implicit_vectors: Tensor  # [movies, rank]: a user's row is their sum over √(1 + their count)
    user_counts: Tensor  # [users, 1]
    movie_counts: Tensor  # [movies, 1]


def factorize_watches(
    data: Dataset, rank: int, generator: torch.Generator, device: torch.device
) -> WatchFactors:
    """Compute a truncated SVD of the watch matrix, with heavy users and popular movies damped."""
    events = data.histories
    by_user = SparseMatrix(events.offsets, events.movies, None, data.movie_count, device)
    by_movie = by_user.transpose()
    user_scales = (by_user.lengths + 1) ** -_POPULARITY_DAMPING
    movie_scales = (by_movie.lengths + 1) ** -_POPULARITY_DAMPING
    rank = min(rank, data.user_count, data.movie_count)
    _, sums = find_singular_subspace(by_movie, by_user, movie_scales, user_scales, rank, generator)
    sums = sums @ torch.linalg.eigh(sums.T @ (movie_scales.square() * sums)).eigenvectors
    implicit = movie_scales.square() * sums / (movie_scales * sums).norm(dim=0).clamp(min=1e-3)
    users = by_user.multiply_dense(implicit).mul_((by_user.lengths + 1).rsqrt())
    movies = sums.mul_((by_movie.lengths + 1).rsqrt())
    user_norm, movie_norm = _compute_rms_norm(users, by_user), _compute_rms_norm(movies, by_movie)
    normalized = users.div_(user_norm), movies.div_(movie_norm), implicit.div_(user_norm)
    return WatchFactors(*normalized, by_user.lengths, by_movie.lengths)


def _compute_rms_norm(rows: Tensor, events: SparseMatrix) -> Tensor:
    return rows.norm().clamp(min=1e-9) / events.lengths.count_nonzero().sqrt()


def encode_counts(counts: Tensor, min_count: float) -> Tensor:
    """Return the log of `[rows, 1]` watch counts, and radial basis functions of that log.

    Counts are clamped to `min_count`, the lowest in training, to avoid extrapolation.
    """
    logs = counts.clamp(min=min_count).log1p()
    centers = torch.arange(_COUNT_BASIS_SIZE, device=counts.device, dtype=torch.float32)
    return torch.cat([logs, (-(logs - centers).square()).exp()], 1)


class PriorCoefficients(NamedTuple):
    """The coefficients `[features, width]` of the prior's regression, by kind of feature."""

    intercept: Tensor
    watches: Tensor
    counts: Tensor
    tokens: Tensor


class FeatureMatrix:
    """X, `[rows, features]`: centered dense columns and, for movies, sparse token indicators."""

    def __init__(
        self, watches: Tensor, counts: Tensor, tokens: SparseMatrix, token_names: Sequence[str]
    ) -> None:
        self.min_count = float(counts[counts > 0].min())
        count_features = encode_counts(counts, self.min_count)
        self._dense = torch.cat([torch.ones_like(counts), watches, count_features], 1)
        reliability = counts / (counts + 5)
        self._center = reliability[:, 0] @ self._dense[:, 1:] / reliability.sum()
        self._dense[:, 1:] -= self._center
        self._tokens, self._by_token = tokens, tokens.transpose()

        self._sizes = [1, watches.shape[1], count_features.shape[1], len(token_names)]
        kinds = [
            *np.repeat(list(_DENSE_RIDGES), self._sizes[:3]),
            *(name.partition(":")[0] or "word" for name in token_names),
        ]
        membership = [[float(kind == group) for group in _INITIAL_RIDGES] for kind in kinds]
        self.groups = watches.new_tensor(membership)  # [features, groups]
        self.initial_ridges = watches.new_tensor([*_INITIAL_RIDGES.values()])[:, None]

    def multiply(self, coefficients: Tensor) -> Tensor:
        """Return X `coefficients`."""
        width = self._dense.shape[1]
        return self._tokens.multiply_dense(coefficients[width:]).addmm_(
            self._dense, coefficients[:width]
        )

    def multiply_transposed(self, rows: Tensor) -> Tensor:
        """Return Xᵀ `rows`."""
        return torch.cat([self._dense.T @ rows, self._by_token.multiply_dense(rows)])

    def multiply_squared_transposed(self, rows: Tensor) -> Tensor:
        """Return (X ∘ X)ᵀ `rows`."""
        return torch.cat([self._dense.square().T @ rows, self._by_token.multiply_dense(rows)])

    def split_coefficients(self, coefficients: Tensor) -> PriorCoefficients:
        """Split `coefficients` by kind, and adjust the intercept for uncentered features."""
        intercept, watches, counts, tokens = coefficients.split(self._sizes)
        intercept = intercept[0] - self._center @ torch.cat([watches, counts])
        return PriorCoefficients(intercept, watches, counts, tokens)


def build_user_features(watches: WatchFactors) -> FeatureMatrix:
    offsets = np.zeros(len(watches.users) + 1, int)
    no_tokens = SparseMatrix(offsets, offsets[:0], None, 1, watches.users.device)
    return FeatureMatrix(watches.users, watches.user_counts, no_tokens, [""])


def build_movie_features(watches: WatchFactors, catalog: Catalog, mask: Array) -> FeatureMatrix:
    names, rows = catalog.vocabulary.tokens, torch.from_numpy(mask)
    tokens = build_token_matrix(catalog, mask, watches.movies.device)
    return FeatureMatrix(watches.movies[rows], watches.movie_counts[rows], tokens, names)
