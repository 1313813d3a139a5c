"""Directories and archives with the file names of MovieLens, Kaggle's copy of it, or RecBole."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import polars as pl

from matinee_export.data.movie_validation import MAX_ID_BYTES
from matinee_export.errors import InputError
from matinee_training.data import fields
from matinee_training.data.movies import MovieCatalog, read_imdb_ids, read_movies
from matinee_training.data.options import ReadOptions
from matinee_training.data.tables.column_mapping import Field, normalize_name
from matinee_training.data.tables.file_set import PARTS_NAME, FileSet
from matinee_training.data.tables.format_detection import read_table
from matinee_training.data.tables.table import Table

_MAX_TAGS_PER_MOVIE = 30
_OTHER_FILE_NAMES = {"ratings": r"u\.data|.*\.inter", "movies": r"movies_metadata\..*|.*\.item"}
_METADATA_FILE_NAMES = "movies|tags|links|manifest|metadata|schema"
_ML_100K_GENRES = (
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime"),
    *("Documentary", "Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance"),
    *("Sci-Fi", "Thriller", "War", "Western"),
)
_ML_100K_FIRST_GENRE_INDEX = 5
_TMDB_COLUMNS = {"originallanguage", "voteaverage", "votecount", "posterpath", "overview", "budget"}
_TMDB_ID = Field("tmdb_id", ("tmdbid",), "id")


def find_file_name(files: FileSet, stem: str) -> str | None:
    """Return the name of the file with the given stem and any suffix, if there is one."""
    pattern = rf"{stem}(\..*)?|{_OTHER_FILE_NAMES.get(stem, '')}"
    names = [name for name in files.names if re.fullmatch(pattern, name)]
    if len(names) > 1:
        raise InputError(f"{files.location} contains both {names[0]} and {names[1]}; pass one")
    return names[0] if names else None


def get_main_name(files: FileSet, stem: str) -> str:
    """Return the name of the only file, or else of the one with `stem`, or else of the parts."""
    name = files.names[0] if len(files.names) == 1 else find_file_name(files, stem) or PARTS_NAME
    if name not in files.names:
        raise InputError(
            f"{files.location} has no {stem} file, such as {stem}.csv; it contains "
            f"{', '.join(files.names[:8]) or 'no files'}; to read several as one table, pass a glob"
        )
    if name == PARTS_NAME:
        suffix = PurePath(files[name].members[0]).suffix.lower()
        for other in files.names:
            if suffix and other.endswith(suffix) and not re.match(_METADATA_FILE_NAMES, other):
                raise InputError(f"{files.location} has part files and {other}; pass a glob")
    return name


def read_main_table(
    source: Any, stem: str, requested: Sequence[Field], options: ReadOptions, query: str | None
) -> Table:
    data = source[get_main_name(source, stem)] if isinstance(source, FileSet) else source
    return read_table(data, options.apply_overrides(requested), options.encoding, query)


def read_catalog(source: Any, options: ReadOptions, has_tmdb_ids: bool) -> MovieCatalog:
    """Read a frame, a database or a `FileSet`, with any tags and links files."""
    files = source if isinstance(source, FileSet) else None
    if files and get_main_name(files, "movies") == "u.item":
        return _read_ml_100k_movies(files)
    table = read_main_table(source, "movies", fields.MOVIE_FIELDS, options, options.movies_query)
    tags_name, links_name = (
        files and files.names[1:] and find_file_name(files, stem) for stem in ("tags", "links")
    )
    link_fields = [fields.CATALOG_ID, fields.IMDB_ID, _TMDB_ID]
    links = read_table(source[links_name], link_fields) if links_name else None
    if _is_keyed_by_tmdb_id(table) and not (has_tmdb_ids or options.catalog_id_column):
        if links is None or "tmdb_id" not in links:
            raise InputError(
                f"{table.name} has TMDB's ids; pass the directory that also has links.csv, which "
                "joins them to MovieLens's, or if your ratings use TMDB's ids, pass "
                f"--catalog-id-column {table.mapping.columns['movie_id']}"
            )
        ids = links.rows.select("movie_id", "tmdb_id")
        rows = table.rows.rename({"movie_id": "tmdb_id"}).join(
            ids, "tmdb_id", maintain_order="left"
        )
        table = replace(table, rows=rows.drop("tmdb_id"))
    catalog = read_movies(table, options.date_format)
    if not (tags_name or links):
        return catalog
    tag_fields = [fields.MOVIE, replace(fields.TAGS, required=True, default_index=2)]
    tags = (
        _group_tags(read_table(source[tags_name], tag_fields, options.encoding))
        if tags_name
        else {}
    )
    imdb_ids = dict(zip(links.rows["movie_id"], read_imdb_ids(links), strict=True)) if links else {}
    movies = [
        movie._replace(
            tags=movie.tags or tags.get(movie.movie_id, ()),
            imdb_id=movie.imdb_id or imdb_ids.get(movie.movie_id, ""),
        )
        for movie in catalog.movies
    ]
    return catalog._replace(movies=movies)


def _is_keyed_by_tmdb_id(table: Table) -> bool:
    id_name = normalize_name(table.mapping.columns["movie_id"])
    tmdb_columns = _TMDB_COLUMNS.intersection(map(normalize_name, table.mapping.names))
    return id_name == "tmdbid" or (id_name == "id" and len(tmdb_columns) > 1)


def _read_ml_100k_movies(files: FileSet) -> MovieCatalog:
    """Read u.item, which has one binary column per genre."""
    genre_fields = [
        Field(genre, (), required=True, default_index=index)
        for index, genre in enumerate(_ML_100K_GENRES, _ML_100K_FIRST_GENRE_INDEX)
    ]
    table = read_table(files["u.item"], [fields.CATALOG_ID, fields.TITLE, *genre_fields], "latin-1")
    genres = (pl.when(pl.col(genre) == "1").then(pl.lit(genre)) for genre in _ML_100K_GENRES)
    table = replace(table, rows=table.rows.with_columns(genres=pl.concat_list(genres)))
    mapping = replace(table.mapping, names=table.mapping.names[:_ML_100K_FIRST_GENRE_INDEX])
    return read_movies(replace(table, mapping=mapping).drop_fields(*_ML_100K_GENRES))


def _group_tags(table: Table) -> dict[str, tuple[str, ...]]:
    """Return each movie's tags, most frequent first."""
    tags = (
        table.rows.select(pl.col("movie_id"), tag=table.get_strings("tags").str.to_lowercase())
        .with_columns(pl.col("tag").str.replace_all(r"\s+", " "))
        # Users write these tags, so an overlong one is dropped rather than an error.
        .filter(pl.col("tag").str.len_bytes() <= MAX_ID_BYTES)
        .group_by("movie_id", "tag")
        .len()
        .sort("len", "tag", descending=[True, False])
        .group_by("movie_id")
        .agg(pl.col("tag").head(_MAX_TAGS_PER_MOVIE))
    )
    return {movie_id: tuple(names) for movie_id, names in tags.iter_rows()}
