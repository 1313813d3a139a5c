"""The retrievers of the rows that have an order of their own, which is not the model's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.data.counters import compute_trending_keys
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.eligibility import EligibleSet
from matinee_server.engine.live_counters import LiveCounters
from matinee_server.engine.retrieval.popularity import scan_ranking
from matinee_server.engine.stages import RankingPlan

_TRENDING_KEY_UNIT = -(2.0**36)  # Scales a key to about one for each recent like.
_NEWNESS_RANK_OFFSET = 3  # A greater one makes the very newest movies stand out less.


class _OrderedRetriever(ABC):
    """Retrieves the first eligible movies of an order, and so needs no spare candidates."""

    def get_depth(self, length: int) -> int:
        return length + 1

    def retrieve_candidates(
        self, plans: Sequence[RankingPlan], eligible: EligibleSet, depth: int
    ) -> list[Array]:
        return [self._list_first(eligible, plan.eligibility.excluded, depth) for plan in plans]

    @abstractmethod
    def _list_first(self, eligible: EligibleSet, excluded: Array, depth: int) -> Array: ...


class MostLikedRetriever(_OrderedRetriever):
    """Orders by the fraction of users who liked each movie."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def compute_scores(self, query: Array, movies: Array) -> Array:
        return self._catalog.popularity[movies]

    def _list_first(self, eligible: EligibleSet, excluded: Array, depth: int) -> Array:
        return eligible.list_first("popular", self._catalog.by_popularity, excluded, depth)


class MostTrendingRetriever(MostLikedRetriever):
    """Orders by recent likes. The movies that have none follow, by popularity."""

    def __init__(self, catalog: Catalog, counters: LiveCounters) -> None:
        super().__init__(catalog)
        self._counters = counters

    def compute_scores(self, query: Array, movies: Array) -> Array:
        rows = self._counters.get_windows().table[movies]
        keys = compute_trending_keys(rows, self._catalog.keys[movies])
        popularity = self._catalog.popularity[movies]
        return np.where(keys, 1 + keys / _TRENDING_KEY_UNIT, popularity)

    def _list_first(self, eligible: EligibleSet, excluded: Array, depth: int) -> Array:
        ranking = self._counters.get_windows().trending
        if len(self._catalog) > len(eligible.allowed):  # Movies were added after the snapshot.
            ranking = ranking[ranking < len(eligible.allowed)]
        movies = scan_ranking(ranking, eligible, excluded, depth)
        if len(movies) == depth:
            return movies
        excluded = np.concatenate([excluded, movies])
        others = super()._list_first(eligible, excluded, depth - len(movies))
        return np.concatenate([movies, others])


class NewestRetriever(_OrderedRetriever):
    """Orders by newness. A score is the negative logarithm of the movie's rank in the catalog."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._order = self._ranks = np.empty(0, np.int32)

    def compute_scores(self, query: Array, movies: Array) -> Array:
        if (order := self._catalog.by_newness) is not self._order:
            self._order, self._ranks = order, np.empty(len(order), np.int32)
            self._ranks[order] = np.arange(len(order))
        return -np.log(self._ranks[movies] + _NEWNESS_RANK_OFFSET)

    def _list_first(self, eligible: EligibleSet, excluded: Array, depth: int) -> Array:
        return eligible.list_first("new", self._catalog.by_newness, excluded, depth)


class OwnMoviesRetriever(_OrderedRetriever):
    """Orders some of one user's own `movies` by the positive `scores`, for one request."""

    def __init__(self, movies: Array, scores: Array) -> None:
        order = movies.argsort()
        self._movies, self._scores = movies[order], scores[order]

    def compute_scores(self, query: Array, movies: Array) -> Array:
        return self._scores[self._movies.searchsorted(movies)]

    def _list_first(self, eligible: EligibleSet, excluded: Array, depth: int) -> Array:
        ranking = self._movies[(-self._scores).argsort(kind="stable")]
        return eligible.filter_movies(ranking, excluded)[:depth]
