"""Makes the served catalog match a movies file, by writing only the differences to the store."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import batched
from typing import TYPE_CHECKING, NamedTuple

from matinee_export.data.movie import EDITABLE_FIELDS, Movie, update_movie
from matinee_export.data.movie_validation import InvalidMovieError, normalize_movie, trim_movie
from matinee_export.errors import InputError
from matinee_export.format.model_version import ModelVersion
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.domain.events import Changes
from matinee_server.engine.engine import Engine
from matinee_server.store import open_store
from matinee_training.data.movies import MovieCatalog

if TYPE_CHECKING:
    from matinee_server.store.store import Store

# A worker applies each commit on the thread that serves reads. These trade the duration of a sync
# for the length of those interruptions, and for their share of the worker's time.
_BATCH_SIZE = 100
_PAUSE_FACTOR = 3


class CatalogDifference(NamedTuple):
    """Movie ids, by how the file differs from the catalog."""

    added: list[str]
    changed: list[str]
    missing: list[str]  # In the catalog, and not in the file.
    unchanged_count: int


def sync_catalog(
    repository: ModelRepository,
    file: MovieCatalog,
    store_url: str | None = None,
    *,
    delete_missing: bool = False,
    dry_run: bool = False,
    report_progress: Callable[[int, int], None] = lambda done, total: None,
) -> CatalogDifference:
    """Add and change movies, and return the differences. A field that `file` lacks is kept.

    The writes are batches, so an interrupted sync is completed by running it again.
    """
    version = ModelVersion(repository.fetch_version(repository.get_live_version()))
    opened = open_store(repository, store_url, create=not dry_run, manifest=version.manifest)
    if not (opened or dry_run):
        raise InputError(f"{repository} has no store to write the changes to: pass --store")
    with opened or nullcontext() as store:
        current, fields = _read_served_movies(version, store), _list_file_fields(file)
        updates = [m for m in file.movies if _differs(current.get(m.movie_id), m, fields)]
        difference = CatalogDifference(
            added=[movie.movie_id for movie in updates if movie.movie_id not in current],
            changed=[movie.movie_id for movie in updates if movie.movie_id in current],
            missing=sorted(current.keys() - {movie.movie_id for movie in file.movies}),
            unchanged_count=len(file.movies) - len(updates),
        )
        if store and not dry_run:
            merge = partial(_merge_movies, current, fields, time.time())
            writes: list[Callable[[], Changes | None]] = [
                partial(store.update_movies, [m.movie_id for m in batch], partial(merge, batch))
                for batch in batched(updates, _BATCH_SIZE, strict=False)
            ]
            for movie_ids in batched(
                difference.missing * delete_missing, _BATCH_SIZE, strict=False
            ):
                writes.append(partial(store.delete_movies, movie_ids))
            _run_paced_writes(version, writes, report_progress)
    return difference


def _run_paced_writes(
    version: ModelVersion,
    writes: Sequence[Callable[[], Changes | None]],
    report_progress: Callable[[int, int], None],
) -> None:
    """Pause after each write for a multiple of the time that an engine takes to apply it.

    That time depends on the model, the catalog and the machine. With a fixed pause, a slow worker
    would fall ever further behind, and its reads would wait for all of its backlog.
    """
    engine = Engine(version) if len(writes) > 1 else None
    for count, write in enumerate(writes, start=1):
        changes = write()
        report_progress(count, len(writes))
        if engine and changes and count < len(writes):
            start_time = time.perf_counter()
            engine.apply_changes(changes)
            time.sleep(_PAUSE_FACTOR * (time.perf_counter() - start_time))


def _read_served_movies(version: ModelVersion, store: Store | None) -> dict[str, Movie]:
    movies = {m.movie_id: m for m in map(version.get_movie, range(len(version.movie_ids)))}
    if store:
        with store.open_snapshot() as snapshot:
            rows = snapshot.read_movies(store.get_trained_revision(version.manifest))
        for row in rows:  # As in the engine, a row without an IMDb id keeps the version's.
            imdb_id = row.imdb_id or movies.get(row.movie_id, row).imdb_id
            movies[row.movie_id] = trim_movie(row)._replace(imdb_id=imdb_id)
    return {movie_id: movie for movie_id, movie in movies.items() if movie.in_catalog}


def _list_file_fields(file: MovieCatalog) -> list[str]:
    """Return the fields that have a column, or values from elsewhere, such as a title's year."""
    columns = file.mapping.columns if file.mapping else {}
    return [
        field
        for field in (*EDITABLE_FIELDS, "imdb_id")
        if field in columns or any(getattr(movie, field) for movie in file.movies)
    ]


def _differs(current: Movie | None, new: Movie, fields: Collection[str]) -> bool:
    """Also validates the result, so that a conflict with a kept field precedes every write."""
    if current is None:
        return True
    if (updated := update_movie(current, new, fields, now=0)) == current:
        return False
    try:
        return normalize_movie(updated._replace(imdb_id=new.imdb_id or current.imdb_id)) != current
    except InvalidMovieError as error:
        raise InputError(
            f"movie {new.movie_id!r}, with its fields that the file lacks: {error}"
        ) from None


def _merge_movies(
    served: Mapping[str, Movie],
    fields: Collection[str],
    now: float,
    movies: Sequence[Movie],
    stored: Mapping[str, Movie],
) -> list[Movie]:
    """`stored` is read in the write's transaction, so that no concurrent edit is lost."""
    return [
        update_movie(stored.get(m.movie_id) or served.get(m.movie_id), m, fields, now)
        for m in movies
    ]
