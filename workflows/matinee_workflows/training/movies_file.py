"""Tracks changes to the movies file, so that they are ordered with upserts and reach every version.

A change to the file takes effect when a version trained on it is first served. It is then stored as
an upsert, which replaces any earlier one and which older versions apply too: labels may be licenses
and age ratings, so a trial or a rollback must not restore old ones.
"""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, ValidationError

from matinee_export.data.movie import Movie, serialize_movie
from matinee_export.data.movie_validation import trim_movie
from matinee_export.data.string_table import compute_id_key
from matinee_export.errors import InputError, VersionError
from matinee_export.format import paths
from matinee_export.format.model_version import ModelVersion
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.store import open_store

if TYPE_CHECKING:
    from matinee_server.store.snapshot import Snapshot
    from matinee_server.store.store import Store

_STATE_FILE = "movies-file.json"

type Digests = dict[str, int]  # The hash of each movie's metadata, by movie id.


class _FileState(BaseModel):
    """The content of movies-file.json: the last accepted file. Field names are stored keys."""

    version: str = ""  # The version that was trained on it; "" if no file has been accepted.
    # Absent ids keep their digest, so that restoring a truncated file overrides no upsert.
    digests: Digests = {}
    absent_ids: set[str] = set()
    # (movie id, digest) of each row that a file's change wrote or replaced, up to `revision`.
    # Replaced rows are kept because restoring a backup of the store brings them back.
    file_rows: set[tuple[str, int]] = set()
    revision: int = 0

    def find_file_rows(self, snapshot: Snapshot, rows: Sequence[Movie]) -> Digests:
        """Return those of the store's `rows` that follow the file, unlike a later upsert."""
        later_ids = {row.movie_id for row in snapshot.read_movies(self.revision)}
        digests = _compute_digests([row for row in rows if row.movie_id not in later_ids])
        return dict(digests.items() & self.file_rows)

    def find_changed_ids(self, digests: Digests) -> set[str]:
        """Return the new and the edited ids. Without a previous file, no change is known."""
        return {id_ for id_, _ in digests.items() - self.digests.items()} if self.version else set()


@dataclass(frozen=True)
class MoviesFile:
    """The file that one training read, and its predecessor. Without a file, `digests` is empty."""

    digests: Digests = field(default_factory=dict)
    previous: _FileState = field(default_factory=_FileState)
    movies: Sequence[Movie] = ()

    @classmethod
    def from_movies(cls, movies: Sequence[Movie], repository: ModelRepository) -> Self:
        """`movies` must come from the file: pass none if they are inherited from a version."""
        return cls(_compute_digests(movies), _read_state(repository), movies)

    def read_overrides(self, snapshot: Snapshot) -> list[Movie]:
        """Return the stored movies that are newer than the file's, or have a time of addition."""
        rows, previous = snapshot.read_movies(), self.previous
        file_row_ids = previous.find_file_rows(snapshot, rows).keys()
        if self.digests:
            superseded_ids = file_row_ids | previous.find_changed_ids(self.digests)
        else:
            superseded_ids = file_row_ids & previous.absent_ids
        added_times = {r.movie_id: r.added_time for r in rows if r.movie_id in superseded_ids}
        return [row for row in rows if row.movie_id not in superseded_ids] + [
            movie._replace(added_time=added_time)
            for movie in self.movies
            if (added_time := added_times.get(movie.movie_id))
        ]

    def find_overridden_ids(self, movies: Sequence[Movie]) -> list[str]:
        """Return the ids whose metadata in `movies` differs from the file's."""
        in_file = (movie for movie in movies if movie.movie_id in self.digests)
        return [m.movie_id for m in in_file if _compute_digest(m) != self.digests[m.movie_id]]

    def save_digests(self, version_directory: Path) -> None:
        """Write what `record_file_changes` needs. Call it before the version is exported."""
        if self.digests:
            path = version_directory / paths.MOVIES_FILE_DIGESTS
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(self.digests))


def record_file_changes(
    repository: ModelRepository, name: str | None, store_url: str | None
) -> None:
    """Store the changes in the movies file of version `name`, which is now live or on trial.

    If `name` is None, had no movies file or precedes the last accepted file's version, only store
    again those changes of that file which a restore of the store has lost.
    """
    with repository.storage.get_lock():
        previous = _read_state(repository)
        if name and name > previous.version and (digests := _read_digests(repository, name)):
            changed_ids = _find_file_changes(repository, previous, name, digests)
            _store_file(repository, store_url, previous, name, digests, changed_ids)
        # Without that version, as after pruning, the next training stores the lost changes.
        elif previous.file_rows and (digests := _read_digests(repository, previous.version)):
            _store_file(repository, store_url, previous, previous.version, digests, set())


def _find_file_changes(
    repository: ModelRepository, previous: _FileState, name: str, digests: Digests
) -> set[str]:
    """Return the ids of version `name`'s file that an earlier version describes differently."""
    changed_ids = previous.find_changed_ids(digests) | (previous.absent_ids & digests.keys())
    for other in repository.list_versions():
        if previous.version < other < name:  # `previous` does not describe its movies.
            with suppress(VersionError):  # A damaged version is never served.
                changed_ids.update(_find_differing_ids(repository, other, digests))
    return changed_ids


def _store_file(
    repository: ModelRepository,
    store_url: str | None,
    previous: _FileState,
    name: str,
    digests: Digests,
    changed_ids: set[str],
) -> None:
    """Make the store follow the file of version `name`, and save that as the accepted file."""
    absent_ids = previous.digests.keys() - digests.keys()
    state = _FileState(version=name, digests=previous.digests | digests, absent_ids=absent_ids)
    if store := open_store(repository, store_url, create=bool(changed_ids or absent_ids)):
        version = ModelVersion(repository.fetch_version(name))
        with store:
            state.file_rows, state.revision = _upsert_changes(
                store, version, previous, digests, changed_ids
            )
    repository.storage.write_file(_STATE_FILE, state.model_dump_json().encode())


def _read_digests(repository: ModelRepository, name: str) -> Digests:
    with suppress(VersionError, FileNotFoundError):
        return json.loads((repository.fetch_version(name) / paths.MOVIES_FILE_DIGESTS).read_bytes())
    return {}


def _upsert_changes(
    store: Store,
    version: ModelVersion,
    previous: _FileState,
    digests: Digests,
    changed_ids: set[str],
) -> tuple[set[tuple[str, int]], int]:
    """Upsert the file's changed movies, and return the new `file_rows` and `revision`."""
    trained_revision = store.get_trained_revision(version.manifest)
    with store.open_snapshot() as snapshot:
        rows, revision = snapshot.read_movies(), snapshot.revision
        file_rows = previous.find_file_rows(snapshot, rows)
        later_ids = {row.movie_id for row in snapshot.read_movies(trained_revision)}
    row_digests = _compute_digests(rows)
    outdated_ids = {id_ for id_, digest in file_rows.items() if digests.get(id_, digest) != digest}
    lost_ids = ({id_ for id_, _ in previous.file_rows} - row_digests.keys()) & digests.keys()
    movie_ids = (changed_ids | outdated_ids | lost_ids) - (later_ids - file_rows.keys())
    added_times = {row.movie_id: row.added_time for row in rows if row.in_catalog}
    if previous.version:
        added_times = (
            dict.fromkeys(digests.keys() - previous.digests.keys(), time.time()) | added_times
        )
    movies = [
        movie._replace(added_time=added_times.get(movie.movie_id, movie.added_time))
        for movie in _read_file_movies(version, sorted(movie_ids), digests)
    ]
    upserted_ids = row_digests.keys() - file_rows.keys()
    absent = _describe_absent_movies(
        version, previous.digests.keys() - digests.keys() - upserted_ids
    )
    movies += [
        movie for movie in absent if _compute_digest(movie) != row_digests.get(movie.movie_id)
    ]
    if commit := store.upsert_movies(movies, read_revision=revision):
        revision = commit.revision
    written = _compute_digests(movies)
    replaced = {(id_, row_digests[id_]) for id_ in written.keys() & row_digests.keys()}
    upserted = row_digests.items() - file_rows.items()
    return (previous.file_rows - upserted) | replaced | set(written.items()), revision


def _find_differing_ids(repository: ModelRepository, name: str, digests: Digests) -> Iterator[str]:
    """Yield the ids whose metadata in version `name` differs from that in `digests`."""
    version = ModelVersion(repository.fetch_version(name))
    for movie in map(version.get_movie, range(len(version.movie_ids))):
        if movie.movie_id in digests and digests[movie.movie_id] != _compute_digest(movie):
            yield movie.movie_id


def _read_file_movies(
    version: ModelVersion, movie_ids: Sequence[str], digests: Mapping[str, int]
) -> list[Movie]:
    """Return the version's movies with these ids, except those that an upsert overrode."""
    indices = map(version.movie_ids.get_index, movie_ids)
    movies = (version.get_movie(index) for index in indices if index is not None)
    return [movie for movie in movies if _compute_digest(movie) == digests[movie.movie_id]]


def _describe_absent_movies(version: ModelVersion, movie_ids: set[str]) -> Iterator[Movie]:
    """Yield what `version` has for ids that left its file: a bare id if rated, else a deletion."""
    for movie_id in sorted(movie_ids):
        index = version.movie_ids.get_index(movie_id)
        yield Movie(movie_id, in_catalog=False) if index is None else version.get_movie(index)


def _compute_digest(movie: Movie) -> int:
    return compute_id_key(serialize_movie(trim_movie(movie)._replace(added_time=None)))


def _compute_digests(movies: Sequence[Movie]) -> Digests:
    return {movie.movie_id: _compute_digest(movie) for movie in movies}


def _read_state(repository: ModelRepository) -> _FileState:
    try:
        return _FileState.model_validate_json(repository.storage.read_file(_STATE_FILE) or "{}")
    except ValidationError as error:
        raise InputError(f"{_STATE_FILE} in {repository} is damaged: remove it") from error
