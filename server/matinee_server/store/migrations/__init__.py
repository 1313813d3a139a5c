"""Creating and upgrading the schema, whose version is `matinee_state.schema_version`.

To change it, edit `schema.py`, increment `SCHEMA_VERSION`, and add an Alembic script to versions/.
"""

import secrets
from typing import Any

from sqlalchemy import Connection, Row, inspect, select

from matinee_server.store.database import Database
from matinee_server.store.errors import StoreMismatchError
from matinee_server.store.schema import SCHEMA_VERSION, metadata, state


def read_state(database: Database) -> Row[Any] | None:
    """Return the row of `matinee_state`, or None if the database holds no store yet."""
    if not database.exists():
        return None
    with database.begin_read() as connection:
        return _select_state(connection, database.name)


def prepare_schema(database: Database, row: Row[Any] | None) -> str:
    """Create or upgrade the tables, given the result of `read_state`, and return the store's id."""
    if row and (row.schema_version == SCHEMA_VERSION or database.is_read_only):
        return row.store_id
    if row:  # Alembic's import is slow, so it happens only here, before the write lock is taken.
        from matinee_server.store.migrations.upgrade import upgrade_schema
    with database.begin_write() as connection:
        # Read again under the lock: another process may have done the work.
        if current_row := _select_state(connection, database.name):
            if row and current_row.schema_version < SCHEMA_VERSION:
                upgrade_schema(connection, current_row.schema_version)
            return current_row.store_id
        metadata.create_all(connection)
        store_id = secrets.token_hex(8)
        values = {"store_id": store_id, "schema_version": SCHEMA_VERSION, "revision": 0}
        connection.execute(state.insert(), values)
        return store_id


def _select_state(connection: Connection, store_name: str) -> Row[Any] | None:
    if not inspect(connection).has_table(state.name):
        return None
    row = connection.execute(select(state)).first()
    if row and row.schema_version > SCHEMA_VERSION:
        raise StoreMismatchError(
            f"the store {store_name} has schema {row.schema_version}, and this release supports "
            f"schemas up to {SCHEMA_VERSION}: upgrade Matinee"
        )
    return row
