import sqlite3
import threading
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest

from matinee.v1.recommender_pb2 import (
    GetUserProfileRequest,
    GetUserProfileResponse,
    RecommendRequest,
    RecommendResponse,
)
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.api.recommender_service import RecommenderService
from matinee_server.domain.events import Event
from matinee_server.observability.health import HealthState
from matinee_server.observability.metrics import MetricsRecorder
from matinee_server.runtime import store_replicator
from matinee_server.runtime.errors import UnavailableError
from matinee_server.runtime.request_queue import Deadline
from matinee_server.runtime.scheduler import Scheduler
from matinee_server.runtime.served_versions import ServedVersion, ServedVersions
from matinee_server.runtime.store_replicator import StoreReplicator
from matinee_server.runtime.version_loader import load_engine
from matinee_server.runtime.version_watcher import VersionWatcher
from matinee_server.store import SQLITE_FILE, StoreUnavailableError, open_store
from tests.support.server_process import wait_until

HEALTHY = HealthState(can_read=True, is_store_connected=True, can_write=True)


@pytest.fixture
def worker(models):
    """A worker's runtime, and `other_store`, through which another worker would write."""

    def load_version(name):
        engine = load_engine(repository, name)
        replicator.add_engine(engine)
        return ServedVersion(engine)

    repository, metrics = ModelRepository(models), MetricsRecorder()
    with ExitStack() as resources:
        store, other_store = (resources.enter_context(open_store(repository)) for _ in range(2))
        replicator = resources.enter_context(closing(StoreReplicator(store)))
        versions = ServedVersions(load_version(repository.get_live_version()))
        scheduler = Scheduler(versions, replicator, metrics, 100)
        yield SimpleNamespace(
            store=store,
            other_store=other_store,
            replicator=replicator,
            scheduler=scheduler,
            service=RecommenderService(scheduler, metrics),
            watcher=VersionWatcher(repository, scheduler, replicator, load_version, metrics),
        )


def get_top_movie(worker, user_id):
    reply = worker.service.recommend(RecommendRequest(user_id=user_id), Deadline())
    return RecommendResponse.FromString(reply.outcome).recommendations[0].movie_id


def get_watched_ids(worker, user_id):
    reply = worker.service.get_user_profile(GetUserProfileRequest(user_id=user_id), Deadline())
    return {entry.movie_id for entry in GetUserProfileResponse.FromString(reply.outcome).feedback}


def record_watch(store, user_id, movie_id):
    store.record_events([Event(user_id, movie_id, None, 1.7e9)])


@contextmanager
def block_reads(store):
    is_blocked, released = threading.Event(), threading.Event()

    def block(*_position):
        is_blocked.set()
        released.wait()
        raise StoreUnavailableError("timed out")

    store.read_changes_since = block
    is_blocked.wait()
    try:
        yield
    finally:
        del store.read_changes_since
        released.set()


def test_own_writes_are_applied_without_reading_the_store(worker):
    with block_reads(worker.store):
        record_watch(worker.store, "u1", top_movie := get_top_movie(worker, "u1"))
        assert get_top_movie(worker, "u1") != top_movie
        worker.store.set_hidden([top_movie := get_top_movie(worker, "u2")], True)
        assert get_top_movie(worker, "u2") != top_movie


def test_other_workers_writes_are_applied_before_the_next_reply(worker):
    for number in range(20):
        record_watch(worker.store if number % 3 else worker.other_store, "new", f"m{number}")
        assert len(get_watched_ids(worker, "new")) == number + 1


def test_own_write_does_not_mask_an_unfetched_write_of_the_same_user(worker, monkeypatch):
    with block_reads(worker.store), monkeypatch.context() as patch:
        patch.setattr(store_replicator, "_FETCH_TIMEOUT_SECONDS", 0.05)
        record_watch(worker.other_store, "new", "m1")
        record_watch(worker.store, "new", "m2")
        with pytest.raises(UnavailableError):
            get_watched_ids(worker, "new")
    wait_until(lambda: worker.replicator.get_health() == HEALTHY)


def test_blocked_store_fails_only_reads_that_would_be_stale(worker, monkeypatch):
    top_movie = get_top_movie(worker, "u1")
    with block_reads(worker.store), monkeypatch.context() as patch:
        patch.setattr(store_replicator, "_FETCH_TIMEOUT_SECONDS", 0.05)
        wait_until(lambda: not worker.replicator.get_health().is_store_connected)
        assert worker.replicator.get_health().can_read
        assert get_top_movie(worker, "u1") == top_movie

        record_watch(worker.other_store, "u1", top_movie)
        with pytest.raises(UnavailableError):
            get_top_movie(worker, "u1")
        assert get_top_movie(worker, "u2")
        assert not worker.replicator.get_health().can_read
    wait_until(lambda: worker.store.commit_notifier.slots == worker.replicator._replicated_slots)
    wait_until(lambda: worker.replicator.get_health() == HEALTHY)
    assert get_top_movie(worker, "u1") != top_movie


def test_failed_apply_serves_nothing_until_the_engine_is_reloaded(worker):
    def fail(_changes, **_options):
        raise MemoryError

    worker.scheduler.versions.live.engine.apply_changes = fail
    record_watch(worker.store, "new", "m1")
    with pytest.raises(UnavailableError):
        get_watched_ids(worker, "new")
    worker.scheduler.wait_for_heartbeat()
    assert not worker.replicator.get_health().can_read
    worker.watcher.update_versions()
    assert get_watched_ids(worker, "new") == {"m1"}
    assert worker.replicator.get_health() == HEALTHY


def test_restored_store_is_reloaded_even_after_its_revision_catches_up(worker, models):
    with (
        closing(sqlite3.connect(models / SQLITE_FILE)) as database,
        closing(sqlite3.connect(":memory:")) as backup,
        block_reads(worker.store),
    ):
        database.backup(backup)
        for number in range(3):
            record_watch(worker.store, "lost", f"m{number}")
        assert get_watched_ids(worker, "lost")
        backup.backup(database)
        worker.store.delete_user("u1")
        for number in range(5):
            record_watch(worker.store, "new", f"m{number}")
    wait_until(lambda: worker.replicator.has_diverged(worker.scheduler.versions.live.engine))
    worker.watcher.update_versions()
    wait_until(lambda: worker.replicator.get_health() == HEALTHY)
    assert get_watched_ids(worker, "lost") == get_watched_ids(worker, "u1") == set()
    assert len(get_watched_ids(worker, "new")) == 5
