"""Checks of the values that the store accepts."""

import math

from matinee_server.domain.errors import RequestError
from matinee_server.domain.events import Event, Impression

MAX_RULES = 1000
MAX_IMPRESSIONS_PER_LIST = 1000


def reject_nul(field: str, *values: str) -> None:
    """Reject NUL, which PostgreSQL's text type cannot hold, so that both databases behave alike."""
    if "\0" in "".join(values):
        raise RequestError(field, "must not hold a NUL character")


def validate_event(event: Event) -> None:
    if "\0" in event.user_id + event.movie_id + event.recommendation_id:
        for field in ("user_id", "movie_id", "recommendation_id"):
            reject_nul(field, getattr(event, field))
    if not math.isfinite(event.time):
        raise RequestError("event_time", "must be finite")
    if event.rating is not None and not 0 <= event.rating <= 1:
        raise RequestError("rating", "must be within the rating scale")
    if event.progress is not None and not 0 <= event.progress <= 1:
        raise RequestError("progress", "must be from 0 to 1")


def validate_impression(impression: Impression) -> None:
    reject_nul("user_id", impression.user_id)
    reject_nul("recommendation_id", impression.recommendation_id)
    reject_nul("movie_ids", *impression.movie_ids)
