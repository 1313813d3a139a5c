"""One worker under more load than it can serve, and what its metrics cost.

    python -m benchmarks.overload WORK

WORK keeps the trained models between runs.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import typer

from benchmarks import workloads
from benchmarks.driver import drive
from benchmarks.workloads import RESULTS, SERVICE, against, markdown_table, on_core
from matinee.v1.recommender_pb2 import RecommendRequest

MOVIES = 10_000
DEADLINE = 0.1
MOST_IN_FLIGHT = 1500  # Just within the streams that the server allows one connection.
ROUNDS = 7


def figures_of(models, seconds):
    version = workloads.live_version(models)
    users = np.random.default_rng(0).integers(version.manifest.users, size=20_000).tolist()
    requests = [RecommendRequest(user_id=version.user_ids[u]).SerializeToString() for u in users]

    def saturate(server):
        return drive(server.address, SERVICE + "Recommend", requests, seconds / 5).rate

    def offer(rate, seconds):
        """The run, and the calls a second that were answered within their deadline."""
        options = {"rate": rate, "in_flight": MOST_IN_FLIGHT, "timeout": DEADLINE}
        run = drive(server.address, SERVICE + "Recommend", requests, seconds, **options)
        return run, sum(latency <= DEADLINE for latency in run.latencies) / seconds

    with (
        on_core(0),
        workloads.served(models) as unmeasured,
        workloads.served(models, "--metrics-port", 0) as server,
        on_core(-1),
    ):
        rounds = [(saturate(server), saturate(unmeasured)) for _ in range(1 + ROUNDS)][1:]
        capacity = median(measured for measured, _ in rounds)
        in_time = []
        for _ in range(ROUNDS):  # Each against a fresh figure, since a machine's speed drifts.
            time.sleep(1)  # For the worker's limit to loosen.
            lately = saturate(server)
            in_time.append(offer(1.5 * lately, seconds)[1] / lately)

        with ThreadPoolExecutor(1) as pool:
            flood = pool.submit(offer, 5 * capacity, 6 * seconds)
            time.sleep(3 * seconds)
            half_way = workloads.private_megabytes(*server.worker_pids())
            flooded, _ = flood.result()
        late = workloads.private_megabytes(*server.worker_pids())
        after, in_time_after = offer(capacity / 2, 1)

    offered = (flooded.failed + len(flooded.latencies)) / flooded.seconds
    return {
        "capacity, calls/s": f"{capacity:,.0f}",
        "with metrics ÷ without": against(median(a / b for a, b in rounds), at_least=0.95),
        "at 1.5 times: answered in time ÷ capacity": against(median(in_time), at_least=0.8),
        "at 5 times: calls that reached the server ÷ capacity": against(offered / capacity),
        "at 5 times: private memory, half way and at the end": f"{half_way:.0f} MB, {late:.0f} MB",
        "the next second, at half: share answered in time": against(
            in_time_after / (after.failed + len(after.latencies)), at_least=0.99
        ),
    }


def main(work: Path, models: str = "biased-mf,two-stage", seconds: float = 4, out: Path = RESULTS):
    names = models.split(",")
    columns = [figures_of(workloads.trained(work, name, MOVIES), seconds) for name in names]
    rows = [[figure, *(column[figure] for column in columns)] for figure in columns[0]]
    table = markdown_table(["", *(f"`{name}`" for name in names)], rows)
    print(table)
    (out / "overload.md").write_text(
        "# Overload\n\nWritten by `python -m benchmarks.overload`, on 2 cores of an AMD EPYC: one "
        f"for a worker and one for the load. {MOVIES:,} movies, Recommend for random users, "
        f"{DEADLINE * 1000:.0f} ms deadlines. Capacity is the rate with 64 calls in flight.\n\n"
        f"{table}\n"
    )


if __name__ == "__main__":
    typer.run(main)
