"""One model version with the feedback store's changes applied, outside a server."""

from pathlib import Path
from urllib.parse import unquote

from matinee_export.data.arrays import Array
from matinee_export.data.inverted_index import make_genre_term
from matinee_export.data.movie import Movie
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.runtime.served_versions import ServedVersion
from matinee_server.runtime.version_loader import load_engine
from matinee_server.store import open_store

_SQLITE_PREFIX = "sqlite:///"


class LoadedVersion(ServedVersion):
    """`data` is the version as it was trained. The methods include the store's changes."""

    def __init__(self, repository: ModelRepository, name: str, store_url: str | None) -> None:
        super().__init__(load_engine(repository, name))
        self.data, self._catalog = self.engine.version, self.engine.catalog
        self.store_path: Path | None = None  # None unless the store is a SQLite file.
        if store := open_store(repository, store_url, create=False, manifest=self.manifest):
            with store:
                self.engine.apply_changes(store.read_changes_for(self.manifest))
            if store.name.startswith(_SQLITE_PREFIX):
                self.store_path = Path(unquote(store.name.removeprefix(_SQLITE_PREFIX)))

    def get_movie(self, movie_index: int) -> Movie:
        return self._catalog[movie_index]

    def find_visible_movie(self, movie_id: str) -> int | None:
        """Return a movie's index, or None if it is unknown or hidden."""
        index = self._catalog.get_index(movie_id)
        return index if index is not None and self._catalog.visible[index] else None

    def get_visible_mask(self) -> Array:
        return self._catalog.visible

    def compute_genre_mask(self, genre: str) -> Array:
        return self._catalog.match_terms([make_genre_term(genre)])
