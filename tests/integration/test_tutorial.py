"""Runs the commands, and checks the claims, of docs/tutorial.md."""

import os
import re
import subprocess
import sys
from pathlib import Path

import polars as pl

import matinee_workflows
from matinee import Filter, RecommendRequest
from matinee_export.repository.model_repository import ModelRepository
from tests.support.server_process import run_server

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"


def read_validation(models):
    repository = ModelRepository(models)
    return repository.read_manifest(repository.get_live_version()).training.validation


def extract_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)


def check_home_page(models):
    variables = {}
    with run_server(models) as server:
        code = "".join(extract_blocks("python")).replace("localhost:50051", server.address)
        exec(code, variables)
        variables["client"].close()

    page = {name: row.recommendations for name, row in variables["page"].items()}
    assert [len(row) for row in page.values()] == [1, 5, 5, 5]
    assert len({movie.movie_id for row in page.values() for movie in row}) == 16
    assert page["Continue watching"][0].movie_id == variables["shown_ids"][0]
    pinned = page["Top picks"][0]
    assert (pinned.title, pinned.source) == ("Deadpool", "rule:premiere")


def test_tutorial_commands_run_and_produce_the_documented_results(tmp_path):
    *blocks, serve_command = extract_blocks("sh")
    assert serve_command.startswith("matinee serve models")  # `run_server` selects a free port.
    script = "".join(blocks)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    output = subprocess.check_output(
        ["sh", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, text=True
    )

    mf, biased, two_stage = (
        read_validation(tmp_path / name) for name in ("mf", "biased", "models")
    )
    assert mf.model["rmse"] < 0.9 * mf.baseline["rmse"]
    assert two_stage.model["rmse"] < biased.model["rmse"]
    assert two_stage.model["ndcg"] > 1.3 * two_stage.baseline["ndcg"]
    assert two_stage.model["ndcg"] > two_stage.baseline["trending_ndcg"]
    (ndcg_values,) = re.findall(r"^NDCG@10" + r" +(\S+) ±\S+" * 4, output, re.MULTILINE)
    assert max(ndcg_values[:2]) < min(ndcg_values[2:])

    request = RecommendRequest(user_id="16", count=1000, filter=Filter(min_predicted_rating=4.5))
    recommendations = matinee_workflows.recommend(tmp_path / "biased", request).recommendations
    assert recommendations
    assert all(
        movie.predicted_rating >= 4.5 and movie.title[:20] in output for movie in recommendations
    )
    assert pl.read_csv(tmp_path / "predictions.csv")["predicted_rating"].count() == 2
    assert (tmp_path / "report.html").exists()
    check_home_page(tmp_path / "models")
