"""How long the commands take: starting, lists for everyone, reading, and training at scale.

    python -m benchmarks.commands WORK PEERS

WORK keeps the models and the files between runs. PEERS has benchmarks/peers/speed.txt.
"""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import polars as pl
import typer
from scipy.sparse import save_npz

import matinee_workflows
from benchmarks import workloads
from benchmarks.workloads import RESULTS, against, markdown_table, on_core
from matinee_training.data.loader import read_raw_dataset
from tests.support import synthetic_data as synthetic

MATINEE = [sys.executable, "-m", "matinee_workflows"]
IMPORTS = [sys.executable, "-c", "import onnxruntime, faiss, grpc"]


def run(command):
    """A command's seconds, and its peak memory in GiB."""
    start = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def quickest(command):
    return min(run(command)[0] for _ in range(7))


def start_up(work):
    imports = quickest(IMPORTS)
    models = workloads.trained(work, "two-stage", 10_000)
    for name, arguments, most in (
        ("--help", ["--help"], 1),
        ("recommend --user", ["recommend", models, "--user", 1], 3),
    ):
        seconds = quickest([*MATINEE, *arguments])
        peer = f"importing onnxruntime, faiss and grpc: {imports:.2f} s"
        yield (
            f"`matinee {name}`",
            f"{seconds:.2f} s",
            peer,
            against(seconds / imports, at_most=most),
        )


def all_lists(work, peers, movies):
    """On one core each. Only ours includes opening the model and writing the file."""
    models = workloads.trained(work, "biased-mf", movies)
    with TemporaryDirectory() as folder, on_core(0):
        matrix = Path(folder, "watched.npz")
        save_npz(matrix, workloads.watched_matrix(workloads.live_version(models)))
        script = Path(__file__).parent / "peers" / "implicit_lists.py"
        command = [peers / "bin" / "python", script, matrix]
        own_times, peer_times = [], []
        for _ in range(3):
            start = time.perf_counter()
            users = matinee_workflows.recommend_all(models, Path(folder, "lists.parquet"))
            own_times.append(time.perf_counter() - start)
            peer_times.append(
                float(subprocess.check_output(command, env=workloads.PEER_ENVIRONMENT))
            )
    ours, theirs = users / min(own_times), users / min(peer_times)
    return (
        f"`recommend --all`, `biased-mf`, {movies:,} movies",
        f"{ours:,.0f} users/s",
        f"implicit: {theirs:,.0f} users/s",
        against(ours / theirs, at_least=2),
    )


def large_files(work):
    """Folders of 3.2 and 32 million ratings."""
    for ratings, users in ((3_200_000, 20_000), (32_000_000, 200_000)):
        data = work / f"ratings-{ratings}"
        if not (data / "movies.csv").exists():
            synthetic.main(data, ratings, users, 87_000)
        yield data


def reading(work):
    *_, data = large_files(work)
    ours, bare = (
        min(repeat(partial(read, data / "ratings.csv"), number=1, repeat=3))
        for read in (read_raw_dataset, pl.read_csv)
    )
    beside = f"`polars.read_csv`: {bare:.1f} s"
    return "reading 32M ratings", f"{ours:.1f} s", beside, against(ours / bare, at_most=2)


def training_growth(work, model):
    runs = []
    for data in large_files(work):
        with TemporaryDirectory(dir=work) as out:
            files = [data / "ratings.csv", "--movies", data / "movies.csv", "--out", out]
            runs.append(run([*MATINEE, "train", *files, "--model", model]))
    (small, _), (large, gibibytes) = runs
    name = f"`train`, `{model}`, 32M ratings"
    yield name, f"{large:.0f} s", f"3.2M ratings: {small:.0f} s", against(large / small, at_most=12)
    yield f"{name}: peak GiB", against(gibibytes, at_most=10), "", ""


def main(work: Path, peers: Path, train: str = "two-stage", out: Path = RESULTS):
    """`--train` names the models to train on 32M ratings, with commas between; it may be empty."""
    rows = [*start_up(work), all_lists(work, peers, 10_000)]
    rows.append(reading(work))
    write_page(rows, out)  # The rest takes far longer.
    for model in filter(None, train.split(",")):
        rows += training_growth(work, model)
        write_page(rows, out)


def write_page(rows, out):
    table = markdown_table(["", "Matinee", "beside", "ratio"], rows)
    print(table, flush=True)
    (out / "commands.md").write_text(
        "# The speed of the commands\n\n"
        "Written by `python -m benchmarks.commands`, on synthetic ratings. `recommend --all` and "
        "implicit have one core each, and only Matinee's time includes opening the model and "
        f"writing the file. Training is with 87,000 movies, on two cores.\n\n{table}\n"
    )


if __name__ == "__main__":
    typer.run(main)
