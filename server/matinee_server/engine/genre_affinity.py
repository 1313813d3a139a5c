"""A user's affinity for each genre, computed from their history."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from matinee_export.data.rating_scale import THUMB_DOWN, THUMB_UP
from matinee_server.domain.events import Event
from matinee_server.domain.results import GenreAffinity
from matinee_server.engine.catalog import Catalog

_PRIOR_COUNT = 2  # Shrinks towards 0, so that one liked movie does not outrank twenty.


def compute_genre_affinities(events: Sequence[Event], catalog: Catalog) -> list[GenreAffinity]:
    """Return `sum(votes) / (movie count + prior)` for each genre, in descending order.

    A rating's vote runs from −1 at a thumb down, through 0 at the scale's midpoint, to 1 at a thumb
    up. A watch votes 1 for a user who never rates, falling to 0.5 for one who nearly always does.
    """
    ratings = np.array([event.rating for event in events], float)  # NaN for a watch.
    is_watch = np.isnan(ratings)
    votes = np.interp(ratings, (THUMB_DOWN, 0.5, THUMB_UP), (-1, 0, 1))
    votes[is_watch] = 0.5 + 0.5 * is_watch.sum() / max(1, len(events))
    counts, totals = Counter[str](), defaultdict[str, float](float)
    for event, vote in zip(events, votes.tolist(), strict=True):
        if (index := catalog.get_index(event.movie_id)) is None:
            continue
        for genre in catalog[index].genres:
            counts[genre] += 1
            totals[genre] += vote
    affinities = [
        GenreAffinity(genre, count, totals[genre] / (count + _PRIOR_COUNT))
        for genre, count in counts.items()
    ]
    return sorted(affinities, key=lambda affinity: (-affinity.liking, affinity.genre))
