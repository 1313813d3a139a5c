"""Sums the neighbors of a history's movies, and keeps the movies that they point to most.

Only the most watched movies have neighbors, so the tables' size does not depend on the catalog's.
Such a movie has a column, in order of watch count. Column 0 stands for every other movie.
"""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from matinee_export.data.arrays import Array
from matinee_export.data.rating_scale import MAX_DISLIKED_FRACTION
from matinee_export.writer.model_interface import HistoryBatch, MovieTable, Table
from matinee_training.config import FitContext
from matinee_training.data.dataset import Dataset
from matinee_training.models.two_stage.neighbors.ease import fit_sparse_ease
from matinee_training.models.two_stage.neighbors.transitions import fit_transitions
from matinee_training.models.two_stage.signals.base import (
    get_like_mask,
    is_relevant,
    select_most_watched,
    shuffle_ties,
)
from matinee_training.optimization.linalg import normalize_rows

USER_NEIGHBOR_COUNT = 128  # Each costs memory for every user, and time for every candidate.

_MAX_MOVIES, _MIN_WATCH_COUNT = 12_288, 3
_MOVIE_NEIGHBOR_COUNT = 128
_EASE_RIDGE = 250
_IRRELEVANT_WEIGHT = 0.3
_MAX_EASE_EVENTS, _MAX_TRANSITION_EVENTS = 512, 32  # Of a history; they bound a fold-in's time.
_MAX_FITTED_TRANSITIONS = 4_000_000  # Events. Bounds the memory of the counts.
_EASE_SCALE, _TRANSITION_SCALE = 10, 50  # Features are log(1 + scale × sum).
_TIE_BREAK = 2.0**-20  # Per column, so that PyTorch and ONNX Runtime select the same movies.


class UserNeighbors(NamedTuple):
    """The unwatched movies that each user's history points to, the strongest first."""

    movies: Tensor  # float32 [users, neighbors]: movie indices, padded with −1
    features: Tensor  # [users, features, neighbors]; the first is the selection score

    def look_up(self, candidates: Tensor) -> Tensor:
        """Return `[users, features, candidates]`, with zeros for a movie that is no neighbor."""
        return self.features @ (self.movies[:, :, None] == candidates.float()[:, None]).float()


class NeighborTable(nn.Module):
    """Each column's neighbors, with one or more channels of weights."""

    def __init__(self, neighbors: Tensor, weights: Tensor, poolings: Tensor) -> None:
        """`poolings` `[positions, poolings]` weight a history's events. The first selects."""
        super().__init__()
        self.max_length, self._shape = len(poolings), weights.shape[1:]
        self.feature_count = poolings.shape[1] * weights.shape[1]
        self.neighbors, self.weights = Table(neighbors), Table(weights.flatten(1))
        self.selection_weights = Table(weights.sum(1)) if weights.shape[1] > 1 else self.weights
        self.poolings = nn.Buffer(poolings)

    def compute_scores(self, columns: Tensor, event_weights: Tensor, zeros: Tensor) -> Tensor:
        """Return `[users, columns]`, the shape of `zeros`."""
        columns, pooled = self._pool_events(columns, event_weights)
        terms = self.selection_weights(columns) * pooled[:, :, :1]
        return zeros.scatter_add(1, self.neighbors(columns).flatten(1), terms.flatten(1))

    def compute_sums(self, columns: Tensor, event_weights: Tensor, slots: Tensor) -> Tensor:
        """Return `[users, features, 1 + neighbors]`. `slots` maps a column to the last axis."""
        columns, pooled = self._pool_events(columns, event_weights)
        users, length = columns.shape
        targets = slots.gather(1, self.neighbors(columns).flatten(1))
        weights = self.weights(columns).view(users, length, *self._shape)
        targets = targets.view(users, length, 1, -1).expand_as(weights)
        dense = weights.new_zeros(users, length, self._shape[0], 1 + USER_NEIGHBOR_COUNT)
        sums = pooled.transpose(1, 2) @ dense.scatter_(3, targets, weights).flatten(2)
        return sums.view(users, -1, 1 + USER_NEIGHBOR_COUNT)

    def _pool_events(self, columns: Tensor, event_weights: Tensor) -> tuple[Tensor, Tensor]:
        columns = columns[:, : self.max_length]
        poolings = self.poolings[: columns.shape[1]]
        return columns, event_weights[:, : self.max_length, None] * poolings


class Neighbors(nn.Module):
    def __init__(
        self, movies: Tensor, movie_count: int, tables: Sequence[NeighborTable], implicit: bool
    ) -> None:
        """`movies` has the movie index of each column from 1 on. `tables` starts with EASE."""
        super().__init__()
        columns = torch.zeros(movie_count, dtype=torch.int64)
        columns[movies] = torch.arange(1, len(movies) + 1)
        self.columns, self._implicit = MovieTable(columns[:, None]), implicit
        self.tables, self.submodules = tables, nn.ModuleList(tables)
        self.feature_count = 1 + sum(table.feature_count for table in tables)
        padded = nn.functional.pad(movies + 1.0, (1, max(0, USER_NEIGHBOR_COUNT - len(movies))))
        self.movie_numbers = nn.Buffer(padded)
        self.tie_breaks = nn.Buffer((1 - _TIE_BREAK * torch.arange(len(padded))) * padded.sign())
        self.slot_numbers = nn.Buffer(torch.arange(1, USER_NEIGHBOR_COUNT + 1))

    def forward(self, history: HistoryBatch) -> UserNeighbors:
        columns = self.columns(history.movies)[:, :, 0] * history.watched.long()
        inputs = [*zip(self.tables, self._compute_event_weights(history), strict=False)]
        zeros = history.watched.new_zeros(columns.shape[0], len(self.tie_breaks))
        scores = zeros
        for table, weights in inputs:
            sums = table.compute_scores(columns, weights, zeros)
            sums = sums.scatter(1, columns, torch.zeros_like(weights))
            scores = scores + sums / sums.amax(1, keepdim=True).clamp(min=1e-3)
        scores, selected = (scores * self.tie_breaks).topk(USER_NEIGHBOR_COUNT)
        slots = torch.zeros_like(zeros, dtype=torch.int64)
        slots = slots.scatter(1, selected, self.slot_numbers.expand_as(selected))
        sums = torch.cat([table.compute_sums(columns, w, slots) for table, w in inputs], 1)
        features = torch.cat([scores[:, None], (sums[:, :, 1:].relu() + 1).log()], 1)
        is_neighbor = (scores > 0).float()
        movies = self.movie_numbers[selected] * is_neighbor - 1
        return UserNeighbors(movies, features * is_neighbor[:, None])

    def _compute_event_weights(self, history: HistoryBatch) -> tuple[Tensor, Tensor]:
        """Return the weights for EASE and for transitions."""
        watched, liked = history.watched, get_like_mask(history)
        if self._implicit:  # As in `RelevanceFeedback`.
            disliked = history.rated * (history.ratings <= MAX_DISLIKED_FRACTION).float()
            return (weights := watched + liked - 2 * disliked), weights
        return watched - (1 - _IRRELEVANT_WEIGHT) * (history.rated - liked), watched


def fit_neighbors(
    data: Dataset, embeddings: Tensor, ridge: float, implicit: bool, context: FitContext
) -> Neighbors:
    """Fit EASE and, with timestamps, transitions. `embeddings` cluster the less watched movies."""
    events, counts = data.histories, data.watch_counts
    movie_count = np.clip(np.count_nonzero(counts >= _MIN_WATCH_COUNT), 1, _MAX_MOVIES)
    movies = select_most_watched(data, int(movie_count))
    weights = np.where(is_relevant(events.ratings), np.float32(1), np.float32(_IRRELEVANT_WEIGHT))
    shape = data.user_count, data.movie_count
    interactions = sparse.csr_array((weights, events.movies, events.offsets), shape)[:, movies]
    neighbors, values = fit_sparse_ease(
        interactions, normalize_rows(embeddings[movies]), ridge * _EASE_RIDGE, _MOVIE_NEIGHBOR_COUNT
    )
    poolings = _build_poolings(_MAX_EASE_EVENTS, [inf, 15, 3] if data.has_times else [inf])
    tables = [_build_table(neighbors, _EASE_SCALE * values[:, None], poolings)]
    if data.has_times:
        tables.append(_fit_transition_table(data, movies, context.seed))
    return Neighbors(torch.from_numpy(movies), data.movie_count, tables, implicit).to(
        context.device
    )


def _fit_transition_table(data: Dataset, movies: Array, seed: int) -> NeighborTable:
    events, rng = data.histories, np.random.default_rng(seed)
    columns = np.full(data.movie_count, -1, np.int32)
    columns[movies] = np.arange(len(movies))
    order = shuffle_ties(events, seed)
    is_sampled = rng.random(data.user_count) * len(events) < _MAX_FITTED_TRANSITIONS
    order = order[(columns[events.movies[order]] >= 0) & is_sampled[events.users]]
    neighbors, weights = fit_transitions(
        columns[events.movies[order]], events.users[order], len(movies), _MOVIE_NEIGHBOR_COUNT
    )
    poolings = _build_poolings(_MAX_TRANSITION_EVENTS, [4, 15])
    poolings = torch.cat([poolings, torch.eye(_MAX_TRANSITION_EVENTS, 2)], 1)
    return _build_table(neighbors, _TRANSITION_SCALE * weights, poolings)


def _build_poolings(length: int, decay_lengths: Sequence[float]) -> Tensor:
    weights = (-torch.arange(length)[:, None] / torch.tensor(decay_lengths)).exp()
    return weights * (weights > 1e-6)  # Denormal numbers are slow.


def _build_table(neighbors: Tensor, weights: Tensor, poolings: Tensor) -> NeighborTable:
    """Prepend the empty row of column 0, to which the padding of every other row points."""
    neighbors = nn.functional.pad((neighbors + 1) * (weights.sum(1) > 0), (0, 0, 1, 0))
    return NeighborTable(neighbors, nn.functional.pad(weights, (0, 0, 0, 0, 1, 0)), poolings)
