"""Approximate nearest neighbor search with FAISS: 4-bit PQ fast-scan, flat or IVF."""

import sys
from collections.abc import Callable, Sequence
from typing import Self

import faiss
import numpy as np

from matinee_export.data.arrays import Array

# FAISS filters by a bitmap of ids. A movie's id is eight times its index, which makes that bitmap
# a plain boolean array, in which a user's movies are cheap to mask and unmask.
_ID_SHIFT = 3
_SENTINEL_ID = -1 << _ID_SHIFT  # Passes every selector, and decodes to the movie index -1.
_CODE_BITS = 4  # Per dimension.
_SCAN_BLOCK_SIZE = 128  # Faster for single queries than the default of 32, which suits batches.
_KMEANS_POINTS_PER_CENTROID = 40


class MovieSelector:
    """A FAISS id selector backed by the boolean mask `allowed`. Not thread-safe."""

    def __init__(self, allowed: Array) -> None:
        self.allowed = allowed
        self._selector = faiss.IDSelectorOr(
            faiss.IDSelectorBitmap(len(allowed), faiss.swig_ptr(allowed.view("uint8"))),
            faiss.IDSelectorRange(_SENTINEL_ID, _SENTINEL_ID + 1),
        )
        self._parameters = {0: faiss.SearchParameters(sel=self._selector)}

    def get_search_parameters(self, probes: int) -> faiss.SearchParameters:
        if probes not in self._parameters:
            self._parameters[probes] = faiss.SearchParametersIVF(sel=self._selector, nprobe=probes)
        return self._parameters[probes]

    def call_with_excluded[Result](
        self, excluded: Array, function: Callable[..., Result], *arguments: object
    ) -> Result:
        """Call `function(*arguments)` with the movie indices `excluded` temporarily masked."""
        allowed = self.allowed
        original = allowed[excluded]
        allowed[excluded] = False
        try:
            return function(*arguments)
        finally:
            allowed[excluded] = original


class AnnIndex:
    """An approximate maximum inner product index over movie vectors."""

    def __init__(self, serialized: Array) -> None:
        self._index = faiss.deserialize_index(serialized)
        self._list_count: int = getattr(self._index, "nlist", 0)

    @classmethod
    def build_flat(
        cls, vectors: Array, movies: Array | None = None, sentinels: Array | None = None
    ) -> Self:
        """Build an index that scans `movies` (default: all) in order, then `sentinels` as −1.

        With the likely results first, few later movies pass the running top-k threshold.
        """
        ids = np.arange(len(vectors)) << _ID_SHIFT
        if movies is not None:
            rows = movies if sentinels is None else np.concatenate([movies, sentinels])
            vectors, ids = vectors[rows], ids[rows]
            ids[len(movies) :] = _SENTINEL_ID
        codes = faiss.IndexPQ(*[vectors.shape[1]] * 2, _CODE_BITS, faiss.METRIC_INNER_PRODUCT)
        _set_uniform_codebook(codes, vectors)
        index = faiss.IndexIDMap(faiss.IndexPQFastScan(codes, _SCAN_BLOCK_SIZE))
        index.add_with_ids(vectors, ids)
        return cls(faiss.serialize_index(index))

    @classmethod
    def build_ivf(cls, vectors: Array, list_count: int) -> Self:
        """Build an inverted file (IVF) index, which scans only the best-matching clusters.

        Clustering is by L2 distance, which separates the high-norm vectors that win inner products.
        """
        count, dimensions = vectors.shape
        kmeans = faiss.Kmeans(
            dimensions,
            list_count,
            niter=8,
            min_points_per_centroid=1,
            max_points_per_centroid=_KMEANS_POINTS_PER_CENTROID,
        )
        kmeans.train(vectors)
        assignments = np.ascontiguousarray(kmeans.assign(vectors)[1])
        centroids = faiss.IndexFlatIP(dimensions)
        centroids.add(kmeans.centroids)
        codes = faiss.IndexIVFPQ(
            centroids, dimensions, list_count, dimensions, _CODE_BITS, faiss.METRIC_INNER_PRODUCT
        )
        codes.by_residual = False
        _set_uniform_codebook(codes, vectors)
        ids = np.arange(count) << _ID_SHIFT
        codes.add_core(count, *map(faiss.swig_ptr, (vectors, ids, assignments)))
        return cls(faiss.serialize_index(faiss.IndexIVFPQFastScan(codes)))

    def serialize(self) -> Array:
        return faiss.serialize_index(self._index)

    def search(
        self,
        queries: Sequence[Array],
        excluded: Sequence[Array],
        depth: int,
        selector: MovieSelector,
        probes: int = 0,
        overfetch: int = 0,
    ) -> Array:
        """Return movie indices `[queries, depth + overfetch]`, best first, padded with −1.

        Each query is float32 and has its own `excluded` indices. `probes` is the number of IVF
        lists to scan, and 0 for a flat index.
        """
        depth += overfetch
        ids, scores = np.empty((len(queries), depth), np.int64), np.empty(depth, np.float32)
        # `search_c` takes raw pointers. The Python wrapper `search` is 25% slower.
        search, to_pointer = self._index.search_c, faiss.swig_ptr
        parameters = selector.get_search_parameters(min(probes, self._list_count))
        scores_out = to_pointer(scores)
        for row, query in enumerate(queries):
            ids_out = to_pointer(ids[row])
            selector.call_with_excluded(
                excluded[row], search, 1, to_pointer(query), depth, scores_out, ids_out, parameters
            )
        return ids >> _ID_SHIFT


def limit_faiss_threads() -> None:
    """Disable OpenMP in the calling thread: one query is too short to parallelize."""
    faiss.omp_set_num_threads(1)


def _set_uniform_codebook(index: faiss.Index, vectors: Array) -> None:
    """Quantize uniformly. K-means would lose the extreme values, which decide the top-k."""
    levels = np.linspace(vectors.min(0), vectors.max(0), 1 << _CODE_BITS, axis=1)
    faiss.copy_array_to_vector(levels.astype(np.float32).ravel(), index.pq.centroids)
    index.is_trained = True


if sys.platform == "darwin":  # FAISS's OpenMP threads crash there beside those of torch.
    limit_faiss_threads()
