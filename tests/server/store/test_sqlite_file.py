"""SQLite-specific behavior, and the binding of a repository to its store."""

import random
import re
import resource
import shutil
import socket
import subprocess
import sys

import pytest
from sqlalchemy import event, make_url

from matinee_export.errors import InputError
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.events import Event
from matinee_server.store import SQLITE_FILE, StoreMismatchError, StoreUnavailableError, open_store
from tests.support.stores import create_empty_database

EVENT = Event("u", "m", 0.5, 1)


@pytest.fixture
def repository(tmp_path):
    return ModelRepository(tmp_path / "models ?#%")


def find_user_ids_on_disk(repository):
    content = b"".join(path.read_bytes() for path in repository.path.iterdir())
    return {match.decode() for match in re.findall(rb"user-\d{4}", content)}


def test_delete_user_erases_id_from_database_and_wal(repository):
    rng = random.Random(0)
    user_ids = [f"user-{number:04}" for number in range(2000)]
    with open_store(repository) as store:
        for _ in range(20):
            store.record_events(Event(rng.choice(user_ids), str(n), 0.5, 1) for n in range(1000))
        before, deleted = find_user_ids_on_disk(repository), set(user_ids[::8])
        for user_id in deleted:
            store.delete_user(user_id)
        assert find_user_ids_on_disk(repository) == before - deleted != before


def test_truncate_wal_is_retried_after_long_read(repository):
    with open_store(repository) as reader:
        with open_store(repository) as store:
            store.record_events([Event("user-0001", "m", 0.5, 1)])
            with reader.open_snapshot():
                store.delete_user("user-0001")
        assert find_user_ids_on_disk(repository) == set()


def test_read_changes_since_uses_indexes(repository):
    plans = []

    def explain_query(connection, cursor, statement, parameters, *_):
        if "BETWEEN" in statement:
            plans.extend(
                row[3] for row in cursor.execute(f"EXPLAIN QUERY PLAN {statement}", parameters)
            )

    with open_store(repository) as store:
        store.record_events([EVENT])
        event.listen(store._database._engine, "before_cursor_execute", explain_query)
        store.read_changes_since(0)
    assert {plan.split()[0] for plan in plans} == {"SEARCH"}


def test_record_fails_atomically_on_full_disk(repository):
    large_batch = [Event("secret", str(number), 0.5, 1) for number in range(10_000)]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with open_store(repository) as store:
        store.record_events([EVENT])
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
        try:
            with pytest.raises(StoreUnavailableError, match="disk") as error_info:
                store.record_events(large_batch)
            stored_events = store.read_changes_since(0).events
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert stored_events == [EVENT]
        assert store.last_commit_failed
        assert "secret" not in str(error_info.value)
        store.record_events(large_batch)
        assert len(store.read_changes_since(0).events) == 10_001


def test_open_store_without_store_imports_and_creates_nothing(tmp_path):
    script = (
        "import sys; from matinee_export.repository.model_repository import ModelRepository;"
        "from matinee_server.store import open_store;"
        "print(open_store(ModelRepository(sys.argv[1]), create=False), 'sqlalchemy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]) == b"None False\n"
    assert not any(tmp_path.iterdir())


def test_open_store_does_not_modify_read_only_repository(repository, tmp_path, monkeypatch):
    with open_store(repository) as store:
        store.record_events([EVENT])
    files = set(repository.path.iterdir())
    monkeypatch.setattr("os.access", lambda *_: False)  # File modes mean nothing to root.
    with open_store(repository) as store:
        assert store.read_changes_since(0).events == [EVENT]
        assert set(repository.path.iterdir()) == files
        with pytest.raises(StoreUnavailableError, match="readonly"):
            store.delete_user("u")
    assert open_store(ModelRepository(tmp_path)) is None


def test_open_store_finds_file_in_moved_repository(repository, tmp_path):
    with open_store(repository) as store:
        store.record_events([EVENT])
    copy = shutil.move(repository.path, tmp_path / "moved")
    with open_store(ModelRepository(copy), create=False) as store:
        assert store.read_changes_since(0).events == [EVENT]


def test_open_store_rejects_other_store_after_first_write(repository, tmp_path):
    open_store(repository).close()
    with open_store(repository, f"sqlite:///{tmp_path}/first.sqlite") as store:
        store.record_events([EVENT])
    with pytest.raises(StoreMismatchError, match=r"another store, .*first"):
        open_store(repository, f"sqlite:///{tmp_path}/second.sqlite")
    assert not (tmp_path / "second.sqlite").exists()
    with open_store(repository, create=False) as store:
        assert store.read_changes_since(0).events == [EVENT]


def test_open_store_rejects_missing_store(repository):
    open_store(repository).close()
    (repository.path / SQLITE_FILE).unlink()
    with pytest.raises(StoreMismatchError, match="is missing"):
        open_store(repository)


def test_open_store_requires_url_for_remote_repository(tmp_path):
    repository = ModelRepository(f"memory://{tmp_path.name}")
    assert open_store(repository) is None
    with (
        open_store(repository, f"sqlite:///{tmp_path}/s.sqlite") as explicit,
        open_store(repository) as reopened,
    ):
        assert reopened.id == explicit.id


@pytest.mark.parametrize(
    "url", ["hunter2", "mysql://a:hunter2@127.0.0.1/c", "sqlite://", "postgresql://a:hunter2/c"]
)
def test_open_store_rejects_invalid_url_without_quoting_it(repository, url):
    with pytest.raises(InputError, match="postgresql://") as error_info:
        open_store(repository, url)
    assert "hunter2" not in str(error_info.value)


def test_open_store_redacts_password_of_unreachable_database(repository):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(StoreUnavailableError, match=address) as error_info:
            open_store(repository, f"postgres://me:hunter2@{address}/db?password=hunter2")
    assert "hunter2" not in str(error_info.value)
    assert not repository.path.exists()


@pytest.mark.external
def test_open_store_saves_postgresql_url_without_password(repository, monkeypatch):
    with create_empty_database("postgresql") as text:
        url = make_url(text)
        url = url.set(password=url.password or "hunter2")
        with open_store(repository, url.render_as_string(hide_password=False)) as store:
            store.record_events([EVENT])
        assert make_url(repository.read_store_address().url).password is None
        monkeypatch.setenv("PGPASSWORD", url.password)
        with open_store(repository, create=False) as store:
            assert store.read_changes_since(0).events == [EVENT]
