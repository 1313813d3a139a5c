import json

import polars as pl
import pytest

from matinee_export.data.movie import Movie
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.store import SQLITE_FILE, open_store
from matinee_workflows import train
from matinee_workflows.maintenance import catalog_sync
from tests.support.cli_runner import run_cli
from tests.workflows.training.test_movies_file import RATINGS, list_ids, load_engine

MOVIES = pl.DataFrame({"movie_id": list("abc"), "title": list("ABC"), "labels": ["uk"] * 3})


@pytest.fixture
def repository(tmp_path):
    train(RATINGS, tmp_path / "models", movies=MOVIES, model="popular")
    return ModelRepository(tmp_path / "models")


def sync_file(repository, text, *options):
    (file := repository.path.parent / "movies.csv").write_text(text)
    result = json.loads(run_cli("catalog", "sync", repository, file, "--json", *options)[0])
    return {key: value for key, value in result.items() if value and isinstance(value, list)}


def test_sync_writes_only_differences_and_deletes_only_on_request(repository, monkeypatch):
    monkeypatch.setattr(catalog_sync, "_BATCH_SIZE", 1)
    text, name = "movie_id,title,labels\na,A,uk\nb,B,us\nd,D,uk\n", repository.get_live_version()
    expected = {"added": ["d"], "changed": ["b"], "deleted": ["c"]}
    assert sync_file(repository, text, "--delete-missing", "--dry-run") == expected
    assert not (repository.path / SQLITE_FILE).exists()

    assert sync_file(repository, text) == {"added": ["d"], "changed": ["b"], "missing": ["c"]}
    assert list_ids(repository, name, "uk") == {"a", "c", "d"}
    assert sync_file(repository, text, "--delete-missing") == {"deleted": ["c"]}
    assert sync_file(repository, text, "--delete-missing") == {}
    with open_store(repository) as store, store.open_snapshot() as snapshot:
        assert {movie.movie_id for movie in snapshot.read_movies()} == {"b", "c", "d"}
    retrained = train(RATINGS, repository.location, movies=MOVIES).name
    assert list_ids(repository, retrained, "uk") == {"a", "d"}


def test_sync_reports_an_unrecognized_column(repository):
    (file := repository.path / "labels.csv").write_text("movie_id,title,lables\na,A,us\n")
    assert "columns are ignored: lables" in run_cli("catalog", "sync", repository, file)[1]
    file.write_text("movie_id,title,labels\na,A,us\n")
    assert "warning" not in run_cli("catalog", "sync", repository, file)[1]


def test_sync_keeps_fields_without_a_column_and_rejects_a_conflict_with_them(repository):
    with open_store(repository) as store:
        store.upsert_movies([Movie("b", "B", available_from=2e9)])
    sync_file(repository, "movie_id,labels\na,\n")
    assert load_engine(repository, repository.get_live_version()).catalog[0] == Movie("a", "A")
    (file := repository.path / "window.csv").write_text("movie_id,available_until\nb,2020-01-01\n")
    assert "later than available_from" in run_cli("catalog", "sync", repository, file, status=2)[1]
