"""Trainable user and movie embeddings, each with an L2 penalty toward its prior."""

import torch
from torch import Tensor, nn

from matinee_training.data.dataset import Catalog
from matinee_training.models.layers.side_features import TokenProjection

_TOKEN_PENALTY = 20.0  # Relative to the mean penalty of a movie.


def compute_factor_penalty(counts: Tensor) -> Tensor:
    """Return the L2 coefficient of vectors with `counts` standardized ratings each.

    The noise that a vector could fit grows as the square root of its number of ratings.
    """
    return 6 + 0.8 * counts.sqrt()


def compute_log_popularity(counts: Tensor, weights: Tensor) -> Tensor:
    """Return log(1 + `counts`), centered on its mean under `weights`.

    An unrated movie gets the smallest positive count, so that no trend is extrapolated.
    """
    min_count = torch.where(counts > 0, counts, counts.max()).min()
    log_counts = counts.clamp(min=min_count).log1p()
    return log_counts - (weights * log_counts).sum() / weights.sum().clamp(min=1e-9)


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    """Index `table` with the operation whose gradient is fast and deterministic on its device."""
    if table.is_cuda:
        return nn.functional.embedding(indices, table)
    return table.index_select(0, indices.long())


class RegularizedEmbedding(nn.Module):
    """An embedding table, which `forward` returns whole. `penalties` broadcast to its shape."""

    penalties: Tensor

    def __init__(self, initial: Tensor, penalties: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(initial)
        self.register_buffer("penalties", penalties, persistent=False)

    def forward(self) -> Tensor:
        return self.weight

    def compute_penalty(self) -> Tensor:
        return (self.penalties * self.weight.square()).sum()


class MovieEmbedding(RegularizedEmbedding):
    """The sum of a per-movie vector, its tokens' vectors and a term linear in log popularity.

    A movie with few ratings therefore resembles those with the same genres, period, tags and words.
    """

    tokens: Tensor
    token_movies: Tensor
    log_popularity: Tensor

    def __init__(
        self, initial: Tensor, penalties: Tensor, catalog: Catalog, counts: Tensor
    ) -> None:
        super().__init__(initial * (counts > 0), penalties)
        width = initial.shape[1]
        self.token_vectors = nn.Parameter(torch.zeros(len(catalog.vocabulary), width))
        self.slope = nn.Parameter(torch.zeros(width))
        self.intercept = nn.Parameter(torch.zeros(width))
        token_movies = torch.repeat_interleave(torch.from_numpy(catalog.tokens.offsets).diff())
        self.register_buffer("tokens", torch.from_numpy(catalog.tokens.tokens), persistent=False)
        self.register_buffer("token_movies", token_movies, persistent=False)
        self.register_buffer(
            "log_popularity", compute_log_popularity(counts, counts), persistent=False
        )

    def forward(self) -> Tensor:
        table = torch.addcmul(self.weight, self.log_popularity, self.slope) + self.intercept
        return table.index_add(0, self.token_movies, gather_rows(self.token_vectors, self.tokens))

    def compute_penalty(self) -> Tensor:
        shared_norms = self.token_vectors.square().sum(0) + self.slope.square()
        return (
            super().compute_penalty()
            + _TOKEN_PENALTY * (self.penalties.mean(0) * shared_norms).sum()
        )

    @torch.no_grad()
    def build_cold_start_projection(self) -> TokenProjection:
        """Return the projection that computes the embedding of a movie without ratings."""
        intercept = self.intercept + self.log_popularity.min() * self.slope
        return TokenProjection(self.token_vectors, intercept)
