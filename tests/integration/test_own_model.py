"""Runs the model and the commands of docs/models/your-own-model.md outside the checkout."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from matinee import Client, Feedback, Movie
from tests.support.cli_runner import run_cli
from tests.support.planted_data import generate_planted_ratings, get_genre
from tests.support.server_process import run_server

PAGE = (Path(__file__).parents[2] / "docs/models/your-own-model.md").read_text()
SOURCE, COMMANDS = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    generate_planted_ratings()[0].write_csv("ratings.csv")
    yield
    sys.modules.pop("my_models", None)


def test_the_documented_model_is_evaluated_tuned_trained_and_served_without_its_code():
    assert len(SOURCE.splitlines()) < 40
    Path("my_models.py").write_text(SOURCE)
    evaluation, tuning, _ = (run_cli(*shlex.split(line)[1:]) for line in COMMANDS.splitlines())
    assert "my_models:PureSvd" in evaluation.out
    assert "--model my_models:PureSvd" in tuning.out + tuning.err

    Path("my_models.py").write_text("raise SystemExit")
    with run_server("models") as server, Client(server.address) as client:
        client.upsert_movies([Movie(movie_id="new", title="New")])
        client.record_feedback(
            [Feedback(user_id="visitor", movie_id=f"m{n}", rating=5) for n in (1, 5, 9)]
        )
        for user_id, genre in (("u2", get_genre("u2")), ("visitor", get_genre("m1"))):
            movies = client.recommend(user_id, 5).recommendations
            assert [get_genre(movie.movie_id) for movie in movies] == [genre] * 5


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("absent:PureSvd", ("", ""), "No module named 'absent'"),
        ("my_models:Absent", ("", ""), "has no attribute 'Absent'"),
        ("my_models:SvdSettings", ("", ""), "is not a subclass"),
        ("my_models:PureSvd", ("def score", "def rank"), "does not implement score"),
        ("my_models:PureSvd", ("self.similarity_vectors =", "_ ="), "similarity_vectors"),
        ("my_models:PureSvd", (", self.similarity_vectors: zeros", ""), "encode_movies"),
        ("my_models:PureSvd", (").sum(2))", ").sum(2) * len(state))"), "differs from PyTorch"),
    ],
)
def test_a_faulty_model_gets_an_error_that_names_the_fault(name, edit, message):
    Path("my_models.py").write_text(SOURCE.replace(*edit))
    output = run_cli("train", "ratings.csv", "--model", name, "--out", "models", status=2)
    assert message in output.err
    assert not list(Path("models").rglob("manifest.json"))
