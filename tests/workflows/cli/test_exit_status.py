import os
import signal
import socket
from types import SimpleNamespace

import pytest
from s3fs import S3FileSystem

from matinee_workflows import __main__ as entry_point
from matinee_workflows.training import pipeline
from tests.support.cli_runner import run_cli
from tests.support.planted_data import generate_planted_ratings


@pytest.fixture
def ratings_file(tmp_path):
    generate_planted_ratings()[0].head(600).write_csv(tmp_path / "ratings.csv")
    return tmp_path / "ratings.csv"


@pytest.fixture
def closed_port():
    """A loopback port that this test has bound, and on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def test_sigterm_stops_train_and_removes_its_staged_files(ratings_file, tmp_path, monkeypatch):
    def export_then_terminate(fitted, dataset, name, directory):
        (directory / "partial.npy").touch()
        assert callable(signal.getsignal(signal.SIGTERM))  # The default action would kill pytest.
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(pipeline, pipeline.export_version.__name__, export_then_terminate)
    run_cli("train", ratings_file, "--model", "popular", "--out", tmp_path / "models", status=143)
    assert list(tmp_path.iterdir()) == [ratings_file]


def test_unreachable_database_exits_with_tempfail(ratings_file, closed_port, tmp_path):
    url = f"postgresql+psycopg://ann:secret@127.0.0.1:{closed_port}/matinee"
    for command in (
        ("train", ratings_file, "--out", tmp_path / "models", "--store"),
        ("tune", ratings_file, "--model", "mf", "--storage"),
    ):
        result = run_cli(*command, url, status=os.EX_TEMPFAIL)
        assert result.err.splitlines()[-1].startswith("error: ")
        assert "secret" not in result.err


def test_unreachable_object_store_exits_with_tempfail(ratings_file, closed_port, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed_port}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(S3FileSystem, "retries", 1)
    for command in (
        ("models", "list"),
        ("models", "prune"),
        ("recommend", "--user", "u1"),
        ("train", ratings_file, "--model", "popular", "--out"),
    ):
        result = run_cli(*command, "s3://bucket/models", status=os.EX_TEMPFAIL)
        assert result.err.splitlines()[-1].startswith("error: cannot reach s3://bucket/models")


def test_main_rejects_a_non_posix_system_in_one_line(monkeypatch):
    monkeypatch.setattr(entry_point, "os", SimpleNamespace(name="nt"))
    (line,) = run_cli("demo", status=2).err.splitlines()
    assert "requires Linux or macOS" in line
