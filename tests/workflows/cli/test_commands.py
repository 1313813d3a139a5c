"""The `train`, `predict`, `recommend` and `demo` commands."""

import json
import os
import shutil
import subprocess
import sys

import polars as pl
import pytest

import matinee_workflows
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.events import Event
from matinee_server.store import open_store
from tests.support.cli_runner import run_cli
from tests.support.planted_data import USER_COUNT, generate_planted_ratings, get_genre


@pytest.fixture
def models(trained, tmp_path):
    return shutil.copytree(trained("biased-mf"), tmp_path / "models")


def parse_movie_ids(result):
    return [movie["movie_id"] for movie in json.loads(result.out)["recommendations"]]


def test_demo_serves_movielens_over_grpc():
    result = run_cli("demo")
    rows = result.out.partition("User 53")[2].splitlines()[3:13]
    assert [row.split()[0] for row in rows] == [str(rank) for rank in range(1, 11)]
    assert all("±" in row for row in rows)
    assert "p50" in result.out


def test_train_prints_metrics_and_recommend_escapes_malicious_titles(tmp_path):
    ratings, movies = generate_planted_ratings()
    ratings.write_csv(tmp_path / "ratings.csv")
    movies.with_columns(title=pl.lit("=1+1 [red]\x1b[2J")).write_parquet(tmp_path / "movies")
    models = tmp_path / "models"
    result = run_cli(
        *("train", tmp_path / "ratings.csv", "--movies", tmp_path / "movies"),
        *("--model", "biased-mf", "--set", "factors=5", "--out", models),
    )
    assert "7,200 ratings" in result.err
    assert all(
        word in result.out
        for word in ("RMSE", "baseline", ModelRepository(models).get_live_version())
    )
    assert "=1+1 [red]\\x1b[2J" in run_cli("recommend", models, "--user", "u1").out
    run_cli("recommend", models, "--all", "--out", tmp_path / "all.csv")
    assert pl.read_csv(tmp_path / "all.csv")["title"][0].startswith("'=")


def test_recommend_escapes_characters_missing_from_the_terminal_encoding(tmp_path):
    ratings, movies = generate_planted_ratings()
    movies = movies.with_columns(title=pl.lit("Amélie"))
    matinee_workflows.train(ratings, tmp_path, movies=movies, model="popular")
    command = [sys.executable, "-m", "matinee_workflows", "recommend", tmp_path, "--user", "u1"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"Am\xe9lie" in output


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        (["--model", "best"], "there is no model 'best'"),
        (["--model", "mf", "--set", "factors"], "KEY=VALUE"),
        (["--model", "mf", "--set", "colour=red"], "no setting colour"),
        (["--model", "mf", "--set", "factors=-1"], "setting factors"),
        (["--model", "mf"], "absent.csv"),
    ],
)
def test_train_reports_invalid_input_in_one_line_and_writes_nothing(
    options, expected_error, tmp_path
):
    result = run_cli("train", "absent.csv", *options, "--out", tmp_path / "models", status=2)
    assert expected_error in result.err.splitlines()[-1]
    assert not (tmp_path / "models").exists()


@pytest.mark.parametrize(
    ("corrupt", "expected_error"),
    [
        (lambda ratings: ratings.head(len(ratings) // 3), "under half"),
        (lambda ratings: ratings.with_columns(pl.col("rating").shuffle(0)), "no better"),
    ],
)
def test_train_writes_but_does_not_promote_a_version_that_fails_a_check(
    corrupt, expected_error, models, tmp_path
):
    repository = ModelRepository(models)
    live_version = repository.get_live_version()
    corrupt(generate_planted_ratings()[0]).write_csv(tmp_path / "corrupted.csv")
    result = run_cli(
        "train", tmp_path / "corrupted.csv", "--model", "biased-mf", "--out", models, status=3
    )
    assert expected_error in result.err
    assert (repository.get_live_version(), len(repository.list_versions())) == (live_version, 2)


def test_predict_reports_unknown_user_and_movie_counts(models, tmp_path):
    (tmp_path / "pairs.csv").write_text("user_id,movie_id\nu1,m1\nwho,m1\nu1,what\nu1,m2\n")
    result = run_cli(
        "predict", models, "--pairs", tmp_path / "pairs.csv", "--out", tmp_path / "out.csv"
    )
    table = pl.read_csv(tmp_path / "out.csv")
    assert ",".join(table.columns) == "user_id,movie_id,predicted_rating,rating_stddev,basis"
    liked, default, unknown, disliked = table["predicted_rating"]
    assert (unknown, liked > default > disliked) == (None, True)
    assert table["basis"].to_list() == ["personal", "popular", None, "personal"]
    assert "not personalized: 1." in result.err
    assert "not predicted: 1." in result.err


def test_recommend_all_applies_the_store_and_matches_single_user_results(models, tmp_path):
    with open_store(ModelRepository(models)) as store:
        store.record_events([Event("new", "m1", 1.0, 1.6e9)])
        store.delete_user("u2")
    run_cli("recommend", models, "--all", "-n", 3, "--out", tmp_path / "all.parquet")
    table = pl.read_parquet(tmp_path / "all.parquet")
    assert ",".join(table.columns) == "user_id,rank,movie_id,title,score,predicted_rating"
    assert set(table["user_id"]) == {f"u{n}" for n in range(USER_COUNT)} - {"u2"} | {"new"}
    user_rows = table.filter(user_id="new")
    assert user_rows["rank"].to_list() == [1, 2, 3]
    assert list(user_rows["movie_id"]) == parse_movie_ids(
        run_cli("recommend", models, "--user", "new", "-n", 3, "--json")
    )


def test_recommend_supports_filters_pagination_and_explanations(models):
    command = ("recommend", models, "--user", "u1", "--genre", "drama", "--label", "uk", "-n", 2)
    first = run_cli(*command, "--json")
    second = run_cli(*command, "--json", "--page-token", json.loads(first.out)["next_page_token"])
    movies = {*parse_movie_ids(first), *parse_movie_ids(second)}
    assert len(movies) == 4
    assert all(get_genre(movie) == "Drama" and int(movie[1:]) % 3 == 0 for movie in movies)
    assert "because of" in run_cli("recommend", models, "--user", "u1", "--explain").out
    assert "Ranked by popularity" in run_cli("recommend", models, "--user", "who").err


def test_recommend_supports_search_similar_to_and_profile(models):
    assert "m17" in run_cli("recommend", models, "--search", "picture 17").out
    similar_ids = parse_movie_ids(
        run_cli("recommend", models, "--similar-to", "m1", "-n", 3, "--json")
    )
    assert set(map(get_genre, similar_ids)) == {"Comedy"}
    profile = run_cli("recommend", models, "--user", "u1", "--profile").out
    assert profile.splitlines()[1].startswith("Comedy")


@pytest.mark.parametrize("mode", [["--similar-to", "m1"], ["--search", "picture"]])
def test_recommend_rejects_an_option_that_has_no_effect(models, mode):
    result = run_cli("recommend", models, *mode, "--page-token", "x", status=2)
    assert "--page-token" in result.err


def test_recommend_history_matches_titles_and_reports_unmatched_rows(models, tmp_path):
    rows = [f"Picture {n},{1980 + n},{5 if n % 4 == 1 else 1}" for n in range(24)]
    (tmp_path / "mine.csv").write_text("\n".join(["Name,Year,Rating", *rows, "Past Lives,2023,5"]))
    result = run_cli("recommend", models, "--history", tmp_path / "mine.csv", "-n", 3, "--json")
    assert set(map(get_genre, parse_movie_ids(result))) == {"Comedy"}
    assert "Past Lives" in result.err


def test_help_imports_no_heavy_dependency_and_train_names_a_missing_extra():
    def run_without_modules(modules, *arguments):
        script = f"import sys; sys.modules.update(dict.fromkeys({modules!r}))\n"
        script += "from matinee_workflows.__main__ import main; main()"
        command = [sys.executable, "-c", script, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert (
        run_without_modules(["numpy", "grpc", "pydantic", "sqlalchemy"], "--help").returncode == 0
    )
    result = run_without_modules(["torch"], "train", "ratings.csv", "--out", "models")
    assert result.returncode == 2
    assert "pip install '.[train]'" in result.stderr
