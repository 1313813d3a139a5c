"""Commit tokens, the changes that writes return, and schema migrations."""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select

from matinee_export.data.movie import Movie
from matinee_export.errors import InputError
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.events import Event, Impression
from matinee_server.store import StoreHistoryChangedError, open_store, schema, tokens
from tests.support.stores import create_empty_database
from tests.support.versions import make_manifest

ARCHIVE = Path(__file__).parents[2] / "fixtures/format-2-schema-1.tar.xz"
EVENT = Event("u", "m", 0.5, 10)


def downgrade_schema(store, version):
    """Make the store what schema 1 or 2 would hold after the same writes."""
    tables = [
        schema.events,
        schema.impressions,
        schema.rules,
        schema.merges,
        schema.merge_exclusions,
    ]
    if version == 1:
        tables += [schema.commits, schema.expired_tokens]
    with store._database.begin_write() as connection:
        connection.exec_driver_sql(
            "CREATE TABLE matinee_events AS SELECT user_number, movie_id, rating, time, revision,"
            " rating IS NOT NULL AS is_opinion FROM matinee_feedback WHERE slot < 2"
        )
        for table in tables:
            table.drop(connection)
        connection.execute(schema.state.update().values(schema_version=version))


def restore_revision(store, revision):
    """Simulate a restore that loses later commits, which only set hidden flags."""
    with store._database.begin_write() as connection:
        connection.execute(schema.hidden.delete())
        connection.execute(schema.commits.delete().where(schema.commits.c.revision > revision))
        connection.execute(schema.state.update().values(revision=revision))


def make_manifest_at(store, changes):
    return make_manifest(store_id=store.id, revision=changes.revision, token=changes.token)


def test_write_methods_return_the_changes_that_a_follower_would_read(store):
    revision, token = 0, ""
    for write, arguments in [
        (store.record_events, [[EVENT, EVENT._replace(rating=None)]]),
        (store.record_events, [[EVENT._replace(time=5)]]),
        (store.delete_feedback, ["u", "m"]),
        (store.record_events, [[EVENT._replace(movie_id="n")]]),
        (store.upsert_movies, [[Movie("m", "Title")]]),
        (store.set_hidden, [["m"], True]),
        (store.record_impression, [Impression("u", "list", ("m",), time.time())]),
        (store.merge_users, ["u", "v"]),
        (store.delete_user, ["v", 5]),
        (store.delete_user, ["u"]),
        (store.probe_write, []),
    ]:
        changes = write(*arguments)
        assert changes == store.read_changes_since(revision, token)
        assert (changes.previous_revision, changes.previous_token) == (revision, token)
        assert changes.revision == revision + 1
        assert changes.token not in ("", token)
        revision, token = changes.revision, changes.token
    other_event = EVENT._replace(user_id="w")
    assert [store.record_events([other_event]).events for _ in range(2)] == [[other_event], []]
    assert store.record_events([]) is None


def test_read_changes_since_detects_restore_after_revision_catches_up(store):
    backup, lost = store.record_events([EVENT]), store.set_hidden(["m"], True)
    restore_revision(store, backup.revision)
    for _ in range(3):
        with pytest.raises(StoreHistoryChangedError):
            store.read_changes_since(lost.revision, lost.token)
        store.delete_user("u")
    assert store.read_changes_since(backup.revision, backup.token).revision == 4


def test_commit_tokens_are_bounded_and_expired_one_forces_reload(store, monkeypatch):
    monkeypatch.setattr(tokens, "RETAINED_TOKEN_COUNT", 3)
    monkeypatch.setattr(tokens, "TOKEN_PRUNE_INTERVAL", 2)
    first, *_ = [store.record_events([EVENT]) for _ in range(8)]
    with store._database.begin_read() as connection:
        assert connection.scalar(select(func.count()).select_from(schema.commits)) == 3
    with pytest.raises(StoreHistoryChangedError):
        store.read_changes_since(first.revision, first.token)


def test_read_changes_for_rejects_version_trained_on_lost_commit_of_any_age(store, monkeypatch):
    monkeypatch.setattr(tokens, "RETAINED_TOKEN_COUNT", 3)
    monkeypatch.setattr(tokens, "TOKEN_PRUNE_INTERVAL", 2)
    retained = [store.record_events([EVENT])]
    lost = [store.set_hidden(["m"], True) for _ in range(2)]
    restore_revision(store, 1)
    for _ in range(8):
        retained.append(store.record_events([EVENT]))
        for changes in lost:
            with pytest.raises(StoreHistoryChangedError, match="restored from a backup"):
                store.read_changes_for(make_manifest_at(store, changes))
        for changes in retained:
            store.read_changes_for(make_manifest_at(store, changes))


def test_read_changes_for_checks_versions_trained_on_schema_1(store):
    store.record_events([EVENT])
    downgrade_schema(store, 1)
    store.record_events([EVENT])
    retained, lost = (
        make_manifest(store_id=store.id, revision=revision).model_copy(update={"format_version": 2})
        for revision in (1, 2)
    )
    assert store.read_changes_for(retained).revision == 2
    with pytest.raises(StoreHistoryChangedError, match="restored from a backup"):
        store.read_changes_for(lost)


@pytest.mark.parametrize("version", [1, 2])
def test_open_store_migrates_old_schema_with_concurrent_openers(store, tmp_path, url, version):
    events = {EVENT, EVENT._replace(rating=None, time=20)}
    store.record_events(events)
    downgrade_schema(store, version)
    assert set(store.read_changes_since(0).events) == events

    def read_events(_):
        with open_store(ModelRepository(tmp_path), url) as opened:
            return set(opened.read_changes_since(0).events)

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(read_events, range(4))) == [events] * 4
    with store._database.begin_read() as connection:
        options = {"version_table": "matinee_alembic_version"}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, schema.metadata) == []
        assert connection.scalar(select(schema.state.c.schema_version)) == schema.SCHEMA_VERSION


def test_record_migrates_schema_1_backup_restored_while_open(store):
    downgrade_schema(store, 1)
    assert store.record_events([EVENT]).events == [EVENT]


def test_open_store_preserves_released_store_read_only_and_migrated(tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVE, tmp_path, filter="data")
    with monkeypatch.context() as patch:
        patch.setattr("os.access", lambda *_: False)
        with open_store(ModelRepository(tmp_path)) as store:
            expected = store.read_changes_since(0)
    assert all([expected.events, expected.tombstones, expected.movies, expected.hidden])
    with open_store(ModelRepository(tmp_path)) as store:
        assert store.read_changes_since(0) == expected
        assert store.record_events([EVENT]).previous_revision == expected.revision


def test_open_store_imports_alembic_only_to_migrate(tmp_path):
    script = (
        "import sys; from matinee_export.repository.model_repository import ModelRepository;"
        "from matinee_server.store import open_store;"
        "[open_store(ModelRepository(sys.argv[1])).probe_write() for _ in range(2)];"
        "print('alembic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]) == b"False\n"


def test_open_store_names_unsupported_sqlite_version(tmp_path, monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr("sqlite3.sqlite_version", "3.34.1")
    with pytest.raises(InputError, match=r"3\.35 or later.*3\.34\.1"):
        open_store(ModelRepository(tmp_path))


@pytest.mark.external
def test_postgresql_connections_keep_no_session_state(tmp_path):
    with (
        create_empty_database("postgresql") as url,
        open_store(ModelRepository(tmp_path), url) as store,
    ):
        for _ in range(10):
            store.record_events([EVENT, EVENT._replace(movie_id="n")])
            store.read_changes_since(0)
        with store._database.begin_read() as connection:
            for source in (
                "pg_prepared_statements",
                "pg_settings WHERE source = 'session' AND name <> 'transaction_isolation'",
                "pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()",
            ):
                assert connection.exec_driver_sql(f"SELECT * FROM {source}").all() == []


def test_expired_tokens_stay_aligned_after_a_commit_without_a_token(store, monkeypatch):
    monkeypatch.setattr(tokens, "RETAINED_TOKEN_COUNT", 1)
    monkeypatch.setattr(tokens, "TOKEN_PRUNE_INTERVAL", 6)
    commits = [store.record_events([EVENT])]
    with store._database.begin_write() as connection:  # As a schema 1 server would commit.
        connection.execute(schema.state.update().values(revision=schema.state.c.revision + 1))
    commits += [store.record_events([EVENT]) for _ in range(4)]
    for changes in commits:
        assert store.read_changes_for(make_manifest_at(store, changes)).revision == 6
