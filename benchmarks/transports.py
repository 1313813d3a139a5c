"""Compares a worker's CPU time for one Recommend over gRPC and over HTTP.

Usage: python -m benchmarks.transports MODELS USER_ID. It needs Linux and h2load.
"""

import json
import os
import re
import statistics
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from matinee.v1.recommender_pb2 import RecommendRequest
from tests.support.http_client import RECOMMEND
from tests.support.server_process import run_server

CALL_COUNT = 5_000
ROUND_COUNT = 5
IN_FLIGHT = 64


def read_cpu_seconds(pid):
    user_ticks, system_ticks = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def measure_call_microseconds(server, address, content_type, body, options):
    (pid,) = server.list_worker_pids()
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(body)
        command = ["h2load", f"-n{CALL_COUNT}", f"-d{file.name}", f"-Hcontent-type:{content_type}"]
        start = read_cpu_seconds(pid)
        output = subprocess.check_output([*command, *options, f"http://{address}{RECOMMEND}"])
        seconds = read_cpu_seconds(pid) - start
    # gRPC's errors have HTTP status 200, but no data.
    if (
        int(re.search(rb"\((\d+)\) data", output)[1]) < 300 * CALL_COUNT
        or b" 0 failed" not in output
    ):
        raise RuntimeError(f"calls failed:\n{output.decode()}")
    return seconds / CALL_COUNT * 1e6


def main(models, user_id):
    binary = RecommendRequest(user_id=user_id).SerializeToString()
    frame, text = struct.pack(">BI", 0, len(binary)) + binary, json.dumps({"userId": user_id})
    http2, http1 = ["-c4", f"-m{IN_FLIGHT // 4}", "-Hte:trailers"], ["--h1", f"-c{IN_FLIGHT}"]
    with run_server(models, "--http-port=0", "--device=cpu") as server:
        (pid,) = server.list_worker_pids()
        *_, server_cpu = cpus = sorted(os.sched_getaffinity(0))
        for thread in Path(f"/proc/{pid}/task").iterdir():
            os.sched_setaffinity(int(thread.name), {server_cpu})
        os.sched_setaffinity(0, cpus[:1])
        cases = {
            "gRPC": (server.address, "application/grpc", frame, http2),
            "HTTP, binary": (server.http_address, "application/proto", binary, http1),
            "HTTP, JSON": (server.http_address, "application/json", text.encode(), http1),
        }
        rounds = [
            [measure_call_microseconds(server, *case) for case in cases.values()]
            for _ in range(ROUND_COUNT)
        ]
    for name, times in zip(cases, zip(*rounds, strict=True), strict=True):
        print(f"{name}: {statistics.median(times):.0f} µs ({min(times):.0f} to {max(times):.0f})")


if __name__ == "__main__":
    main(*sys.argv[1:])
