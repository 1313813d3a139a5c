"""Converts between catalog messages and domain types."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.timestamp_pb2 import Timestamp

from matinee.v1 import catalog_pb2, types_pb2
from matinee_export.data.movie import EDITABLE_FIELDS, Movie
from matinee_export.data.movie_validation import (
    MAX_ATTRIBUTES,
    MAX_TITLE_BYTES,
    InvalidMovieError,
    normalize_movie,
)
from matinee_export.data.title_matching import TitleQuery
from matinee_server.api.field_checks import (
    MAX_ENTRIES,
    check_id,
    check_length,
    check_string,
    check_strings,
    prefix_field,
)
from matinee_server.domain.errors import RequestError
from matinee_server.domain.filters import Filter
from matinee_server.domain.rows import Row
from matinee_server.domain.rules import Rule
from matinee_server.store.validation import MAX_RULES

MAX_MOVIES_PER_REPLY = 1_000

_MAX_RULE_FILTER_BYTES = 32 << 10
_MAX_PIN_POSITION = 1_000
_MIN_BOOST, _MAX_BOOST = float(np.float32(1e-6)), 1_000_000  # `boost` is a 32-bit field.
_MIN_SECONDS, _MAX_SECONDS = -62_135_596_800, 253_402_300_799  # The years 1 to 9999.


def decode_filter(message: types_pb2.Filter) -> Filter | None:
    """Return None for a filter that sets no field."""
    fields: dict[str, Any] = {}
    for descriptor, value in message.ListFields():
        field = f"filter.{descriptor.name}"
        if not descriptor.is_repeated and not math.isfinite(value):
            raise RequestError(field, "must be a finite number")
        fields[descriptor.name] = check_strings(value, field) if descriptor.is_repeated else value
    return Filter(**fields) if fields else None


def decode_movies(
    messages: Sequence[types_pb2.Movie], fields: Collection[str] = EDITABLE_FIELDS
) -> list[Movie]:
    """Convert the id and `fields` of each message. Other fields are neither read nor checked."""
    return _decode_entries(messages, "movies", lambda message: _decode_movie(message, fields))


def decode_update_mask(mask: FieldMask) -> tuple[str, ...]:
    for path in (paths := check_strings(mask.paths, "update_mask")):
        if path not in EDITABLE_FIELDS:
            expected = ", ".join(EDITABLE_FIELDS)
            raise RequestError("update_mask", f"{path!r} is not one of {expected}")
    return tuple(dict.fromkeys(paths))


def validate_movie(movie: Movie) -> Movie:
    """Return `normalize_movie(movie)`, or raise `RequestError`."""
    try:
        return normalize_movie(movie)
    except InvalidMovieError as error:
        raise RequestError(error.field, error.problem) from None


def encode_movie(movie: Movie, hidden: bool = False) -> types_pb2.Movie:
    return types_pb2.Movie(
        movie_id=movie.movie_id,
        title=movie.title,
        year=movie.year,
        genres=movie.genres,
        tags=movie.tags,
        labels=movie.labels,
        available_from=_encode_time(movie.available_from),
        available_until=_encode_time(movie.available_until),
        attributes=dict(movie.attributes),
        hidden=hidden,
    )


def decode_title_queries(messages: Sequence[catalog_pb2.MovieQuery]) -> list[TitleQuery]:
    return _decode_entries(messages, "entries", _decode_title_query, MAX_MOVIES_PER_REPLY)


def encode_match(movies: Sequence[Movie]) -> catalog_pb2.MovieMatch:
    if len(movies) != 1:
        return catalog_pb2.MovieMatch(ambiguous=bool(movies))
    (movie,) = movies
    summary = Movie(movie.movie_id, movie.title, movie.year, movie.genres)  # 1,000 fit a reply.
    return catalog_pb2.MovieMatch(movie=encode_movie(summary))


def decode_rules(messages: Sequence[types_pb2.Rule], field: str = "rules") -> list[Rule]:
    rules = _decode_entries(messages, field, _decode_rule, MAX_RULES)
    first_indices: dict[str, int] = {}
    for index, rule in enumerate(rules):
        if (first := first_indices.setdefault(rule.name, index)) != index:
            raise RequestError(f"{field}[{index}].name", f"is also the name of {field}[{first}]")
    return rules


def encode_rule(rule: Rule) -> types_pb2.Rule:
    message = types_pb2.Rule(
        name=rule.name,
        filter=types_pb2.Filter(**rule.filter._asdict()),
        rows=[types_pb2.Row.ValueType(row.value) for row in map(Row, rule.rows)],
        start_time=_encode_time(rule.start_time),
        end_time=_encode_time(rule.end_time),
    )
    if rule.boost is not None:
        message.boost = rule.boost
    if rule.pin_position is not None:
        message.pin_position = rule.pin_position
    return message


def _decode_entries[Entry, Decoded](
    messages: Sequence[Entry],
    field: str,
    decode_entry: Callable[[Entry], Decoded],
    max_length: int = MAX_ENTRIES,
) -> list[Decoded]:
    check_length(messages, field, max_length)
    decoded: list[Decoded] = []
    try:
        for message in messages:
            decoded.append(decode_entry(message))
    except RequestError as error:
        raise prefix_field(f"{field}[{len(decoded)}]", error) from None
    return decoded


def _decode_movie(message: types_pb2.Movie, fields: Collection[str]) -> Movie:
    values: dict[str, Any] = {}
    for descriptor, value in message.ListFields():
        if (field := descriptor.name) not in fields:
            continue
        if field == "attributes":
            check_length(value, field, MAX_ATTRIBUTES)
            values[field] = tuple(sorted(value.items()))
        elif isinstance(value, Timestamp):
            values[field] = _decode_time(value, field)
        else:
            values[field] = check_strings(value, field) if descriptor.is_repeated else value
    return validate_movie(Movie(check_id(message.movie_id, "movie_id"), **values))


def _decode_title_query(message: catalog_pb2.MovieQuery) -> TitleQuery:
    return TitleQuery(
        check_string(message.title, "title", MAX_TITLE_BYTES),
        message.year or None,
        check_string(message.original_title, "original_title", MAX_TITLE_BYTES),
        check_string(message.imdb_id, "imdb_id").strip(),
    )


def _decode_rule(message: types_pb2.Rule) -> Rule:
    name = check_id(message.name, "name")
    if message.filter.ByteSize() > _MAX_RULE_FILTER_BYTES:
        raise RequestError("filter", f"must be at most {_MAX_RULE_FILTER_BYTES:,} bytes")
    if (movie_filter := decode_filter(message.filter)) is None:
        raise RequestError("filter", "must set a field that selects the rule's movies")
    if movie_filter.min_predicted_rating is not None:
        raise RequestError("filter.min_predicted_rating", "is not allowed in a rule")
    if movie_filter.include_watched:
        raise RequestError("filter.include_watched", "is not allowed in a rule")
    effect = message.WhichOneof("effect")
    if effect is None:
        raise RequestError("effect", "set boost or pin_position")
    if effect == "boost" and not _MIN_BOOST <= message.boost <= _MAX_BOOST:
        raise RequestError("boost", f"must be from {_MIN_BOOST:f} to {_MAX_BOOST:,}")
    if effect == "pin_position" and not 1 <= message.pin_position <= _MAX_PIN_POSITION:
        raise RequestError("pin_position", f"must be from 1 to {_MAX_PIN_POSITION:,}")
    rows = dict.fromkeys(message.rows)
    if unknown_rows := [row for row in rows if row not in Row]:
        raise RequestError("rows", f"{unknown_rows[0]} is not a value of Row")
    start = (
        _decode_time(message.start_time, "start_time") if message.HasField("start_time") else None
    )
    end = _decode_time(message.end_time, "end_time") if message.HasField("end_time") else None
    if start is not None and end is not None and end <= start:
        raise RequestError("end_time", "must be later than start_time")
    boost, pin_position = message.boost or None, message.pin_position or None
    return Rule(name, movie_filter, boost, pin_position, tuple(map(Row, rows)), start, end)


def _decode_time(timestamp: Timestamp, field: str) -> float:
    if not (_MIN_SECONDS <= timestamp.seconds <= _MAX_SECONDS and 0 <= timestamp.nanos < 10**9):
        raise RequestError(field, "is not a valid timestamp")
    return timestamp.seconds + timestamp.nanos / 1e9


def _encode_time(unix_time: float | None) -> Timestamp | None:
    if unix_time is None:
        return None
    # The last instants of the year 9999 round up to the next year as floats.
    seconds, microseconds = divmod(round(min(unix_time, _MAX_SECONDS) * 1e6), 10**6)
    return Timestamp(seconds=seconds, nanos=microseconds * 1000)
