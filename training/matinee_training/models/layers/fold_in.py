"""Fold-in: a user's vector from their ratings alone, by a ridge regression that ONNX can run."""

from torch import Tensor

from matinee_training.optimization.linalg import solve_conjugate_gradients

_SOLVER_STEPS = 12


def fold_in(design: Tensor, targets: Tensor, penalties: Tensor) -> Tensor:
    """Return, per user, the x that minimizes |design x − targets|² + Σ penalties x².

    Shapes are `[users, length, size]`, with rows of zeros where there is no rating,
    `[users, length]` and `[users, size]`.
    """
    gram = design.transpose(1, 2) @ design
    return solve_conjugate_gradients(
        lambda vector: (vector[:, None] @ gram)[:, 0] + penalties * vector,
        (targets[:, None] @ design)[:, 0],
        _SOLVER_STEPS,
        diagonal=design.square().sum(1) + penalties,
    )
