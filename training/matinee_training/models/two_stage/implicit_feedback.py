"""Likes and dislikes, for a model whose training data has too few to learn their meaning."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from matinee_export.data.rating_scale import MAX_DISLIKED_FRACTION
from matinee_export.writer.model_interface import HistoryBatch
from matinee_training.data.dataset import Dataset
from matinee_training.models.two_stage.signals.base import get_like_mask

_MIN_RANKER_RATINGS = 1000  # With fewer, a predicted rating adds more noise than signal.


def select_ranker_data(data: Dataset) -> Dataset:
    """Return the ranker's training data: only watches, if a few of many events have a rating."""
    events = data.histories
    if not data.is_implicit or events.rated.sum() >= _MIN_RANKER_RATINGS:
        return data
    return replace(data, histories=replace(events, ratings=np.full_like(events.ratings, np.nan)))


def drop_ratings(history: HistoryBatch) -> HistoryBatch:
    """Return `history` as plain watches, the only input that such a model's ranker has seen."""
    zeros = torch.zeros_like(history.rated)
    return history._replace(rated=zeros, ratings=zeros)


class RelevanceFeedback(nn.Module):
    """Rocchio-style feedback: a liked movie's vector is doubled, and a disliked one's reflected.

    The reflection is about the mean watched movie. Negation would point a user who has only
    dislikes at obscure movies.
    """

    def __init__(self, mean_vector: Tensor) -> None:
        super().__init__()
        self.mean_vector = nn.Buffer(mean_vector)

    def forward(self, history: HistoryBatch, vectors: Tensor) -> Tensor:
        """Adjust the vectors `[users, length, width]` of the movies in `history`."""
        disliked = (history.rated * (history.ratings <= MAX_DISLIKED_FRACTION).float())[:, :, None]
        scales = 1 + get_like_mask(history)[:, :, None] - 2 * disliked
        return scales * vectors + disliked * (2 * self.mean_vector)
