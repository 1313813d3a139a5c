"""Event precedence and deletion: the definition that the SQL and Polars forms must match.

A deletion removes the events that are known when it commits, and the rows of every training file,
whatever their times. Times decide only which later writes are rejected as possible retries.
"""

import hashlib
from collections.abc import Iterable
from enum import IntEnum
from typing import Any


class Action(IntEnum):
    """What a user did with a movie. The values are stored, and are those of the protobuf enum."""

    WATCH = 0
    CLICK = 1
    SAVE = 2
    UNSAVE = 3
    DISMISS = 4
    CLEAR_OPINION = 5


type EventTuple = tuple[str, str, float | None, float, *tuple[Any, ...]]
"""`(user_id, movie_id, rating, time, ...)`. A watch has the rating None. An unknown time is 0."""


def hash_id(id_: str) -> bytes:
    """Return the digest that a tombstone stores instead of a user id or movie id."""
    return hashlib.blake2b(id_.encode(), digest_size=16).digest()


def get_precedence(event: EventTuple) -> tuple[bool, float, float]:
    """Return the sort key within a user-movie pair: rating over watch, later time, higher rating.

    Events of unknown time have equal keys, because only their order determines which is later.
    """
    rating, time = event[2], event[3]
    return rating is not None, time, rating if rating and time else 0.0


def select_effective_events[Event: EventTuple](events: Iterable[Event]) -> list[Event]:
    """Return the event of highest precedence of each pair; of equal keys, the last in `events`."""
    return list({event[:2]: event for event in sorted(events, key=get_precedence)}.values())


def predates_deletion(event_time: float, *deletion_times: float | None) -> bool:
    """Return whether a write may be a retry of deleted feedback. None means no tombstone."""
    return any(time is not None and event_time <= time for time in deletion_times)
