"""Item-to-item similarity: a blend of collaborative filtering and content.

A movie's vector concatenates four blocks, each scaled by the square root of its weight, so that
the inner product of two vectors is the weighted sum of the blocks' similarities:

    audience   who watched and liked the movie, with the effect of the event times discounted
    genres     IDF-weighted genres
    keywords   tags and title words, which identify a series or a studio
    year       the release year
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from matinee_export.data.rating_scale import MIN_LIKED_FRACTION
from matinee_export.writer.model_interface import MovieFeatures, MovieTable
from matinee_training.config import FitContext
from matinee_training.data.dataset import Catalog, Dataset
from matinee_training.models.layers.side_features import (
    TokenProjection,
    build_token_matrix,
    fit_projection,
)
from matinee_training.optimization.linalg import normalize_rows
from matinee_training.optimization.sparse_matrix import SparseMatrix
from matinee_training.optimization.subspace_iteration import find_singular_subspace

_BLOCK_WEIGHTS = (0.45, 0.17, 0.3, 0.08)  # Audience, genres, keywords, year.
# Wider blocks have less approximation error, but cost memory and search time for every movie.
_AUDIENCE_RANK, _GENRE_DIMENSIONS, _KEYWORD_DIMENSIONS = 64, 20, 72
_OVERSAMPLING = 16
_LEADING_COMPONENT_SCALE = 0.3  # It mostly measures popularity, and would add to every similarity.
_YEAR_PERIODS = (60.0, 200.0)  # In years; the longer one separates years that the shorter aliases.
_LIKE_WEIGHT = 2.0  # As a multiple of the weight of any other event.
_TAG_WEIGHT = 0.5  # Relative to a title word. Higher values rank untagged sequels lower.
_PSEUDO_COUNT = 15  # The watch count at which a movie's events and its tokens have equal weight.
# The scale of an unwatched movie's vector. Lower values favor often watched movies as neighbors.
_MIN_SCALE = 0.8
# A block whose squared norm is below its epsilon has little evidence, and stays short.
_AUDIENCE_EPSILON, _KEYWORD_EPSILON = 0.1, 0.05
_TIME_BIN_COUNT, _TIME_RIDGE = 16, 1.0
_TIME_DISCOUNT = 0.75  # Below 1, because the users of one period also share real preferences.


class Similarity(nn.Module):
    """The similarity vectors of the catalog, and the encoder of cold-start movies."""

    def __init__(
        self,
        catalog: Catalog,
        projections: tuple[TokenProjection, TokenProjection, TokenProjection],
        audience: Tensor,
        reliability: Tensor,
    ) -> None:
        """`audience` is `[movies, rank]`, and its `reliability` `[movies, 1]` is from 0 to 1."""
        super().__init__()
        self.audience, self.genres, self.keywords = projections
        self.year_frequencies = nn.Buffer(2 * math.pi / audience.new_tensor(_YEAR_PERIODS))
        audience = self.audience.project_catalog(catalog).lerp_(audience, reliability)
        genres, keywords = (projection.project_catalog(catalog) for projection in projections[1:])
        years = torch.from_numpy(catalog.tokens.years).to(audience.device)
        # The blocks that have data share the whole weight, so that `diversity` keeps its strength.
        has_data = [True, *(bool(block.any()) for block in (genres, keywords, years))]
        weights = np.multiply(_BLOCK_WEIGHTS, has_data)
        self._block_scales: list[float] = np.sqrt(weights / weights.sum()).tolist()
        rows = self._concatenate_blocks(audience, genres, keywords, years)
        self.width = rows.shape[1]
        self.vectors = MovieTable(rows.mul_(_MIN_SCALE + (1 - _MIN_SCALE) * reliability))

    def encode_movies(self, features: MovieFeatures) -> dict[MovieTable, Tensor]:
        """Return the rows of added movies, which are not scaled down for having no events yet."""
        blocks = self.audience(features), self.genres(features), self.keywords(features)
        return {self.vectors: self._concatenate_blocks(*blocks, features.years)}

    def _concatenate_blocks(
        self, audience: Tensor, genres: Tensor, keywords: Tensor, years: Tensor
    ) -> Tensor:
        angles = years[:, None] * self.year_frequencies
        blocks = [
            normalize_rows(audience, _AUDIENCE_EPSILON),
            normalize_rows(genres),
            normalize_rows(keywords, _KEYWORD_EPSILON),
            normalize_rows(torch.cat([angles.cos(), angles.sin()], 1) * (years[:, None] > 0)),
        ]
        pairs = zip(blocks, self._block_scales, strict=True)
        return torch.cat([block.mul_(scale) for block, scale in pairs if scale], 1)


def fit_similarity(data: Dataset, context: FitContext) -> Similarity:
    """Fit the vectors, in time and memory linear in the numbers of events and movies."""
    catalog, generator = data.catalog, torch.Generator().manual_seed(context.seed)
    counts = torch.from_numpy(data.watch_counts).to(context.device, torch.float32)
    reliability = counts / (counts + _PSEUDO_COUNT)
    audience = _factorize_events(data, generator, context.device)
    if data.has_times:
        audience = _discount_event_times(audience, data, reliability)
    genres = _fit_genre_projection(catalog, generator, context.device)
    profiles = torch.cat([audience, normalize_rows(genres.project_catalog(catalog))], 1)
    keywords = _fit_keyword_projection(catalog, normalize_rows(profiles), generator)
    del profiles  # Lowers peak memory.
    projections = fit_projection(catalog, audience, reliability), genres, keywords
    return Similarity(catalog, projections, audience, reliability[:, None])


def _factorize_events(data: Dataset, generator: torch.Generator, device: torch.device) -> Tensor:
    """Return unit vectors `[movies, rank]` from a truncated SVD; 0 for an unwatched movie."""
    events = data.histories
    weights = np.where(events.ratings >= MIN_LIKED_FRACTION, np.float32(_LIKE_WEIGHT), 1)
    by_user = SparseMatrix(events.offsets, events.movies, weights, data.movie_count, device)
    by_movie = by_user.transpose()
    user_scales = torch.ones_like(by_user.lengths)
    movie_scales = (by_movie.lengths + _PSEUDO_COUNT) ** -0.5
    rank = min(_AUDIENCE_RANK + _OVERSAMPLING, data.movie_count)
    _, users = find_singular_subspace(by_user, by_movie, user_scales, movie_scales, rank, generator)
    rotation = torch.linalg.eigh((users.T @ users).double()).eigenvectors[:, -_AUDIENCE_RANK:]
    users = users @ rotation.float()
    norms = users.norm(dim=0)
    users /= norms.clamp(min=1e-3 * float(norms.max()) + 1e-9)  # Null components stay near 0.
    users[:, -1] *= _LEADING_COMPONENT_SCALE
    return normalize_rows(by_movie.multiply_dense(users, by_movie.values))


def _discount_event_times(vectors: Tensor, data: Dataset, reliability: Tensor) -> Tensor:
    """Subtract most of what the histogram of a movie's event times predicts of its vector.

    Movies that were popular in the same period share its active users, even if they are unrelated.
    """
    events = data.histories
    quantiles = np.arange(1, _TIME_BIN_COUNT) / _TIME_BIN_COUNT
    bins = np.searchsorted(np.quantile(events.times, quantiles), events.times)
    bins += events.movies.astype(np.int64) * _TIME_BIN_COUNT
    counts = np.bincount(bins, minlength=data.movie_count * _TIME_BIN_COUNT)
    histograms = torch.from_numpy(counts).to(vectors.device, torch.float32)
    histograms = normalize_rows(histograms.view(-1, _TIME_BIN_COUNT))
    weighted = (reliability[:, None] * histograms).T
    gram = weighted @ histograms
    gram.diagonal().add_(_TIME_RIDGE)
    predicted = histograms @ torch.linalg.solve(gram, weighted @ vectors)
    return normalize_rows(vectors - _TIME_DISCOUNT * predicted)


def _fit_genre_projection(
    catalog: Catalog, generator: torch.Generator, device: torch.device
) -> TokenProjection:
    """Return IDF-weighted genre vectors, which are orthogonal if the dimensions suffice."""
    is_genre = catalog.vocabulary.get_kind_mask("genre")
    counts = np.bincount(catalog.tokens.tokens, minlength=len(is_genre))[is_genre]
    size = max(len(counts), _GENRE_DIMENSIONS), _GENRE_DIMENSIONS
    directions = torch.linalg.qr(torch.randn(size, generator=generator)).Q[: len(counts)]
    idf = torch.from_numpy(np.log1p(len(catalog) / counts)).float()
    vectors = torch.zeros(len(is_genre), _GENRE_DIMENSIONS)
    vectors[torch.from_numpy(is_genre)] = idf[:, None] * normalize_rows(directions)
    return TokenProjection(vectors, torch.zeros(_GENRE_DIMENSIONS)).to(device)


def _fit_keyword_projection(
    catalog: Catalog, profiles: Tensor, generator: torch.Generator
) -> TokenProjection:
    """Return a random projection of tags and title words, weighted by their coherence.

    Coherence is the mean inner product of `profiles` over the pairs of movies with that token. It
    is high for the name of a series, and near 0 for a word that unrelated titles share.
    """
    device = profiles.device
    by_token = build_token_matrix(catalog, np.ones(len(catalog), bool), device).transpose()
    profiles = profiles - profiles.mean(0)
    pair_sums = by_token.multiply_dense(profiles).square().sum(1, keepdim=True)
    pair_sums -= by_token.multiply_dense(profiles.square().sum(1, keepdim=True))
    counts = by_token.lengths
    coherence = pair_sums / (counts * (counts - 1) + 1)
    get_mask = catalog.vocabulary.get_kind_mask
    kind_weights = torch.from_numpy(get_mask("word") + _TAG_WEIGHT * get_mask("tag")).float()
    weights = coherence.clamp(min=0).sqrt() * kind_weights.to(device)[:, None]
    directions = torch.randn(len(weights), _KEYWORD_DIMENSIONS, generator=generator).to(device)
    vectors = weights * normalize_rows(directions)
    return TokenProjection(vectors, vectors.new_zeros(_KEYWORD_DIMENSIONS))
