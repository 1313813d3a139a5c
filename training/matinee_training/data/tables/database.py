"""The result of an SQL query, fetched in batches from a read-only transaction."""

from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path

from matinee_export.errors import InputError
from matinee_training.data.tables.column_mapping import Field, map_columns
from matinee_training.data.tables.frames import BATCH_SIZE, read_batches
from matinee_training.data.tables.table import Table
from matinee_training.data.tables.urls import redact_url, translate_url_errors


def read_query(url: str, query: str, fields: Sequence[Field]) -> Table:
    from sqlalchemy import NullPool, create_engine  # Slow to import, and files do not need it.

    with translate_url_errors(url):
        engine = create_engine(url.replace("postgres://", "postgresql://"), poolclass=NullPool)
        if engine.name == "sqlite" and not Path(engine.url.database or "").is_file():
            raise InputError("no such file")  # Connecting would create it.
        with engine.connect() as connection:
            if engine.name == "sqlite":
                connection.exec_driver_sql("PRAGMA query_only = ON")
            connection.execution_options(
                stream_results=True, no_parameters=True, postgresql_readonly=True
            )
            result = connection.exec_driver_sql(query)
            mapping = map_columns(list(result.keys()), fields)
            return read_batches(redact_url(url), mapping, result.partitions(BATCH_SIZE), itemgetter)
