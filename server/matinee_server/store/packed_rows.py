"""A query result that is large, and yet cheap for the garbage collector."""

import marshal
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, overload


class PackedRows[T](Sequence[T]):
    """Rows of scalars, serialized in batches, and converted by `parse_row` on access.

    Traversing or freeing a list of a million named tuples holds the GIL for hundreds of ms.
    """

    def __init__(self, batches: Iterable[Sequence[Any]], parse_row: Callable[[Any], T]) -> None:
        self._parse_row = parse_row
        self._batches: list[bytes] = []
        self._offsets = [0]
        for rows in batches:
            self._batches.append(marshal.dumps([tuple(row) for row in rows]))
            self._offsets.append(self._offsets[-1] + len(rows))

    def __len__(self) -> int:
        return self._offsets[-1]

    def __iter__(self) -> Iterator[T]:
        for batch_index in range(len(self._batches)):
            yield from map(self._parse_row, self._load_batch(batch_index))

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        position = range(len(self))[index]
        if isinstance(position, range):
            return [self[item] for item in position]
        batch_index = bisect_right(self._offsets, position) - 1
        return self._parse_row(self._load_batch(batch_index)[position - self._offsets[batch_index]])

    def _load_batch(self, batch_index: int) -> list[tuple[Any, ...]]:
        return marshal.loads(self._batches[batch_index])
