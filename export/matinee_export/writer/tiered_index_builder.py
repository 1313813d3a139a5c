"""Selection of the movies and sentinels of a `TieredIndex`'s head index."""

from collections.abc import Sequence
from math import ceil, sqrt

import numpy as np

from matinee_export.data.arrays import Array, select_top_k
from matinee_export.inference.ann_index import AnnIndex, MovieSelector

MAX_HEAD_QUERIES = 4000
TOP_K = 10

_DEPTH_FACTORS = (1, 2, 6, 14)
_MAX_HEAD_FRACTION = 0.3  # Of the catalog. A larger head would save too little time.
_MAX_TAIL_QUERIES = 10_000
_TAIL_QUERY_BATCH_SIZE = 64


def build_head_index(
    full_index: AnnIndex,
    vectors: Array,
    queries: Sequence[Array],
    excluded: Sequence[Array],
    depth: int,
    probes: int,
) -> tuple[AnnIndex, int] | None:
    """Return the head index of the largest depth factor that fits the size limit, and the factor.

    It holds the results of `queries` at `factor * depth`, so it also serves a filter that passes
    about one movie in `factor`.
    """
    selector, best = MovieSelector(np.ones(len(vectors), bool)), None
    for factor in _DEPTH_FACTORS:
        sample = slice(int(MAX_HEAD_QUERIES / sqrt(factor)))  # Deeper searches overlap more.
        nprobe = probes * ceil(sqrt(factor))
        rows = full_index.search(
            queries[sample], excluded[sample], depth * factor, selector, nprobe
        )
        head = _rank_by_frequency(rows, vectors, queries[sample], excluded[sample])
        if not 0 < len(head) <= _MAX_HEAD_FRACTION * len(vectors):
            break
        best = head, factor, sample, nprobe
    if best is None:
        return None
    head, factor, sample, nprobe = best
    selector.allowed[head] = False
    best_omitted = full_index.search(queries[sample], excluded[sample], 1, selector, nprobe)
    sentinels = _add_tail_sentinels(vectors, head, np.unique(best_omitted[best_omitted >= 0]))
    return AnnIndex.build_flat(vectors, head, sentinels), factor


def _rank_by_frequency(
    results: Array, vectors: Array, queries: Sequence[Array], excluded: Sequence[Array]
) -> Array:
    """Return the distinct movies of `results`, most frequently retrieved first."""
    retrieved = [results[results >= 0]]
    # Include high-scoring watched movies, which would otherwise be retrieved as sentinels.
    for query, watched, last in zip(queries, excluded, results[:, -1], strict=True):
        retrieved.append(watched[vectors[watched] @ query >= vectors[last] @ query])
    movies, counts = np.unique(np.concatenate(retrieved), return_counts=True)
    return movies[np.argsort(-counts, kind="stable")]


def _add_tail_sentinels(vectors: Array, head: Array, sentinels: Array) -> Array:
    """Add sentinels for regions of the embedding space that no sampled user covers.

    A tail movie's vector serves as the query of a user who likes it. The movie becomes a sentinel
    if it belongs in that query's top-k and no other sentinel does.
    """
    tail = np.delete(np.arange(len(vectors)), head)
    tail = np.random.default_rng(0).permutation(tail)[:_MAX_TAIL_QUERIES]
    head_vectors = vectors[head]
    for movies in np.array_split(tail, ceil(len(tail) / _TAIL_QUERY_BATCH_SIZE)):
        queries = vectors[movies]
        head_scores = queries @ head_vectors.T
        thresholds = np.array([row[select_top_k(row, TOP_K)].min() for row in head_scores])
        uncovered = (queries @ vectors[sentinels].T).max(1, initial=-np.inf) <= thresholds
        sentinels = np.append(sentinels, movies[uncovered & ((queries**2).sum(1) > thresholds)])
    return sentinels
