"""Calibration toward a narrow taste, such as a visitor's who has liked only a few related movies.

Few training histories are so narrow, so the rankers would answer them with popular movies.
"""

import torch
from torch import Tensor

from matinee_export.writer.model_interface import HistoryBatch, MovieTable
from matinee_training.models.two_stage.neighbors.aggregation import (
    USER_NEIGHBOR_COUNT,
    UserNeighbors,
)
from matinee_training.models.two_stage.signals.base import get_like_mask

# The mean similarity among a user's liked movies at which the bonus begins, and is complete.
_MIN_COHERENCE, _FULL_COHERENCE = 0.3, 0.4
_PRIOR_COHERENCE = 0.5  # Counts as one pair, so that a single liked movie gets the bonus.
_WEIGHT = 12.0
_EPSILON = 0.1  # A short vector has little evidence, and gives little bonus.
_SHORT_LENGTH = 10  # Events. The bonus of close neighbors fades from half of this.
_MIN_SIMILARITY, _CLOSE_WEIGHT = 0.4, 14.0


def compute_niche_query(history: HistoryBatch, similarity_vectors: MovieTable) -> Tensor:
    """Return the vector whose product with a similarity vector is that movie's bonus.

    It is 0 for most users, whose liked movies are not alike.
    """
    liked = _get_relevant_mask(history)
    vectors, count = similarity_vectors(history.movies), liked.sum(1, keepdim=True)
    sums = (liked[:, None] @ vectors)[:, 0]
    squared_norm = sums.square().sum(1, keepdim=True)
    pair_sum = squared_norm - (liked * vectors.square().sum(2)).sum(1, keepdim=True)
    coherence = (pair_sum + _PRIOR_COHERENCE) / (count * (count - 1) + 1)
    gate = ((coherence - _MIN_COHERENCE) / (_FULL_COHERENCE - _MIN_COHERENCE)).clamp(0, 1)
    return sums * (_WEIGHT * gate / (squared_norm + _EPSILON).sqrt())


def promote_close_neighbors(
    neighbors: UserNeighbors, history: HistoryBatch, similarity_vectors: MovieTable
) -> tuple[UserNeighbors, Tensor]:
    """Return `neighbors` with the promoted ones first, and their bonuses `[users, neighbors]`.

    A short history may hold several unrelated tastes, which its centroid would blur. So a neighbor
    gets a bonus for its similarity to the closest liked movie.
    """
    liked = _get_relevant_mask(history)[:, None, :_SHORT_LENGTH]
    history_vectors = similarity_vectors(history.movies[:, :_SHORT_LENGTH]).transpose(1, 2)
    similarities = similarity_vectors(neighbors.movies.relu().long()) @ history_vectors
    excess = ((similarities * liked).amax(2) - _MIN_SIMILARITY).relu()
    gate = (2 - history.watched.sum(1, keepdim=True) * (2 / _SHORT_LENGTH)).clamp(0, 1)
    bonuses = _CLOSE_WEIGHT * gate * excess * (neighbors.movies >= 0).float()
    keys = USER_NEIGHBOR_COUNT * (bonuses > 1).float() - torch.ones_like(bonuses).cumsum(1)
    order = keys.topk(USER_NEIGHBOR_COUNT).indices
    features = neighbors.features.gather(2, order[:, None].expand_as(neighbors.features))
    return UserNeighbors(neighbors.movies.gather(1, order), features), bonuses.gather(1, order)


def _get_relevant_mask(history: HistoryBatch) -> Tensor:
    return history.watched - history.rated + get_like_mask(history)
