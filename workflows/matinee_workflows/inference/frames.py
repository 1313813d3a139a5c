"""Converts ids from Python's types, and the engine's results to Polars frames."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from math import isnan
from typing import Any, SupportsIndex

import polars as pl

from matinee import Feedback
from matinee.v1.types_pb2 import Row
from matinee_export.data.movie import Movie
from matinee_export.errors import InputError
from matinee_server.domain.results import PairPredictions, RankedList

type Id = str | SupportsIndex
"""An id. An integer stands for its decimal text, as it does in a training file."""
type History = Mapping[Any, float | None] | Iterable[Feedback]


def convert_id(id_: Id) -> str:
    if isinstance(id_, str):
        return id_
    if isinstance(id_, bool) or not isinstance(id_, SupportsIndex):
        raise InputError(f"an id must be a string or an integer, not {id_!r}")
    return str(operator.index(id_))


def convert_ids(ids: Id | Iterable[Id]) -> list[str]:
    if hasattr(ids, "columns"):  # Iterating over a pandas frame would yield its column names.
        raise InputError('user_ids must be a column, such as frame["user_id"], not a frame')
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        return [convert_id(ids)]  # type: ignore[arg-type]
    return [*map(convert_id, ids)]


def convert_history(history: History) -> Mapping[str, float | None] | list[Feedback]:
    """Convert the ids of a mapping or pandas Series. NaN, pandas's missing value, is a watch."""
    if hasattr(history, "items") and not hasattr(history, "columns"):
        return {
            convert_id(movie_id): None if rating is None or isnan(rating) else float(rating)
            for movie_id, rating in history.items()
        }
    items: list[Any] = [*history]
    if not all(isinstance(item, Feedback) for item in items):
        raise InputError("history must map movie ids to ratings or None, or list Feedback messages")
    return items


def convert_row(row: Row.ValueType | str) -> Row.ValueType:
    """Convert a name, such as "because-you-watched", to its `Row`."""
    if not isinstance(row, str):
        return row
    rows = {name[4:].lower().replace("_", "-"): value for name, value in Row.items() if value}
    if (name := row.lower().removeprefix("row_").replace("_", "-")) not in rows:
        raise InputError(f"row must be one of {', '.join(rows)}, not {row!r}")
    return Row.ValueType(rows[name])


def build_movie_columns(movies: Sequence[Movie]) -> list[pl.Series]:
    return [
        pl.Series("movie_id", [movie.movie_id for movie in movies], pl.String),
        pl.Series("title", [movie.title or None for movie in movies], pl.String),
        pl.Series("year", [movie.year for movie in movies], pl.Int32),
    ]


def build_list_frame(
    user_ids: Sequence[str], lists: Sequence[tuple[list[Movie], RankedList]], explain: bool = False
) -> pl.DataFrame:
    """Return a row for each movie of each user's list. A value that the model lacks is null."""
    lengths = [len(movies) for movies, _ in lists]

    def concatenate(columns: Iterable[Iterable[Any] | None]) -> list[Any]:
        pairs = zip(columns, lengths, strict=True)
        return [*chain.from_iterable(column or repeat(None, length) for column, length in pairs)]

    columns = [
        pl.Series("user_id", concatenate(map(repeat, user_ids, lengths, strict=True)), pl.String),
        pl.Series("rank", concatenate(range(1, length + 1) for length in lengths), pl.Int64),
        *build_movie_columns(concatenate(movies for movies, _ in lists)),
        pl.Series("score", concatenate(ranked.scores for _, ranked in lists), pl.Float32),
        pl.Series(
            "predicted_rating", concatenate(ranked.ratings for _, ranked in lists), pl.Float32
        ),
        pl.Series("personal", concatenate([r.personal] * len(m) for m, r in lists), pl.Boolean),
    ]
    if explain:
        reasons = concatenate(ranked.reasons for _, ranked in lists)
        titles = [[r.movie.title or r.movie.movie_id for r in row or ()] for row in reasons]
        columns.append(pl.Series("reasons", titles, pl.List(pl.String)))
    return pl.DataFrame(columns)


def build_prediction_frame(pairs: pl.DataFrame, result: PairPredictions) -> pl.DataFrame:
    ratings = pl.Series(result.ratings, nan_to_null=True)
    basis = (
        pl.when(pl.Series(result.personal)).then(pl.lit("personal")).otherwise(pl.lit("popular"))
    )
    return pairs.select(
        "user_id",
        "movie_id",
        predicted_rating=ratings,
        rating_stddev=pl.Series(result.stddevs, nan_to_null=True),
        basis=pl.when(ratings.is_not_null()).then(basis),
    )
