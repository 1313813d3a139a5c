"""The feedback store: everything written through the API, in SQLite or PostgreSQL."""

from typing import TYPE_CHECKING

from matinee_export.format.manifest import Manifest
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.store.errors import (
    StoreHistoryChangedError,
    StoreMismatchError,
    StoreUnavailableError,
)

if TYPE_CHECKING:
    from matinee_server.store.store import Store

__all__ = [
    "SQLITE_FILE",
    "StoreHistoryChangedError",
    "StoreMismatchError",
    "StoreUnavailableError",
    "check_required_store",
    "open_store",
]

SQLITE_FILE = "feedback.sqlite"


def open_store(
    repository: ModelRepository,
    url: str | None = None,
    create: bool = True,
    manifest: Manifest | None = None,
) -> Store | None:
    """Open the store at `url`, or else the one that `repository` is bound to. The caller closes it.

    An unbound repository gets a SQLite file if `create` is set and it is local and writable;
    otherwise the result is None. Once its store holds data, a repository rejects any other.
    Given the `manifest` of a version to serve, StoreMismatchError is raised unless this is the
    store that the version was trained on, before any store is created or bound.
    """
    binding = repository.read_store_address()
    uses_default_file = repository.path and (create or (repository.path / SQLITE_FILE).exists())
    if not (url or binding or uses_default_file):
        check_required_store(manifest, store_id=None)
        return None
    # Imported late, so that a repository without a store does not pay for SQLAlchemy's import.
    from matinee_server.store.factory import open_and_bind_store

    return open_and_bind_store(repository, binding, url or None, manifest)


def check_required_store(manifest: Manifest | None, store_id: str | None) -> None:
    """Raise if a version needs another store than `store_id`, which is None if there is no store.

    Hidden flags are only in the store, so a version that is served without it lists hidden movies.
    """
    if not (manifest and (checkpoint := manifest.training.store) and checkpoint.revision):
        return
    if checkpoint.store_id != store_id:
        problem = "another store" if store_id else "a feedback store, which is missing"
        raise StoreMismatchError(
            f"version {manifest.name} was trained on {problem}: restore that store, "
            "pass its URL with --store, or retrain"
        )
