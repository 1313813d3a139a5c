"""The kinds of write, and how a group of them becomes one revision."""

import secrets
from collections.abc import Callable, Collection, Container, Sequence
from itertools import groupby
from time import time as get_current_time
from typing import NamedTuple

from sqlalchemy import Connection, literal_column, select

from matinee_export.data.events import hash_id, predates_deletion
from matinee_server.domain.errors import RequestError
from matinee_server.domain.events import Event, Impression
from matinee_server.store.database import Database
from matinee_server.store.driver_statement import DriverStatement, match_keys
from matinee_server.store.errors import PREDATES_DELETION, PredatesDeletionError
from matinee_server.store.event_writes import upsert_events
from matinee_server.store.impressions import append_impressions
from matinee_server.store.schema import ALL_MOVIES, SCHEMA_VERSION, commits, state, tombstones
from matinee_server.store.snapshot import Snapshot, StoreChanges
from matinee_server.store.tokens import create_token
from matinee_server.store.transaction import WriteTransaction

_PROBE_BYTES = 1 << 16  # More than a typical commit, so that such a commit fits if a probe did.

_SELECT_TOMBSTONES = DriverStatement(select(tombstones).where(match_keys(tombstones.c.user_hash)))
_INCREMENT_REVISION = DriverStatement(
    state.update().values(revision=state.c.revision + literal_column("1")).returning(state)
)


class RecordEvents(NamedTuple):
    events: Sequence[Event]
    server_timed_indices: Container[int] = ()  # Timestamped by the server, so not retries.


class RecordImpression(NamedTuple):
    impression: Impression
    is_server_timed: bool = False


class Operation(NamedTuple):
    """A write that shares no statement with others."""

    apply: Callable[[WriteTransaction], None]
    notified_slots: Collection[int] = ()  # See `CommitNotifier`.
    erases_user: bool = False


type Mutation = RecordEvents | RecordImpression | Operation


class MutationWriter:
    def __init__(self, database: Database) -> None:
        self._database = database

    def commit_mutations(self, mutations: Sequence[Mutation]) -> StoreChanges:
        """Apply `mutations` atomically, as one revision, and return the rows that took effect."""
        with self._database.begin_write() as connection:
            revision = _start_revision(connection)
            transaction = WriteTransaction(self._database, connection, revision, get_current_time())
            for _, run in groupby(mutations, lambda item: isinstance(item, Operation)):
                _apply_run(transaction, list(run))
            return Snapshot(connection).read_changes(revision - 1, transaction.written_tables)


def write_padding(transaction: WriteTransaction) -> None:
    """Use disk space, and change no data."""
    padding = secrets.token_hex(_PROBE_BYTES // 2)  # Random, because PostgreSQL compresses values.
    transaction.connection.execute(commits.insert(), {"revision": -1, "token": padding})
    transaction.connection.execute(commits.delete().where(commits.c.revision == -1))


def _start_revision(connection: Connection) -> int:
    """Increment the revision, store its token, and return it."""
    (row,) = _INCREMENT_REVISION.read_rows(connection)
    if row.schema_version < SCHEMA_VERSION:  # An old backup was restored while the store was open.
        from matinee_server.store.migrations.upgrade import upgrade_schema

        upgrade_schema(connection, row.schema_version)
    create_token(connection, row.revision)
    return row.revision


def _apply_run(transaction: WriteTransaction, run: Sequence[Mutation]) -> None:
    """Apply consecutive operations, or else consecutive records, which share their statements."""
    for item in run:
        if isinstance(item, Operation):
            item.apply(transaction)
    records = [item for item in run if isinstance(item, RecordEvents)]
    impressions = [item for item in run if isinstance(item, RecordImpression)]
    _reject_retries_of_deleted_data(transaction.connection, records, impressions)
    upsert_events(transaction, [event for record in records for event in record.events])
    append_impressions(transaction, [item.impression for item in impressions])


def _reject_retries_of_deleted_data(
    connection: Connection, records: Sequence[RecordEvents], impressions: Sequence[RecordImpression]
) -> None:
    """Raise if a write predates a deletion: it is a retry, or new data from a slow clock."""
    timed_events = [
        [(i, e) for i, e in enumerate(record.events) if i not in record.server_timed_indices]
        for record in records
    ]
    timed_impressions = [item.impression for item in impressions if not item.is_server_timed]
    user_ids = {event.user_id for entries in timed_events for _, event in entries}
    hashes = {id_: hash_id(id_) for id_ in user_ids.union(i.user_id for i in timed_impressions)}
    rows = _SELECT_TOMBSTONES.read_by_keys(connection, hashes.values())
    if not (times := {(row.user_hash, row.movie_hash): row.time for row in rows}):
        return

    def is_deleted(item: Event | Impression, *movie_hashes: bytes) -> bool:
        keys = [(hashes[item.user_id], key) for key in (ALL_MOVIES, *movie_hashes)]
        return predates_deletion(item.time, *map(times.get, keys))

    for entries in timed_events:
        if indices := [i for i, event in entries if is_deleted(event, hash_id(event.movie_id))]:
            raise PredatesDeletionError(indices)
    if any(map(is_deleted, timed_impressions)):
        raise RequestError("event_time", PREDATES_DELETION)
