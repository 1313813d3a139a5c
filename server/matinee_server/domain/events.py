"""Feedback and catalog changes that are newer than a model version."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from matinee_export.data.events import Action
from matinee_export.data.movie import Movie
from matinee_server.domain.rules import Rule

IMPRESSION_RETENTION_SECONDS = 30 * 24 * 3600
# A worker holds only the latest impressions. This trades their age against its memory and start-up.
MAX_LIVE_IMPRESSION_LISTS = 200_000


class Event(NamedTuple):
    """A rating, a thumb, a watch or another action."""

    user_id: str
    movie_id: str
    rating: float | None  # A fraction of the rating scale; None for a watch.
    time: float  # Unix time in seconds.
    action: Action = Action.WATCH
    progress: float | None = None  # The played fraction of a watch; None means all of it.
    recommendation_id: str = ""
    is_thumb: bool = False


class Impression(NamedTuple):
    """The movies of one list that a user was shown."""

    user_id: str
    recommendation_id: str
    movie_ids: tuple[str, ...]
    time: float


class Tombstone(NamedTuple):
    """Masks a user's file rows and earlier writes: one movie's, or all if `movie_hash` is None."""

    user_hash: bytes
    movie_hash: bytes | None
    time: float  # The store rejects later writes whose event time is not after this.


class Merge(NamedTuple):
    """Gives a user's rows in training files to another user. No tombstone masks those rows."""

    source_hash: bytes
    target_user_id: str
    deleted_movie_hashes: frozenset[bytes]  # The rows of these movies are dropped instead.


class TrainedEvents(NamedTuple):
    """A user's events in one model version, which was trained on the store up to `revision`."""

    revision: int
    events: Sequence[Event]


@dataclass
class Changes:
    """The store's rows after some revision and up to `revision`.

    No tombstone masks any of `events`, since a deletion removes the stored rows. Changes may be
    applied repeatedly and may overlap, but never after changes of a later `revision`.
    """

    revision: int = 0
    events: Sequence[Event] = field(default_factory=list)
    tombstones: Sequence[Tombstone] = field(default_factory=list)
    movies: list[Movie] = field(default_factory=list)
    hidden: dict[str, bool] = field(default_factory=dict)
    rules: dict[str, Rule | None] = field(default_factory=dict)  # By name; None deletes a rule.
    impressions: Sequence[Impression] = field(default_factory=list)
