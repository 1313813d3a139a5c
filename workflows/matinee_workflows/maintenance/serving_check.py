"""The smoke test that a version must pass before it goes live, or before others are pruned."""

from matinee_export.errors import InputError, VersionError
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.requests import ListRequest
from matinee_workflows.inference.loaded_model import recommend_or_raise
from matinee_workflows.inference.loaded_version import LoadedVersion


def check_version_serves(repository: ModelRepository, store_url: str | None, name: str) -> None:
    """Raise unless version `name` loads, matches the feedback store and serves a request."""
    try:
        version = LoadedVersion(repository, name, store_url)
        version.engine.warm_up()
        recommend_or_raise(version.engine, [ListRequest(version.data.user_ids[0])])
    except InputError, OSError, ImportError:
        raise
    except Exception as error:  # ONNX Runtime and FAISS have exceptions of their own.
        cause = str(error).partition("\n")[0]
        raise VersionError(f"version {name} cannot serve: {cause}") from error
