"""Removing old model versions, and with them the data of users deleted since their training."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from matinee_export.data.events import hash_id
from matinee_export.errors import InputError
from matinee_export.format.model_version import ModelVersion
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.store import open_store
from matinee_workflows.maintenance.serving_check import check_version_serves

if TYPE_CHECKING:
    from matinee_server.store.store import Store


class PruneResult(NamedTuple):
    removed_versions: list[str]
    deleted_user_counts: dict[str, int]  # The count in each retained version that contains any.
    count_errors: dict[str, str]  # The cause, for each retained version that cannot be counted.


def prune_versions(
    repository: ModelRepository, keep: int = 2, store_url: str | None = None
) -> PruneResult:
    """Remove all but the served versions and `keep` others, and count deleted users in the rest.

    No version is removed unless the live one can serve.
    """
    removed_versions = repository.prune(keep, partial(check_version_serves, repository, store_url))
    result = PruneResult(removed_versions, {}, {})
    if store := open_store(repository, store_url, create=False):
        with store:
            for name in repository.list_versions():
                try:
                    if count := _count_deleted_users(repository, name, store):
                        result.deleted_user_counts[name] = count
                except InputError as error:
                    result.count_errors[name] = str(error)
    return result


def _count_deleted_users(repository: ModelRepository, name: str, store: Store) -> int:
    trained_revision = store.get_trained_revision(repository.read_manifest(name))
    with store.open_snapshot() as snapshot:
        tombstones = snapshot.read_tombstones(since=trained_revision)
    if deleted_hashes := {user for user, movie, _ in tombstones if movie is None}:
        user_ids = ModelVersion(repository.fetch_version(name)).user_ids
        return sum(hash_id(user_id) in deleted_hashes for user_id in user_ids)
    return 0
