import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from time import perf_counter

import pytest

from matinee.v1.recommender_pb2 import (
    BatchRecommendRequest,
    BatchRecommendResponse,
    RecommendRequest,
    RecommendResponse,
)
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.api.errors import Code
from matinee_server.api.recommender_service import RecommenderService
from matinee_server.observability.json_logging import JsonFormatter
from matinee_server.observability.metrics import MetricsRecorder
from matinee_server.runtime.async_scheduler import AsyncScheduler
from matinee_server.runtime.errors import DeadlineExceededError, OverloadedError
from matinee_server.runtime.request_queue import Deadline, RequestQueue, Task
from matinee_server.runtime.scheduler import Scheduler
from matinee_server.runtime.served_versions import ServedVersion, ServedVersions
from matinee_server.runtime.version_loader import load_engine
from tests.support.server_process import wait_until

MAX_QUEUED_TASKS = 100


@pytest.fixture
def engine(models):
    """Records each call's user ids in `batches`. User "faulty" raises; "endless" never returns."""
    repository = ModelRepository(models)
    engine = load_engine(repository, repository.get_live_version())
    engine.batches, recommend_in_steps = [], engine.recommend_in_steps

    def record_batch(requests, distinct):
        engine.batches.append(user_ids := [request.user_id for request in requests])
        if "faulty" in user_ids:
            raise IndexError("a private detail")
        while "endless" in user_ids:
            yield
        return (yield from recommend_in_steps(requests, distinct))

    engine.recommend_in_steps = record_batch
    return engine


@pytest.fixture
def scheduler(engine, monkeypatch):
    monkeypatch.setattr("matinee_server.runtime.scheduler.estimate_batch_size", lambda *_: 64)
    versions = ServedVersions(ServedVersion(engine))
    scheduler = Scheduler(versions, None, MetricsRecorder(), MAX_QUEUED_TASKS)
    scheduler._batch_size = 64
    return scheduler


@pytest.fixture
def service(scheduler):
    return RecommenderService(scheduler, MetricsRecorder())


@contextmanager
def pause_engine_thread(scheduler):
    paused, resumed = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(scheduler.run_function, lambda _: (paused.set(), resumed.wait()), Deadline())
        paused.wait()
        try:
            yield
        finally:
            resumed.set()


def submit_request(service, user_id, **deadline):
    return service.submit_recommend(RecommendRequest(user_id=user_id), Deadline(**deadline))


def test_waiting_requests_form_one_batch(scheduler, service, engine):
    with pause_engine_thread(scheduler):
        pending = [submit_request(service, user_id) for user_id in ("u1", "u2", "u3")]
    assert all(isinstance(wait_for_reply().outcome, bytes) for wait_for_reply in pending)
    assert engine.batches == [["u1", "u2", "u3"]]


def test_event_loop_completes_a_batch_with_one_wakeup(scheduler, service, engine):
    def submit_task(user_id, deadline):
        function, call, user_ids = service.prepare_recommend(RecommendRequest(user_id=user_id))
        return async_scheduler.try_submit_task(function, call, deadline, user_ids)

    async def run_batch():
        loop = asyncio.get_running_loop()
        wake_loop = loop.call_soon_threadsafe
        loop.call_soon_threadsafe = lambda callback: wakeups.append(wake_loop(callback))
        futures = [submit_task(user_id, Deadline()) for user_id in ("u1", "u2", "u3")]
        futures += [submit_task("u4", Deadline(0)), submit_task("u5", Deadline())]
        futures.pop().cancel()
        await asyncio.sleep(0)
        scheduler.wait_for_heartbeat()  # Blocks the loop until the batch has finished.
        return await asyncio.gather(*futures, return_exceptions=True)

    scheduler.wait_for_heartbeat()  # The engine thread then uses the fixture's batch size.
    async_scheduler, wakeups = AsyncScheduler(scheduler), []
    *replies, expired = asyncio.run(run_batch())
    assert all(isinstance(reply.outcome, bytes) for reply in replies)
    assert isinstance(expired, DeadlineExceededError)
    assert (engine.batches, len(wakeups)) == ([["u1", "u2", "u3", "u5"]], 1)


def test_only_list_requests_set_the_batch_size(scheduler, service):
    scheduler._batch_size = 2
    scheduler.wait_for_heartbeat()
    scheduler.run_function(id, Deadline())
    assert scheduler._batch_size == 2
    submit_request(service, "u1")()
    assert scheduler._batch_size == 64


def test_concurrent_callers_each_get_their_own_reply(service):
    def get_movie_ids(user_id):
        response = RecommendResponse.FromString(submit_request(service, user_id)().outcome)
        return [movie.movie_id for movie in response.recommendations]

    user_ids = [f"u{number}" for number in range(40)]
    expected = [*map(get_movie_ids, user_ids)]
    with ThreadPoolExecutor(32) as pool:
        assert [*pool.map(get_movie_ids, user_ids * 20)] == expected * 20


def test_internal_error_fails_one_request_and_its_message_is_not_exposed(
    scheduler, service, caplog
):
    with pause_engine_thread(scheduler):
        pending = [submit_request(service, user_id) for user_id in ("u1", "faulty", "u2")]
    before, status, after = (wait_for_reply().outcome for wait_for_reply in pending)
    assert isinstance(before, bytes)
    assert isinstance(after, bytes)
    assert status.code == Code.INTERNAL
    (line,) = map(JsonFormatter().format, caplog.records)
    assert "IndexError" in line
    assert "private detail" not in line + status.message


def test_expired_request_does_not_reach_the_engine(scheduler, service, engine):
    with pause_engine_thread(scheduler):
        expired = submit_request(service, "u1", time=perf_counter())
        wait_for_unexpired_reply = submit_request(service, "u2")
    with pytest.raises(DeadlineExceededError):
        expired()
    assert isinstance(wait_for_unexpired_reply().outcome, bytes)
    assert engine.batches == [["u2"]]


def test_full_queue_rejects_a_task(scheduler, service):
    with pause_engine_thread(scheduler):
        for _ in range(MAX_QUEUED_TASKS):
            submit_request(service, "u1")
        with pytest.raises(OverloadedError):
            submit_request(service, "u1")


@pytest.mark.parametrize(("backlog", "is_shed"), [(0, False), (100, True)])
def test_nearly_late_request_is_shed_only_before_a_backlog(monkeypatch, backlog, is_shed):
    queue, tasks = RequestQueue(), [Task(print, None, Deadline()) for _ in range(1 + backlog)]
    oldest = tasks[0]
    oldest.deadline = Deadline(oldest.arrival_time + 0.1)
    monkeypatch.setattr(
        "matinee_server.runtime.request_queue.perf_counter", lambda: oldest.arrival_time + 0.09
    )
    queue.prepend(tasks)
    assert (oldest not in queue.pop_batch(64)) == is_shed
    if is_shed:
        with pytest.raises(OverloadedError):
            oldest.wait_for_result()


@pytest.mark.parametrize("stop_cause", ["deadline", "cancellation"])
def test_slow_request_does_not_block_its_batch_and_stops(scheduler, service, stop_cause):
    is_active = threading.Event()
    is_active.set()
    with pause_engine_thread(scheduler):
        if stop_cause == "deadline":
            wait_for_slow_reply = submit_request(service, "endless", time=perf_counter() + 0.2)
        else:
            wait_for_slow_reply = submit_request(
                service, "endless", is_call_active=is_active.is_set
            )
        light = submit_request(service, "u1")
    assert isinstance(light().outcome, bytes)
    is_active.clear()
    with pytest.raises(DeadlineExceededError):
        wait_for_slow_reply()


def test_small_call_runs_between_the_slices_of_a_large_batch(
    scheduler, service, engine, monkeypatch
):
    monkeypatch.setattr("matinee_server.runtime.scheduler.TIME_SLICE_SECONDS", 0)
    large = BatchRecommendRequest(requests=[RecommendRequest(user_id="u1")] * 1000)
    with ThreadPoolExecutor() as pool, pause_engine_thread(scheduler):
        large_call = pool.submit(service.batch_recommend, large, Deadline())
        wait_until(lambda: len(scheduler._queue) == 1)
        submit_request(service, "u2")
    assert engine.batches[1] == ["u2"]
    assert max(map(len, engine.batches)) <= 64
    assert len(BatchRecommendResponse.FromString(large_call.result().outcome).results) == 1000
