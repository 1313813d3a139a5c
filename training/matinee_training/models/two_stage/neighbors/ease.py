"""Sparse EASE (Steck 2019), solved in blocks of movies so that memory stays bounded."""

from collections.abc import Iterator

import torch
from scipy import sparse
from torch import Tensor

from matinee_training.optimization.sparse_matrix import SparseMatrix

_HEAD_SIZE, _CLUSTER_SIZE = 2048, 640  # A block takes time cubic in its size.
_ANCHOR_COUNT = 512  # The most watched movies, which are in every block.
_USERS_PER_CHUNK = 1024


def fit_sparse_ease(
    interactions: sparse.csr_array, embeddings: Tensor, ridge: float, neighbor_count: int
) -> tuple[Tensor, Tensor]:
    """Return the columns and weights `[columns, neighbor_count]` that each column adds most to.

    `interactions` is `[users, columns]`, with the most watched movie first. The first block holds
    the most watched movies. Each other one holds the anchors, and movies with similar `embeddings`.
    """
    device, column_count = embeddings.device, interactions.shape[1]
    neighbors = torch.zeros(column_count, neighbor_count, dtype=torch.int64, device=device)
    weights = torch.zeros(column_count, neighbor_count, device=device)
    by_movie, anchor_gram = interactions.tocsc(), torch.empty(0, 0, device=device)
    for columns in _generate_blocks(embeddings):
        known = len(anchor_gram)
        gram = torch.empty(len(columns), len(columns), device=device)
        gram[:known, :known] = anchor_gram
        gram[known:] = _compute_gram_rows(by_movie[:, columns.cpu().numpy()].tocsr(), known, device)
        gram[:known, known:] = gram[known:, :known].T
        anchor_gram = gram[:_ANCHOR_COUNT, :_ANCHOR_COUNT].clone()
        gram.diagonal().add_(ridge)
        precision = torch.cholesky_inverse(torch.linalg.cholesky(gram))
        block = (precision / -precision.diagonal()).contiguous().fill_diagonal_(0)
        block[:known, :known] = 0  # The first block has the weights between anchors.
        merged = torch.cat([weights[columns], block], 1).topk(neighbor_count)
        targets = torch.cat([neighbors[columns], columns.expand(len(columns), -1)], 1)
        neighbors[columns], weights[columns] = targets.gather(1, merged.indices), merged.values
    return neighbors * (weights > 0), weights


def _generate_blocks(embeddings: Tensor) -> Iterator[Tensor]:
    columns = torch.arange(len(embeddings), device=embeddings.device)
    yield columns[:_HEAD_SIZE]
    if len(tail := columns[_HEAD_SIZE:]):
        for cluster in _bisect_columns(tail, embeddings):
            yield torch.cat([columns[:_ANCHOR_COUNT], cluster])


def _bisect_columns(columns: Tensor, embeddings: Tensor) -> Iterator[Tensor]:
    """Split at the median of the first principal component, until each part fits in a block."""
    if len(columns) <= _CLUSTER_SIZE:
        yield columns
        return
    centered = embeddings[columns] - embeddings[columns].mean(0)
    component = torch.linalg.eigh((centered.T @ centered).double()).eigenvectors[:, -1].float()
    for half in columns[(centered @ component).argsort(stable=True)].chunk(2):
        yield from _bisect_columns(half, embeddings)


def _compute_gram_rows(matrix: sparse.csr_array, start: int, device: torch.device) -> Tensor:
    """Return the rows of `matrix.T @ matrix` from `start` on."""
    rows = torch.zeros(matrix.shape[1] - start, matrix.shape[1], device=device)
    matrix = matrix[matrix[:, start:].count_nonzero(axis=1) > 0]
    for first in range(0, matrix.shape[0], _USERS_PER_CHUNK):
        chunk = matrix[first : first + _USERS_PER_CHUNK]
        left = chunk[:, start:].tocsc()
        by_movie = SparseMatrix(left.indptr, left.indices, left.data, chunk.shape[0], device)
        rows += by_movie.multiply_dense(
            torch.from_numpy(chunk.toarray()).to(device), by_movie.values
        )
    return rows
