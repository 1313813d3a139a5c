"""Changes to the movies file and upserts, across trainings, trials and rollbacks."""

import sqlite3
import time
from contextlib import closing

import polars as pl
import pytest

from matinee_export.data.movie import Movie
from matinee_export.errors import InputError
from matinee_export.format.model_version import ModelVersion
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.events import Event
from matinee_server.domain.filters import Filter
from matinee_server.domain.requests import ListRequest
from matinee_server.engine.engine import Engine
from matinee_server.store import SQLITE_FILE, open_store
from matinee_workflows import train
from matinee_workflows.training.movies_file import record_file_changes
from matinee_workflows.training.promotion_checks import NotPromotedError
from tests.support.cli_runner import run_cli

RATINGS = pl.DataFrame(
    [(f"u{user}", movie, 1 + user) for user in range(5) for movie in "abc"],
    ["user_id", "movie_id", "rating"],
    orient="row",
)
LABELS = {"a": "uk", "b": "uk", "c": "uk", "unrated": "uk"}


@pytest.fixture
def repository(tmp_path):
    return ModelRepository(tmp_path)


def train_version(repository, labels, ratings=RATINGS, **options):
    """`labels` maps each id in the movies file to its label; None trains without a file."""
    movies = labels and pl.DataFrame(
        {"movie_id": list(labels), "title": list(labels), "labels": list(labels.values())}
    )
    return train(ratings, repository.location, movies=movies, model="popular", **options).name


def load_engine(repository, name):
    engine = Engine(ModelVersion(repository.fetch_version(name)))
    with open_store(repository) as store:
        engine.apply_changes(store.read_changes_for(engine.version.manifest))
    return engine


def list_ids(repository, name, *labels, user_id=""):
    engine = load_engine(repository, name)
    (result,) = engine.recommend([ListRequest(user_id, filter=Filter(labels=labels))])
    return set(map(engine.catalog.get_id, result.movies))


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def upsert_labels(repository, movie_id, *labels):
    with open_store(repository) as store:
        store.upsert_movies([Movie(movie_id, movie_id, labels=labels)])


def test_latest_labels_apply_to_every_version(repository):
    names = [train_version(repository, LABELS), train_version(repository, LABELS, promote=False)]
    names.append(train_version(repository, LABELS | {"a": "us", "new": "uk"}))
    repository.rollback()
    for name in names:
        assert list_ids(repository, name, "uk") == {"b", "c", "unrated", "new"}

    # Reverting the file is a change too, even if the version that had the edit is gone.
    repository.prune(keep=0)
    for name in (names[0], train_version(repository, LABELS)):
        assert "a" in list_ids(repository, name, "uk")


def test_later_of_upsert_and_file_change_applies(repository):
    first = train_version(repository, LABELS)
    upsert_labels(repository, "a", "uk", "eu")
    upsert_labels(repository, "b", "eu")
    edited = LABELS | {"a": "us", "c": "us"}
    second = train_version(repository, edited)
    upsert_labels(repository, "c", "eu")
    for name in (first, second, train_version(repository, edited)):
        assert list_ids(repository, name, "uk") == {"unrated"}
        assert list_ids(repository, name, "eu") == {"b", "c"}


def test_file_of_unserved_version_changes_nothing_until_promotion(repository):
    live = train_version(repository, LABELS)
    with pytest.raises(NotPromotedError):
        train_version(repository, LABELS | {"unrated": "us"}, RATINGS.head(3))
    candidate = train_version(repository, LABELS | {"a": "us", "b": "us"}, promote=False)
    assert list_ids(repository, live, "uk") == set(LABELS)

    upsert_labels(repository, "b", "uk")  # Later than the candidate's file.
    repository.promote(candidate, share=10)
    record_file_changes(repository, candidate, None)
    record_file_changes(repository, live, None)  # An older version's file is ignored.
    for name in repository.list_versions():
        assert list_ids(repository, name, "uk") == {"b", "c", "unrated"}


def test_movie_removed_from_file_leaves_catalog_unless_upserted(repository):
    train_version(repository, LABELS)
    train_version(repository, LABELS | {"unrated": "us", "new": "us"})
    upsert_labels(repository, "new", "us")  # Equal to the row that the file's change wrote.
    shortened = dict.fromkeys("abc", "uk")
    assert list_ids(repository, train_version(repository, shortened), "us") == {"new"}
    assert list_ids(repository, train_version(repository, None), "us") == {"new"}


def test_row_removed_from_file_keeps_no_labels_in_older_versions(repository):
    first = train_version(repository, LABELS)
    second = train_version(repository, {"b": "uk", "c": "uk"})
    for name in (first, second):
        assert list_ids(repository, name, "uk") == {"b", "c"}
        assert list_ids(repository, name) == {"a", "b", "c"}  # The ratings still name "a".
    for name in (first, second, train_version(repository, LABELS)):
        assert list_ids(repository, name, "uk") == set(LABELS)


def test_times_of_addition_and_deletions_survive_retraining(repository):
    first = train_version(repository, LABELS)
    train_version(repository, LABELS | {"new": "uk"})
    with open_store(repository) as store:
        store.delete_movies(["a"])
    for name in (first, train_version(repository, LABELS | {"new": "us"})):
        catalog = load_engine(repository, name).catalog
        assert catalog.get_id(catalog.by_newness[0]) == "new"
        assert list_ids(repository, name) == {"b", "c", "unrated", "new"}


@pytest.mark.parametrize("command", ["train", "train without movies", "rollback"])
def test_file_changes_are_recorded_again_after_store_is_restored(repository, command):
    database, backup = repository.path / SQLITE_FILE, repository.path / "backup"
    first = train_version(repository, LABELS)
    upsert_labels(repository, "a", "uk", "eu")
    copy_database(database, backup)
    edited = LABELS | {"a": "us", "b": "us"}
    train_version(repository, edited)
    copy_database(backup, database)
    if command == "rollback":
        run_cli("models", "rollback", repository)
    else:
        train_version(repository, edited if command == "train" else None)
    for name in (first, repository.get_live_version()):
        assert list_ids(repository, name, "uk") == {"c", "unrated"}


@pytest.mark.parametrize("command", ["rollback", "promote"])
def test_older_version_does_not_serve_labels_that_a_restore_brought_back(repository, command):
    database, backup = repository.path / SQLITE_FILE, repository.path / "backup"
    first = train_version(repository, LABELS)
    upsert_labels(repository, "c", "uk", "eu")
    copy_database(database, backup)
    train_version(repository, LABELS | {"a": "us"})
    copy_database(backup, database)
    run_cli("models", command, repository.location, *[first][: command == "promote"])
    assert repository.get_live_version() == first
    assert list_ids(repository, first, "uk") == {"b", "c", "unrated"}
    assert list_ids(repository, first, "eu") == {"c"}


def test_damaged_state_file_is_named(repository):
    (repository.path / "movies-file.json").write_text("{")
    with pytest.raises(InputError, match=r"movies-file\.json .* remove it"):
        train_version(repository, LABELS)


def test_id_outside_catalog_is_unlisted_until_added(repository):
    with open_store(repository) as store:
        store.record_events([Event(f"u{n}", "typo-1", 1.0, time.time()) for n in range(4)])
    name = train_version(repository, LABELS)
    assert list_ids(repository, name) == set(LABELS)
    engine = load_engine(repository, name)
    assert engine.catalog.get_index("typo-1") is None
    assert engine.get_user_profile("u0").events[0].movie_id == "typo-1"

    upsert_labels(repository, "typo-1")
    engine = load_engine(repository, name)
    (result,) = engine.recommend([ListRequest(length=1)])
    assert engine.catalog.get_id(result.movies[0]) == "typo-1"  # The most liked.
    assert list_ids(repository, name, user_id="u0") == {"unrated"}


def test_feedback_on_only_ids_outside_catalog_personalizes_nothing(repository):
    with open_store(repository) as store:
        store.record_events([Event("newcomer", "typo-1", 1.0, time.time())])
    movies = pl.DataFrame({"movie_id": list(LABELS), "title": list(LABELS)})
    name = train(RATINGS, repository.location, movies=movies, model="biased-mf").name
    request = ListRequest("newcomer")
    assert not load_engine(repository, name).recommend([request])[0].personal
    upsert_labels(repository, "typo-1")
    assert load_engine(repository, name).recommend([request])[0].personal


def test_any_rated_id_is_listed_without_catalog(repository):
    upsert_labels(repository, "a", "uk")
    with open_store(repository) as store:
        store.record_events([Event("u0", "new", 1.0, time.time())])
    assert list_ids(repository, train_version(repository, None)) == {"a", "b", "c", "new"}


def test_train_reports_upserts_that_override_the_file(repository):
    train_version(repository, LABELS)
    upsert_labels(repository, "b", "eu")
    train_version(repository, LABELS, say=(messages := []).append)
    assert "Movies whose later upsert overrides the movies file: 1, such as 'b'" in messages
    train_version(repository, None, say=(messages := []).append)
    assert "without a title" not in "".join(messages)
