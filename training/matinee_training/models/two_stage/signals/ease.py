"""The collaborative filtering signal: low-rank EASE over whole histories."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from matinee_export.data.rating_scale import MIN_LIKED_FRACTION
from matinee_export.writer.model_interface import HistoryBatch, MovieFeatures, MovieTable
from matinee_training.config import FitContext
from matinee_training.data.dataset import Dataset
from matinee_training.models.two_stage.description import (
    DescriptionRegression,
    fit_description_regression,
)
from matinee_training.models.two_stage.settings import TwoStageSettings
from matinee_training.models.two_stage.signals.base import (
    AffinitySignal,
    Pooling,
    compute_rms_norm,
)
from matinee_training.optimization.linalg import normalize_rows
from matinee_training.optimization.sparse_matrix import SparseMatrix
from matinee_training.optimization.subspace_iteration import find_singular_subspace

_PSEUDO_COUNT = 5
_OVERSAMPLING = 16
_RIDGE_EIGENVALUE = 32  # The ridge is a multiple of this eigenvalue, so it scales with the data.
_STRONG_RIDGE_MULTIPLIER = 8
_ROW_DAMPING = 0.25


class LowRankEase(NamedTuple):
    """EASE (Steck 2019): movie i adds source_weights[i] × vectors[i]·vectors[j] to j's score.

    With Z = U S Vᵀ, EASE's weights are V f Vᵀ / (1 − h), where f = S² / (S² + ridge) and h is the
    diagonal of V f Vᵀ. Damping the columns of Z makes V capture preference instead of popularity,
    so that a few dozen components are about as accurate as full rank.
    """

    vectors: Tensor  # [movies, rank]
    source_weights: Tensor  # [movies, 1]
    shrinkage: Tensor  # [rank]: f


def _fit_ease(baskets: SparseMatrix, settings: TwoStageSettings, seed: int) -> LowRankEase:
    by_movie = baskets.transpose()
    counts = by_movie.lengths[:, 0]
    scales = (counts[:, None] + _PSEUDO_COUNT) ** -settings.damping
    row_scales = baskets.lengths.clamp(min=1) ** -_ROW_DAMPING
    assert settings.factors
    rank = min(settings.factors + _OVERSAMPLING, len(counts))
    generator = torch.Generator().manual_seed(seed)
    basis, rows = find_singular_subspace(baskets, by_movie, row_scales, scales, rank, generator)
    rows *= row_scales
    eigenvalues, rotation = torch.linalg.eigh((rows.T @ rows).double())
    eigenvalues = eigenvalues.flip(0)[: settings.factors].clamp(min=0).float()
    basis = basis @ rotation.flip(1)[:, : settings.factors].float()
    ridge = eigenvalues[:_RIDGE_EIGENVALUE][-1].clamp(min=1e-3 * eigenvalues[0] + 1e-9)
    shrinkage = eigenvalues / (eigenvalues + settings.ridge * ridge)
    basis *= shrinkage.sqrt() * (counts[:, None] > 0)
    unexplained = (1 - basis.norm(dim=1, keepdim=True).square()).clamp(min=0.1)  # 1 − h
    basis /= scales * unexplained
    weights = scales.square() * unexplained
    weights /= weights[counts > 0].mean()
    weights[counts == 0] = 1  # A cold-start movie's vector is an average too.
    return LowRankEase(basis / compute_rms_norm(basis, counts), weights, shrinkage)


class PreferenceSignal(AffinitySignal):
    """Affinity in the embedding, in which each history movie has its source weight."""

    def __init__(
        self, ease: LowRankEase, regression: DescriptionRegression, has_times: bool
    ) -> None:
        poolings = [Pooling(0.6, like=1), Pooling(1, like=1), Pooling(0.5, watch=0, rating=1)]
        if has_times:
            poolings.append(Pooling(1.5, decay_length=10, like=1))
        super().__init__(ease.vectors.shape[1], poolings)
        self.source_weights, self.regression = MovieTable(ease.source_weights), regression
        # The first pooling has a stronger ridge, so it keeps only the leading components.
        filters = ease.shrinkage.new_ones(len(poolings), self.width)
        filters[0] = 1 / (ease.shrinkage + _STRONG_RIDGE_MULTIPLIER * (1 - ease.shrinkage))
        self.spectral_filters = nn.Buffer(filters)

    def compute_event_weights(self, history: HistoryBatch) -> Tensor:
        source_weights = self.source_weights(history.movies).transpose(1, 2)
        return super().compute_event_weights(history) * source_weights

    def encode_users(self, history: HistoryBatch, vectors: Tensor) -> Tensor:
        return normalize_rows(super().encode_users(history, vectors) * self.spectral_filters)

    def encode_movies(self, features: MovieFeatures) -> Tensor:
        return self.regression(features)


def fit_preference_signal(
    data: Dataset, settings: TwoStageSettings, context: FitContext
) -> tuple[PreferenceSignal, Tensor]:
    events = data.histories
    weights = np.float32(1) + (events.ratings >= MIN_LIKED_FRACTION)  # A like counts twice.
    baskets = SparseMatrix(events.offsets, events.movies, weights, data.movie_count, context.device)
    ease = _fit_ease(baskets, settings, context.seed)
    regression, vectors = fit_description_regression(data, ease.vectors)
    return PreferenceSignal(ease, regression, data.has_times), vectors
