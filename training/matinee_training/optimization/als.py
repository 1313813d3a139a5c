"""Building blocks of alternating least squares (ALS): one regression per user or movie.

Rows of similar length are padded into blocks that fit the CPU cache, so a sweep is a few batched
matrix products per block, and its working memory does not grow with the data.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from matinee_export.data.arrays import Array, compute_padded_positions, group_by_length
from matinee_export.data.histories import Histories
from matinee_training.optimization import distributed

_MAX_BLOCK_CELLS = 1 << 14
_MAX_BLOCK_ROWS = 512


class Block(NamedTuple):
    """The events of some rows, `[rows, max_length]`. Padding has weight 0 and arbitrary values."""

    rows: Tensor
    columns: Tensor
    weights: Tensor
    values: tuple[Tensor, ...]  # `[rows, max_length, ...]`, one per input array of values


@dataclass(frozen=True)
class BlockedRows:
    """Events grouped by user or by movie. Under `torchrun`, each rank holds a shard of blocks."""

    row_count: int
    blocks: list[Block]
    device: torch.device

    @classmethod
    def group_by_user(
        cls, events: Histories, weights: Array, values: Sequence[Array], device: torch.device
    ) -> Self:
        order = np.arange(len(events), dtype=np.int32)
        return cls._from_csr(events.offsets, order, events.movies, weights, values, device)

    @classmethod
    def group_by_movie(
        cls,
        events: Histories,
        movie_count: int,
        weights: Array,
        values: Sequence[Array],
        device: torch.device,
    ) -> Self:
        # Transposing a sparse matrix is a counting sort, and so takes linear time.
        order = np.arange(len(events), dtype=np.int32)
        shape = events.user_count, movie_count
        by_movie = sparse.csr_array((order, events.movies, events.offsets), shape).tocsc()
        return cls._from_csr(by_movie.indptr, by_movie.data, events.users, weights, values, device)

    @classmethod
    def _from_csr(
        cls,
        offsets: Array,
        order: Array,
        columns: Array,
        weights: Array,
        values: Sequence[Array],
        device: torch.device,
    ) -> Self:
        def build_block(rows: Array) -> Block:
            positions, present = compute_padded_positions(offsets, rows)
            events = order[positions * present]
            arrays = [rows, columns[events], weights[events] * present]
            arrays += [array[events] for array in values]
            tensors = [torch.from_numpy(array).to(device) for array in arrays]
            return Block(tensors[0], tensors[1], tensors[2], tuple(tensors[3:]))

        lengths = np.diff(offsets)
        nonempty_rows = np.flatnonzero(lengths)
        chunks = group_by_length(lengths[nonempty_rows], _MAX_BLOCK_CELLS, _MAX_BLOCK_ROWS)
        blocks = [
            build_block(nonempty_rows[chunk]) for chunk in chunks[distributed.get_shard_slice()]
        ]
        return cls(len(lengths), blocks, device)

    def solve(self, solve_block: Callable[[Block], Tensor], width: int) -> Tensor:
        """Gather `[rows, width]` results from every block and process; 0 for an empty row."""
        solutions = torch.zeros(self.row_count, width, device=self.device)
        for block in self.blocks:
            solutions[block.rows] = solve_block(block)
        distributed.all_reduce_sum(solutions)
        return solutions


def solve_positive_definite(matrices: Tensor, targets: Tensor) -> Tensor:
    """Solve `[rows, size, size]` systems for `[rows, size]` targets."""
    return torch.cholesky_solve(targets[:, :, None], torch.linalg.cholesky(matrices))[:, :, 0]


def solve_ridge(design: Tensor, targets: Tensor, penalties: Tensor) -> Tensor:
    """Return, per row, the x that minimizes |design x − targets|² + Σ penalties x².

    Shapes are `[rows, length, size]`, `[rows, length]` and `[rows, size]`. Most long-tail rows
    have fewer events than unknowns, and for those the dual system is the smaller one.
    """
    _, length, size = design.shape
    if length < size:
        scaled = design / penalties[:, None]
        kernel = scaled @ design.mT
        kernel.diagonal(dim1=1, dim2=2).add_(1)
        return (solve_positive_definite(kernel, targets)[:, None] @ scaled)[:, 0]
    gram = design.mT @ design
    gram.diagonal(dim1=1, dim2=2).add_(penalties)
    return solve_positive_definite(gram, (targets[:, None] @ design)[:, 0])
