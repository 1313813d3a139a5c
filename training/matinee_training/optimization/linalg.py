"""Linear algebra that several models share."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from matinee_export.data.arrays import Array

_EPSILON = 1e-20


def build_csr_tensor(offsets: Array, columns: Array, values: Array | Tensor, width: int) -> Tensor:
    """Build a `[len(offsets) - 1, width]` CSR tensor."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(
            torch.from_numpy(offsets).int(),
            torch.from_numpy(columns).int(),
            torch.as_tensor(values),
            (len(offsets) - 1, width),
            check_invariants=False,
        )


def normalize_rows(vectors: Tensor, epsilon: float | Tensor = 1e-8) -> Tensor:
    """L2-normalize rows. Those whose squared norm is near `epsilon` come out shorter than 1."""
    return vectors / (vectors.square().sum(-1, keepdim=True) + epsilon).sqrt()


def normalize_deviations(deviations: Tensor) -> Tensor:
    """Like `normalize_rows` for differences from a mean: a row of rounding errors becomes zero."""
    return normalize_rows(deviations * (deviations.square().sum(-1, keepdim=True) > 1e-10))


def compute_covariance(rows: Tensor, weights: Tensor) -> Tensor:
    """Return the covariance matrix of `rows`, under `weights` `[rows, 1]` that sum to 1."""
    centered = rows - (weights * rows).sum(0)
    return centered.T @ (weights * centered)


def solve_conjugate_gradients(
    multiply: Callable[[Tensor], Tensor], targets: Tensor, steps: int, diagonal: Tensor
) -> Tensor:
    """Solve a positive definite system per row of `targets`, using only ONNX operations.

    `multiply` applies the systems' matrices to rows; `diagonal` is the Jacobi preconditioner.
    """
    solution, residual = torch.zeros_like(targets), targets
    direction = residual / diagonal
    residual_norm = (residual * direction).sum(-1, keepdim=True)
    for _ in range(steps):
        product = multiply(direction)
        step_size = residual_norm / ((direction * product).sum(-1, keepdim=True) + _EPSILON)
        solution, residual = solution + step_size * direction, residual - step_size * product
        preconditioned = residual / diagonal
        residual_norm, previous_norm = (
            (residual * preconditioned).sum(-1, keepdim=True),
            residual_norm,
        )
        direction = preconditioned + residual_norm / (previous_norm + _EPSILON) * direction
    return solution
