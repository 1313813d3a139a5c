"""The examples of docs/reference/api.md and the k6 script, against a real server."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest

import matinee_workflows
from matinee import Client
from matinee.v1.recommender_pb2 import RecommendResponse
from tests.support.fake_server import run_fake_server
from tests.support.planted_data import generate_planted_ratings
from tests.support.server_process import run_server

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """A server whose ids are bare numbers, like those of MovieLens in the examples."""
    ratings, movies = (
        frame.with_columns(pl.col("^.*_id$").str.slice(1)) for frame in generate_planted_ratings()
    )
    repository_path = tmp_path_factory.mktemp("models")
    matinee_workflows.train(ratings, repository_path, movies=movies, model="biased-mf")
    with run_server(repository_path) as server:
        yield server.address


def extract_examples(language, address):
    page = (ROOT / "docs/reference/api.md").read_text().replace("localhost:50051", address)
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def assert_matches_client_response(output, address):
    response = json.loads(output)
    with Client(address) as client:
        expected = [movie.movie_id for movie in client.recommend("53", 3).recommendations]
    assert len(expected) == 3
    assert [movie["movie_id"] for movie in response["recommendations"]] == expected
    assert response["basis"] == "BASIS_PERSONAL"


def test_python_examples_run(address):
    code = "\n".join(extract_examples("python", address))
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.startswith("Picture")
    assert output.count("predicted_rating") == 2
    with Client(address) as client:
        assert len(client.get_user_profile("ada").feedback) == 3


@pytest.mark.external
def test_grpcurl_needs_no_proto_file(address, tmp_path):
    (command,) = extract_examples("sh", address)
    output = subprocess.check_output(["sh", "-c", command], cwd=tmp_path)
    assert_matches_client_response(output, address)


@pytest.mark.external
def test_node_needs_only_the_proto_files(address, tmp_path):
    shutil.copytree(ROOT / "proto", tmp_path / "proto", ignore=shutil.ignore_patterns("*.py*"))
    packages = ["@grpc/grpc-js@1", "@grpc/proto-loader@0.8"]
    npm_flags = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
    subprocess.run(["npm", "install", "--prefix", tmp_path, *npm_flags, *packages], check=True)
    (code,) = extract_examples("js", address)
    output = subprocess.check_output(["node", "--eval", code], cwd=tmp_path)
    assert_matches_client_response(output, address)


def run_k6(address, directory=ROOT, **variables):
    variables = {"TARGET": address, "SECONDS": 1, "VUS": 64, "RATE": 50} | variables
    options = [f"--env={name}={value}" for name, value in variables.items()]
    command = ["k6", "run", "--no-usage-report", "--address=", *options, ROOT / "benchmarks/k6.js"]
    environment = os.environ | {"PWD": str(directory)}  # As a shell sets it.
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


@pytest.mark.external
@pytest.mark.parametrize(("count", "passes"), [(10, True), (1001, False)])
def test_k6_script_checks_responses(address, count, passes):
    result = run_k6(address, COUNT=count)
    assert "the list is full" in result.stdout
    assert (result.returncode == 0) == passes


@pytest.mark.external
def test_k6_script_fails_on_dropped_iterations():
    def respond_slowly(request, _):
        time.sleep(0.5)
        return RecommendResponse(recommendations=[{}] * request.count)

    with run_fake_server() as server:
        server.handlers["Recommend"] = respond_slowly
        result = run_k6(server.address, VUS=1, RATE=10)
    assert result.returncode != 0
    assert "'dropped_iterations' have been crossed" in result.stderr


@pytest.mark.external
def test_k6_script_resolves_users_against_the_working_directory(tmp_path):
    (tmp_path / "users.txt").write_text("ada\n")
    with run_fake_server() as server:
        run_k6(server.address, tmp_path, USERS="users.txt")
    assert {request.user_id for request in server.get_requests("Recommend")} == {"ada"}
