"""Randomized subspace iteration (Halko, Martinsson and Tropp 2011) on a sparse matrix."""

import torch
from torch import Tensor

from matinee_training.optimization.sparse_matrix import SparseMatrix

_POWER_ITERATIONS = 3


def find_singular_subspace(
    matrix: SparseMatrix,
    transposed: SparseMatrix,
    row_scales: Tensor,
    column_scales: Tensor,
    rank: int,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """Approximate the top right singular subspace of diag(row_scales) A diag(column_scales).

    Scales are `[size, 1]`. Returns an orthonormal basis Q `[columns, rank]`, and the projections
    A diag(column_scales) Q `[rows, rank]`.
    """
    basis = torch.randn(len(column_scales), rank, generator=generator).to(column_scales.device)
    for _ in range(_POWER_ITERATIONS):
        rows = matrix.multiply_dense(column_scales * basis, matrix.values).mul_(row_scales.square())
        basis = torch.linalg.qr(
            column_scales * transposed.multiply_dense(rows, transposed.values)
        ).Q
    return basis, matrix.multiply_dense(column_scales * basis, matrix.values)
