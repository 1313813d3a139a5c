"""Content-based signals, which also cover cold-start movies."""

import numpy as np
import torch
from torch import Tensor

from matinee_export.writer.model_interface import MovieFeatures
from matinee_training.data.dataset import Dataset
from matinee_training.models.layers.side_features import TokenProjection, build_sparse_token_matrix
from matinee_training.models.two_stage.signals.base import (
    AffinitySignal,
    Pooling,
    RadialBasis,
    fit_radial_basis,
    to_float_tensor,
)
from matinee_training.optimization.linalg import normalize_rows

_GENRE_DIMENSIONS = 24
_MAX_TOKENS = 1000
_YEAR_CENTERS = 12
_TIMED_POOLINGS = [Pooling(0.25, like=1), Pooling(0.25, decay_length=5)]
_POOLINGS = [Pooling(0.4, like=1)]


class GenreSignal(AffinitySignal):
    """Genres and tags shared with the history, reduced to their principal components."""

    def __init__(self, projection: TokenProjection, has_times: bool) -> None:
        super().__init__(len(projection.intercept), _TIMED_POOLINGS if has_times else _POOLINGS)
        self.token_projection = projection

    def encode_movies(self, features: MovieFeatures) -> Tensor:
        return normalize_rows(self.token_projection(features))


def fit_genre_signal(data: Dataset, device: torch.device) -> tuple[GenreSignal, Tensor]:
    catalog = data.catalog
    token_counts = np.bincount(catalog.tokens.tokens, minlength=len(catalog.vocabulary))
    tokens = np.flatnonzero(catalog.vocabulary.get_kind_mask("genre", "tag"))
    tokens = tokens[np.argsort(-token_counts[tokens], kind="stable")[:_MAX_TOKENS]]
    indicators = build_sparse_token_matrix(catalog)[:, tokens]
    components = np.linalg.eigh((indicators.T @ indicators).toarray())[1][:, -_GENRE_DIMENSIONS:]
    vectors = np.zeros((len(token_counts), components.shape[1]))
    vectors[tokens] = components
    intercept = torch.zeros(vectors.shape[1], device=device)
    projection = TokenProjection(to_float_tensor(vectors, device), intercept)
    return GenreSignal(projection, data.has_times), normalize_rows(
        projection.project_catalog(catalog)
    )


class ReleaseYearSignal(AffinitySignal):
    """Closeness of a movie's release year to those in the history."""

    def __init__(self, basis: RadialBasis, has_times: bool) -> None:
        super().__init__(len(basis.positions), _TIMED_POOLINGS if has_times else _POOLINGS)
        self.basis = basis

    def encode_movies(self, features: MovieFeatures) -> Tensor:
        return self.encode_years(features.years)

    def encode_years(self, years: Tensor) -> Tensor:
        return normalize_rows(self.basis(years[:, None])) * years[:, None].sign()


def fit_release_year_signal(data: Dataset, device: torch.device) -> tuple[AffinitySignal, Tensor]:
    years = data.catalog.tokens.years
    sample = np.repeat(years[years != 0], data.watch_counts[years != 0] + 1)
    basis = fit_radial_basis(sample, _YEAR_CENTERS, bandwidth=0.8).to(device)
    signal = ReleaseYearSignal(basis, data.has_times)
    return signal, signal.encode_years(to_float_tensor(years, device))
