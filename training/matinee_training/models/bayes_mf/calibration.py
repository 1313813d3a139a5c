"""Fits the three settings that depend on validation ratings."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matinee_export.data.histories import Histories
from matinee_export.writer.model_interface import HistoryBatch, batch_users_by_length
from matinee_training.config import FitContext

_SAMPLE_RATINGS = 50_000
_WEIGHT_PRIOR_PRECISION = 3.0  # A standard deviation of about 0.6.
_COVERAGE, _COVERAGE_Z_SCORE = 0.8, 1.2816


class Calibration(NamedTuple):
    kernel_weight: float
    recency_weight: float
    stddev_scale: float


def fit_calibration(
    predict_terms: Callable[[HistoryBatch, Tensor], list[Tensor]],
    train: Histories,
    validation: Histories,
    prior: Calibration,
    context: FitContext,
) -> Calibration:
    """Regress the residuals on the kernel and recency terms, then scale the stddev to the rest."""
    users = np.random.default_rng(context.seed).permutation(np.flatnonzero(validation.lengths))
    sample_size = np.searchsorted(validation.lengths[users].cumsum(), _SAMPLE_RATINGS) + 1
    is_sampled = np.zeros(validation.user_count, bool)
    is_sampled[users[:sample_size]] = True
    batches = []
    for chunk in batch_users_by_length(train):
        if len(users := chunk[is_sampled[chunk]]):
            targets = HistoryBatch.from_histories(validation, users, context.device)
            history = HistoryBatch.from_histories(train, users, context.device)
            terms = predict_terms(history, targets.movies)
            batches.append(torch.stack([targets.ratings, *terms], 2)[targets.rated > 0].cpu())
    ratings, predicted, kernel_terms, recency_terms, stddevs = torch.cat(batches).T

    design, residuals = torch.stack([kernel_terms, recency_terms], 1), ratings - predicted
    weighted = design.T / residuals.square().mean().clamp(min=1e-6)
    coefficients = torch.linalg.solve(
        weighted @ design + _WEIGHT_PRIOR_PRECISION * torch.eye(2),
        weighted @ residuals + _WEIGHT_PRIOR_PRECISION * torch.tensor(prior[:2]),
    ).relu()
    z_scores = ((predicted + design @ coefficients).clamp(0, 1) - ratings).abs() / stddevs
    scale = max(float(z_scores.quantile(_COVERAGE)) / _COVERAGE_Z_SCORE, 0.1)
    return Calibration(*(round(value, 3) for value in (*coefficients.tolist(), scale)))
