import pytest

from matinee_export.repository.model_repository import ModelRepository
from matinee_server.store import open_store
from tests.support.stores import DATABASES, create_empty_database


@pytest.fixture(params=DATABASES)
def url(request):
    with create_empty_database(request.param) as url:
        yield url


@pytest.fixture
def store(tmp_path, url):
    with open_store(ModelRepository(tmp_path), url) as store:
        yield store
