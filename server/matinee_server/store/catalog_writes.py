"""The SQL that writes movies and rules."""

import json
from collections.abc import Callable, Mapping, Sequence

from sqlalchemy import Text, cast, func, select

from matinee_export.data.movie import Movie
from matinee_server.domain.errors import RequestError
from matinee_server.domain.rules import Rule
from matinee_server.store.driver_statement import DriverStatement, match_keys
from matinee_server.store.schema import (
    deserialize_movie,
    hidden,
    movies,
    rules,
    serialize_movie,
    serialize_rule,
)
from matinee_server.store.transaction import WriteTransaction
from matinee_server.store.validation import MAX_RULES

type MovieUpdate = Callable[[dict[str, Movie]], Sequence[Movie]]

_SELECT_MOVIES_BY_ID = DriverStatement(
    select(cast(movies.c.description, Text)).where(match_keys(movies.c.movie_id))
)


def upsert_movies(
    transaction: WriteTransaction, new_movies: Sequence[Movie], read_revision: int | None = None
) -> None:
    if read_revision is not None:
        query = select(movies.c.movie_id).where(movies.c.revision > read_revision)
        later_ids = set(transaction.connection.scalars(query))
        new_movies = [movie for movie in new_movies if movie.movie_id not in later_ids]
    rows = [{"movie_id": m.movie_id, "description": serialize_movie(m)} for m in new_movies]
    transaction.upsert_rows(movies, rows)


def update_movies(
    transaction: WriteTransaction, movie_ids: Sequence[str], update: MovieUpdate
) -> None:
    rows = _SELECT_MOVIES_BY_ID.read_by_keys(transaction.connection, movie_ids)
    stored_movies = [deserialize_movie(json.loads(description)) for (description,) in rows]
    upsert_movies(transaction, update({movie.movie_id: movie for movie in stored_movies}))


def set_hidden(transaction: WriteTransaction, movie_ids: Sequence[str], is_hidden: bool) -> None:
    rows = [{"movie_id": movie_id, "is_hidden": is_hidden} for movie_id in movie_ids]
    transaction.upsert_rows(hidden, rows)


def write_rules(transaction: WriteTransaction, new_rules: Mapping[str, Rule | None]) -> None:
    """Store rules by name. None deletes a rule."""
    rows = [
        {"name": name, "definition": rule and serialize_rule(rule)}
        for name, rule in new_rules.items()
    ]
    transaction.upsert_rows(rules, rows)
    rule_count = transaction.connection.execute(select(func.count(rules.c.definition))).scalar_one()
    if rule_count > MAX_RULES:
        raise RequestError("rules", f"would make more than {MAX_RULES:,} rules: delete some first")
