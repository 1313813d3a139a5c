"""Loads model versions from a repository, for a server and for offline inference alike."""

from matinee_export.format.model_version import ModelVersion
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.requests import DeviceChoice
from matinee_server.engine.engine import Engine


def load_engine(repository: ModelRepository, name: str, device: DeviceChoice = "cpu") -> Engine:
    """Verify version `name` and load it. The engine has none of the store's changes yet."""
    return Engine(ModelVersion(repository.fetch_version(name)), device)
