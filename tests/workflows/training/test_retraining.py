"""What a retraining keeps from the live version: its model, settings, movies and scale."""

import json

import polars as pl
import pytest

from matinee_export.data.rating_scale import RatingScale
from matinee_export.errors import InputError
from matinee_export.format.model_version import ModelVersion
from matinee_export.format.paths import SCORE_GRAPH
from matinee_export.repository.model_repository import ModelRepository
from matinee_training.data.options import ReadOptions
from matinee_workflows import train
from matinee_workflows.training.settings import get_overrides, infer_overrides, parse_settings
from tests.support.cli_runner import run_cli
from tests.support.planted_data import generate_planted_ratings

RATINGS, MOVIES = generate_planted_ratings()


def read_live_movies(repository):
    version = ModelVersion(repository.fetch_version(repository.get_live_version()))
    return [version.get_movie(index) for index in range(version.manifest.movie_count)]


def test_train_command_keeps_the_live_model_settings_and_movies(tmp_path):
    repository = ModelRepository(tmp_path / "models")
    RATINGS.write_csv(data := tmp_path / "ratings.csv")
    train(data, repository.path, movies=MOVIES, model="biased-mf", settings={"factors": "8"})
    expected_movies = read_live_movies(repository)
    result = run_cli("train", data, "--out", repository.path)
    assert "model and settings: --model biased-mf --set factors=8\n" in result.err
    assert "descriptions of 160 movies" in result.err
    training = repository.read_manifest(repository.get_live_version()).training
    assert (training.model, training.settings["factors"]) == ("biased-mf", 8)
    # The regularization that the data selected is not pinned.
    assert training.overrides == {"factors": 8}
    assert read_live_movies(repository) == expected_movies


def test_train_applies_settings_to_the_live_ones_unless_a_model_is_named(tmp_path):
    train(RATINGS, tmp_path, model="biased-mf", settings={"factors": 8})
    changed = train(RATINGS, tmp_path, settings={"sweeps": 5})
    assert changed.training.overrides == {"factors": 8, "sweeps": 5}
    messages = []
    assert train(RATINGS, tmp_path, model="biased-mf", say=messages.append).training.overrides == {}
    assert "the live version has --model biased-mf --set factors=8 --set sweeps=5" in messages[0]


def test_get_overrides_returns_typed_values_under_their_keys():
    overrides = {"caution": "3", "rating-model": "mf", "rating.regularisation": "2", "ridge": "1"}
    expected = {"caution": 3, "rating_model": "mf", "rating.regularisation": 2, "ridge": 1}
    assert get_overrides(parse_settings("two-stage", overrides)) == expected


@pytest.mark.parametrize(("caution", "expected"), [(2, {}), (5, {"caution": 5})])
def test_infer_overrides_omits_defaults_and_values_selected_from_data(caution, expected):
    fitted = {"caution": caution, "factors": 64, "rating.stddev_scale": 1.1, "rating.factors": 7}
    stored = parse_settings("two-stage", fitted).model_dump(mode="json")
    assert infer_overrides(parse_settings("two-stage", stored)) == expected | {"rating.factors": 7}


def test_train_keeps_labels_when_the_ratings_have_only_titles(repository):
    expected = [movie.labels for movie in read_live_movies(repository)]
    train(RATINGS.with_columns(title=pl.lit("New")), repository.path)
    movies = read_live_movies(repository)
    assert (movies[0].title, [movie.labels for movie in movies]) == ("New", expected)


def test_train_replaces_a_damaged_live_version_only_with_movies(repository):
    (repository.fetch_version(repository.get_live_version()) / SCORE_GRAPH).write_bytes(b"")
    with pytest.raises(InputError, match="damaged; pass --movies"):
        train(RATINGS, repository.path)
    assert train(RATINGS, repository.path, movies=MOVIES).name == repository.get_live_version()


def test_train_keeps_the_live_scale_and_reads_an_off_scale_rating_as_a_watch(repository):
    messages, off_scale_ratings = [], RATINGS.with_columns(RATINGS["rating"].clone().scatter(3, 0))
    assert train(off_scale_ratings, repository.path, say=messages.append).scale == RatingScale(1, 5)
    assert any("row 4, column 'rating': 0 is off the scale" in message for message in messages)
    assert train(RATINGS.filter(pl.col("rating") > 1), repository.path).scale == RatingScale(1, 5)


def test_train_changes_the_scale_only_with_the_scale_option(repository):
    doubled, scale = RATINGS.with_columns(pl.col("rating") * 2), RatingScale(2, 10)
    with pytest.raises(InputError, match=r"live version's scale of 1 to 5.* pass --scale"):
        train(doubled, repository.path)
    assert train(doubled, repository.path, read_options=ReadOptions(scale=scale)).scale == scale


@pytest.mark.parametrize("constant", [0, 1])
def test_train_reads_constant_ratings_as_watches_on_the_live_scale(constant, repository):
    messages, ratings = [], RATINGS.with_columns(rating=constant)
    train(ratings, repository.path, promote=False, say=messages.append)
    assert any(message.startswith("Read 7,200 watches") for message in messages)


@pytest.mark.parametrize(
    ("row_count", "status", "expected"),
    [(7200, 0, "promoted"), (100, 3, "rejected"), (0, 2, "failed")],
)
def test_train_command_writes_its_outcome(row_count, status, expected, repository, tmp_path):
    RATINGS.head(row_count).write_csv(data := tmp_path / "ratings.csv")
    path = tmp_path / "outcome.json"
    run_cli("train", data, "--out", repository.path, "--outcome", path, status=status)
    record = json.loads(path.read_text())
    assert (record["outcome"], bool(record["error"])) == (expected, bool(status))
    assert record["version"] == (repository.list_versions()[-1] if row_count else None)


def test_train_command_never_writes_its_outcome_over_an_input(tmp_path):
    RATINGS.write_csv(data := tmp_path / "ratings.csv")
    run_cli("train", data, "--out", tmp_path / "models", "--outcome", data, status=2)
    assert pl.read_csv(data).equals(RATINGS)
