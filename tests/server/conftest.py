import shutil

import pytest


@pytest.fixture
def models(trained, tmp_path):
    """A model repository that a test may write to."""
    return shutil.copytree(trained("biased-mf"), tmp_path / "models")
