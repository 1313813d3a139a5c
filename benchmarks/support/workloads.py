"""Synthetic models for the speed benchmarks, and the processes that serve them."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.sparse import csr_matrix

import matinee_workflows
from matinee_export.format.model_version import ModelVersion
from matinee_export.repository.model_repository import ModelRepository
from tests.support.server_process import run_server
from tests.support.synthetic_data import generate_ratings

MATINEE_COMMAND = [sys.executable, "-m", "matinee_workflows"]

# A baseline gets one thread, and the BLAS kernels that suit this processor best.
BASELINE_ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")} | {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}

_RATINGS_PER_USER = 160
_CORES = sorted(os.sched_getaffinity(0))


def train_cached(work_directory, model, movies):
    """Return the path of a model repository, which is trained on first use."""
    directory = work_directory / f"{model}-{movies}"
    if not ModelRepository(directory).read_pointer().live:
        users = 6_000 if movies <= 10_000 else 20_000
        ratings, movie_table = generate_ratings(users * _RATINGS_PER_USER, users, movies)
        matinee_workflows.train(ratings, directory, movies=movie_table, model=model)
    return directory


def open_live_version(repository_path):
    repository = ModelRepository(repository_path)
    return ModelVersion(repository.fetch_version(repository.get_live_version()))


def build_interaction_matrix(version):
    events, manifest = version.histories, version.manifest
    rows = (np.ones(len(events), np.float32), events.movies.copy(), events.offsets[:-1].copy())
    return csr_matrix(rows, (manifest.user_count, manifest.movie_count)).sorted_indices()


@contextmanager
def pin_to_core(core_index):
    """Pin this thread, and so the processes that it starts, to the first or the last core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {_CORES[core_index]})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@contextmanager
def serve_copy(repository_path, *options):
    """Serve a hard-linked copy of the repository, so that writes to its store are discarded."""
    with TemporaryDirectory(dir=repository_path.parent) as directory:
        copy = shutil.copytree(repository_path, Path(directory, "models"), copy_function=os.link)
        with run_server(copy, *options) as server:
            yield server


@contextmanager
def run_process(command, **options):
    process = subprocess.Popen(command, **options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def measure_command(command):
    """Run a command, and return its wall time in seconds and its peak memory in GiB."""
    start = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed with wait status {status}")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def wait_for_port(process, port):
    while process.poll() is None:
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise RuntimeError(f"{process.args[0]} exited before it opened port {port}")


def read_private_megabytes(pid):
    """Return a process's anonymous resident memory, which excludes mapped files."""
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
