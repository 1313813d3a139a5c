import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from matinee.v1 import feedback_pb2
from matinee.v1 import recommender_pb2 as pb
from matinee.v1.types_pb2 import Feedback
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.runtime.served_versions import is_assigned_to_candidate
from tests.support.server_process import Stubs, capture_startup_error, run_server, wait_until
from tests.support.versions import add_version_copy, promote_damaged_copy

USERS = [f"u{number}" for number in range(240)]


def get_reply_versions(server, user_ids=USERS, **fields):
    requests = [pb.RecommendRequest(user_id=user_id, **fields) for user_id in user_ids]
    reply = server.recommender.BatchRecommend(pb.BatchRecommendRequest(requests=requests))
    return [result.response.model_version for result in reply.results]


def test_version_switch_fails_no_call_mixes_no_versions_and_loses_no_write(models):
    repository, done = ModelRepository(models), threading.Event()
    first = repository.get_live_version()

    def call_until_done(name):
        stubs, seen_versions, number = Stubs(server.address), set(), 0
        while not done.is_set():
            (version,) = set(get_reply_versions(stubs, USERS[:80]))
            seen_versions.add(version)
            user_id = f"{name}-{(number := number + 1)}"
            feedback = [Feedback(user_id=user_id, movie_id="m1", rating=5)]
            stubs.feedback.RecordFeedback(feedback_pb2.RecordFeedbackRequest(feedback=feedback))
            profile_request = pb.GetUserProfileRequest(user_id=user_id)
            assert len(stubs.recommender.GetUserProfile(profile_request).feedback) == 1
        return seen_versions

    with run_server(models) as server, ThreadPoolExecutor() as pool:
        callers = [pool.submit(call_until_done, name) for name in "ab"]
        try:
            second = repository.promote(add_version_copy(repository, first)).live
            assert server.wait_for_log("switched")["version"] == second
            repository.rollback()
            assert server.wait_for_log("switched", 2)["version"] == first
        finally:
            done.set()
        assert set.union(*(caller.result() for caller in callers)) == {first, second}


def test_damaged_version_leaves_the_previous_one_serving_even_after_a_crash(models):
    repository = ModelRepository(models)
    intact = repository.get_live_version()
    with run_server(models, "--metrics-port", 0) as server:
        damaged = promote_damaged_copy(repository, intact)
        entry = server.wait_for_log("a version cannot be loaded")
        assert entry["version"] == damaged
        assert "damaged" in entry["reason"]
        assert get_reply_versions(server, ["u1"]) == [intact]
        wait_until(lambda: server.read_metric("matinee_load_failures_total"))

        os.kill(*server.list_worker_pids(), signal.SIGKILL)
        server.wait_for_log("a worker is ready", 2)
        assert get_reply_versions(Stubs(server.address), ["u1"]) == [intact]
    assert damaged in capture_startup_error(models, "--port", 0)


def test_trial_serves_its_share_and_model_version_selects_either(models):
    repository = ModelRepository(models)
    live = repository.get_live_version()
    candidate = repository.promote(add_version_copy(repository, live), share=25).candidate
    with run_server(models, "--metrics-port", 0) as server:
        served = get_reply_versions(server)
        assert served == [
            candidate if is_assigned_to_candidate(id_, candidate, 25) else live for id_ in USERS
        ]
        wait_until(lambda: server.read_metric("matinee_lists_total") == len(USERS))
        assert server.read_metric("matinee_lists_total", version=candidate) == served.count(
            candidate
        )
        for name in (live, candidate):
            assert set(get_reply_versions(server, model_version=name)) == {name}
        model = server.recommender.GetModel(pb.GetModelRequest())
        assert (model.candidate_version, model.candidate_share) == (candidate, 25)

        repository.rollback()
        server.wait_for_log("switched", 2)
        assert set(get_reply_versions(server)) == {live}


@pytest.mark.parametrize("share", [0, 10, 50, 100])
def test_is_assigned_to_candidate_meets_the_share_and_keeps_users_as_it_grows(share):
    user_ids = [str(number) for number in range(10_000)]
    assigned = [id_ for id_ in user_ids if is_assigned_to_candidate(id_, "version", share)]
    assert len(assigned) == pytest.approx(share * 100, rel=0.1)
    assert all(is_assigned_to_candidate(id_, "version", share + 5) for id_ in assigned)
