import shutil

import pytest

import matinee_workflows
from matinee_export.errors import InputError
from matinee_export.repository.model_repository import ModelRepository
from matinee_export.repository.training_record import read_training_record


def test_each_training_replaces_the_record_and_a_failure_creates_no_repository(trained, tmp_path):
    repository = ModelRepository(shutil.copytree(trained("popular"), tmp_path / "models"))
    assert read_training_record(repository).outcome == "promoted"
    for out in (repository.path, tmp_path / "new"):
        with pytest.raises(InputError):
            matinee_workflows.train(tmp_path / "missing.csv", out)
    assert read_training_record(repository).outcome == "failed"
    assert not (tmp_path / "new").exists()
