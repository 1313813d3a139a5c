"""Matinee against two tuned Triton peers and an empty grpcio handler, in one run.

    python -m benchmarks.serving WORK_DIRECTORY BASELINE_VENV

WORK_DIRECTORY caches the trained models. BASELINE_VENV has benchmarks/baselines/speed.txt.
"""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from statistics import median

import numpy as np
import typer

from benchmarks.baselines import empty_server, triton_server
from benchmarks.baselines.triton_export import export_peer
from benchmarks.support import pages, workloads
from benchmarks.support.load_generator import RPC_PREFIX, generate_load
from benchmarks.support.workloads import pin_to_core, serve_copy
from matinee import Feedback, request_builders
from matinee.v1 import recommender_pb2 as pb2

MODELS = ("biased-mf", "two-stage")
EMPTY = "empty handler"
BATCH_SIZE = 32
ROUND_COUNT = 7
READS_PER_WRITE = 10
_WRITE_LEAD = 100  # Requests between a write and its user's read: more than are in flight.
_RECORD_FEEDBACK = "/matinee.v1.FeedbackService/RecordFeedback"

# Each metric's endpoint, requests in flight, lists per response, and latency percentile.
METRICS = {
    "gRPC, calls/s": ("grpc", 64, 1, None),
    "HTTP, calls/s": ("http", 64, 1, None),
    "gRPC, p50 µs": ("grpc", 1, 1, 50),
    "gRPC, p99 µs": ("grpc", 1, 1, 99),
    "HTTP, p50 µs": ("http", 1, 1, 50),
    "HTTP, p99 µs": ("http", 1, 1, 99),
    "stream, responses/s": ("stream", 64, 1, None),
    "batches of 32, users/s": ("batch", 4, BATCH_SIZE, None),
    "gRPC with 10% writes, reads/s": ("mixed", 64, READS_PER_WRITE / (READS_PER_WRITE + 1), None),
}


@dataclass
class Endpoint:
    address: str
    method: str
    requests: list
    validate: Callable  # Takes a request's index and its response.
    streams: int = 0

    def run_load(self, seconds, **options):
        result = generate_load(
            self.address, self.method, self.requests, seconds, streams=self.streams, **options
        )
        if result.failure_count:
            raise RuntimeError(f"{result.failure_count} calls of {self.method} failed")
        for index, response in result.samples:
            self.validate(index, response)
        return result


def mix_in_writes(requests, version):
    """Precede every tenth read with a rating by a user who reads shortly afterwards."""
    rng = np.random.default_rng(0)
    for index, request in enumerate(requests):
        if index % READS_PER_WRITE == 0:
            user_id = requests[(index + _WRITE_LEAD) % len(requests)].user_id
            movie_id = version.movie_ids[version.popularity_order[rng.integers(5000)]]
            feedback = Feedback(user_id=user_id, movie_id=movie_id, rating=rng.integers(1, 6))
            call = request_builders.record_feedback([feedback])
            yield _RECORD_FEEDBACK, call.request.SerializeToString()
        yield request.SerializeToString()


def build_matinee_endpoints(server, version, users, validate_movies):
    """Return an endpoint for each call style, requesting lists for `users` in order."""

    def validate_response(index, response):
        movie_ids = [movie.movie_id for movie in response.recommendations]
        validate_movies(index, map(version.movie_ids.get_index, movie_ids))

    def validate_unary(index, payload):
        validate_response(index, pb2.RecommendResponse.FromString(payload))

    def validate_streamed(index, payload):
        validate_response(index, pb2.StreamRecommendResponse.FromString(payload).response)

    def validate_batch(index, payload):
        results = pb2.BatchRecommendResponse.FromString(payload).results
        for row in range(BATCH_SIZE):
            validate_response(index * BATCH_SIZE + row, results[row].response)

    def build_endpoint(rpc, requests, validate_payload, streams=0, address=server.address):
        serialized = [request.SerializeToString() for request in requests]
        return Endpoint(address, RPC_PREFIX + rpc, serialized, validate_payload, streams)

    requests = [pb2.RecommendRequest(user_id=version.user_ids[user]) for user in users]
    streamed = [pb2.StreamRecommendRequest(request=request) for request in requests]
    batches = batched(requests, BATCH_SIZE, strict=True)
    batch_requests = [pb2.BatchRecommendRequest(requests=batch) for batch in batches]
    mixed = [*mix_in_writes(requests, version)]
    return {
        "grpc": build_endpoint("Recommend", requests, validate_unary),
        "http": build_endpoint("Recommend", requests, validate_unary, address=server.http_url),
        "stream": build_endpoint("StreamRecommend", streamed, validate_streamed, streams=1),
        "batch": build_endpoint("BatchRecommend", batch_requests, validate_batch),
        "mixed": Endpoint(server.address, RPC_PREFIX + "Recommend", mixed, lambda *_: None),
    }


@contextmanager
def start_endpoints(repository_path, baseline_venv):
    """Start every server on the first core. Yield the endpoints by server, and Triton's method."""
    version = workloads.open_live_version(repository_path)
    peer_directory = repository_path.with_name(f"triton-{version.manifest.name}")
    method = export_peer(version, peer_directory, baseline_venv)
    watched = workloads.build_interaction_matrix(version)
    users = np.random.default_rng(0).integers(watched.shape[0], size=BATCH_SIZE * 1000).tolist()

    def check_movies(index, movie_indices):
        if len(set(movie_indices) - set(watched[users[index]].indices)) != 10:
            raise RuntimeError("expected 10 unwatched movies in a response")

    with ExitStack() as stack:
        with pin_to_core(0):
            empty_address = f"127.0.0.1:{(port := workloads.find_free_port())}"
            command = [sys.executable, empty_server.__file__, empty_address]
            workloads.wait_for_port(stack.enter_context(workloads.run_process(command)), port)
            triton = stack.enter_context(triton_server.run_triton(baseline_venv, peer_directory))
            server = stack.enter_context(serve_copy(repository_path, "--http-port", 0))
        triton_endpoint = Endpoint(
            triton,
            triton_server.METHOD,
            [triton_server.encode_request(user) for user in users],
            lambda index, response: check_movies(index, triton_server.decode_movies(response)),
        )
        endpoints = {
            EMPTY: {"grpc": Endpoint(empty_address, empty_server.METHOD, [b""], lambda *_: None)},
            "Triton": {"grpc": triton_endpoint},
            "Matinee": build_matinee_endpoints(server, version, users, check_movies),
        }
        yield endpoints, method


def measure_server(endpoints, seconds):
    results, metrics = {}, {}
    for metric, (name, in_flight, list_count, percentile) in METRICS.items():
        if name not in endpoints:
            continue
        if (name, in_flight) not in results:
            results[name, in_flight] = endpoints[name].run_load(seconds, in_flight=in_flight)
        result = results[name, in_flight]
        metrics[metric] = (
            result.get_latency_microseconds(percentile) if percentile else list_count * result.rate
        )
    return metrics


def compare_servers(servers, seconds):
    """Return the medians of interleaved rounds, after one warm-up round."""
    rounds = [
        {name: measure_server(endpoints, seconds) for name, endpoints in servers.items()}
        for _ in range(1 + ROUND_COUNT)
    ][1:]
    return {
        name: {metric: median(run[name][metric] for run in rounds) for metric in rounds[0][name]}
        for name in servers
    }


def format_rows(movies, results):
    """Compare each metric with the same one of Triton's unary gRPC calls."""
    for metric, value in results["Matinee"].items():
        percentile = METRICS[metric][3]
        peer_metric = f"gRPC, p{percentile} µs" if percentile else "gRPC, calls/s"
        others = (results[name].get(metric) for name in (EMPTY, "Triton"))
        cells = (f"{number:,.0f}" if number else "" for number in (*others, value))
        yield [f"{movies:,}", metric, *cells, f"{value / results['Triton'][peer_metric]:.2f}"]


def measure_thread_switch_microseconds(switch_count=20_000):
    """Return the cost of waking another thread on one core, which much of a grpcio call is."""
    first, second = threading.Lock(), threading.Lock()
    first.acquire()

    def alternate_locks(own, other):
        for _ in range(switch_count // 2):
            own.acquire()
            other.release()

    with pin_to_core(0):
        thread = threading.Thread(target=alternate_locks, args=(first, second))
        start = time.perf_counter()
        thread.start()
        alternate_locks(second, first)
        thread.join()
    return (time.perf_counter() - start) / switch_count * 1e6


def main(
    work_directory: Path,
    baseline_venv: Path,
    sizes: str = "10000,87000,1000000",
    models: str = ",".join(MODELS),
    seconds: float = 0.5,
):
    sections = [
        "# Serving speed",
        "Generated by `python -m benchmarks.serving`. "
        "[Performance](performance.md) gives the method.\n"
        f"A thread switch took {measure_thread_switch_microseconds():.1f} µs.",
    ]
    header = ["movies", "", EMPTY, "Triton", "Matinee", "÷ Triton's unary figure"]
    for model in models.split(","):
        rows, methods = [], []
        for movies in map(int, sizes.split(",")):
            path = workloads.train_cached(work_directory, model, movies)
            with start_endpoints(path, baseline_venv) as (servers, method), pin_to_core(-1):
                # Last, because a server goes on working after writes, on the core that all share.
                writer = {"Matinee": {"mixed": servers["Matinee"].pop("mixed")}}
                results = compare_servers(servers, seconds)
                results["Matinee"] |= compare_servers(writer, seconds)["Matinee"]
                rows += format_rows(movies, results)
            index = f"{method['index']} {method['parameters']}".strip()
            methods.append([f"{movies:,}", f"`{index}`", f"{method['recall']:.3f}"])
        sections += [f"## `{model}`", pages.format_table(header, rows)]
        sections.append(pages.format_table(["movies", "Triton's retrieval", "recall"], methods))
    pages.write_page("serving", "\n\n".join(sections))


if __name__ == "__main__":
    typer.run(main)
