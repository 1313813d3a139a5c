"""Two replicas on PostgreSQL, under reads and writes, through all that can go wrong in a day.

    python -m benchmarks.soak WORK

WORK keeps the trained model between runs. It starts a PostgreSQL of its own, so `initdb` and
`pg_ctl` must be on the PATH. The exit status is 1 if a condition does not hold.
"""

import itertools
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import grpc
import numpy as np
import typer

from benchmarks import workloads
from benchmarks.workloads import RESULTS, markdown_table
from matinee.v1.feedback_pb2 import RecordFeedbackRequest
from matinee.v1.recommender_pb2 import GetUserProfileRequest, RecommendRequest
from matinee.v1.types_pb2 import THUMB_UP, Feedback
from matinee_export.repository.model_repository import ModelRepository
from tests.support.server_process import Stubs, run_server, wait_until
from tests.support.versions import add_version_copy, promote_damaged_copy

MOVIES, REPLICAS, WORKERS, SWAPS = 10_000, 2, 2, 10
CALLERS, CALLS_A_SECOND, WRITE_SHARE = 8, 200, 0.1
PAUSE_SECONDS = 3
NOTICING_SECONDS = 0.1  # For a client to see that its connection is dead.
SETTLING_SECONDS = 0.1  # For a worker to let go of the old version.
FLAT_MEMORY = 1.1


class Call(NamedTuple):
    replica: int
    due: float
    ended: float
    written: Feedback | None
    code: grpc.StatusCode

    def overlaps(self, window):
        return self.due <= window[1] and self.ended >= window[0]


class Postgres:
    def __init__(self, folder):
        self.folder, self.port = folder, workloads.free_port()
        self.url = f"postgresql://matinee@127.0.0.1:{self.port}/postgres"
        self.user = "postgres" if os.getuid() == 0 else None  # It refuses to run as root.
        if self.user:
            shutil.chown(folder, self.user)
        self.run("initdb", "--auth=trust", "--username=matinee", "--encoding=UTF8", "--no-locale")

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.folder}"
        self.run("pg_ctl", "start", "--log=log", "-o", options)

    def crash(self):
        self.run("pg_ctl", "stop", "--mode=immediate")

    def run(self, *command):
        place = {"cwd": self.folder, "user": self.user, "stdout": subprocess.DEVNULL}
        subprocess.run([*command, "--pgdata=data"], check=True, **place)


@contextmanager
def under_load(replicas, version):
    """Yields a list that fills with calls. Each caller has a connection and a fixed schedule."""
    calls, done = [], threading.Event()

    def keep_calling(caller):
        replica, chance = caller % REPLICAS, random.Random(caller)
        stubs, start = Stubs(replicas[replica].address), time.monotonic()
        for number in itertools.count():
            due = start + (number * CALLERS + caller) / CALLS_A_SECOND
            if done.wait(due - time.monotonic()):
                return
            user_id = version.user_ids[chance.randrange(version.manifest.users)]
            written, code = None, grpc.StatusCode.OK
            try:
                if chance.random() < WRITE_SHARE:
                    movie_id = version.movie_ids[number % MOVIES]
                    written = Feedback(user_id=f"new{caller}", movie_id=movie_id, thumb=THUMB_UP)
                    stubs.feedback.RecordFeedback(RecordFeedbackRequest(feedback=[written]), 10)
                else:
                    stubs.recommender.Recommend(RecommendRequest(user_id=user_id), 10)
            except grpc.RpcError as error:
                code = error.code()
            calls.append(Call(replica, due, time.monotonic(), written, code))

    with ThreadPoolExecutor(CALLERS) as pool:
        callers = [pool.submit(keep_calling, caller) for caller in range(CALLERS)]
        try:
            yield calls
        finally:
            done.set()
    for caller in callers:
        caller.result()


class Day:
    """The events of the run, and when each of them happened."""

    def __init__(self, folder, replicas, database):
        self.folder, self.replicas, self.database = folder, replicas, database
        self.swaps, self.calms, self.megabytes = [], [], []

    def swap(self, name):
        self.folder.promote(name)
        began, began_by_the_wall = time.monotonic(), time.time()
        time.sleep(PAUSE_SECONDS)  # Watching the logs meanwhile would hold up the callers.
        self.await_everyone("switched", name)
        last = max(replica.log("switched")[-1]["time"] for replica in self.replicas)
        lasted = datetime.fromisoformat(last).timestamp() - began_by_the_wall
        self.swaps.append((began, began + lasted + SETTLING_SECONDS))
        self.calms.append((began + lasted + 0.5, began + PAUSE_SECONDS))
        workers = [pid for replica in self.replicas for pid in replica.worker_pids()]
        self.megabytes.append(sum(map(workloads.private_megabytes, workers)))

    def damage_a_version(self):
        good = self.folder.get_live_version()
        self.await_everyone("a version cannot be loaded", promote_damaged_copy(self.folder, good))
        return good

    def kill_a_worker(self):
        began = time.monotonic()
        os.kill(self.replicas[0].worker_pids()[0], signal.SIGKILL)
        self.kill = began, time.monotonic() + NOTICING_SECONDS
        self.replicas[0].wait_for_log("a worker is ready", WORKERS + 1)

    def restart_the_database(self):
        began = time.monotonic()
        self.database.crash()
        time.sleep(PAUSE_SECONDS)
        self.database.start()
        self.outage = began, time.monotonic()
        time.sleep(PAUSE_SECONDS)

    def await_everyone(self, message, version):
        def told(replica):
            return {e["pid"] for e in replica.log(message) if e["version"] == version}

        wait_until(lambda: all(len(told(replica)) == WORKERS for replica in self.replicas))

    def excuses(self, call):
        on_killed_worker = call.replica == 0 and call.overlaps(self.kill)
        return on_killed_worker or (call.written is not None and call.overlaps(self.outage))


def conditions(day, calls, good):
    """Rows of a condition, what was found, and whether it held."""
    failed = [call for call in calls if call.code != grpc.StatusCode.OK]
    unexcused = [call for call in failed if not day.excuses(call)]
    acknowledged = [c.written for c in calls if c.written and c.code == grpc.StatusCode.OK]
    lost, served = 0, set()
    for replica in day.replicas:
        for user_id in {written.user_id for written in acknowledged}:
            stubs = Stubs(replica.address)
            profile = stubs.recommender.GetUserProfile(GetUserProfileRequest(user_id=user_id))
            sent = {written.movie_id for written in acknowledged if written.user_id == user_id}
            lost += len(sent - {feedback.movie_id for feedback in profile.feedback})
            served.add(profile.model_version)

    def p99(windows):
        reads = [c for c in calls if not c.written and any(map(c.overlaps, windows))]
        return 1000 * np.percentile([call.ended - call.due for call in reads], 99)

    usual, swapping = p99(day.calms), p99(day.swaps)
    early, late = day.megabytes[2], day.megabytes[-1]
    return [
        ("no acknowledged write is lost", f"{lost} of {len(acknowledged):,} lost", not lost),
        (
            "no call fails, but those on the killed worker and writes while the database is down",
            f"of {len(calls):,} calls, {len(failed) - len(unexcused)} such and "
            f"{len(unexcused)} others",
            not unexcused,
        ),
        ("the damaged version is never served", f"{len(served)} version served", served == {good}),
        (
            "p99 of reads during a swap is within three times the usual",
            f"{swapping:.1f} ms against {usual:.1f} ms",
            swapping <= 3 * usual,
        ),
        (
            "the workers' private memory is flat",
            f"{early:.0f} MB after three swaps, {late:.0f} MB after {SWAPS}",
            late <= FLAT_MEMORY * early,
        ),
    ]


def main(work: Path, model: str = "two-stage", out: Path = RESULTS):
    with ExitStack() as stack:
        database = Postgres(stack.enter_context(TemporaryDirectory()))
        database.start()
        stack.callback(database.crash)
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        models = shutil.copytree(workloads.trained(work, model, MOVIES), scratch / "models")
        folder, replicas = ModelRepository(models), []
        copies = [add_version_copy(folder, folder.get_live_version()) for _ in range(SWAPS)]
        for number in range(REPLICAS):
            # With its own temporary folder, a replica hears of writes as another machine would.
            (private := scratch / f"replica-{number}").mkdir()
            options = ("--store", database.url, "--workers", WORKERS)
            replica = run_server(models, *options, environment={"TMPDIR": str(private)})
            replicas.append(stack.enter_context(replica))

        day = Day(folder, replicas, database)
        with under_load(replicas, workloads.live_version(models)) as calls:
            time.sleep(PAUSE_SECONDS)
            for name in copies:
                day.swap(name)
            good = day.damage_a_version()
            day.kill_a_worker()
            day.restart_the_database()
        time.sleep(1)  # The time that a write may take to reach the other replica.
        rows = conditions(day, calls, good)

    table = markdown_table(
        ["condition", "found", "holds"],
        [(condition, found, "yes" if held else "**no**") for condition, found, held in rows],
    )
    print(table)
    (out / "soak.md").write_text(
        f"# Soak\n\nWritten by `python -m benchmarks.soak`. {REPLICAS} replicas of {WORKERS} "
        f"workers serve `{model}` with {MOVIES:,} movies, on PostgreSQL, at {CALLS_A_SECOND} "
        f"calls/s of which {WRITE_SHARE:.0%} write; no call is retried. They go through {SWAPS} "
        "swaps, a damaged version, a killed worker and a crash of the database. Servers, database "
        f"and load share 2 cores of an AMD EPYC.\n\n{table}\n"
    )
    raise typer.Exit(0 if all(held for *_, held in rows) else 1)


if __name__ == "__main__":
    typer.run(main)
