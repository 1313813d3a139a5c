"""The two sparse-dense products that fitting uses. Each costs O(entries × vector width).

Under `torchrun` they are collectives over sharded rows, so every rank must make the same calls.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from matinee_export.data.arrays import Array
from matinee_training.optimization import distributed
from matinee_training.optimization.linalg import build_csr_tensor


class SparseMatrix:
    """A `[rows, width]` CSR matrix."""

    def __init__(
        self, offsets: Array, columns: Array, values: Array | None, width: int, device: torch.device
    ) -> None:
        """If `values` is None, every stored entry is 1."""
        if values is None:
            values = np.ones(len(columns), np.float32)
        self._matrix = build_csr_tensor(offsets, columns, values, width).to(device)
        self._offsets = self._matrix.crow_indices()
        self.columns = self._matrix.col_indices()
        self.values = self._matrix.values()
        self.lengths = self._offsets.diff().float()[:, None]
        self._shard_rows = rows = distributed.get_shard_rows(offsets)
        self._shard_entries = entries = slice(int(offsets[rows.start]), int(offsets[rows.stop]))
        shard_offsets = offsets[rows.start : rows.stop + 1] - entries.start
        self._shard = build_csr_tensor(shard_offsets, columns[entries], values[entries], width).to(
            device
        )

    def transpose(self) -> SparseMatrix:
        arrays = tuple(part.cpu().numpy() for part in (self.values, self.columns, self._offsets))
        by_column = sparse.csr_array(arrays, self._matrix.shape).tocsc()
        offsets, rows, values = by_column.indptr, by_column.indices, by_column.data
        return SparseMatrix(offsets, rows, values, len(self.lengths), self.values.device)

    def multiply_dense(self, vectors: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return, per row, the sum of its columns' `vectors`, times `weights` `[entries]`."""
        # Two or three times as fast as a product with a CSR tensor.
        sums = nn.functional.embedding_bag(
            self._shard.col_indices(),
            vectors.contiguous(),
            self._shard.crow_indices(),
            mode="sum",
            per_sample_weights=None if weights is None else weights[self._shard_entries],
            include_last_offset=True,
        )
        return distributed.gather_shards(sums, self._shard_rows, len(self.lengths))

    def compute_sampled_products(self, row_vectors: Tensor, column_vectors: Tensor) -> Tensor:
        """Return, per stored entry, the inner product of its row's and its column's vectors."""
        shard_vectors = row_vectors[self._shard_rows]
        products = torch.sparse.sampled_addmm(self._shard, shard_vectors, column_vectors.T, beta=0)
        return distributed.gather_shards(products.values(), self._shard_entries, len(self.values))
