"""Statements that every commit runs, without SQLAlchemy's work for each execution and row."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import Any

from sqlalchemy import ClauseElement, ColumnElement, Connection, Row, literal_column

_KEYS = "{keys}"
_MAX_KEYS_PER_QUERY = 5000  # Databases limit the parameter count of a statement.


def match_keys(column: ColumnElement[Any]) -> ColumnElement[bool]:
    """Return the condition of a query for `DriverStatement.read_by_keys`."""
    return column.bool_op("IN")(literal_column(f"({_KEYS})"))


class DriverStatement:
    """A statement that is compiled once, and takes its parameters in their order in the SQL.

    Values pass to and from the driver unconverted: JSON is unsupported; a Boolean may be an int.
    """

    def __init__(self, statement: ClauseElement, column_keys: Sequence[str] | None = None) -> None:
        self._statement = statement
        self._column_keys = column_keys  # Of an INSERT. The default is all columns.
        self._sql_by_dialect: dict[str, str] = {}

    def read_rows(self, connection: Connection, *values: object) -> Sequence[Row[Any]]:
        return connection.exec_driver_sql(self._get_sql(connection), values).all()

    def write_rows(self, connection: Connection, rows: Sequence[tuple[object, ...]]) -> None:
        connection.exec_driver_sql(self._get_sql(connection), rows)

    def read_by_keys(self, connection: Connection, keys: Iterable[object]) -> Iterator[Row[Any]]:
        """Run a query whose only parameters are those of `match_keys`."""
        placeholder = "?" if _is_qmark(connection) else "%s"
        for batch in batched(keys, _MAX_KEYS_PER_QUERY, strict=False):
            sql = self._get_sql(connection).replace(_KEYS, ",".join([placeholder] * len(batch)))
            yield from connection.exec_driver_sql(sql, batch).all()

    def _get_sql(self, connection: Connection) -> str:
        dialect = connection.dialect
        if dialect.name not in self._sql_by_dialect:
            options: dict[str, Any] = {"paramstyle": "qmark" if _is_qmark(connection) else "format"}
            compiled = self._statement.compile(
                dialect=type(dialect)(**options), column_keys=self._column_keys
            )
            self._sql_by_dialect[dialect.name] = str(compiled)
        return self._sql_by_dialect[dialect.name]


def _is_qmark(connection: Connection) -> bool:
    return connection.dialect.paramstyle == "qmark"
