"""Running the Alembic scripts."""

import threading

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection

from matinee_server.store.schema import SCHEMA_VERSION, state

_ALEMBIC_LOCK = threading.Lock()  # `alembic.context` and `alembic.op` are process-wide.


def upgrade_schema(connection: Connection, stored_version: int) -> None:
    """Upgrade from `stored_version` to `SCHEMA_VERSION`, in the caller's write transaction."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "matinee_server.store:migrations")
    with _ALEMBIC_LOCK:
        # A store that was never upgraded has no Alembic table.
        command.stamp(config, str(stored_version), purge=True)
        command.upgrade(config, str(SCHEMA_VERSION))
    connection.execute(state.update().values(schema_version=SCHEMA_VERSION))
