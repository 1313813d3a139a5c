"""The candidate sources of top picks."""

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.format.model_version import ModelVersion
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.eligibility import EligibleSet
from matinee_server.engine.live_counters import LiveCounters
from matinee_server.engine.retrieval.embedding import EmbeddingRetriever
from matinee_server.engine.retrieval.row_orders import MostLikedRetriever
from matinee_server.engine.retrieval.similarity import SimilarityRetriever
from matinee_server.engine.retrieval.union import CandidateSource, UnionRetriever
from matinee_server.engine.stages import RankingPlan, Retriever

# Candidates for a top-10 list. Each raises recall, and costs the ranker one more score.
_NEIGHBOR_COUNT, _PERSONAL_TRENDING_COUNT, _POPULAR_TRENDING_COUNT = 20, 25, 40
_NICHE_COUNT = 60
_NO_MOVIES = np.empty(0, np.int64)


def create_top_pick_retrievers(
    version: ModelVersion, catalog: Catalog, counters: LiveCounters | None
) -> tuple[Retriever, Retriever]:
    """Return the retrievers for users with a history, and for those without."""
    personal: Retriever = EmbeddingRetriever(version, catalog)
    popular: Retriever = MostLikedRetriever(catalog)
    neighbor_count = version.manifest.neighbor_count

    def get_neighbors(plan: RankingPlan, eligible: EligibleSet) -> Array:
        movies = plan.user.state[:neighbor_count].astype(np.int64)
        return movies if movies[-1] >= 0 else movies[movies >= 0]

    similar = SimilarityRetriever(version, catalog)
    niche_columns = version.niche_columns

    def search_niche(plan: RankingPlan, eligible: EligibleSet) -> Array:
        if not np.count_nonzero(query := plan.user.state[niche_columns]):
            return _NO_MOVIES
        plans, depth = [plan._replace(query=query)], plan.depth + _NICHE_COUNT
        (movies,) = similar.retrieve_candidates(plans, eligible, depth)
        return movies[np.argsort(-similar.compute_scores(query, movies), kind="stable")]

    count = _NEIGHBOR_COUNT + (0 if counters else _PERSONAL_TRENDING_COUNT)
    sources = [CandidateSource(get_neighbors, count)] if neighbor_count else []
    if niche_columns:
        sources.append(CandidateSource(search_niche, _NICHE_COUNT))
    if counters:
        trending = CandidateSource(
            lambda *_: counters.get_windows().trending, _POPULAR_TRENDING_COUNT
        )
        sources.append(trending._replace(movie_count=_PERSONAL_TRENDING_COUNT))
        popular = UnionRetriever(popular, [trending], catalog)
    return UnionRetriever(personal, sources, catalog) if sources else personal, popular
