"""Cold-start movie vectors, computed from tokens: genres, period, tags and title words."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from matinee_export.data.arrays import Array, compute_offsets
from matinee_export.writer.model_interface import MovieFeatures, Table
from matinee_training.data.dataset import Catalog
from matinee_training.optimization.linalg import normalize_rows, solve_conjugate_gradients
from matinee_training.optimization.sparse_matrix import SparseMatrix

_L2_PENALTY = 20.0
_SOLVER_STEPS, _WARM_START_STEPS = 24, 6
_RANDOM_DIMENSIONS = 64


def build_token_matrix(catalog: Catalog, movie_mask: Array, device: torch.device) -> SparseMatrix:
    """Build the binary `[masked movies, vocabulary]` matrix of which movie has which token."""
    lengths = np.diff(catalog.tokens.offsets)
    token_indices = catalog.tokens.tokens[movie_mask.repeat(lengths)]
    return SparseMatrix(
        compute_offsets(lengths[movie_mask]), token_indices, None, len(catalog.vocabulary), device
    )


def build_sparse_token_matrix(catalog: Catalog) -> csr_array:
    """Build the binary `[movies, vocabulary]` token matrix in SciPy's format."""
    token_indices, offsets = catalog.tokens.tokens, catalog.tokens.offsets
    shape = len(catalog), len(catalog.vocabulary)
    return csr_array((np.ones(len(token_indices)), token_indices, offsets), shape)


class TokenProjection(nn.Module):
    """A linear map from tokens to a vector: an intercept plus the sum of the tokens' vectors."""

    intercept: Tensor

    def __init__(self, vectors: Tensor, intercept: Tensor) -> None:
        super().__init__()
        self.vectors = Table(torch.cat([torch.zeros_like(vectors[:1]), vectors[1:]]))
        self.register_buffer("intercept", intercept)

    def forward(self, features: MovieFeatures) -> Tensor:
        return self.intercept + self.vectors(features.tokens).sum(1)

    def project_catalog(self, catalog: Catalog) -> Tensor:
        """Project every movie of `catalog`: `[movies, width]`."""
        tokens, offsets = (
            torch.from_numpy(array).to(self.intercept.device, torch.int32)
            for array in (catalog.tokens.tokens, catalog.tokens.offsets[:-1])
        )
        sums = nn.functional.embedding_bag(tokens, self.vectors.rows, offsets, mode="sum")
        return sums.add_(self.intercept)


def fit_projection(
    catalog: Catalog, targets: Tensor, weights: Tensor, warm_start: TokenProjection | None = None
) -> TokenProjection:
    """Fit a ridge regression from tokens to `targets` `[movies, width]`.

    `weights` `[movies]`, from 0 to 1, are the reliability of each target. With a `warm_start`
    near the solution, the solver takes fewer steps.
    """
    has_target = weights > 0  # Few movies of a large catalog do.
    tokens = build_token_matrix(catalog, has_target.cpu().numpy(), targets.device)
    start = warm_start.vectors.rows if warm_start else None
    return TokenProjection(
        *solve_token_ridge(
            tokens, targets[has_target], weights[has_target, None], _L2_PENALTY, start
        )
    )


def solve_token_ridge(
    tokens: SparseMatrix,
    targets: Tensor,
    weights: Tensor,
    penalty: float,
    start: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the coefficients and intercept of a ridge regression with `weights` `[rows, 1]`."""
    by_token = tokens.transpose()
    intercept = (weights * targets).sum(0) / weights.sum().clamp(min=1e-9)

    def multiply_gram(vectors: Tensor) -> Tensor:
        rows = tokens.multiply_dense(vectors, tokens.values).mul_(weights)
        return by_token.multiply_dense(rows, by_token.values) + penalty * vectors

    moments = by_token.multiply_dense(weights * (targets - intercept), by_token.values)
    vectors = torch.zeros_like(moments) if start is None else start
    update = solve_conjugate_gradients(
        lambda rows: multiply_gram(rows.T).T,
        (moments - multiply_gram(vectors)).T,
        _SOLVER_STEPS if start is None else _WARM_START_STEPS,
        diagonal=by_token.multiply_dense(weights, by_token.values.square()).T + penalty,
    )
    return vectors + update.T, intercept


def build_content_vectors(catalog: Catalog, seed: int) -> tuple[TokenProjection, Tensor]:
    """Return a random projection of genres and tags, and every movie's unit vector under it."""
    generator = torch.Generator().manual_seed(seed)
    vectors = torch.randn(len(catalog.vocabulary), _RANDOM_DIMENSIONS, generator=generator)
    is_used = torch.from_numpy(catalog.vocabulary.get_kind_mask("genre", "tag"))
    projection = TokenProjection(vectors * is_used[:, None], torch.zeros(_RANDOM_DIMENSIONS))
    return projection, normalize_rows(projection.project_catalog(catalog))
