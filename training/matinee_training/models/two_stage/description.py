"""Predicts what a cold-start movie's events would show, from its genres, period, tags and title."""

import numpy as np
import torch
from torch import Tensor, nn

from matinee_export.data.vocabulary import TokenKind
from matinee_export.writer.model_interface import MovieFeatures, Table
from matinee_training.data.dataset import Dataset
from matinee_training.models.layers.side_features import solve_token_ridge
from matinee_training.optimization.sparse_matrix import SparseMatrix

# The squared norm of a movie's tokens of each kind. Tags name people, and predict most.
_KIND_WEIGHTS: dict[TokenKind, float] = {"genre": 0.4, "period": 0.3, "word": 0.3, "tag": 2.0}
_L2_PENALTY = 5.0


class DescriptionRegression(nn.Module):
    """A ridge regression on tokens. Each kind is normalized, so that many tags do not add up."""

    def __init__(self, kinds: Tensor, vectors: Tensor, intercept: Tensor) -> None:
        super().__init__()
        self.kinds, self.vectors, self.intercept = (
            Table(kinds),
            Table(vectors),
            nn.Buffer(intercept),
        )
        self.kind_weights = nn.Buffer(torch.tensor([*_KIND_WEIGHTS.values()]))

    def forward(self, features: MovieFeatures) -> Tensor:
        kinds = self.kinds(features.tokens)
        scales = (self.kind_weights / kinds.sum(1, keepdim=True).clamp(min=1)).sqrt()
        values = (kinds * scales).sum(2, keepdim=True)
        return self.intercept + (values * self.vectors(features.tokens)).sum(1)


def fit_description_regression(
    data: Dataset, targets: Tensor
) -> tuple[DescriptionRegression, Tensor]:
    """Fit the watched movies' `targets`, and return those with the others' rows predicted."""
    vocabulary, tokens, device = data.catalog.vocabulary, data.catalog.tokens, targets.device
    kinds = np.stack([vocabulary.get_kind_mask(kind) for kind in _KIND_WEIGHTS], 1)
    token_kinds = kinds.argmax(1)[tokens.tokens]
    movies = np.repeat(np.arange(data.movie_count), np.diff(tokens.offsets))
    groups = movies * len(_KIND_WEIGHTS) + token_kinds
    squares = np.array([*_KIND_WEIGHTS.values()])[token_kinds] / np.bincount(groups)[groups]
    values = np.sqrt(squares).astype(np.float32)
    matrix = SparseMatrix(tokens.offsets, tokens.tokens, values, len(vocabulary), device)
    is_watched = torch.from_numpy(data.watch_counts > 0).to(device)[:, None]
    vectors, intercept = solve_token_ridge(matrix, targets, is_watched.float(), _L2_PENALTY)
    predictions = matrix.multiply_dense(vectors, matrix.values).add_(intercept)
    regression = DescriptionRegression(torch.from_numpy(kinds).float(), vectors, intercept)
    return regression, targets.where(is_watched, predictions)
