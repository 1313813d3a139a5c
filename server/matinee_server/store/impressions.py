"""The impression log: appending, reading, erasing and expiry.

A row holds its user's id, so that expiry leaves nothing of a visitor. Like `schema.users`, rows are
therefore only appended or overwritten at the same size, and deleted only far from any live row.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, select

from matinee_export.data.events import hash_id
from matinee_server.domain.errors import RequestError
from matinee_server.domain.events import IMPRESSION_RETENTION_SECONDS, Impression
from matinee_server.store.driver_statement import DriverStatement, match_keys
from matinee_server.store.schema import impressions
from matinee_server.store.transaction import WriteTransaction
from matinee_server.store.validation import MAX_IMPRESSIONS_PER_LIST

_LIST_HASH_BYTES = 8
_ERASED_KEY = bytes(len(hash_id("")) + _LIST_HASH_BYTES)
_ERASED_MICROSECONDS = 1 << 47  # In 1974. SQLite stores any later time in as many bytes.
_EXPIRY_BATCH_SIZE = 2000  # Trades commits against the time for which other writes wait.
# Deleting a row rebalances its page with the next two. So many rows fill more pages than that.
_ERASED_MARGIN_ROWS = 1000

_columns = impressions.c
SELECT_IMPRESSIONS = select(_columns.content, _columns.microseconds)
IS_RETAINED = _columns.microseconds > bindparam("cutoff")
_SELECT_BY_KEY = DriverStatement(SELECT_IMPRESSIONS.where(match_keys(_columns.list_key)))
_INSERT = DriverStatement(
    impressions.insert().inline(), ["list_key", "microseconds", "content", "revision"]
)
_ERASE = (
    impressions.update()
    .where(_columns.number == bindparam("erased_number"))
    .values(list_key=_ERASED_KEY, content=bindparam("zeros"), microseconds=_ERASED_MICROSECONDS)
)


def compute_cutoff(now: float) -> int:
    """Return the latest value of `microseconds` that has expired."""
    return max(_to_microseconds(now - IMPRESSION_RETENTION_SECONDS), _ERASED_MICROSECONDS)


def parse_impression(row: Sequence[Any]) -> Impression:
    """Convert a row of `SELECT_IMPRESSIONS`."""
    user_id, recommendation_id, *movie_ids = row[0].decode().split("\0")
    return Impression(user_id, recommendation_id, tuple(movie_ids), row[1] / 1e6)


def match_user(user_id: str) -> ColumnElement[bool]:
    user_hash = hash_id(user_id)
    return _columns.list_key.between(user_hash, user_hash + b"\xff" * _LIST_HASH_BYTES)


def append_impressions(
    transaction: WriteTransaction, new_impressions: Sequence[Impression]
) -> None:
    """Store the movies that are not yet stored for their user and list."""
    connection, revision = transaction.connection, transaction.revision
    keys = [
        hash_id(item.user_id) + hash_id(item.recommendation_id)[:_LIST_HASH_BYTES]
        for item in new_impressions
    ]
    stored_ids = defaultdict[tuple[str, str], set[str]](set)
    for stored in map(parse_impression, _SELECT_BY_KEY.read_by_keys(connection, keys)):
        stored_ids[stored[:2]].update(stored.movie_ids)
    cutoff, rows = compute_cutoff(transaction.now), []
    for key, (user_id, list_id, movie_ids, time) in zip(keys, new_impressions, strict=True):
        known_ids, microseconds = stored_ids[user_id, list_id], _to_microseconds(time)
        new_ids = tuple([id_ for id_ in dict.fromkeys(movie_ids) if id_ not in known_ids])
        if new_ids and microseconds > cutoff:
            known_ids.update(new_ids)
            if len(known_ids) > MAX_IMPRESSIONS_PER_LIST:
                problem = f"would make more than {MAX_IMPRESSIONS_PER_LIST:,} movies in this list"
                raise RequestError("movie_ids", problem)
            content = "\0".join((user_id, list_id, *new_ids)).encode()
            rows.append((key, microseconds, content, revision))
    if rows:
        _INSERT.write_rows(connection, rows)
        transaction.written_tables.add(impressions)


def erase_user_impressions(connection: Connection, user_id: str) -> list[Impression]:
    """Erase all impressions of `user_id`, and return them, oldest first."""
    rows = _erase_rows(connection, match_user(user_id))
    return sorted(map(parse_impression, rows), key=lambda impression: impression.time)


def has_expired_impressions(connection: Connection, now: float) -> bool:
    return (
        connection.scalar(select(_columns.number).where(_match_expired(now)).limit(1)) is not None
    )


def expire_impressions(transaction: WriteTransaction) -> None:
    """Erase one batch of expired rows, and delete erased rows from the start of the table."""
    connection = transaction.connection
    _erase_rows(connection, _match_expired(transaction.now), _EXPIRY_BATCH_SIZE)
    window_size = 2 * _EXPIRY_BATCH_SIZE + _ERASED_MARGIN_ROWS
    window = select(_columns.number, _columns.microseconds).order_by(_columns.number)
    first_rows = window.limit(window_size).subquery()
    live_numbers = func.min(first_rows.c.number).filter(
        first_rows.c.microseconds > _ERASED_MICROSECONDS
    )
    end = connection.scalar(select(func.coalesce(live_numbers, func.max(first_rows.c.number))))
    if end is not None:
        connection.execute(impressions.delete().where(_columns.number < end - _ERASED_MARGIN_ROWS))


def _match_expired(now: float) -> ColumnElement[bool]:
    return _columns.microseconds.between(_ERASED_MICROSECONDS + 1, compute_cutoff(now))


def _erase_rows(
    connection: Connection, condition: ColumnElement[bool], limit: int | None = None
) -> Sequence[Row[Any]]:
    query = SELECT_IMPRESSIONS.add_columns(_columns.number).where(condition).limit(limit)
    if rows := connection.execute(query).all():
        values = [{"erased_number": row.number, "zeros": bytes(len(row.content))} for row in rows]
        connection.execute(_ERASE, values)
    return rows


def _to_microseconds(time: float) -> int:
    return round(time * 1e6)
