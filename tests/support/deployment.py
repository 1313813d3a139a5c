"""A model repository, a store and real servers, with the operations of whoever runs them."""

import os
import shutil
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import make_url

from matinee_export.repository.model_repository import ModelRepository
from matinee_server.store import SQLITE_FILE, open_store
from tests.support.server_process import run_server, wait_until
from tests.support.stores import create_empty_database, execute_admin_sql

# Each has one worker, so that a test chooses the worker that it calls.
SERVER_COUNT = 2
_FAKE_CLOCK_DIRECTORY = Path(__file__).with_name("fake_clock")


class Deployment:
    def __init__(self, database):
        self._resources = ExitStack()
        self._directory = Path(self._resources.enter_context(TemporaryDirectory()))
        self.store_url = self._resources.enter_context(create_empty_database(database))
        self.models = self._directory / "models"
        self.servers = [None] * SERVER_COUNT
        self._server_contexts = [self._resources.enter_context(ExitStack()) for _ in self.servers]
        self._clock_file = self._directory / "clock"
        self._store_backup = self._directory / "store-backup"
        self._models_backup = self._directory / "models-backup"

    def close(self):
        self._resources.close()

    def set_clock(self, unix_time):
        """Set the servers' wall clock, which stands still between calls."""
        temporary_file = self._clock_file.with_suffix(".new")
        temporary_file.write_text(str(unix_time))
        temporary_file.replace(self._clock_file)

    def start_servers(self):
        """Start the servers that are not running."""
        options = ["--store", self.store_url] if self.store_url else []
        import_paths = (str(_FAKE_CLOCK_DIRECTORY), os.environ.get("PYTHONPATH"))
        environment = {
            "PYTHONPATH": os.pathsep.join(filter(None, import_paths)),
            "MATINEE_TEST_CLOCK": str(self._clock_file),
        }

        def start_server(index):
            self.servers[index] = self.servers[index] or self._server_contexts[index].enter_context(
                run_server(self.models, *options, environment=environment)
            )

        with ThreadPoolExecutor() as executor:
            list(executor.map(start_server, range(SERVER_COUNT)))

    def stop_servers(self, indices=range(SERVER_COUNT), *, kill=False):
        """Stop servers by SIGTERM, or with `kill` send SIGKILL to their every process."""
        for index in indices:
            server, self.servers[index] = self.servers[index], None
            if kill:
                worker_pids = wait_until(server.list_worker_pids)
                server.process.send_signal(signal.SIGSTOP)  # Or it would replace the workers.
                for pid in [*worker_pids, server.process.pid]:
                    os.kill(pid, signal.SIGKILL)
            self._server_contexts[index].close()

    def create_backup(self):
        """Copy the model repository and then the store, as the documentation says."""
        shutil.rmtree(self._models_backup, ignore_errors=True)
        shutil.copytree(
            self.models, self._models_backup, ignore=shutil.ignore_patterns(f"{SQLITE_FILE}*")
        )
        self._store_backup.unlink(missing_ok=True)
        if self.store_url:
            _run_program("pg_dump", "--format=custom", "--file", self._store_backup, self.store_url)
        else:
            _copy_sqlite_database(self.models / SQLITE_FILE, self._store_backup)

    def restore_offline(self):
        """Put both backups back while no server runs. A leftover SQLite log stays in place."""
        shutil.rmtree(self.models / "versions")
        shutil.copytree(self._models_backup, self.models, dirs_exist_ok=True)
        if self.store_url:
            self.restore_store_online()
        else:
            shutil.copyfile(self._store_backup, self.models / SQLITE_FILE)

    def restore_store_online(self):
        """Replace the store under its open connections: SQLite's `.restore`, or a failover."""
        if not self.store_url:
            _copy_sqlite_database(self._store_backup, self.models / SQLITE_FILE)
            return
        url = make_url(self.store_url)
        standby = url.set(database=f"{url.database}_standby")
        execute_admin_sql(f"CREATE DATABASE {standby.database}")
        standby_url = standby.render_as_string(hide_password=False)
        _run_program("pg_restore", "--dbname", standby_url, self._store_backup)
        execute_admin_sql(f"DROP DATABASE {url.database} WITH (FORCE)")
        execute_admin_sql(f"ALTER DATABASE {standby.database} RENAME TO {url.database}")

    def advance_revision(self, commit_count):
        """Make commits that change no data, as other clients' traffic would."""
        with open_store(ModelRepository(self.models), self.store_url) as store:
            for _ in range(commit_count):
                store.set_hidden(["unused"], False)

    def read_store_bytes(self):
        """Return SQLite's database file and log, or the rows of PostgreSQL's tables."""
        if self.store_url:
            return _run_program("pg_dump", "--data-only", self.store_url)
        paths = (self.models / SQLITE_FILE, self.models / f"{SQLITE_FILE}-wal")
        return b"".join(path.read_bytes() for path in paths if path.exists())


def _run_program(*arguments):
    return subprocess.check_output(arguments)


def _copy_sqlite_database(source_path, target_path):
    with (
        closing(sqlite3.connect(source_path)) as source,
        closing(sqlite3.connect(target_path)) as target,
    ):
        source.backup(target)
