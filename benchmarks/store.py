"""Durable writes a second over gRPC, and what a large store costs a server that starts.

    python -m benchmarks.store FOLDER [--postgres URL]

FOLDER is scratch space on the disk to measure; the large store is kept there for the next run.
The PostgreSQL database must be empty. Linux only. It writes docs/results/store.md.
"""

import itertools
import os
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import typer

from benchmarks.workloads import RESULTS, markdown_table
from matinee.v1 import feedback_pb2, recommender_pb2, types_pb2
from matinee_export.format.manifest import MANIFEST_FILE
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.events import Event
from matinee_server.store import open_store
from matinee_workflows import train
from tests.support.server_process import run_server
from tests.support.synthetic_data import generate_ratings

CALLERS = (1, 16, 64)
USERS, MOVIES = 100_000, 20_000
RECENT = 100_000
STARTS = 3
PAGE = """\
# The store, measured

Written by `python -m benchmarks.store FOLDER --postgres URL`. The callers, one worker and the
database share {hardware}; the load average at the start was {load:.1f}.

## Durable writes

One new rating a call over gRPC, for {seconds:g} s. Each caller waits for its acknowledgement.

{writes}

## Start-up

One `popular` model of {stored:,} synthetic ratings, on SQLite; medians of {runs} starts.

{starts}
"""


def worker_usage(server):
    """CPU seconds and peak MB so far."""
    process = Path(f"/proc/{server.worker_pids()[0]}")
    ticks = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
    peak_kib = (process / "status").read_text().partition("VmHWM:")[2].split()[0]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), int(peak_kib) * 1024 / 1e6


def write_rows(models, url, seconds):
    """Each caller sends one new rating at a time, and waits for its acknowledgement."""
    numbers = itertools.count()

    def call_until(deadline):
        latencies = []
        while (began := time.perf_counter()) < deadline:
            movie, user = divmod(next(numbers), 5000)
            rating = types_pb2.Feedback(user_id=str(user), movie_id=str(movie), rating=4)
            server.feedback.RecordFeedback(feedback_pb2.RecordFeedbackRequest(feedback=[rating]))
            latencies.append(time.perf_counter() - began)
        return latencies

    with run_server(models, *(["--store", url] if url else [])) as server:
        for callers in CALLERS:
            began, cpu_before = time.perf_counter(), worker_usage(server)[0]
            with ThreadPoolExecutor(callers) as pool:
                latencies = np.concatenate([*pool.map(call_until, [began + seconds] * callers)])
            rate = len(latencies) / (time.perf_counter() - began)
            cpu = (worker_usage(server)[0] - cpu_before) / len(latencies) * 1e6
            p50, p99 = np.percentile(latencies, [50, 99]) * 1000
            database = "PostgreSQL" if url else "SQLite"
            yield database, callers, f"{rate:,.0f}", f"{p50:.1f}", f"{p99:.1f}", f"{cpu:,.0f}"
    with open_store(ModelRepository(models), url) as store:
        if len(store.read_changes_since(0).events) != next(numbers):
            raise RuntimeError("the store does not hold every acknowledged write")


def fill(store, ratings):
    events = ratings.select(
        pl.col("user_id", "movie_id").cast(pl.String), (pl.col("rating") - 0.5) / 4.5, "timestamp"
    )
    for batch in events.iter_slices(10_000):
        store.record(map(Event._make, batch.iter_rows()))


def large_models(path, stored):
    """A model that has learned from a large store. Which model it is does not matter here."""
    folder = ModelRepository(path)
    if not folder.list_versions():
        ratings, movies = generate_ratings(stored, USERS, MOVIES)
        with open_store(folder) as store:
            fill(store, ratings)
        train(ratings.head(1000), path, movies=movies, model="popular")
    return folder


def with_empty_store(folder, path):
    """The same version, as if all of its ratings had come from a file."""
    manifest = folder.read_manifest(folder.get_live_version())
    manifest.training.store = None
    copy = ModelRepository(path)
    with copy.create_version() as (manifest.name, draft):
        shutil.copytree(folder.fetch_version(folder.get_live_version()), draft, dirs_exist_ok=True)
        (draft / MANIFEST_FILE).write_text(manifest.model_dump_json())
    copy.promote(manifest.name)
    return copy


def start(folder):
    """Seconds to the first reply, and the worker's CPU seconds and peak MB by then."""
    began = time.perf_counter()
    with run_server(folder.path) as server:
        server.recommender.Recommend(recommender_pb2.RecommendRequest(user_id="1"))
        return time.perf_counter() - began, *worker_usage(server)


def start_row(label, folder):
    starts = [start(folder) for _ in range(STARTS)]
    seconds, cpu, memory = map(statistics.median, zip(*starts, strict=True))
    return label, f"{seconds:.2f}", f"{cpu:.2f}", f"{memory:.0f}"


def start_rows(large, scratch, stored):
    yield start_row("empty", with_empty_store(large, scratch / "empty"))
    yield start_row(f"{stored:,} ratings older than the model", large)
    busy = ModelRepository(shutil.copytree(large.path, scratch / "busy"))
    with open_store(busy) as store:
        recent, _ = generate_ratings(RECENT, USERS // 10, MOVIES, seed=1)
        fill(store, recent.with_columns(timestamp=time.time()))
    yield start_row(f"those, and {RECENT:,} newer", busy)


def main(folder: Path, postgres: str = "", stored: int = 10_000_000, seconds: float = 5):
    large = large_models(folder / f"store-of-{stored}", stored)
    load = os.getloadavg()[0]
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        ratings, movies = generate_ratings()
        train(ratings, scratch / "small", movies=movies, model="bayes-mf")
        writes = []
        for number, url in enumerate([None, postgres] if postgres else [None]):
            writes += write_rows(
                shutil.copytree(scratch / "small", scratch / str(number)), url, seconds
            )
        starts = list(start_rows(large, scratch, stored))
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].splitlines()[0].strip("\t :")
    page = PAGE.format(
        hardware=f"{os.cpu_count()} cores of an {cpu}",
        load=load,
        seconds=seconds,
        writes=markdown_table(
            ["store", "callers", "writes/s", "p50 ms", "p99 ms", "worker's CPU µs a write"], writes
        ),
        stored=stored,
        runs=STARTS,
        starts=markdown_table(["store", "s to a reply", "worker's CPU s", "its peak MB"], starts),
    )
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / "store.md").write_text(page)
    print(page)


if __name__ == "__main__":
    typer.run(main)
