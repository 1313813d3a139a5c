"""The order of movies without events, for lists without live counters.

The ranker has no example of such a movie, so a fixed model of its predicted values dominates:

    term = weight × (log(preference) + 0.15 × log(watch count) + like rate) + offset
"""

import torch
from torch import Tensor, nn

from matinee_export.writer.model_interface import MovieTable

_WEIGHT = 3.0
_POPULARITY_WEIGHTS = (0.6, 1.0)  # Of the columns of `PopularitySignal`.
_PREFERENCE_FEATURE, _MIN_PREFERENCE = 1, 0.02
# A movie that nobody watched from the training catalog is less promising than an added one.
_UNWATCHED_OFFSET, _ADDED_OFFSET = 3.0, 5.0


class ColdStartTerm(nn.Module):
    def __init__(self, popularity_vectors: Tensor, is_unwatched: Tensor) -> None:
        super().__init__()
        rows = _build_rows(popularity_vectors, _UNWATCHED_OFFSET)
        self.coefficients = MovieTable(rows * is_unwatched[:, None].to(rows.device))

    def encode_movies(self, popularity_vectors: Tensor) -> dict[MovieTable, Tensor]:
        return {self.coefficients: _build_rows(popularity_vectors, _ADDED_OFFSET)}

    def forward(self, features: Tensor, candidates: Tensor) -> Tensor:
        """Return `[users, candidates]`, with 0 for a movie that has events."""
        weight, bias = self.coefficients(candidates).unbind(2)
        return weight * (features[:, _PREFERENCE_FEATURE].relu() + _MIN_PREFERENCE).log() + bias


def _build_rows(popularity_vectors: Tensor, offset: float) -> Tensor:
    weights = popularity_vectors.new_tensor(_POPULARITY_WEIGHTS)
    bias = _WEIGHT * (popularity_vectors * weights).sum(1) + offset
    return torch.stack([torch.full_like(bias, _WEIGHT), bias], 1)
