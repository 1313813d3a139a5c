"""Adds the movies of further rankings, such as the trending ones, to a retriever's candidates."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from matinee_export.data.arrays import Array
from matinee_server.domain.requests import DEFAULT_COUNT
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.eligibility import EligibleSet
from matinee_server.engine.retrieval.popularity import scan_ranking
from matinee_server.engine.stages import RankingPlan, Retriever

# A filter leaves few of a user's neighbors, and movies whose order retrieval predicts less well.
_MIN_INVERSE_SELECTIVITY, _FILTERED_DEPTH_FACTOR = 1.5, 3


class CandidateSource(NamedTuple):
    get_ranking: Callable[[RankingPlan, EligibleSet], Array]  # Distinct movies, the best first.
    movie_count: int  # How many to add for a list of the default length.


class UnionRetriever:
    """Returns the candidates of `base` and of each source. The model orders them all.

    Lists of up to twice the default length have the same candidates, and so has the second page of
    the default length. So two such pages equal one page of twice that length.
    """

    def __init__(
        self, base: Retriever, sources: Sequence[CandidateSource], catalog: Catalog
    ) -> None:
        self._base, self._sources, self._catalog = base, sources, catalog
        self._default_depth = max(base.get_depth(DEFAULT_COUNT), 2 * DEFAULT_COUNT + 1)

    def get_depth(self, length: int) -> int:
        if length <= 2 * DEFAULT_COUNT:
            return self._default_depth
        return max(self._base.get_depth(length // 2), self._default_depth, length + 1)

    def retrieve_candidates(
        self, plans: Sequence[RankingPlan], eligible: EligibleSet, depth: int
    ) -> list[Array]:
        first_pages = [plan for plan in plans if plan.earlier_movies is None]
        candidates = self._retrieve_union(first_pages, eligible, depth) if first_pages else []
        if len(first_pages) < len(plans):
            for index, plan in enumerate(plans):
                if plan.earlier_movies is not None:
                    candidates.insert(index, self._retrieve_later_page(plan, eligible, depth))
        return candidates

    def compute_scores(self, query: Array, movies: Array) -> None:
        return None

    def _retrieve_union(
        self, plans: Sequence[RankingPlan], eligible: EligibleSet, depth: int
    ) -> list[Array]:
        if eligible.inverse_selectivity > _MIN_INVERSE_SELECTIVITY:
            depth *= _FILTERED_DEPTH_FACTOR
        candidates = self._base.retrieve_candidates(plans, eligible, depth)
        movie_count = len(eligible.allowed)
        for get_ranking, count in self._sources:
            count = count * depth // self._default_depth
            for row, plan in enumerate(plans):
                if len(ranking := get_ranking(plan, eligible)):
                    if len(self._catalog) > movie_count:  # Movies were added after the snapshot.
                        ranking = ranking[ranking < movie_count]
                    excluded = np.concatenate([plan.eligibility.excluded, candidates[row]])
                    added = scan_ranking(ranking, eligible, excluded, count)
                    candidates[row] = np.concatenate([candidates[row], added])
        return candidates

    def _retrieve_later_page(self, plan: RankingPlan, eligible: EligibleSet, depth: int) -> Array:
        listed = plan.earlier_movies
        if listed is not None and len(listed) <= DEFAULT_COUNT and depth == self._default_depth:
            excluded = plan.eligibility.excluded
            eligibility = plan.eligibility._replace(excluded=excluded[~np.isin(excluded, listed)])
            (movies,) = self._retrieve_union(
                [plan._replace(eligibility=eligibility)], eligible, depth
            )
            # Fewer than `depth` would mean that no other movie is eligible.
            if len(movies := eligible.filter_movies(movies, excluded)) >= depth:
                return movies
        return self._retrieve_union([plan], eligible, depth)[0]
