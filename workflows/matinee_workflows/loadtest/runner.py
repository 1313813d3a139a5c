"""Open-loop load testing of a running server."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import grpc
import numpy as np
from google.protobuf import json_format

from matinee import Client, RecommendRequest, Tls
from matinee.request_builders import Call
from matinee.v1.recommender_pb2 import RecommendResponse
from matinee.v1.types_pb2 import BASIS_POPULAR
from matinee_export.data.arrays import Array
from matinee_export.errors import InputError
from matinee_workflows.loadtest.options import LoadOptions, Thresholds
from matinee_workflows.loadtest.scheduler import NOT_SENT, send_at_fixed_rate
from matinee_workflows.loadtest.temporary_users import TemporaryUsers

type RequestFactory = Callable[[int], RecommendRequest]  # Takes the index of the read.

_OK = "OK"
_OK_POPULAR = "POPULAR"
# Including fast rejections would lower the percentiles, and so would excluding stalls.
_TIMED_OUTCOMES = [_OK, _OK_POPULAR, "DEADLINE_EXCEEDED", NOT_SENT]
_PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "p99.9": 99.9, "max": 100}
_SETUP_TIMEOUT_SECONDS = 10.0


@dataclass
class RpcStatistics:
    calls: int
    ok: int
    ok_per_second: float
    errors: dict[str, int]
    latency_ms: dict[str, float]


@dataclass
class LoadReport:
    """The result of a load test. Its field names are the keys of `--json`."""

    rate: float
    seconds: float
    rpcs: dict[str, RpcStatistics]
    popular_replies: int
    generator_limits: list[str]


def sample_user_requests(user_ids: Sequence[str], count: int) -> RequestFactory:
    """Return a factory of requests for `count` movies, for uniformly sampled users."""
    if not len(user_ids):
        raise InputError("there are no users to sample")
    rng = random.Random(0)
    return lambda _: RecommendRequest(user_id=rng.choice(user_ids), count=count)


def replay_requests(path: Path) -> RequestFactory:
    """Return a factory that cycles through the RecommendRequests of a JSON Lines file."""
    requests = []
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            try:
                if text := line.decode("utf-8-sig").strip():
                    requests.append(json_format.Parse(text, RecommendRequest()))
            except (json_format.ParseError, UnicodeDecodeError) as error:
                raise InputError(f"{path}, line {number}: {str(error).splitlines()[0]}") from error
    if not requests:
        raise InputError(f"{path} contains no requests")
    return lambda read_index: requests[read_index % len(requests)]


def run_load_test(
    target: str,
    make_request: RequestFactory,
    options: LoadOptions,
    *,
    api_key: str | None = None,
    tls: Tls | None = None,
) -> LoadReport:
    """Send Recommend calls, and any writes, to `target` on a fixed schedule, without retries."""
    call_count = round(options.rate * options.seconds)
    prior_write_counts = np.floor(np.arange(call_count + 1) * options.writes).astype(np.int32)
    is_write = np.diff(prior_write_counts) > 0
    with (
        _connect_client(target, options, api_key, tls) as client,
        _create_temporary_users(client) if is_write.any() else nullcontext() as writers,
    ):

        def send_call(call_index: int) -> str:
            try:
                if writers and is_write[call_index]:
                    writers.record_thumb()
                    return _OK
                request = make_request(call_index - int(prior_write_counts[call_index]))
                if writers:
                    request = writers.assign_reader(request)
                response: RecommendResponse = client.send(Call("Recommend", request))
            except grpc.RpcError as error:
                return error.code().name
            return _OK_POPULAR if response.basis == BASIS_POPULAR else _OK

        timings = send_at_fixed_rate(
            send_call, call_count, options.rate, options.concurrency, max_delay=options.timeout
        )
    return LoadReport(
        rate=options.rate,
        seconds=timings.seconds,
        rpcs={
            rpc: _summarize_calls(timings.outcomes[mask], timings.latencies[mask], timings.seconds)
            for rpc, mask in (("Recommend", ~is_write), ("RecordFeedback", is_write))
            if mask.any()
        },
        popular_replies=int((timings.outcomes == _OK_POPULAR).sum()),
        generator_limits=timings.find_generator_bottlenecks(),
    )


def find_violations(report: LoadReport, thresholds: Thresholds) -> list[str]:
    """Return why the test failed. An RPC without one successful call fails under any thresholds."""
    if failed_rpcs := [rpc for rpc, statistics in report.rpcs.items() if not statistics.ok]:
        return [f"every {' and '.join(failed_rpcs)} call failed"]
    violations = []
    for rpc, statistics in report.rpcs.items():
        p99 = statistics.latency_ms["p99"]
        error_rate = sum(statistics.errors.values()) / statistics.calls
        if (limit := thresholds.max_p99_ms) is not None and p99 > limit:
            violations.append(f"{rpc} has a p99 of {p99:.2f} ms, over --max-p99-ms {limit:g}")
        if (limit := thresholds.max_error_rate) is not None and error_rate > limit:
            violations.append(
                f"{rpc} has an error rate of {error_rate:.3g}, over --max-error-rate {limit:g}"
            )
    return violations


def _summarize_calls(outcomes: Array, latencies: Array, seconds: float) -> RpcStatistics:
    errors = Counter(outcomes)
    ok_count = errors.pop(_OK, 0) + errors.pop(_OK_POPULAR, 0)
    milliseconds = latencies[np.isin(outcomes, _TIMED_OUTCOMES)] * 1e3
    latency_ms = {
        name: float(np.percentile(milliseconds, percent))
        for name, percent in _PERCENTILES.items()
        if len(milliseconds)
    }
    return RpcStatistics(len(outcomes), ok_count, ok_count / seconds, dict(errors), latency_ms)


@contextmanager
def _translate_rpc_errors(message: str) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise InputError(f"{message}: {error.code().name}: {error.details()}") from error


@contextmanager
def _connect_client(
    target: str, options: LoadOptions, api_key: str | None, tls: Tls | None
) -> Iterator[Client]:
    """Yield a client whose connections are open, so that no handshake is timed."""
    try:
        client = Client(
            target,
            api_key=api_key,
            tls=tls,
            timeout=options.timeout,
            connections=options.connections,
            retries=False,
        )
    except ValueError as error:
        raise InputError(str(error)) from error
    with client:
        with _translate_rpc_errors(f"cannot use the server at {target}"):
            for _ in range(options.connections):
                client.get_model(timeout=_SETUP_TIMEOUT_SECONDS)
        yield client


@contextmanager
def _create_temporary_users(client: Client) -> Iterator[TemporaryUsers]:
    """Yield users with recorded histories, and delete them on exit."""
    users = TemporaryUsers(client)
    with _translate_rpc_errors("cannot write to the server"):
        # Write nothing unless it can be deleted again.
        client.delete_user(users.user_ids[0], timeout=_SETUP_TIMEOUT_SECONDS)
    try:
        with _translate_rpc_errors("cannot write to the server"):
            users.record_histories(timeout=_SETUP_TIMEOUT_SECONDS)
        yield users
    finally:
        with _translate_rpc_errors(f"could not delete the users {users.id_prefix}*"):
            for user_id in users.user_ids:
                client.delete_user(user_id, timeout=_SETUP_TIMEOUT_SECONDS)
