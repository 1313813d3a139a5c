import shutil

import pytest

from matinee_export.repository.model_repository import ModelRepository


@pytest.fixture
def repository(trained, tmp_path):
    """A repository whose live version is `popular`, trained on the planted ratings and movies."""
    return ModelRepository(shutil.copytree(trained("popular"), tmp_path / "models"))
