"""The retriever of each row that draws on the whole catalog."""

from matinee_export.format.manifest import Manifest
from matinee_export.format.model_version import ModelVersion
from matinee_server.domain.rows import Row
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.live_counters import LiveCounters
from matinee_server.engine.retrieval import row_orders
from matinee_server.engine.retrieval.similarity import SimilarityRetriever
from matinee_server.engine.stages import Retriever

# Rows that are "ordered for the user" among the retriever's first movies. The weight converts the
# retriever's score to log-odds: 0.1 of cosine similarity equals one standard deviation of taste.
PRIOR_WEIGHTS = {Row.BECAUSE_YOU_WATCHED: 10.0, Row.NEW: 1.0}
# Rows of the user's own movies, which `own_rows` lists.
OWN_ROWS = frozenset([Row.CONTINUE_WATCHING, Row.WATCH_AGAIN, Row.SAVED])
# Rows whose order is the same for every user.
SHARED_ROWS = frozenset([Row.TRENDING, Row.POPULAR])


def create_row_retrievers(
    version: ModelVersion, catalog: Catalog, counters: LiveCounters | None
) -> dict[Row, Retriever]:
    """Return the retrievers of the rows that do not use those of top picks."""
    retrievers: dict[Row, Retriever] = {
        Row.POPULAR: row_orders.MostLikedRetriever(catalog),
        Row.BECAUSE_YOU_WATCHED: SimilarityRetriever(version, catalog),
        Row.NEW: row_orders.NewestRetriever(catalog),
    }
    if counters:
        retrievers[Row.TRENDING] = row_orders.MostTrendingRetriever(catalog, counters)
    return retrievers


def find_unsupported_rows(manifest: Manifest) -> dict[Row, str]:
    """Return the rows that a version cannot make, each with the reason."""
    if manifest.counter_windows:
        return {}
    return {Row.TRENDING: "ROW_TRENDING needs a version that is trained on events with times"}
