"""Exploration: which positions of a list, and which movies, are given a chance."""

from collections.abc import Callable

import numpy as np
import xxhash

from matinee_export.data.arrays import Array
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.eligibility import EligibleSet

SOURCE = "exploration"

_NEWEST_COUNT, _SAMPLED_COUNT = 16, 32  # The candidates of one list, each of which is scored.
_POOL_SIZE = 2048  # The newest eligible movies, which the sample is drawn from.
_FEW_IMPRESSIONS = 100
_IMPRESSIONS_PER_WATCH = 3  # A movie with many watches in the training data is already known.
_PRIOR_IMPRESSIONS = 10  # A greater number favors promise over novelty.


def is_exploration_offset(offset: int, share: float) -> bool:
    """Spread the positions evenly, so that no prefix of a list has more than `share` of them."""
    share += 1e-6  # The request's float32 may be just below a decimal such as 0.7.
    return int((offset + 1) * share) > int(offset * share)


class Explorer:
    def __init__(
        self, catalog: Catalog, watch_counts: Array, get_impression_counts: Callable[[Array], Array]
    ) -> None:
        self._catalog, self._get_impression_counts = catalog, get_impression_counts
        self._watch_counts = watch_counts

    def sample_movies(self, user_id: str, eligible: EligibleSet) -> Array:
        """Return the newest movies, and a sample of the fairly new that is fixed for the user."""
        movies = eligible.get_head("new", self._catalog.by_newness, _POOL_SIZE)
        stride = max(1, (len(movies) - _NEWEST_COUNT) // _SAMPLED_COUNT)
        start = _NEWEST_COUNT + xxhash.xxh3_64_intdigest(user_id.encode()) % stride
        return np.concatenate([movies[:_NEWEST_COUNT], movies[start::stride]])

    def compute_novelty(self, movies: Array) -> Array:
        """Return a bonus in standard deviations of score, or −inf for too many impressions."""
        impressions = self._get_impression_counts(movies)
        is_trained = movies < len(self._watch_counts)
        watches = self._watch_counts.take(movies, mode="clip") * is_trained
        novelty = -np.log(_PRIOR_IMPRESSIONS + impressions + _IMPRESSIONS_PER_WATCH * watches)
        # On a busy service, "few" is relative.
        max_impressions = max(_FEW_IMPRESSIONS, impressions.sum() / max(1, len(movies)))
        return np.where(impressions < max_impressions, novelty, -np.inf)
