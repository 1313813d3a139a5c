"""The engine's outputs. The `.proto` files document each field."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from matinee_export.data.arrays import Array
from matinee_export.data.movie import Movie
from matinee_server.domain.events import Event

MODEL_SOURCE = "model"


class Reason(NamedTuple):
    """A movie in the user's history, and how much lower the score would be without it."""

    movie: Movie
    contribution: float


@dataclass(slots=True)
class RankedList:
    """Parallel columns in rank order. `movies` holds indices into `Engine.catalog`."""

    movies: list[int]
    scores: list[float]
    ratings: list[float] | None = None
    rating_stddevs: list[float] | None = None
    reasons: list[list[Reason]] | None = None
    personal: bool = True
    unknown_movie_ids: Sequence[str] = ()
    next_page_token: str = ""
    sources: dict[int, str] | None = None  # By position, where it is not `MODEL_SOURCE`.
    progress: list[float] | None = None
    anchor: int | None = None


@dataclass(slots=True)
class Predictions:
    """One user's predicted ratings of the known movies, in request order."""

    movie_ids: list[str]
    ratings: list[float]
    rating_stddevs: list[float] | None
    personal: bool
    unknown_movie_ids: list[str]


class PairPredictions(NamedTuple):
    """Arrays of shape `[pairs]`. A rating is NaN where the movie is unknown."""

    ratings: Array
    stddevs: Array | None
    personal: Array


class AudienceScores(NamedTuple):
    """Arrays of shape `[users]`. NaN marks a user without history, or who excludes the movie."""

    scores: Array
    ratings: Array  # All NaN for a model that predicts no rating.


class GenreAffinity(NamedTuple):
    genre: str
    watched: int  # The number of movies of this genre in the history.
    liking: float  # From −1 to 1.


class UserProfile(NamedTuple):
    events: list[Event]  # Latest first.
    genres: list[GenreAffinity]  # In descending order of `liking`.
