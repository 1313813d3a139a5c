"""Two-tier search: a small head index of frequently retrieved movies, then the full index.

Even a huge catalog has only a few thousand head movies. The head index also holds sentinels:
vectors of the best omitted movies, which no filter excludes. A query that retrieves a sentinel,
or too few movies, needs the long tail and falls back to the full index.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from matinee_export.data.arrays import Array
from matinee_export.inference.ann_index import AnnIndex, MovieSelector


@dataclass(frozen=True)
class TieredIndex:
    head: AnnIndex
    full: AnnIndex

    def search(
        self,
        queries: Sequence[Array],
        excluded: Sequence[Array],
        depth: int,
        selector: MovieSelector,
        probes: int = 0,
        overfetch: int = 0,
    ) -> Array:
        """Search like `AnnIndex.search`, except that any `overfetch` column may be −1."""
        movies = self.head.search(queries, excluded, depth, selector, 0, overfetch)
        if misses := (movies[:, :depth].min(1) < 0).nonzero()[0].tolist():
            queries, excluded = [queries[i] for i in misses], [excluded[i] for i in misses]
            movies[misses] = self.full.search(queries, excluded, depth, selector, probes, overfetch)
        return movies
