"""Personalized retrieval: the movies nearest to the user's embedding, for the model to order."""

from collections.abc import Sequence

from matinee_export.data.arrays import Array
from matinee_export.format import paths
from matinee_export.format.model_version import ModelVersion
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.eligibility import EligibleSet
from matinee_server.engine.retrieval.nearest_neighbors import scale_depth, search_neighbors
from matinee_server.engine.stages import RankingPlan


class EmbeddingRetriever:
    """Searches the retrieval index. A model without an index gets every eligible movie."""

    def __init__(self, version: ModelVersion, catalog: Catalog) -> None:
        self._version, self._catalog = version, catalog
        self._tuning = version.manifest.retrieval

    def get_depth(self, length: int) -> int:
        if self._tuning.candidate_count is None:
            return len(self._catalog) + length
        return scale_depth(self._tuning.candidate_count, length)

    def retrieve_candidates(
        self, plans: Sequence[RankingPlan], eligible: EligibleSet, depth: int
    ) -> list[Array]:
        if self._tuning.candidate_count is None:
            return [eligible.list_movies(plan.eligibility.excluded) for plan in plans]
        depth_ratio = depth / self._tuning.candidate_count
        is_shallow = (
            round(depth_ratio * eligible.inverse_selectivity) <= self._tuning.head_depth_factor
        )
        index = self._version.tiered_index if is_shallow else self._version.retrieval_index
        probes = self._tuning.probes * depth_ratio
        vectors, unindexed = self._catalog.tables[paths.RETRIEVAL_TABLE], self._catalog.unindexed
        return search_neighbors(plans, eligible, depth, index, depth, probes, vectors, unindexed)

    def compute_scores(self, query: Array, movies: Array) -> None:
        return None
