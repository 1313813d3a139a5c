"""Recovery of a SQLite store from a crash, a restored backup and a full disk."""

import resource
import shutil
import sqlite3
from contextlib import closing, suppress

import pytest

from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.events import Event
from matinee_server.store import SQLITE_FILE, StoreUnavailableError, open_store

EVENT = Event("u", "m", 0.5, 1)


def read_events(directory):
    with open_store(ModelRepository(directory)) as store:
        return store.read_changes_since(0).events


@pytest.mark.parametrize("is_read_only", [False, True])
@pytest.mark.parametrize("method", ["offline copy", "backup API", "VACUUM INTO"])
@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_open_store_ignores_wal_of_replaced_database(
    tmp_path, monkeypatch, method, has_checkpoint, is_read_only
):
    live, backup = tmp_path / "live", tmp_path / "backup"
    with open_store(ModelRepository(live)) as store:
        store.record_events([EVENT])
    if method == "offline copy":
        shutil.copy(live / SQLITE_FILE, backup)
    with (
        open_store(ModelRepository(live)) as store,
        closing(sqlite3.connect(live / SQLITE_FILE)) as connection,
    ):
        store.record_events([EVENT])
        if method == "backup API":
            with closing(sqlite3.connect(backup)) as destination:
                connection.backup(destination)
        elif method == "VACUUM INTO":
            connection.execute("VACUUM INTO ?", [str(backup)])
        store.record_events(Event("early", str(index), 0.5, 1) for index in range(500))
        if has_checkpoint:
            connection.execute("PRAGMA wal_checkpoint(RESTART)")
        store.record_events([Event("late", "m", 0.5, 1)])
        # A copy of the files of an open store is what a killed process leaves.
        crashed, restored = (shutil.copytree(live, tmp_path / name) for name in "ab")
    assert len(read_events(crashed)) == 502
    shutil.copy(backup, restored / SQLITE_FILE)
    monkeypatch.setattr("os.access", lambda *_: not is_read_only)
    assert read_events(restored) == [EVENT]


def test_open_store_keeps_wal_after_checkpointed_schema_change(tmp_path):
    live = tmp_path / "live"
    with (
        open_store(ModelRepository(live)) as store,
        closing(sqlite3.connect(live / SQLITE_FILE)) as connection,
    ):
        store.set_hidden(["m"], True)
        connection.execute("CREATE TABLE other (value)")
        with store.open_snapshot():  # A reader prevents the WAL from restarting.
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
            store.record_events([EVENT])
        crashed = shutil.copytree(live, tmp_path / "crashed")
    assert read_events(crashed) == [EVENT]


def test_probe_write_fails_until_disk_has_space(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with open_store(ModelRepository(tmp_path)) as store:
        assert not store.last_commit_failed
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, limits[1]))
        try:
            with suppress(StoreUnavailableError):
                for index in range(100):
                    store.record_events([Event("u", str(index), 0.5, 1)])
            assert store.last_commit_failed
            with pytest.raises(StoreUnavailableError):
                store.probe_write()
            assert store.last_commit_failed
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert store.probe_write().events == []
        assert not store.last_commit_failed
