"""Movie vectors from co-occurrence: which movies the same users watched."""

import numpy as np
import torch

from matinee_training.data.dataset import Dataset
from matinee_training.optimization.linalg import build_csr_tensor, normalize_rows

_SVD_RANK = 32


def compute_cooccurrence_vectors(dataset: Dataset) -> torch.Tensor:
    """Return `[movies, rank]` from a truncated SVD of the binary watch matrix.

    Rows have unit length, or are 0 for an unwatched movie.
    """
    events, ones = dataset.histories, np.ones(len(dataset.histories), np.float32)
    watches = build_csr_tensor(events.offsets, events.movies, ones, dataset.movie_count)
    rank = min(_SVD_RANK, *watches.shape)
    _, singular_values, vectors = torch.svd_lowrank(watches.to_sparse_coo(), rank)
    is_watched = torch.from_numpy(dataset.watch_counts > 0)[:, None]
    return normalize_rows(vectors * singular_values) * is_watched
