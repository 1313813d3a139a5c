"""Pages through a catalog in the order of its id hashes, which all workers and versions share."""

from typing import NamedTuple

import numpy as np

from matinee_server.engine.catalog import Catalog

MAX_KEY = 2**64 - 1


class CatalogPage(NamedTuple):
    movies: list[int]
    has_more: bool
    total_count: int


def list_movies(catalog: Catalog, first_key: int, length: int, hidden_only: bool) -> CatalogPage:
    """Return up to `length` movies whose id hashes are at least `first_key`."""
    is_listed = catalog.in_catalog & catalog.hidden if hidden_only else catalog.in_catalog
    total_count = int(np.count_nonzero(is_listed))
    is_remaining = is_listed & (catalog.keys >= first_key)
    # Hashes are uniform, so a narrow range nearly always holds the page, and only it is sorted.
    span = 2 * (length + 16) * MAX_KEY // max(1, total_count)
    movies = np.flatnonzero(is_remaining & (catalog.keys <= min(MAX_KEY, first_key + span)))
    if len(movies) <= length:
        movies = np.flatnonzero(is_remaining)
    movies = movies[np.argsort(catalog.keys[movies])]
    return CatalogPage(movies[:length].tolist(), len(movies) > length, total_count)
