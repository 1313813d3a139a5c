"""Connections and transactions: everything that differs between SQLite and PostgreSQL."""

import fcntl
import logging
import os
import secrets
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, NullPool, QueuePool, Table, create_engine, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, IntegrityError

from matinee_export.errors import InputError
from matinee_server.store.errors import StoreUnavailableError
from matinee_server.store.wal_guard import WalGuard

_TIMEOUT_SECONDS = 3
_CHECKPOINT_TIMEOUT_MILLISECONDS = 100
_ADVISORY_LOCK_KEY = int.from_bytes(b"matinee")
_MIN_SQLITE_VERSION = (3, 35)  # For RETURNING.

type InsertBuilder = Callable[[Table], sqlite.Insert | postgresql.Insert]  # With ON CONFLICT.

_logger = logging.getLogger(__name__)


def parse_url(text: str) -> URL:
    with suppress(ArgumentError, ValueError):
        url = make_url(text)
        # An unescaped @ would put part of the password into the host, and so into error messages.
        if "@" not in (url.host or ""):
            if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
                return url.set(drivername="postgresql")
            if url.drivername == "sqlite" and url.database and url.database != ":memory:":
                return URL.create("sqlite", database=str(Path(url.database).absolute()))
    raise InputError(
        "a store URL must be postgresql://USER:PASSWORD@HOST/DATABASE, with any @ or / in the "
        "password percent-encoded, or sqlite:///PATH"
    )


def redact_url(url: URL) -> str:
    query = url.difference_update_query(["password", "sslpassword"]).query
    public = URL.create(url.drivername, url.username, None, url.host, url.port, url.database, query)
    return public.render_as_string()


def is_read_only(directory: Path) -> bool:
    return directory.exists() and not os.access(directory, os.W_OK)


def open_database(url: URL) -> Database:
    return SQLiteDatabase(url) if url.drivername == "sqlite" else PostgreSQLDatabase(url)


class Database(ABC):
    build_insert: InsertBuilder
    is_read_only = False

    def __init__(self, url: URL, engine: Engine) -> None:
        self.name = redact_url(url)
        self._engine = engine

    @abstractmethod
    def begin_read(self) -> AbstractContextManager[Connection]:
        """Begin a transaction with snapshot isolation."""

    @abstractmethod
    def begin_write(self) -> AbstractContextManager[Connection]:
        """Begin the only write transaction of all processes. It is durable once the block exits."""

    def exists(self) -> bool:
        return True

    def truncate_wal(self) -> bool:
        """Remove deleted rows from SQLite's write-ahead log. Return False if it must be retried."""
        return True

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _begin_transaction(self, *setup_statements: str) -> Iterator[Connection]:
        # `from None`, and only the first line of the driver's message: the rest can quote data.
        try:
            with self._engine.begin() as connection:
                for statement in setup_statements:
                    connection.exec_driver_sql(statement)
                yield connection
        except DataError, IntegrityError:
            raise InputError("the store cannot hold one of these values") from None
        except DBAPIError as error:
            raise self._make_unavailable_error(str(error.orig).partition("\n")[0]) from None

    def _make_unavailable_error(self, cause: str | None) -> StoreUnavailableError:
        return StoreUnavailableError(f"the store {self.name} is unavailable: {cause}")


class SQLiteDatabase(Database):
    build_insert = staticmethod(sqlite.insert)

    def __init__(self, url: URL) -> None:
        if sqlite3.sqlite_version_info < _MIN_SQLITE_VERSION:
            raise InputError(
                f"the store needs SQLite 3.35 or later, and Python has {sqlite3.sqlite_version}: "
                "upgrade it, or use PostgreSQL with --store"
            )
        self._path = Path(url.database or "")
        self.is_read_only = is_read_only(self._path.parent)
        pool = NullPool if self.is_read_only else QueuePool
        engine = create_engine(url, creator=self._connect, poolclass=pool, hide_parameters=True)
        super().__init__(url, engine)
        self._wal_guard = WalGuard(self._path)
        self._has_randomized_cookie = False
        if not self.is_read_only and self._wal_guard.is_wal_orphaned():
            self._quarantine_wal()

    def _quarantine_wal(self) -> None:
        with self._lock_writers():
            if self._wal_guard.is_wal_orphaned():  # Checked again, now that nothing writes.
                path = self._wal_guard.wal_path.replace(f"{self._path}-wal.orphaned")
                _logger.warning("%s was replaced; its old WAL is now %s", self._path, path)

    def _connect(self) -> sqlite3.Connection:
        options = "mode=ro" if self.is_read_only else "mode=rw"
        guard = self._wal_guard
        if self.is_read_only and (not guard.wal_path.exists() or guard.is_wal_orphaned()):
            # There is no writer, and a reader could not create the WAL that it otherwise needs.
            options += "&immutable=1"
        uri = f"{self._path.as_uri()}?{options}"
        connection = sqlite3.connect(
            uri, timeout=_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        for pragma in ("synchronous = FULL", "fullfsync = ON", "secure_delete = ON"):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def begin_read(self) -> AbstractContextManager[Connection]:
        return self._begin_transaction("BEGIN")

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        setup_statements = "PRAGMA journal_mode = WAL", "BEGIN IMMEDIATE"
        with self._lock_writers():
            if not self._has_randomized_cookie:
                self._randomize_cookie()
            with self._begin_transaction(*setup_statements) as connection:
                yield connection
            self._wal_guard.update_marker()

    def _randomize_cookie(self) -> None:
        """Make the database file differ from all earlier copies of it, for `WalGuard`."""
        set_cookie = f"PRAGMA schema_version = {secrets.randbits(30)}"
        with self._begin_transaction("PRAGMA journal_mode = WAL", set_cookie):
            pass
        self._has_randomized_cookie = True
        self._run_checkpoint()

    @contextmanager
    def _lock_writers(self) -> Iterator[None]:
        """Queue the writers of all processes. SQLite's own lock polls, and so starves some."""
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            lock_file = Path(f"{self._path}-lock").open("ab")  # noqa: SIM115
        except OSError as error:
            raise self._make_unavailable_error(error.strerror) from None
        with lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            if not self._path.exists():
                self._path.touch()
            yield

    def exists(self) -> bool:
        return self._path.exists()

    def truncate_wal(self) -> bool:
        with self._lock_writers():
            return self._run_checkpoint()

    def _run_checkpoint(self) -> bool:
        # Writers wait while a checkpoint waits for readers, and training reads for seconds.
        set_timeout = f"PRAGMA busy_timeout = {_CHECKPOINT_TIMEOUT_MILLISECONDS}"
        with self._begin_transaction(set_timeout) as connection:
            try:
                return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {_TIMEOUT_SECONDS * 1000}")


class PostgreSQLDatabase(Database):
    build_insert = staticmethod(postgresql.insert)

    def __init__(self, url: URL) -> None:
        timeouts = {
            "connect_timeout": str(_TIMEOUT_SECONDS),
            "tcp_user_timeout": str(_TIMEOUT_SECONDS * 1000),
            "keepalives_idle": str(_TIMEOUT_SECONDS),
            "keepalives_interval": "1",
        }
        engine = create_engine(
            url.set(drivername="postgresql+psycopg", query=timeouts | dict(url.query)),
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            # A transaction pooler such as PgBouncer does not keep prepared statements.
            connect_args={"prepare_threshold": None},
            hide_parameters=True,
        )
        super().__init__(url, engine)

    def begin_read(self) -> AbstractContextManager[Connection]:
        return self._begin_transaction("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    def begin_write(self) -> AbstractContextManager[Connection]:
        # The idle timeout releases the lock of a replica that froze or lost its network.
        return self._begin_transaction(
            f"SET LOCAL lock_timeout = '{_TIMEOUT_SECONDS}s';"
            "SET LOCAL idle_in_transaction_session_timeout = '10s';"
            "SELECT set_config('synchronous_commit', 'on', true)"
            " WHERE current_setting('synchronous_commit') = 'off';"
            f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK_KEY})"
        )
