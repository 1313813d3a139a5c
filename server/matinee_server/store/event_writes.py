"""The SQL that stores events: the SQL form of the precedence in export `data/events.py`."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnCollection,
    ColumnElement,
    Connection,
    bindparam,
    func,
    literal_column,
    select,
    tuple_,
)

from matinee_export.data.activity import Slot, get_slot
from matinee_export.data.events import hash_id
from matinee_server.domain.events import Event
from matinee_server.store.database import InsertBuilder
from matinee_server.store.driver_statement import DriverStatement, match_keys
from matinee_server.store.schema import events, users
from matinee_server.store.transaction import WriteTransaction

_SELECT_USER_NUMBERS = DriverStatement(
    select(users.c.user_id, users.c.number).where(match_keys(users.c.user_hash))
)
_INSERT_USER = DriverStatement(users.insert().inline(), ["user_hash", "user_id"])
_TIME_INDEX = events.c.keys().index("time")


class _Statements(NamedTuple):
    """Most pairs have one completion, so FIRST_COMPLETION gets only those that lose COMPLETION."""

    upsert_event: DriverStatement
    keep_replaced_completion: DriverStatement
    keep_earlier_completion: DriverStatement


def upsert_events(transaction: WriteTransaction, new_events: Sequence[Event]) -> None:
    """Store each event that takes precedence over the stored event of its slot."""
    if not new_events:
        return
    connection, revision = transaction.connection, transaction.revision
    numbers = assign_user_numbers(connection, {event.user_id for event in new_events})
    rows = [(numbers[e.user_id], e.movie_id, get_slot(e), *e[2:], revision) for e in new_events]
    completions = [row for row in rows if row[2] is Slot.COMPLETION]
    statements = _build_statements(transaction.build_insert)
    if completions:
        keys = [(revision, *row[:2], row[_TIME_INDEX]) for row in completions]
        statements.keep_replaced_completion.write_rows(connection, keys)
    statements.upsert_event.write_rows(connection, rows)
    if completions:
        values = [(*row[3:], *row[:2], row[_TIME_INDEX]) for row in completions]
        statements.keep_earlier_completion.write_rows(connection, values)
    transaction.written_tables.add(events)


def assign_user_numbers(connection: Connection, user_ids: Iterable[str]) -> dict[str, int]:
    """Return the surrogate key of each of the distinct `user_ids`, inserting the missing users."""

    def read_numbers(hashes: Iterable[bytes]) -> dict[str, int]:
        return {r.user_id: r.number for r in _SELECT_USER_NUMBERS.read_by_keys(connection, hashes)}

    hashes = {user_id: hash_id(user_id) for user_id in user_ids}
    numbers = read_numbers(hashes.values())
    if missing := {id_: user_hash for id_, user_hash in hashes.items() if id_ not in numbers}:
        _INSERT_USER.write_rows(connection, [(key, id_) for id_, key in missing.items()])
        numbers |= read_numbers(missing.values())
    return numbers


@cache
def _build_statements(build_insert: InsertBuilder) -> _Statements:
    insert = build_insert(events)
    new, old, latest = insert.excluded, events.c, events.alias("latest").c
    values = {column.name: new[column.name] for column in old if not column.primary_key}
    options: dict[str, Any] = {"index_elements": events.primary_key, "set_": values}

    def build_first_completion(
        columns: Iterable[ColumnElement[Any]], is_earlier: ColumnElement[bool]
    ) -> DriverStatement:
        first_slot = _render_integer(Slot.FIRST_COMPLETION)
        source = select(latest.user_number, latest.movie_id, first_slot, *columns).where(
            latest.user_number == bindparam("user_key"),
            latest.movie_id == bindparam("movie_key"),
            latest.slot == _render_integer(Slot.COMPLETION),
            is_earlier,
        )
        upsert = insert.from_select(old.keys(), source)
        return DriverStatement(upsert.on_conflict_do_update(**options, where=new.time < old.time))

    parameters = [bindparam(f"new_{name}", type_=old[name].type) for name in values]
    stored_fields = [latest[name] for name in Event._fields[2:]]
    takes_precedence = _build_precedence(new) > _build_precedence(old)
    return _Statements(
        DriverStatement(insert.on_conflict_do_update(**options, where=takes_precedence)),
        build_first_completion([*stored_fields, parameters[-1]], latest.time < bindparam("at")),
        build_first_completion(parameters, latest.time > bindparam("at")),
    )


def _build_precedence(row: ColumnCollection[str, Any]) -> ColumnElement[Any]:
    """Later time; then higher action, rating and progress, so arrival order never decides."""
    zero, one = _render_integer(0), _render_integer(1)
    rating, progress = func.coalesce(row["rating"], zero), func.coalesce(row["progress"], one)
    return tuple_(row["time"], row["action"], rating, progress)


def _render_integer(value: int) -> ColumnElement[int]:
    """Return a constant that, unlike `literal`, is no parameter of the statement."""
    return literal_column(f"{value:d}")
