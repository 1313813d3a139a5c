"""One write transaction: its revision, and the replicated tables that it has written."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, Insert, Table, case

from matinee_server.store.database import Database, InsertBuilder
from matinee_server.store.schema import tombstones


class WriteTransaction:
    def __init__(self, database: Database, connection: Connection, revision: int, now: float):
        self.build_insert = database.build_insert
        self.connection = connection
        self.revision = revision
        self.now = now
        self.written_tables: set[Table] = set()  # Those with rows of this `revision`.

    def upsert_rows(self, table: Table, rows: Sequence[dict[str, Any]]) -> None:
        """Insert or replace `rows`, which have no `revision` column."""
        if rows:
            stamped_rows = [row | {"revision": self.revision} for row in rows]
            self.connection.execute(_build_upsert(self.build_insert, table), stamped_rows)
            self.written_tables.add(table)


@cache
def _build_upsert(build_insert: InsertBuilder, table: Table) -> Insert:
    insert = build_insert(table)
    new, old = insert.excluded, table.c
    values: dict[str, Any] = {c.name: new[c.name] for c in old if not c.primary_key}
    if table is tombstones:  # A slower clock must not readmit the retries of a deletion.
        values["time"] = case((new.time > old.time, new.time), else_=old.time)
    return insert.on_conflict_do_update(index_elements=table.primary_key, set_=values)
