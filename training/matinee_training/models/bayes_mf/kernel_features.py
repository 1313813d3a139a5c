"""Nyström features of a kernel between movies, which is more local than their inner product."""

import torch
from torch import Tensor, nn

from matinee_training.models.bayes_mf.fitting import Factorization
from matinee_training.optimization.linalg import (
    compute_covariance,
    normalize_deviations,
    normalize_rows,
)

_LANDMARKS_PER_FEATURE = 8
_KERNEL_GAMMA = 6.0
_WATCH_WEIGHT = 0.3
_WHITENING_EXPONENT = 0.25  # 0.5 would give every direction the same variance.


class MovieEmbedding(nn.Module):
    """Unit vectors whose cosine blends that of the rating factors and that of the watch factors."""

    def __init__(self, mean_factors: Tensor, metric: Tensor, mean_watch_factors: Tensor) -> None:
        super().__init__()
        self.mean_factors, self.metric = nn.Buffer(mean_factors), nn.Buffer(metric)
        self.mean_watch_factors = nn.Buffer(mean_watch_factors)

    def compute_similarity_vectors(self, factors: Tensor) -> Tensor:
        return normalize_deviations((factors - self.mean_factors) @ self.metric)

    def forward(self, factors: Tensor, watch_factors: Tensor) -> Tensor:
        by_rating = (1 - _WATCH_WEIGHT) ** 0.5 * self.compute_similarity_vectors(factors)
        by_watch = _WATCH_WEIGHT**0.5 * normalize_rows(watch_factors - self.mean_watch_factors)
        return torch.cat([by_rating, by_watch], 1)


class KernelFeatures(nn.Module):
    """Vectors whose inner product approximates exp(gamma × (cosine − 1))."""

    def __init__(self, embedding: MovieEmbedding, landmarks: Tensor, projection: Tensor) -> None:
        super().__init__()
        self.embedding = embedding
        self.landmarks, self.projection = nn.Buffer(landmarks), nn.Buffer(projection)

    def forward(self, factors: Tensor, watch_factors: Tensor) -> Tensor:
        embeddings = self.embedding(factors, watch_factors)
        return _compute_kernel(embeddings, self.landmarks) @ self.projection


def fit_kernel_features(fitted: Factorization, rank: int) -> KernelFeatures:
    """Fit at most `rank` features, with the most watched movies as landmarks."""
    users, watches = fitted.users, fitted.watches
    factors, weights = fitted.movies.compute_vectors()[:, :-1], fitted.movies.rating_fractions
    # Movie factors are identified only through their products with user factors.
    root = _compute_power(
        compute_covariance(users.compute_vectors()[:, :-1], users.rating_fractions), 0.5
    )
    metric = root @ _compute_power(
        root @ compute_covariance(factors, weights) @ root, -_WHITENING_EXPONENT
    )
    mean_watch_factors = watches.movies.sum(0) / watches.movie_counts.count_nonzero()
    embedding = MovieEmbedding((weights * factors).sum(0), metric, mean_watch_factors)
    by_popularity = watches.movie_counts[:, 0].argsort(descending=True, stable=True)
    movies = by_popularity[: _LANDMARKS_PER_FEATURE * rank]
    landmarks = embedding(fitted.catalog_posterior.means[movies, :-1], watches.movies[movies])
    eigenvalues, eigenvectors = torch.linalg.eigh(_compute_kernel(landmarks, landmarks))
    projection = (eigenvectors * (eigenvalues.relu() + 0.01).rsqrt())[:, -rank:].clone()
    return KernelFeatures(embedding, landmarks, projection)


def _compute_kernel(embeddings: Tensor, landmarks: Tensor) -> Tensor:
    return (_KERNEL_GAMMA * (embeddings @ landmarks.T - 1)).exp()


def _compute_power(matrix: Tensor, exponent: float) -> Tensor:
    """Return a power of a covariance matrix, after raising its eigenvalues to a floor."""
    values, vectors = torch.linalg.eigh(matrix.double())
    values = values.relu() + 1e-5 * values.max() + 1e-12
    return (vectors * values**exponent @ vectors.T).float()
