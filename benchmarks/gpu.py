"""Checks that training and serving on a GPU agree with the CPU, and times both.

    python -m benchmarks.gpu

It needs a CUDA build of torch and the `cuda` extra. The exit status is 1 if they disagree.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import numpy as np
import typer

from benchmarks.support import workloads
from benchmarks.support.pages import format_table
from matinee_server.domain.requests import ListRequest
from matinee_server.engine.engine import Engine
from matinee_training.models.registry import MODELS
from matinee_workflows import train
from tests.support.synthetic_data import generate_ratings

BATCH_SIZES = (1, 16, 256)
NDCG_TOLERANCE = 0.02
SCORE_TOLERANCE = 0.01


def measure_training(data, model, device, directory):
    (ratings, movies), start = data, time.perf_counter()
    manifest = train(ratings, directory, movies=movies, model=model, device=device)
    return time.perf_counter() - start, manifest.training.validation.model["ndcg"]


def measure_serving(version, device):
    """Return the microseconds per list for each batch size, and the scores of sample users."""
    engine = Engine(version, device)
    requests = [ListRequest(user_id) for user_id in engine.list_user_ids()[: max(BATCH_SIZES)]]

    def measure_batch(batch):
        return min(repeat(lambda: engine.recommend(batch), number=1, repeat=5)) / len(batch) * 1e6

    scores = np.array([result.scores for result in engine.recommend(requests)])
    return [measure_batch(requests[:size]) for size in BATCH_SIZES], scores


def measure_model(data, model, device, directory):
    """Return a table row. Each pair of values is the CPU's, then the device's."""
    devices = ("cpu", device)
    runs = [measure_training(data, model, name, directory / name) for name in devices]
    seconds, ndcgs = zip(*runs, strict=True)
    version = workloads.open_live_version(directory / device)
    costs, scores = zip(*(measure_serving(version, name) for name in devices), strict=True)
    is_within_tolerance = np.ptp(ndcgs) <= NDCG_TOLERANCE and np.allclose(
        *scores, atol=SCORE_TOLERANCE
    )
    pairs = ["{:.0f}, {:.0f}".format(*pair) for pair in (seconds, *zip(*costs, strict=True))]
    return [model, *pairs, Engine(version, "auto").device, "yes" if is_within_tolerance else "NO"]


def main(device: str = "cuda", models: str = ",".join(MODELS), ratings: int = 1_000_000):
    data = generate_ratings(ratings, ratings // 160, max(400, ratings // 100))
    with TemporaryDirectory() as path:
        rows = [measure_model(data, name, device, Path(path, name)) for name in models.split(",")]
    costs = (f"µs per list in batches of {size}" for size in BATCH_SIZES)
    print(format_table([f"cpu, {device}", "training, s", *costs, "auto selects", "agree"], rows))
    raise typer.Exit(any(row[-1] == "NO" for row in rows))


if __name__ == "__main__":
    typer.run(main)
