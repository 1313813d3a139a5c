"""Attributes each watch to the impression that led to it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from matinee_export.data.events import Action
from matinee_server.domain.events import Event, Impression

ATTRIBUTION_SECONDS = 7 * 86_400  # How long an impression can lead to a watch that names no list.


class Outcome(NamedTuple):
    """An increment of the counts of one user and list."""

    user_id: str
    recommendation_id: str
    time: float  # That of the impression.
    impression_count: int
    watch_count: int


def attribute_watches(
    events: Iterable[Event], impressions: Iterable[Impression]
) -> Iterator[Outcome]:
    """Yield every impression, and then every attributed watch, in memory bounded by `events`.

    A user's watch of a movie counts once: for a list that one of the pair's events names, or else
    for the last list that showed the movie in the `ATTRIBUTION_SECONDS` before it.
    """
    watch_times: dict[str, dict[str, float]] = defaultdict(dict)
    named_lists: set[tuple[str, str, str]] = set()
    for event in events:
        if event.recommendation_id:
            named_lists.add((event.user_id, event.movie_id, event.recommendation_id))
        if event.action == Action.WATCH:
            times = watch_times[event.user_id]
            times[event.movie_id] = max(event.time, times.get(event.movie_id, 0))

    best_by_pair: dict[tuple[str, str], tuple[bool, float, str]] = {}
    for user_id, list_id, movie_ids, time in impressions:
        yield Outcome(user_id, list_id, time, len(movie_ids), 0)
        times = watch_times.get(user_id, {})
        for movie_id in filter(times.__contains__, movie_ids):
            is_named = (user_id, movie_id, list_id) in named_lists
            if is_named or 0 <= times[movie_id] - time <= ATTRIBUTION_SECONDS:
                option = is_named, time, list_id
                pair = user_id, movie_id
                best_by_pair[pair] = max(option, best_by_pair.get(pair, option))
    for (user_id, _), (_, time, list_id) in best_by_pair.items():
        yield Outcome(user_id, list_id, time, 0, 1)
