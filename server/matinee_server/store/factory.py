"""Binding a model repository to its store, through the repository's store.json."""

import logging
from contextlib import closing
from pathlib import Path

from sqlalchemy import URL

from matinee_export.format.manifest import Manifest
from matinee_export.repository.model_repository import ModelRepository, StoreAddress
from matinee_server.store import SQLITE_FILE, check_required_store
from matinee_server.store.database import is_read_only, open_database, parse_url, redact_url
from matinee_server.store.errors import StoreMismatchError
from matinee_server.store.migrations import prepare_schema, read_state
from matinee_server.store.store import Store

_logger = logging.getLogger(__name__)


def open_and_bind_store(
    repository: ModelRepository,
    binding: StoreAddress | None,
    requested_url: str | None,
    manifest: Manifest | None,
) -> Store | None:
    explicit_url = requested_url or (binding.url if binding else None)
    url = _resolve_url(repository, explicit_url)
    database = open_database(url)
    try:
        state = read_state(database)
        if binding and not (state and state.store_id == binding.store_id):
            _check_rebinding(repository, binding, url)
        check_required_store(manifest, state.store_id if state else None)
        if not (binding or state or explicit_url) and is_read_only(Path(repository.location)):
            return None
        store = Store(database, prepare_schema(database, state))
    except BaseException:
        database.close()
        raise
    if not binding or binding.store_id != store.id:
        public_url = redact_url(url) if explicit_url else None
        try:
            repository.save_store_address(StoreAddress(url=public_url, store_id=store.id))
        except OSError as error:
            _logger.warning("cannot write the store.json of %s: %s", repository, error)
    return store


def _resolve_url(repository: ModelRepository, url: str | None) -> URL:
    if url:
        return parse_url(url)
    if repository.path is None:
        raise StoreMismatchError(
            f"{repository} is bound to a SQLite file, which object storage cannot hold: "
            "remove its store.json"
        )
    return URL.create("sqlite", database=str(repository.path / SQLITE_FILE))


def _check_rebinding(repository: ModelRepository, binding: StoreAddress, new_url: URL) -> None:
    """Raise unless the bound store has no commits, so that replacing it loses nothing."""
    old_url = _resolve_url(repository, binding.url)
    if redact_url(old_url) == redact_url(new_url):
        reason = f"its store, {redact_url(old_url)}, is missing or was replaced: restore it"
    else:
        with closing(open_database(old_url)) as database:
            if (state := read_state(database)) and state.revision == 0:
                return
        reason = f"it is bound to another store, {redact_url(old_url)}: omit --store"
    raise StoreMismatchError(f"{repository}: {reason}, or remove its store.json and retrain")
