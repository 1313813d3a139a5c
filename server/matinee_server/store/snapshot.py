"""Consistent reads of the store at one revision."""

import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Row,
    Select,
    bindparam,
    literal,
    select,
)

from matinee_export.data.events import Action
from matinee_export.data.movie import Movie
from matinee_server.domain.events import (
    MAX_LIVE_IMPRESSION_LISTS,
    Changes,
    Event,
    Impression,
    Merge,
    Tombstone,
)
from matinee_server.domain.rules import Rule
from matinee_server.store import schema, tokens
from matinee_server.store.driver_statement import DriverStatement
from matinee_server.store.impressions import (
    IS_RETAINED,
    SELECT_IMPRESSIONS,
    compute_cutoff,
    parse_impression,
)
from matinee_server.store.packed_rows import PackedRows
from matinee_server.store.schema import (
    events,
    hidden,
    impressions,
    legacy_events,
    merge_exclusions,
    merges,
    movies,
    rules,
    state,
    tombstones,
    users,
)

_REPLICATED_TABLES = events, tombstones, movies, hidden, rules, impressions
_ACTIONS = tuple(Action)
_FETCH_SIZE = 2000  # Trades round trips against the time for which one fetch holds the GIL.
# Rows in larger batches live long enough to trigger full garbage collections: four times slower.
_BATCH_SIZE = 250


def _match_revision_range(table: FromClause) -> ColumnElement[bool]:
    # With both bounds, query planners choose the index even before they know the values.
    return table.c.revision.between(bindparam("first"), bindparam("last"))


def _select_events(table: FromClause, *columns: ColumnElement[Any]) -> Select[Any]:
    """Select the fields of `Event`. `columns` are those after `time`."""
    query = select(users.c.user_id, table.c.movie_id, table.c.rating, table.c.time, *columns)
    return query.join_from(table, users, table.c.user_number == users.c.number)


_SELECT_STATE = DriverStatement(select(state))
SELECT_ALL_EVENTS = _select_events(events, *(events.c[name] for name in Event._fields[4:]))
_SELECT_LEGACY_EVENTS = _select_events(legacy_events, *map(literal, Event._field_defaults.values()))
_SELECT_NEW_EVENTS = DriverStatement(SELECT_ALL_EVENTS.where(_match_revision_range(events)))
_SELECT_NEW_IMPRESSIONS = DriverStatement(
    SELECT_IMPRESSIONS.where(_match_revision_range(impressions))
    .order_by(impressions.c.revision.desc(), impressions.c.number.desc())
    .suffix_with(f"LIMIT {MAX_LIVE_IMPRESSION_LISTS}")  # `limit()` would add parameters.
)
_SELECT_RETAINED_IMPRESSIONS = SELECT_IMPRESSIONS.where(IS_RETAINED).order_by(
    impressions.c.microseconds
)
_SELECT_TOMBSTONES = select(
    tombstones.c.user_hash, tombstones.c.movie_hash, tombstones.c.time
).where(_match_revision_range(tombstones))
_SELECT_MOVIES = select(movies.c.description).where(_match_revision_range(movies))
_SELECT_HIDDEN = select(hidden).where(_match_revision_range(hidden))
_SELECT_RULES = select(rules).where(_match_revision_range(rules))


def parse_event(row: Sequence[Any]) -> Event:
    user_id, movie_id, rating, time, action, progress, recommendation_id, is_thumb = row
    return Event(
        user_id,
        movie_id,
        rating,
        time,
        _ACTIONS[action],
        progress,
        recommendation_id,
        bool(is_thumb),
    )


def _parse_tombstone(row: Sequence[Any]) -> Tombstone:
    user_hash, movie_hash, time = row
    return Tombstone(user_hash, movie_hash or None, time)


@dataclass
class StoreChanges(Changes):
    """Changes that apply to a follower at `previous_revision` and `previous_token`.

    A token identifies the history up to its revision. It is "" for revision 0 and for commits made
    under schema 1.
    """

    token: str = ""
    previous_revision: int = 0
    previous_token: str = ""


class Snapshot:
    """One transaction's view. `since` omits the rows last written at or before that revision."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        (row,) = _SELECT_STATE.read_rows(connection)
        self.revision: int = row.revision
        self._has_tokens = row.schema_version > 1  # A read-only store is not migrated.
        self._has_schema_3 = row.schema_version > 2

    def read_token(self, revision: int) -> str:
        """Return the token of the commit that made `revision`, or "" if none is stored."""
        return tokens.read_token(self._connection, revision) if self._has_tokens else ""

    def has_commit(self, revision: int, token: str) -> bool:
        """Return whether `token` is that of `revision` in this history, even if it has expired."""
        prefix = tokens.read_token_prefix(self._connection, revision) if self._has_tokens else ""
        return token.startswith(prefix) if prefix else not token

    def read_changes(
        self, since: int, tables: Container[object] = _REPLICATED_TABLES
    ) -> StoreChanges:
        """Return the rows of `tables` that were written after revision `since`."""
        previous_token = self.read_token(since)
        return StoreChanges(
            revision=self.revision,
            events=self.read_events(since) if events in tables else [],
            tombstones=self.read_tombstones(since) if tombstones in tables else [],
            movies=self.read_movies(since) if movies in tables else [],
            hidden=self.read_hidden_flags(since) if hidden in tables else {},
            rules=self.read_rules(since) if rules in tables else {},
            impressions=self._read_impressions(since) if impressions in tables else [],
            token=previous_token if since == self.revision else self.read_token(self.revision),
            previous_revision=since,
            previous_token=previous_token,
        )

    def read_backlog(self, since: int) -> StoreChanges:
        """Like `read_changes`, with what no version holds, and never holding the GIL for long."""
        changes = self.read_changes(since, [movies])
        changes.events = self._read_packed_events(since)
        span = {"first": since + 1, "last": self.revision}
        changes.tombstones = self._read_packed(_SELECT_TOMBSTONES, _parse_tombstone, **span)
        changes.hidden = self.read_hidden_flags()
        changes.rules = self.read_rules()
        changes.impressions = self._read_latest_impressions()
        return changes

    def read_events(self, since: int = 0) -> list[Event]:
        if not self._has_schema_3:
            return list(self._read_packed_events(since))
        return list(map(parse_event, self._read_new_rows(_SELECT_NEW_EVENTS, since)))

    def stream_event_batches(self, field_count: int) -> Iterator[Sequence[Sequence[Any]]]:
        """Stream all events in bounded memory, as rows of `Event`'s first `field_count` fields."""
        query = SELECT_ALL_EVENTS if self._has_schema_3 else _SELECT_LEGACY_EVENTS
        return self._stream_batches(query.with_only_columns(*query.selected_columns[:field_count]))

    def stream_impression_batches(self) -> Iterator[list[Impression]]:
        """Stream the retained impressions in bounded memory, oldest first."""
        if self._has_schema_3:
            cutoff = compute_cutoff(time.time())
            for rows in self._stream_batches(_SELECT_RETAINED_IMPRESSIONS, cutoff=cutoff):
                yield list(map(parse_impression, rows))

    def read_tombstones(self, since: int = 0) -> list[Tombstone]:
        return list(map(_parse_tombstone, self._read_rows(_SELECT_TOMBSTONES, since)))

    def read_movies(self, since: int = 0) -> list[Movie]:
        rows = self._read_rows(_SELECT_MOVIES, since)
        return [schema.deserialize_movie(row.description) for row in rows]

    def read_hidden_flags(self, since: int = 0) -> dict[str, bool]:
        return {row.movie_id: row.is_hidden for row in self._read_rows(_SELECT_HIDDEN, since)}

    def read_rules(self, since: int = 0) -> dict[str, Rule | None]:
        """Return rules by name. A deleted rule is None."""
        rows = self._read_rows(_SELECT_RULES, since) if self._has_schema_3 else ()
        return {
            row.name: row.definition and schema.deserialize_rule(row.definition) for row in rows
        }

    def read_merges(self) -> list[Merge]:
        if not self._has_schema_3:
            return []
        exclusions = defaultdict[bytes, list[bytes]](list)
        for source_hash, movie_hash in self._connection.execute(select(merge_exclusions)):
            exclusions[source_hash].append(movie_hash)
        is_target = merges.c.target_number == users.c.number
        query = select(merges.c.source_hash, users.c.user_id).where(is_target)
        return [
            Merge(source_hash, target_id, frozenset(exclusions.get(source_hash, ())))
            for source_hash, target_id in self._connection.execute(query)
        ]

    def _read_packed_events(self, since: int) -> Sequence[Event]:
        if self._has_schema_3:
            query = SELECT_ALL_EVENTS.where(_match_revision_range(events))
        else:
            query = _SELECT_LEGACY_EVENTS.where(_match_revision_range(legacy_events))
        return self._read_packed(query, parse_event, first=since + 1, last=self.revision)

    def _read_impressions(self, since: int) -> list[Impression]:
        rows = self._read_new_rows(_SELECT_NEW_IMPRESSIONS, since) if self._has_schema_3 else ()
        cutoff = compute_cutoff(time.time())  # Not in SQL, where it could select the wrong index.
        return [parse_impression(row) for row in reversed(rows) if row[1] > cutoff]

    def _read_latest_impressions(self) -> Sequence[Impression]:
        if not self._has_schema_3:
            return []
        times = select(impressions.c.microseconds).order_by(impressions.c.microseconds.desc())
        oldest = self._connection.scalar(times.offset(MAX_LIVE_IMPRESSION_LISTS - 1).limit(1))
        cutoff = max(compute_cutoff(time.time()), (oldest or 0) - 1)
        return self._read_packed(_SELECT_RETAINED_IMPRESSIONS, parse_impression, cutoff=cutoff)

    def _read_packed[T](
        self, query: Select[Any], parse_row: Callable[[Any], T], **values: int
    ) -> Sequence[T]:
        batches = self._stream_batches(query, **values)
        rows = PackedRows(batches, parse_row)
        return rows if len(rows) > _FETCH_SIZE else list(rows)

    def _stream_batches(self, query: Select[Any], **values: int) -> Iterator[Sequence[Row[Any]]]:
        options = {"stream_results": True, "max_row_buffer": _FETCH_SIZE}
        result = self._connection.execute(query, values, execution_options=options)
        return result.partitions(_BATCH_SIZE)

    def _read_new_rows(self, query: DriverStatement, since: int) -> Sequence[Row[Any]]:
        if since >= self.revision:
            return ()
        return query.read_rows(self._connection, since + 1, self.revision)

    def _read_rows(self, query: Select[Any], since: int) -> Iterator[Row[Any]]:
        if since < self.revision:
            yield from self._connection.execute(query, {"first": since + 1, "last": self.revision})
