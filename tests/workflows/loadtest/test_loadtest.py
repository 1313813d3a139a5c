import json
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import grpc
import numpy as np
import pytest

from matinee.v1.recommender_pb2 import RecommendResponse
from matinee.v1.types_pb2 import BASIS_PERSONAL, BASIS_POPULAR, Recommendation
from matinee_export.errors import InputError
from matinee_workflows.loadtest.options import LoadOptions, Thresholds
from matinee_workflows.loadtest.runner import (
    LoadReport,
    RpcStatistics,
    find_violations,
    replay_requests,
    run_load_test,
    sample_user_requests,
)
from matinee_workflows.loadtest.scheduler import NOT_SENT, CallTimings, send_at_fixed_rate
from tests.support.fake_server import run_fake_server

SHORT_RUN = {"rate": 500, "seconds": 0.12, "timeout": 30, "concurrency": 8, "connections": 2}
COMMAND = [sys.executable, "-m", "matinee_workflows", "loadtest"]


def handle_recommend(request, context):
    if request.user_id == "rejected":
        context.abort(grpc.StatusCode.UNAVAILABLE, "no")
    return RecommendResponse(
        recommendations=[Recommendation(movie_id="m")],
        basis=BASIS_PERSONAL if request.user_id == "known" else BASIS_POPULAR,
    )


@pytest.fixture
def server():
    with run_fake_server() as server:
        server.handlers["Recommend"] = handle_recommend
        yield server


@pytest.fixture
def requests_file(tmp_path):
    path = tmp_path / "requests.jsonl"
    path.write_text('{"user_id": "known"}\n\n{"userId": "new"}\r\n{"user_id": "rejected"}')
    return path


def get_written_and_deleted_user_ids(server):
    """Return the ids of the users who wrote, and of those deleted after the last write."""
    rpcs = [call.rpc for call in reversed(server.received_calls)]
    later_calls = server.received_calls[len(rpcs) - rpcs.index("RecordFeedback") :]
    writers = {request.feedback[0].user_id for request in server.get_requests("RecordFeedback")}
    return writers, {call.request.user_id for call in later_calls if call.rpc == "DeleteUser"}


def test_send_at_fixed_rate_counts_stall_in_all_delayed_calls():
    def stall_once(call_index):
        time.sleep(0.2 if call_index == 0 else 0)
        return "OK"

    timings = send_at_fixed_rate(stall_once, call_count=100, rate=1000, concurrency=1, max_delay=60)
    assert (timings.latencies >= 0.2 - np.arange(100) / 1000).all()
    assert any("--concurrency" in message for message in timings.find_generator_bottlenecks())


def test_send_at_fixed_rate_does_not_wait_for_responses():
    all_in_flight = threading.Barrier(5, timeout=30)
    timings = send_at_fixed_rate(
        lambda _: all_in_flight.wait(), call_count=5, rate=100, concurrency=5, max_delay=60
    )
    assert sorted(timings.outcomes) == [0, 1, 2, 3, 4]


def test_send_at_fixed_rate_skips_calls_past_max_delay():
    timings = send_at_fixed_rate(
        lambda _: time.sleep(0.2), call_count=10, rate=1000, concurrency=1, max_delay=0.1
    )
    assert set(timings.outcomes[1:]) == {NOT_SENT}


@pytest.mark.parametrize(
    ("cpu_seconds", "wakeup_delay", "latency", "expected_fragments"),
    [
        (0.2, 0.0001, 0.001, []),
        (0.2, 0.002, 0.5, []),
        (0.95, 0.0001, 0.001, ["95% of a core"]),
        (0.2, 0.008, 0.009, ["8.0 ms late"]),
    ],
)
def test_find_generator_bottlenecks_reports_only_generator_delays(
    cpu_seconds, wakeup_delay, latency, expected_fragments
):
    timings = CallTimings(
        np.full(9, "OK"), np.full(9, latency), np.full(9, wakeup_delay), 1, cpu_seconds
    )
    for fragment, message in zip(
        expected_fragments, timings.find_generator_bottlenecks(), strict=True
    ):
        assert fragment in message


def test_run_load_test_counts_statuses_without_retries(server, requests_file):
    report = run_load_test(server.address, replay_requests(requests_file), LoadOptions(**SHORT_RUN))
    (stats,) = report.rpcs.values()
    assert (stats.calls, stats.ok, stats.errors) == (60, 40, {"UNAVAILABLE": 20})
    assert report.popular_replies == 20
    assert list(stats.latency_ms.values()) == sorted(stats.latency_ms.values())
    sent = Counter(request.user_id for request in server.get_requests("Recommend"))
    assert sent == {"known": 20, "new": 20, "rejected": 20}
    assert {call.rpc for call in server.received_calls} == {"GetModel", "Recommend"}


def test_writes_use_temporary_users_and_delete_them(server):
    report = run_load_test(
        server.address, sample_user_requests(["known"], 10), LoadOptions(writes=0.25, **SHORT_RUN)
    )
    assert {rpc: stats.ok for rpc, stats in report.rpcs.items()} == {
        "Recommend": 45,
        "RecordFeedback": 15,
    }
    writers, deleted = get_written_and_deleted_user_ids(server)
    assert writers <= deleted
    assert all(user.startswith("loadtest-") for user in deleted)


def test_writes_require_delete_permission(server):
    server.handlers["DeleteUser"] = lambda _, context: context.abort(
        grpc.StatusCode.PERMISSION_DENIED, "read only"
    )
    with pytest.raises(InputError, match="cannot write to the server: PERMISSION_DENIED"):
        run_load_test(
            server.address,
            sample_user_requests(["known"], 10),
            LoadOptions(writes=0.5, **SHORT_RUN),
        )
    assert not server.get_requests("RecordFeedback")


def test_loadtest_deletes_temporary_users_on_sigterm(server):
    written = threading.Event()

    def handle_feedback(request, context):
        if len(server.get_requests("RecordFeedback")) > 20:  # After the histories.
            written.set()

    server.handlers["RecordFeedback"] = handle_feedback
    options = ["--writes=1", "--rate=20", "--seconds=60", "--concurrency=4"]
    with subprocess.Popen([*COMMAND, server.address, *options]) as process:
        assert written.wait(60)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM
    writers, deleted = get_written_and_deleted_user_ids(server)
    assert writers <= deleted


def test_run_load_test_reports_rejected_api_key(server):
    server.handlers["GetModel"] = lambda _, context: context.abort(
        grpc.StatusCode.UNAUTHENTICATED, "unknown key"
    )
    with pytest.raises(InputError, match=f"{server.address}: UNAUTHENTICATED: unknown key"):
        run_load_test(
            server.address,
            sample_user_requests(["known"], 10),
            LoadOptions(**SHORT_RUN),
            api_key="wrong",
        )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{}\n{"user": "1"}', 'line 2: .* no field named "user"'),
        (b"user_id,count", "line 1"),
        (b"\xff\xfe{\x00", "line 1"),
        (b"\n", "contains no requests"),
    ],
)
def test_replay_requests_names_invalid_line(requests_file, content, message):
    requests_file.write_bytes(content)
    with pytest.raises(InputError, match=message):
        replay_requests(requests_file)


@pytest.mark.parametrize(
    "setting", [{"rate": 0}, {"rate": float("nan")}, {"seconds": 1e9}, {"writes": 2}]
)
def test_load_options_name_invalid_value(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        LoadOptions(**setting)


def test_loadtest_prints_json_or_table(server, requests_file):
    command = [*COMMAND, server.address, "--requests", requests_file, "--seconds=0.15"]
    report = json.loads(subprocess.check_output([*command, "--json"]))
    assert report["rpcs"]["Recommend"]["errors"] == {"UNAVAILABLE": 10}
    table = subprocess.check_output(command, text=True)
    assert "p99 ms" in table
    assert "errors: Recommend UNAVAILABLE 10" in table


def test_writes_use_full_histories_and_are_followed_by_reads(server):
    movies = [Recommendation(movie_id=str(index)) for index in range(1000)]
    server.handlers["Recommend"] = lambda *_: RecommendResponse(recommendations=movies)
    options = LoadOptions(writes=0.25, **SHORT_RUN | {"concurrency": 1})
    run_load_test(server.address, sample_user_requests(["known"], 10), options)
    writes = [request.feedback for request in server.get_requests("RecordFeedback")]
    assert [len(feedback) for feedback in writes] == [150] * 20 + [1] * 15
    readers = [request.user_id for request in server.get_requests("Recommend")[1:]]
    expected = [feedback[0].user_id for feedback in writes[20:-1]]  # The last call is a write.
    assert [user_id for user_id in readers if user_id != "known"] == expected


def test_loadtest_exits_nonzero_if_every_call_fails(server, requests_file):
    requests_file.write_text('{"user_id": "rejected"}')
    command = [*COMMAND, server.address, "--requests", requests_file, "--seconds=0.05"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "error: every Recommend call failed" in result.stderr
    assert "errors: Recommend UNAVAILABLE 10" in result.stdout


@pytest.mark.parametrize(
    ("thresholds", "expected_options"),
    [
        (Thresholds(), []),
        (Thresholds(20, 0.02), []),
        (Thresholds(19.9, 0.02), ["--max-p99-ms 19.9"]),
        (Thresholds(1, 0), ["--max-p99-ms 1", "--max-error-rate 0"]),
    ],
)
def test_find_violations_names_each_exceeded_threshold(thresholds, expected_options):
    statistics = RpcStatistics(100, 98, 98.0, {"UNAVAILABLE": 1, NOT_SENT: 1}, {"p99": 20.0})
    violations = find_violations(LoadReport(100, 1, {"Recommend": statistics}, 0, []), thresholds)
    assert [message.partition(", over ")[2] for message in violations] == expected_options


@pytest.mark.parametrize("limits", [(0, None), (float("nan"), None), (None, 5)])
def test_thresholds_reject_invalid_values(limits):
    with pytest.raises(InputError, match="--max-"):
        Thresholds(*limits)


def test_loadtest_exits_nonzero_over_a_threshold(server, requests_file):
    options = ["--requests", requests_file, "--seconds=0.15", "--max-error-rate=0.3"]
    result = subprocess.run([*COMMAND, server.address, *options], capture_output=True, text=True)
    assert result.returncode == 1
    assert "error: Recommend has an error rate of 0.333" in result.stderr
