"""Item-to-item retrieval: the movies most similar to an anchor movie, whose vector is the query."""

from collections.abc import Sequence

from matinee_export.data.arrays import Array
from matinee_export.format.model_version import ModelVersion
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.eligibility import EligibleSet
from matinee_server.engine.retrieval.nearest_neighbors import scale_depth, search_neighbors
from matinee_server.engine.stages import RankingPlan


class SimilarityRetriever:
    def __init__(self, version: ModelVersion, catalog: Catalog) -> None:
        self._version, self._catalog = version, catalog
        self._tuning = version.manifest.similarity

    def get_depth(self, length: int) -> int:
        return length + 1

    def retrieve_candidates(
        self, plans: Sequence[RankingPlan], eligible: EligibleSet, depth: int
    ) -> list[Array]:
        index, count = (
            self._version.similarity_index,
            scale_depth(self._tuning.candidate_count, depth - 1),
        )
        probes = self._tuning.probes * count / self._tuning.candidate_count
        vectors, unindexed = self._catalog.similarity_vectors, self._catalog.unindexed
        return search_neighbors(plans, eligible, depth, index, count, probes, vectors, unindexed)

    def compute_scores(self, query: Array, movies: Array) -> Array:
        return self._catalog.similarity_vectors[movies] @ query
