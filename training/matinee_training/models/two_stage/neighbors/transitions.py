"""Transition counts: which movies follow, and which precede, each movie in users' histories."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from matinee_export.data.arrays import Array, select_top_k

_MAX_LAG = 20
_PSEUDO_COUNT = 10
_SOURCE_DAMPING, _TARGET_DAMPING = 0.7, 0.3  # Exponents of the two movies' watch counts.
_BACKWARD_WEIGHT = 0.3  # In the choice of neighbors, relative to a transition forward.


def fit_transitions(
    columns: Array, users: Array, column_count: int, neighbor_count: int
) -> tuple[Tensor, Tensor]:
    """Return each column's neighbors `[columns, count]`, and their weights `[columns, 4, count]`.

    `columns` and `users` describe events grouped by user, latest first. The weights are of the
    next event, of the following ones at 1 / lag, and of the same two in the opposite direction.
    """
    adjacent, nearby = (_count_pairs(columns, users, column_count, lag) for lag in (1, _MAX_LAG))
    tables = [adjacent, nearby, adjacent.T.tocsr(), nearby.T.tocsr()]
    counts = np.bincount(columns, minlength=column_count).astype(np.float32) + _PSEUDO_COUNT
    source_scales, target_scales = counts**-_SOURCE_DAMPING, counts**-_TARGET_DAMPING
    neighbors = np.zeros((column_count, neighbor_count), np.int64)
    weights = np.zeros((column_count, len(tables), neighbor_count), np.float32)
    priorities = adjacent + nearby + _BACKWARD_WEIGHT * tables[-1]
    dense_row = np.zeros(column_count, np.float32)
    for row in range(column_count):
        targets, values = _get_row(priorities, row)
        best = targets[select_top_k(values * target_scales[targets], neighbor_count)]
        neighbors[row, : len(best)] = best
        for index, table in enumerate(tables):
            targets, values = _get_row(table, row)
            dense_row[targets] = values
            weights[row, index, : len(best)] = dense_row[best]
            dense_row[targets] = 0
    weights *= source_scales[:, None, None] * target_scales[neighbors][:, None]
    return torch.from_numpy(neighbors), torch.from_numpy(weights)


def _count_pairs(columns: Array, users: Array, size: int, max_lag: int) -> sparse.csr_array:
    """Return `[earlier, later]` sums of 1 / lag, over one user's events up to `max_lag` apart."""
    counts = sparse.csr_array((size, size), dtype=np.float32)
    for lag in range(1, max_lag + 1):
        is_pair = users[lag:] == users[:-lag]
        values = np.full(np.count_nonzero(is_pair), 1 / lag, np.float32)
        pairs = columns[lag:][is_pair], columns[:-lag][is_pair]
        counts += sparse.csr_array((values, pairs), (size, size))
    return counts


def _get_row(matrix: sparse.csr_array, row: int) -> tuple[Array, Array]:
    entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return matrix.indices[entries], matrix.data[entries]
