import os

# Test data is small and tests run in parallel, so more threads would only contend for cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest
from filelock import FileLock
from hypothesis import settings

import matinee_workflows
from tests.support.planted_data import generate_planted_ratings

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Map a model name to a shared repository trained on planted ratings. Copy before writing."""
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent

    def get_repository_path(model):
        directory = root / f"trained-{model}"
        with FileLock(f"{directory}.lock"):
            if not directory.exists():
                ratings, movies = generate_planted_ratings()
                matinee_workflows.train(ratings, directory, movies=movies, model=model)
        return directory

    return get_repository_path
