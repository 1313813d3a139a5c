import os
import queue
import resource
import shutil
import signal
import socket
from uuid import uuid4

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

import matinee_workflows
from matinee.v1 import recommender_pb2 as pb
from matinee.v1.feedback_pb2 import RecordFeedbackRequest
from matinee.v1.types_pb2 import Feedback
from matinee_export.errors import InputError
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.process.cpus import count_available_cpus
from matinee_server.process.ports import Address, check_port_free, reserve_port
from matinee_server.store import open_store
from tests.support.planted_data import generate_planted_ratings
from tests.support.server_process import Stubs, capture_startup_error, run_server, wait_until

REQUEST = pb.RecommendRequest(user_id="u1")


def is_healthy(address, service=""):
    with grpc.insecure_channel(address) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=service)
        )
    return reply.status == reply.SERVING


def is_port_free(address):
    try:
        check_port_free(Address("127.0.0.1", int(address.rpartition(":")[2])))
    except InputError:
        return False
    return True


def test_workers_are_summed_restarted_and_exit_with_the_supervisor(models):
    environment = {"MATINEE_WORKERS": "2", "MATINEE_METRICS_PORT": "0"}
    with run_server(models, environment=environment) as server:
        for number in range(20):
            user_id = "u1" if number % 4 else "unknown-user"
            Stubs(server.address).recommender.Recommend(pb.RecommendRequest(user_id=user_id))
        wait_until(lambda: server.read_metric("matinee_call_seconds_count", code="OK") == 20)
        assert server.read_metric("matinee_lists_total", basis="popular") == 5
        assert server.read_metric("matinee_stage_seconds_count", stage="engine") == 20
        assert server.read_metric("matinee_model_age_seconds", role="live") > 0

        os.kill(server.list_worker_pids()[0], signal.SIGKILL)
        server.wait_for_log("a worker is ready", 3)
        wait_until(lambda: server.read_metric("matinee_workers") == 2)
        assert server.read_metric("matinee_worker_restarts_total") == 1
        assert server.read_metric("matinee_call_seconds_count") == 20

        server.process.kill()
        wait_until(lambda: is_port_free(server.address))


def test_shutdown_finishes_calls_ends_streams_and_reports_not_serving(models):
    with run_server(models, "--health-port", 0, "--drain-seconds", 600) as server:
        assert is_healthy(server.health_address)
        withheld, idle = queue.SimpleQueue(), queue.SimpleQueue()
        slow_call = server.channel.stream_unary("/matinee.v1.RecommenderService/Recommend")
        in_progress = slow_call.future(iter(withheld.get, None))
        idle.put(pb.StreamRecommendRequest(request=REQUEST))
        stream = server.recommender.StreamRecommend(iter(idle.get, None))
        next(stream)
        watch = health_pb2_grpc.HealthStub(server.channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING

        server.process.terminate()
        assert stream.code() == StatusCode.UNAVAILABLE
        assert not is_healthy(server.health_address)
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        withheld.put(REQUEST.SerializeToString())
        withheld.put(None)
        idle.put(None)
        assert len(pb.RecommendResponse.FromString(in_progress.result()).recommendations) == 10
        assert server.process.wait() == 0


def test_port_in_use_with_reuse_port_is_rejected(models):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        port = other.getsockname()[1]
        assert f"port {port} is already in use" in capture_startup_error(models, "--port", port)


def test_reserve_port_holds_it_before_any_worker_listens():
    with reserve_port(Address("127.0.0.1", 0)) as address:
        assert not is_port_free(str(address))
    assert is_port_free(str(address))


def test_worker_startup_failure_stops_the_server_with_one_line(tmp_path):
    assert "holds no model" in capture_startup_error(tmp_path, "--port", 0, "--workers", 2)


@pytest.mark.parametrize(
    ("quota", "cpus"), [("max 100000", 8), ("250000 100000", 2), ("50000 100000", 1)]
)
def test_count_available_cpus_respects_the_cgroup_quota(tmp_path, monkeypatch, quota, cpus):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    (tmp_path / "cpu.max").write_text(quota)
    assert count_available_cpus(tmp_path / "cpu.max") == cpus


def test_write_services_are_not_serving_from_a_full_disk_until_a_write_works(models):
    def record_batch():
        feedback = [Feedback(user_id=uuid4().hex, movie_id="m1") for _ in range(500)]
        return server.feedback.RecordFeedback.future(
            RecordFeedbackRequest(feedback=feedback)
        ).code()

    service, unlimited = "matinee.v1.FeedbackService", resource.RLIM_INFINITY
    with run_server(models) as server:
        (pid,) = server.list_worker_pids()
        assert is_healthy(server.address, service)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (20_000, unlimited))
        wait_until(lambda: record_batch() == StatusCode.UNAVAILABLE)
        wait_until(lambda: not is_healthy(server.address, service))
        assert is_healthy(server.address)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        wait_until(lambda: is_healthy(server.address, service))
        assert record_batch() == StatusCode.OK


def test_copy_without_its_store_is_rejected_and_left_unchanged(tmp_path):
    ratings, movies = generate_planted_ratings()
    original, copy = tmp_path / "original", tmp_path / "copy"
    matinee_workflows.train(ratings, original, movies=movies, model="popular")
    with open_store(ModelRepository(original)) as store:
        store.set_hidden(["m1"], True)
    matinee_workflows.train(ratings, original, movies=movies, model="popular")
    shutil.copytree(original / "versions", copy / "versions")
    shutil.copy(original / "pointer.json", copy)
    assert "store" in capture_startup_error(copy, "--port", 0)
    assert not (copy / "store.json").exists()
