"""Reading ratings, movies and pairs from files, a database, or a pandas or Polars frame."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any

import polars as pl

from matinee_export.errors import InputError
from matinee_training.data import fields, movielens
from matinee_training.data.events import parse_events, select_events
from matinee_training.data.movielens import read_main_table
from matinee_training.data.movies import MovieCatalog, read_movies
from matinee_training.data.options import ReadOptions
from matinee_training.data.raw_dataset import RawDataset, deduplicate_events
from matinee_training.data.summary import Summary, build_summary
from matinee_training.data.tables.column_mapping import MissingColumnError, normalize_name
from matinee_training.data.tables.file_set import FileSet, open_file_set
from matinee_training.data.tables.urls import is_database_url, redact_url

type DataSource = Any  # A path, glob, URL or data frame; pandas need not be installed.


def read_raw_dataset(
    data: DataSource, movies: DataSource | None = None, options: ReadOptions | None = None
) -> tuple[RawDataset, Summary]:
    """Read the ratings in `data`, and the catalog in `movies` or else in `data`."""
    options = options or ReadOptions()
    with _open_source(data, options.query, "--query") as source:
        try:
            table = read_main_table(source, "ratings", fields.EVENT_FIELDS, options, options.query)
        except MissingColumnError as error:
            raise InputError(
                f"{error} (expected: one row per rating, with user and movie)"
            ) from None
        table = select_events(table, options)
        events, scale, warnings = parse_events(table, options)
        has_tmdb_ids = normalize_name(table.mapping.columns["movie_id"]) == "tmdbid"
        if movies is not None or options.movies_query:
            catalog = read_catalog(data if movies is None else movies, options, has_tmdb_ids)
        elif (
            isinstance(source, FileSet)
            and source.names[1:]
            and movielens.find_file_name(source, "movies")
        ):
            catalog = movielens.read_catalog(source, options, has_tmdb_ids)
        else:
            catalog = MovieCatalog(
                read_movies(table).movies if "title" in table or "genres" in table else []
            )
    mapping = (table.drop_fields("title", "year", "genres") if catalog.mapping else table).mapping
    dataset = RawDataset(deduplicate_events(events), catalog.movies, scale)
    warnings = [*table.warnings, *warnings, *catalog.warnings]
    return dataset, build_summary(dataset, mapping, catalog.mapping, len(events), warnings)


def read_catalog(
    movies: DataSource, options: ReadOptions | None = None, has_tmdb_ids: bool = False
) -> MovieCatalog:
    """Read a movies file. `has_tmdb_ids` says that TMDB's ids need no translation."""
    options = options or ReadOptions()
    with _open_source(movies, options.movies_query, "--movies-query") as source:
        return movielens.read_catalog(source, options, has_tmdb_ids)


def read_pairs(pairs: DataSource, options: ReadOptions | None = None) -> pl.DataFrame:
    """Return the String columns `user_id` and `movie_id`, in input order."""
    options = options or ReadOptions()
    with _open_source(pairs, options.query, "--query") as source:
        table = read_main_table(
            source, "pairs", [fields.USER, fields.MOVIE], options, options.query
        )
    return table.rows.select(pl.col("user_id", "movie_id").cast(pl.String))


def read_and_summarize(
    data: DataSource,
    movies: DataSource | None,
    options: ReadOptions,
    log_message: Callable[[str], None],
) -> RawDataset:
    """Call `read_raw_dataset`, and pass each line of its summary to `log_message`."""
    dataset, summary = read_raw_dataset(data, movies, options)
    for line in str(summary).splitlines():
        log_message(line)
    return dataset


@contextmanager
def _open_source(data: DataSource, query: str | None, option: str) -> Iterator[Any]:
    """Yield the `FileSet` of a path or file URL, or else `data` itself."""
    if is_database_url(data) and not query:
        raise InputError(f"{redact_url(data)} is not an fsspec URL; for a database, pass {option}")
    if query and not is_database_url(data):
        raise InputError(f"{option} requires a database URL, such as sqlite:///ratings.db")
    if query or not isinstance(data, str | PathLike):
        yield data
        return
    with open_file_set(data) as files:
        yield files
