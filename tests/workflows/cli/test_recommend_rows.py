"""The rows, groups and audiences of `matinee recommend`."""

import json

import polars as pl
import pytest

from tests.support.cli_runner import run_cli
from tests.support.planted_data import generate_planted_ratings, get_genre


@pytest.fixture
def models(trained):
    return trained("biased-mf")


def list_watchers(movie_id):
    return set(generate_planted_ratings()[0].filter(movie_id=movie_id)["user_id"])


def test_anchor_selects_its_row_and_is_named(models):
    result = run_cli("recommend", models, "--user", "u1", "--anchor", "m5", "--exploration", 0.2)
    assert "Because you watched Picture 5" in result.err
    assert result.out.count("exploration") == 2


def test_group_gets_what_no_member_has_watched(models):
    options = ("--group", "u1", "--group", "u5", "--exclude-label", "uk", "--json")
    movies = json.loads(run_cli("recommend", models, *options).out)["recommendations"]
    ratings = generate_planted_ratings()[0].filter(pl.col("user_id").is_in(["u1", "u5"]))
    movie_ids = [movie["movie_id"] for movie in movies]
    assert len(set(movie_ids) - set(ratings["movie_id"])) == 10
    assert all(int(movie_id[1:]) % 3 for movie_id in movie_ids)
    assert get_genre(movie_ids[0]) == get_genre("u1")


def test_all_writes_each_users_anchor_and_sources(models, tmp_path):
    options = ("--row", "because-you-watched", "--exploration", 0.5, "-n", 2)
    run_cli("recommend", models, "--all", *options, "--out", tmp_path / "all.parquet")
    table = pl.read_parquet(tmp_path / "all.parquet")
    assert table["source"].to_list() == ["model", "exploration"] * 240
    assert [*map(get_genre, table["anchor_movie_id"])] == [*map(get_genre, table["user_id"])]


def test_audience_starts_with_the_fans_who_have_not_watched(models, tmp_path):
    run_cli("recommend", models, "--audience", "m2", "--out", tmp_path / "audience.csv")
    user_ids, watchers = pl.read_csv(tmp_path / "audience.csv")["user_id"], list_watchers("m2")
    assert set(user_ids) == {f"u{index}" for index in range(240)} - watchers
    assert {*map(get_genre, user_ids[:20])} == {get_genre("m2")}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--audience", "m1"), "--out"),
        (("--audience", "m1", "--out", "x.csv", "--genre", "Drama"), "filter"),
        (("--search", "picture", "--row", "new"), "--row"),
        (("--user", "u1", "--row", "new", "--anchor", "m1"), "anchor"),
    ],
)
def test_conflicting_options_are_rejected(models, options, message):
    assert message in run_cli("recommend", models, *options, status=2).err
