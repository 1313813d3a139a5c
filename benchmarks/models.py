"""Accuracy, training time and gRPC throughput of every model on one real dataset.

    python -m benchmarks.models ml-100k.zip

It rewrites the table of docs/models/choosing-a-model.md.
"""

import re
from pathlib import Path

import typer

from benchmarks.support import workloads
from benchmarks.support.load_generator import measure_call_microseconds
from benchmarks.support.model_runners import train_and_evaluate
from benchmarks.support.pages import DOCS_DIRECTORY, format_table
from benchmarks.support.splits import split_dataset
from benchmarks.support.workloads import pin_to_core
from matinee import request_builders
from matinee_training.models.registry import MODELS

PAGE = DOCS_DIRECTORY.parent / "models" / "choosing-a-model.md"
HEADER = ["model", "RMSE", "NDCG@10", "disliked", "coverage", "training, s", "calls/s"]


def measure_model(model, split):
    repository_path = split.ratings.parent / model
    results = train_and_evaluate(model, split, 0, repository_path)
    calls = [request_builders.recommend(user_id) for user_id in split.train.user_ids]
    with pin_to_core(0), workloads.serve_copy(repository_path) as server, pin_to_core(-1):
        cost = min(measure_call_microseconds(server.address, calls, seconds=1) for _ in range(3))
    metric_names = ("rmse", "ndcg", "disliked", "coverage")
    return [
        f"`{model}`",
        *(f"{results[name]:.3f}" if name in results else "" for name in metric_names),
        f"{results['seconds']:.0f}",
        f"{float(f'{1e6 / cost:.2g}'):,.0f}",
    ]


def main(archive: Path):
    with split_dataset(archive, "time", 0) as split:
        print(table := format_table(HEADER, [measure_model(model, split) for model in MODELS]))
    PAGE.write_text(re.sub(r"(?s)\| model \| RMSE.*?(?=\n\n)", table, PAGE.read_text()))


if __name__ == "__main__":
    typer.run(main)
