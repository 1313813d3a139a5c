"""Movie metadata, and its JSON record in a model version."""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

EDITABLE_FIELDS = (
    *("title", "year", "genres", "tags", "labels"),
    *("available_from", "available_until", "attributes"),
)


class Movie(NamedTuple):
    """A catalog entry. Title, year, genres and tags are model features; labels only filter."""

    movie_id: str
    title: str = ""
    year: int | None = None
    genres: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    imdb_id: str = ""  # Such as "tt0133093".
    in_catalog: bool = True  # False if deleted, or if only feedback names the id.
    available_from: float | None = None  # Unix time in seconds.
    available_until: float | None = None  # Exclusive.
    attributes: tuple[tuple[str, str], ...] = ()  # Key-value pairs, sorted by key.
    added_time: float | None = None  # When it joined a catalog that was already served.


_RECORD_DEFAULTS = tuple(Movie(""))[1:]
_MIN_RECORD_LENGTH = 6


def serialize_movie(movie: Movie) -> str:
    """Return a JSON array without the id. The order is stored: add new fields at the end."""
    record = list(movie[1:])
    # Trailing defaults are omitted, so that a new field changes no stored digest of a record.
    while len(record) > _MIN_RECORD_LENGTH and record[-1] == _RECORD_DEFAULTS[len(record) - 1]:
        record.pop()
    return json.dumps(record)


def deserialize_movie(movie_id: str, record: str) -> Movie:
    """Parse a record. Missing trailing fields get defaults, and unknown ones are ignored."""
    values: list[Any] = json.loads(record)[: len(_RECORD_DEFAULTS)]
    values += _RECORD_DEFAULTS[len(values) :]
    title, year, genres, tags, labels, *scalars, attributes, added_time = values
    names = map(tuple, (genres, tags, labels))
    return Movie._make(
        (movie_id, title, year, *names, *scalars, tuple(map(tuple, attributes)), added_time)
    )


def update_movie(current: Movie | None, new: Movie, fields: Collection[str], now: float) -> Movie:
    """Return `current` with `fields` taken from `new`, or `new` as added at `now`."""
    if current is None or not current.in_catalog:
        return new._replace(added_time=now)
    return current._replace(**{field: getattr(new, field) for field in fields})
