"""A real `matinee serve` process on a free loopback port."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import grpc
from prometheus_client.parser import text_string_to_metric_families

from matinee.v1 import admin_pb2_grpc, catalog_pb2_grpc, feedback_pb2_grpc, recommender_pb2_grpc

TIMEOUT_SECONDS = 90


def build_serve_command(models, *options):
    return [sys.executable, "-m", "matinee_workflows", "serve", str(models), *map(str, options)]


def wait_until(condition):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition timed out"
        time.sleep(0.02)
    return value


def capture_rpc_error(rpc, request, **options):
    """The status code and the details of a call that must fail."""
    try:
        rpc(request, **options)
    except grpc.RpcError as error:
        return error.code(), error.details()
    raise AssertionError("the call succeeded")


def capture_startup_error(models, *options):
    """The one line with which `matinee serve` must exit."""
    result = subprocess.run(
        build_serve_command(models, *options),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert result.returncode == 2, result.stderr
    (line,) = result.stderr.splitlines()
    return line


class Stubs:
    """The services on a connection of their own, and so on a random worker."""

    def __init__(self, address, credentials=None):
        options = [("grpc.use_local_subchannel_pool", 1)]
        if credentials:
            self.channel = grpc.secure_channel(address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        self.recommender = recommender_pb2_grpc.RecommenderServiceStub(self.channel)
        self.feedback = feedback_pb2_grpc.FeedbackServiceStub(self.channel)
        self.catalog = catalog_pb2_grpc.CatalogServiceStub(self.channel)
        self.admin = admin_pb2_grpc.AdminServiceStub(self.channel)


class Server(Stubs):
    def __init__(self, process, log_file):
        self.process = process
        self.log_file = log_file
        ready = self.wait_for_log("serving on")
        self.address = ready["address"]
        self.http_address = ready.get("http_address")
        self.http_url = self.http_address and f"http://{self.http_address}"
        self.health_address = ready.get("health_address")
        self.metrics_address = ready.get("metrics_address")
        super().__init__(self.address)

    def read_log(self, message=""):
        """The entries so far whose message starts with `message`."""
        *lines, _unfinished = self.log_file.read_text().split("\n")
        entries = [json.loads(line) for line in lines if line.startswith("{")]
        return [entry for entry in entries if entry["message"].startswith(message)]

    def wait_for_log(self, message, count=1):
        """The `count`th such entry."""

        def find_entries():
            assert self.process.poll() is None, self.log_file.read_text()
            return self.read_log(message)[count - 1 :]

        return wait_until(find_entries)[0]

    def list_worker_pids(self):
        ended = {entry["worker"] for entry in self.read_log("a worker has ended")}
        ready = [entry["worker"] for entry in self.read_log("a worker is ready")]
        return [pid for pid in ready if pid not in ended]

    def read_metric(self, name, **labels):
        """The sum of the samples that have these labels. It needs `--metrics-port`."""
        with urlopen(f"http://{self.metrics_address}/metrics") as page:
            families = text_string_to_metric_families(page.read().decode())
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )


@contextmanager
def run_server(models, *options, environment=None):
    """Yields a `Server` that is ready. It writes a store into `models` unless given another."""
    with tempfile.TemporaryDirectory() as directory:
        log_file = Path(directory, "log")
        with log_file.open("ab") as log:
            process = subprocess.Popen(
                build_serve_command(models, "--port", 0, *options),
                stderr=log,
                env=os.environ | (environment or {}),
            )
        try:
            server = Server(process, log_file)
            with server.channel:
                yield server
        finally:
            process.terminate()
            process.wait()
