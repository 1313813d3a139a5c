import pytest

from tests.export.datasets import make_random_dataset
from tests.support.engine_factory import (
    SumOfMovies,
    generate_vectors,
    make_engine,
)


@pytest.fixture(scope="session")
def version(tmp_path_factory):
    directory = tmp_path_factory.mktemp("version")
    return make_engine(
        SumOfMovies(generate_vectors(300)), make_random_dataset(300), directory
    ).version
