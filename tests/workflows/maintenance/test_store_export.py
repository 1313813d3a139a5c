import shutil

import pytest

from matinee_export.data.events import Action
from matinee_export.errors import InputError
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.events import Event
from matinee_server.store import open_store
from matinee_training.data.loader import read_raw_dataset
from matinee_training.data.options import ReadOptions
from matinee_workflows.maintenance.store_export import export_store

TIME = 1_700_000_000.25
EVENTS = [
    Event("007", "=1+1", 0.75, TIME),
    Event("7", "thumb", 0.9, TIME, is_thumb=True),
    Event("7", "untimed", 0.0, 0),
    Event('é,"x', "played", None, TIME, progress=0.5, recommendation_id="list"),
    Event("7", "saved", None, TIME, Action.SAVE),
    Event("7", "dismissed", None, TIME, Action.DISMISS),
]


@pytest.fixture
def repository(trained, tmp_path):
    return ModelRepository(shutil.copytree(trained("biased-mf"), tmp_path / "models"))


@pytest.mark.parametrize("name", ["feedback.csv", "feedback.parquet"])
def test_training_reads_back_the_exported_events(repository, tmp_path, name):
    with open_store(repository) as store:
        store.record_events([*EVENTS, Event("deleted", "m", 1.0, TIME)])
        store.delete_user("deleted")
    row_count, scale = export_store(repository, tmp_path / name)
    dataset, _ = read_raw_dataset(tmp_path / name, None, ReadOptions(scale=scale))
    assert row_count == len(dataset.events) == len(EVENTS)
    rows = {row["movie_id"]: row for row in dataset.events.to_dicts()}
    for event in EVENTS:
        actual = [rows[event.movie_id][field] for field in Event._fields[:6]]
        assert actual == pytest.approx(event[:6], abs=1e-6)


def test_export_store_requires_a_store(repository, tmp_path):
    with pytest.raises(InputError, match="has no feedback store"):
        export_store(repository, tmp_path / "feedback.csv")
