"""Array types, and the index arithmetic of ragged rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


def compute_offsets(lengths: Array | Iterable[int]) -> Array:
    """Return CSR offsets `[rows + 1]`: the start of each row, then the end of the last."""
    sizes = lengths if isinstance(lengths, np.ndarray) else np.fromiter(lengths, np.int64)
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def compute_padded_positions(offsets: Array, rows: Array) -> tuple[Array, Array]:
    """Return the flat positions `[rows, max_length]` of ragged rows, and their validity mask."""
    starts = offsets[rows]
    lengths = offsets[rows + 1] - starts
    columns = np.arange(max(1, lengths.max(initial=0)))
    mask = columns < lengths[:, None]
    return starts[:, None] + columns, mask


def gather_padded(values: Array, positions: Array, mask: Array) -> Array:
    """Return `values[positions]`, with zeros where `mask` is false."""
    padded = np.zeros(positions.shape, values.dtype)
    padded[mask] = values[positions[mask]]
    return padded


def group_by_length(lengths: Array, max_elements: int, max_rows: int) -> list[Array]:
    """Bucket row indices by length, so that each padded batch has about `max_elements`."""
    order = np.argsort(-lengths, kind="stable")
    batches, start = [], 0
    while start < len(order):
        size = min(max_rows, max(1, max_elements // max(1, int(lengths[order[start]]))))
        batches.append(order[start : start + size])
        start += size
    return batches


def select_top_k(values: Array, count: int) -> Array:
    """Return the unordered indices of the `count` largest values, or all if there are fewer."""
    return (
        np.argpartition(values, -count)[-count:] if count < len(values) else np.arange(len(values))
    )
