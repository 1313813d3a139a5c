"""Lists of strings stored in arrays, so that workers can share them by memory mapping."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import xxhash

from matinee_export.data.arrays import Array, compute_offsets


def compute_id_key(id_: str) -> int:
    """Return the 64-bit hash of an id. It is stored, so the function must never change."""
    return xxhash.xxh3_64_intdigest(id_.encode())


def serialize_strings(strings: Iterable[str]) -> dict[str, Array]:
    """Return the arrays of a `StringTable`."""
    encoded = [string.encode() for string in strings]
    return {
        "text": np.frombuffer(b"".join(encoded), np.uint8),
        "offsets": compute_offsets(map(len, encoded)),
    }


def serialize_ids(ids: Sequence[str]) -> dict[str, Array]:
    """Return the arrays of an `IdTable`."""
    keys = np.fromiter(map(compute_id_key, ids), np.uint64, len(ids))
    order = np.argsort(keys, kind="stable").astype(np.int32)
    return serialize_strings(ids) | {"keys": keys, "sorted_keys": keys[order], "order": order}


class StringTable:
    """An immutable list of strings: concatenated UTF-8 bytes and their offsets."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        # Indexing a memoryview is several times faster than indexing an array.
        self._text, self._offsets = arrays["text"].data, arrays["offsets"].data

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> str:
        return str(self._text[self._offsets[index] : self._offsets[index + 1]], "utf-8")

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))


class IdTable(StringTable):
    """A bidirectional map between external string ids and dense indices."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        super().__init__(arrays)
        self.keys = arrays["keys"]  # `compute_id_key` of each id.
        self._sorted_keys, self._order = arrays["sorted_keys"].data, arrays["order"].data

    def find_indices_by_key(self, key: int) -> list[int]:
        """Return the indices of the ids that hash to `key`: several only on a collision."""
        keys, indices = self._sorted_keys, []
        position = bisect_left(keys, key)
        while position < len(keys) and keys[position] == key:
            indices.append(self._order[position])
            position += 1
        return indices

    def get_index(self, id_: str) -> int | None:
        for index in self.find_indices_by_key(compute_id_key(id_)):
            if self[index] == id_:
                return index
        return None
