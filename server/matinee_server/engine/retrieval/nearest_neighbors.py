"""Filtered maximum inner product search, which the vector retrievers share."""

from collections.abc import Sequence
from math import ceil, sqrt

import numpy as np

from matinee_export.data.arrays import Array, select_top_k
from matinee_export.inference.ann_index import AnnIndex
from matinee_export.inference.tiered_index import TieredIndex
from matinee_server.domain.requests import DEFAULT_COUNT
from matinee_server.engine.eligibility import EligibleSet
from matinee_server.engine.stages import RankingPlan

_MAX_OVERFETCH_FACTOR = 4
_MAX_REFETCH_COUNT = 4096  # Bounds the work of deepening one filtered search.


def scale_depth(tuned_depth: int, length: int) -> int:
    """Scale a depth that export tuned for `DEFAULT_COUNT` movies to a list of `length`."""
    if length <= DEFAULT_COUNT:
        return max(tuned_depth, length + 1)
    return max(ceil(tuned_depth * sqrt(length / DEFAULT_COUNT)), 2 * length)


def search_neighbors(
    plans: Sequence[RankingPlan],
    eligible: EligibleSet,
    depth: int,
    index: AnnIndex | TieredIndex,
    fetch_count: int,
    probes: float,
    vectors: Array,
    unindexed: Array,
) -> list[Array]:
    """Return the `depth` eligible movies nearest to each plan's query.

    `fetch_count` and `probes` are what `index` needs without a filter. Exact search of `vectors`
    covers small eligible sets, the `unindexed` movies, and queries with too few results.
    """
    queries = [plan.query for plan in plans]
    excluded = [plan.eligibility.excluded for plan in plans]
    if eligible.indices is not None or fetch_count >= eligible.size:
        return [
            _search_exactly(vectors, eligible.list_movies(own_excluded), query, depth)
            for query, own_excluded in zip(queries, excluded, strict=True)
        ]
    if len(unindexed):  # Movies that were added after the snapshot are outside its mask.
        unindexed = unindexed[: unindexed.searchsorted(len(eligible.allowed))]
    # Filtered movies span more inverted lists, and have short vectors that quantization blurs.
    probe_count = ceil(probes * sqrt(eligible.inverse_selectivity) - 0.01)
    overfetch_factor = min(round(eligible.inverse_selectivity), _MAX_OVERFETCH_FACTOR)
    extra_count = fetch_count * overfetch_factor - depth
    matches = index.search(queries, excluded, depth, eligible, probe_count, extra_count)
    can_refetch = overfetch_factor > 1 and 4 * (depth + extra_count) <= _MAX_REFETCH_COUNT
    neighbors: list[Array] = []
    for row, last_match in enumerate(matches[:, depth - 1].tolist()):
        movies = matches[row]
        if last_match < 0:
            movies = eligible.list_movies(excluded[row])
            movies = _search_exactly(vectors, movies, queries[row], depth)
        elif extra_count or len(unindexed):
            movies = movies[movies >= 0]
            if can_refetch and _is_order_unreliable(vectors, movies, queries[row]):
                deeper = fetch_count * 4, probes * 2
                neighbors += search_neighbors(
                    [plans[row]], eligible, depth, index, *deeper, vectors, unindexed
                )
                continue
            if len(unindexed):  # An edited movie is in the index too, and must not repeat.
                added = eligible.filter_movies(unindexed, np.concatenate([excluded[row], movies]))
                movies = np.concatenate([movies, added])
            movies = _search_exactly(vectors, movies, queries[row], depth)
        neighbors.append(movies)
    return neighbors


def _is_order_unreliable(vectors: Array, matches: Array, query: Array) -> bool:
    """Return whether the index ranked one of the true best of `matches` in their second half.

    If so, quantization error is as large as the gaps between scores, and more lie beyond the end.
    """
    middle = len(matches) // 2
    if middle < DEFAULT_COUNT:
        return False
    scores = vectors.take(matches, axis=0) @ query
    return bool(np.count_nonzero(scores[:middle] >= scores[middle:].max()) < DEFAULT_COUNT)


def _search_exactly(vectors: Array, movies: Array, query: Array, depth: int) -> Array:
    if len(movies) <= depth:
        return movies
    if 4 * len(movies) > len(vectors):  # Multiplying every row is cheaper than gathering many.
        return movies[select_top_k((vectors @ query)[movies], depth)]
    return movies[select_top_k(vectors.take(movies, axis=0) @ query, depth)]
