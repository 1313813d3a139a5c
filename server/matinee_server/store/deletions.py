"""The SQL that deletes feedback and users, and that merges one user into another."""

import secrets
from collections.abc import Sequence

import numpy as np
from sqlalchemy import ColumnElement, literal, select

from matinee_export.data.activity import Slot, get_slot
from matinee_export.data.events import hash_id
from matinee_server.domain.events import Event, TrainedEvents
from matinee_server.store.event_writes import assign_user_numbers, upsert_events
from matinee_server.store.impressions import append_impressions, erase_user_impressions
from matinee_server.store.schema import (
    ALL_MOVIES,
    events,
    merge_exclusions,
    merges,
    tombstones,
    users,
)
from matinee_server.store.snapshot import SELECT_ALL_EVENTS, parse_event
from matinee_server.store.transaction import WriteTransaction


def delete_events(
    transaction: WriteTransaction, user_id: str, movie_id: str | None, event_time: float | None
) -> None:
    """Delete the data of a user or of one pair: up to `event_time`, or all if that is None."""
    user_hash, connection = hash_id(user_id), transaction.connection
    movie_hash = ALL_MOVIES if movie_id is None else hash_id(movie_id)
    if event_time is not None and _is_redelivered(transaction, user_hash, movie_hash, event_time):
        return
    user_number = connection.scalar(select(users.c.number).where(users.c.user_hash == user_hash))
    condition = events.c.user_number == user_number
    if movie_id is not None:
        condition &= events.c.movie_id == movie_id
    deletion_time = transaction.now if event_time is None else event_time
    times, has_later_events = {movie_hash: deletion_time}, False
    if event_time is None:
        times |= _read_future_times(transaction, condition)
    else:
        # A tombstone masks all that a follower holds, so the rows that remain are sent again.
        is_later = condition & (events.c.time > event_time)
        resend = events.update().where(is_later).values(revision=transaction.revision)
        has_later_events = connection.execute(resend).rowcount > 0
        transaction.written_tables.add(events)
        condition &= events.c.time <= event_time
    connection.execute(events.delete().where(condition))
    is_merged = merges.c.target_number == user_number
    if movie_id is None:
        _delete_impressions(transaction, user_id, event_time)
        _delete_merges(transaction, is_merged)
        is_superseded = (tombstones.c.user_hash == user_hash) & (tombstones.c.time <= deletion_time)
        connection.execute(tombstones.delete().where(is_superseded))
        if not has_later_events:
            _anonymize_user(transaction, user_id)
    else:
        _exclude_movie_from_merges(transaction, is_merged, movie_hash)
    rows = [{"user_hash": user_hash, "movie_hash": key, "time": t} for key, t in times.items()]
    transaction.upsert_rows(tombstones, rows)


def merge_users(
    transaction: WriteTransaction, source_id: str, target_id: str, trained: Sequence[TrainedEvents]
) -> None:
    """Give the data of `source_id` to `target_id`, and delete `source_id`.

    `trained`, the source's history in the served versions, is copied into the store, so a
    follower sees only a tombstone and new rows. A row of `merges` redirects later training files.
    """
    source_hash, connection = hash_id(source_id), transaction.connection
    is_source = users.c.user_hash == source_hash
    moved_events = list(map(parse_event, connection.execute(SELECT_ALL_EVENTS.where(is_source))))
    query = select(tombstones.c.movie_hash, tombstones.c.revision)
    rows = connection.execute(query.where(tombstones.c.user_hash == source_hash))
    deletion_revisions = {row.movie_hash: row.revision for row in rows}
    stored_keys = set(map(_get_copy_key, moved_events))
    moved_events += [
        event
        for version in trained
        if deletion_revisions.get(ALL_MOVIES, 0) <= version.revision
        for event in version.events
        if deletion_revisions.get(hash_id(event.movie_id), 0) <= version.revision
        and _get_copy_key(event) not in stored_keys
    ]
    if ALL_MOVIES not in deletion_revisions:  # Otherwise its file rows are deleted or merged.
        target_number = assign_user_numbers(connection, [target_id])[target_id]
        values = {"source_hash": source_hash, "target_number": target_number}
        connection.execute(merges.insert(), values)
        if exclusions := [
            {"source_hash": source_hash, "movie_hash": k} for k in deletion_revisions
        ]:
            connection.execute(merge_exclusions.insert(), exclusions)
    _redirect_merges(transaction, source_hash, target_id)
    moved_impressions = erase_user_impressions(connection, source_id)
    delete_events(transaction, source_id, None, None)
    upsert_events(transaction, [event._replace(user_id=target_id) for event in moved_events])
    append_impressions(transaction, [i._replace(user_id=target_id) for i in moved_impressions])


def _get_copy_key(event: Event) -> tuple[object, ...]:
    """Return what a stored event shares with its copy in a version.

    The copy has a rounded rating, and a cleared opinion may have become a plain watch.
    """
    rating = None if event.rating is None else np.float32(event.rating)
    return event.movie_id, event.time, max(get_slot(event), Slot.OPINION), rating


def _is_redelivered(
    transaction: WriteTransaction, user_hash: bytes, movie_hash: bytes, event_time: float
) -> bool:
    query = select(tombstones.c.time).where(
        tombstones.c.user_hash == user_hash,
        tombstones.c.movie_hash.in_([ALL_MOVIES, movie_hash]),
        tombstones.c.time >= event_time,
    )
    return transaction.connection.scalar(query) is not None


def _read_future_times(
    transaction: WriteTransaction, condition: ColumnElement[bool]
) -> dict[bytes, float]:
    """Return, by movie hash, the latest time of the matching events whose clock was ahead.

    Each extends the tombstone of its own pair only, so feedback on other movies is accepted.
    """
    is_future = events.c.time > transaction.now
    query = select(events.c.movie_id, events.c.time).where(condition, is_future)
    rows = transaction.connection.execute(query.order_by(events.c.time))
    return {hash_id(row.movie_id): row.time for row in rows}


def _delete_impressions(
    transaction: WriteTransaction, user_id: str, event_time: float | None
) -> None:
    erased = erase_user_impressions(transaction.connection, user_id)
    if event_time is not None:
        append_impressions(transaction, [item for item in erased if item.time > event_time])


def _anonymize_user(transaction: WriteTransaction, user_id: str) -> None:
    user_hash = hash_id(user_id)
    blank_id, random_hash = "-" * len(user_id.encode()), secrets.token_bytes(len(user_hash))
    statement = users.update().where(users.c.user_hash == user_hash)
    transaction.connection.execute(statement.values(user_id=blank_id, user_hash=random_hash))


def _delete_merges(transaction: WriteTransaction, condition: ColumnElement[bool]) -> None:
    """Afterwards, the tombstones of the sources mask their file rows."""
    is_orphaned = merge_exclusions.c.source_hash.in_(select(merges.c.source_hash).where(condition))
    transaction.connection.execute(merge_exclusions.delete().where(is_orphaned))
    transaction.connection.execute(merges.delete().where(condition))


def _exclude_movie_from_merges(
    transaction: WriteTransaction, condition: ColumnElement[bool], movie_hash: bytes
) -> None:
    rows = select(merges.c.source_hash, literal(movie_hash)).where(condition)
    insert = transaction.build_insert(merge_exclusions)
    statement = insert.from_select(["source_hash", "movie_hash"], rows).on_conflict_do_nothing()
    transaction.connection.execute(statement)


def _redirect_merges(transaction: WriteTransaction, source_hash: bytes, target_id: str) -> None:
    """Flatten a chain: the users who were merged into the source now belong to `target_id`."""
    source_number = select(users.c.number).where(users.c.user_hash == source_hash)
    is_merged = merges.c.target_number == source_number.scalar_subquery()
    connection = transaction.connection
    if connection.scalar(select(merges.c.source_hash).where(is_merged).limit(1)):
        target_number = assign_user_numbers(connection, [target_id])[target_id]
        connection.execute(merges.update().where(is_merged).values(target_number=target_number))
