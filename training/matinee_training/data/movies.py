"""Parsing a table of movies."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import polars as pl

from matinee_export.data.movie import Movie
from matinee_export.data.movie_validation import InvalidMovieError, normalize_movie
from matinee_export.errors import InputError
from matinee_training.data.fields import ATTRIBUTES
from matinee_training.data.tables.column_mapping import ColumnMapping
from matinee_training.data.tables.table import Table, parse_numbers
from matinee_training.data.times import read_times

_YEAR = r"^(?:.*\D)?((?:1[89]|2[01])\d\d)(?:\D.*)?$"
_STRING_LITERAL = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_NAME_KEY = re.compile(r"""["']name["']:\s*""")


class MovieCatalog(NamedTuple):
    movies: list[Movie]
    mapping: ColumnMapping | None = None  # None if there is no movies file.
    warnings: Sequence[str] = ()


def read_movies(table: Table, date_format: str | None = None) -> MovieCatalog:
    """Return one movie per id, from the id's last row."""
    if table.rows.is_empty():
        raise InputError(f"{table.name}: there are no movies in it")
    if table.mapping.columns.get("genres") == "column 3":
        for column in ("genres", "title"):
            if (is_year := table.get_strings(column).str.contains(r"^\d{4}$")).all():
                table.reject_cells(column, is_year, "looks like a year; add a header row")
    table = table.filter_rows(table.rows.drop("line").hash_rows().is_first_distinct())
    is_last = table.rows["movie_id"].is_last_distinct()
    problem = "is described again in a later row, which is used"
    warnings = table.build_warnings("movie_id", ~is_last, problem)
    table = table.filter_rows(is_last)

    titles, (years, year_warnings) = read_titles(table), read_years(table)
    names = (_read_names(table, column) for column in ("genres", "tags", "labels"))
    window = (read_times(table, date_format, f"available_{end}") for end in ("from", "until"))
    columns: list[Iterable[Any]] = [
        *[table.rows["movie_id"].to_list(), titles],
        years,
        *names,
        read_imdb_ids(table),
        [True] * len(titles),
        *(times.replace(0, None).to_list() for times in window),
        _read_attributes(table),
    ]
    movies: list[Movie] = []
    try:
        for movie in map(Movie, *columns, strict=True):
            movies.append(normalize_movie(movie))
    except InvalidMovieError as error:
        raise InputError(f"{table.locate_row(len(movies))}: {error}") from None
    if "title" not in table:
        warnings.append(f"{table.name} has no title column; select it with --title-column")
    return MovieCatalog(movies, table.mapping, [*table.warnings, *warnings, *year_warnings])


def read_titles(table: Table) -> list[str]:
    """Return the titles without applying null markers: `None` and `NA` are valid titles."""
    is_scalar = "title" in table and not table.rows["title"].dtype.is_nested()
    text = table.rows["title"].cast(pl.String) if is_scalar else table.get_strings("title")
    return text.str.strip_chars().fill_null("").to_list()


def read_years(table: Table) -> tuple[list[int | None], list[str]]:
    """Return the years, from numbers or dates, and a warning about the other values."""
    text = table.get_strings("year")
    numbers = parse_numbers(text).cast(pl.Int32, strict=False)
    years = numbers.cast(pl.String).fill_null(text).str.extract(_YEAR).cast(pl.Int32)
    is_invalid = years.is_null() & text.is_not_null() & numbers.ne_missing(0)
    return years.to_list(), table.build_warnings("year", is_invalid, "is not a year; ignored")


def read_imdb_ids(table: Table) -> list[str]:
    """Return ids like `tt0133093`, from that form, a URL, or MovieLens's bare `133093`."""
    digits = table.get_strings("imdb_id").str.extract(r"(?:^|tt)0*([1-9]\d*)(?:\.0$|/|$)")
    return ("tt" + digits.str.zfill(7)).fill_null("").to_list()


def _read_attributes(table: Table) -> Iterable[tuple[tuple[str, str], ...]]:
    """Read `poster_url`, and each column such as `attribute.NAME` as the attribute NAME."""
    columns = [key.name for key in table.mapping.indices if key.prefix or key.name == "poster_url"]
    cells = {re.sub(ATTRIBUTES.prefix, "", name): table.get_strings(name) for name in columns}
    keys = sorted(cells)
    rows = zip(*(cells[key] for key in keys), strict=True) if keys else [()] * len(table.rows)
    return [tuple(pair for pair in zip(keys, row, strict=True) if pair[1]) for row in rows]


def _read_names(table: Table, column: str) -> Iterable[tuple[str, ...]]:
    """Read lists, or split strings on pipes; in a column without pipes, on commas or semicolons."""
    dtype = table.rows.schema.get(column)
    if isinstance(dtype, pl.List) and not dtype.inner.is_nested():
        lists = table.rows[column].cast(pl.List(pl.String)).to_list()
        return [tuple(filter(None, names or ())) for names in lists]
    text = table.get_strings(column).fill_null("")
    is_recbole = table.mapping.columns.get(column, "").endswith(":token_seq")
    separators = "[,; ]" if is_recbole and not text.str.contains(",").any() else "[,;]"
    delimiter = re.compile(r"\|" if text.str.contains("|", literal=True).any() else separators)
    names = {cell: tuple(_split_names(cell, delimiter)) for cell in text.unique()}
    return map(names.__getitem__, text.to_list())


def _split_names(cell: str, delimiter: re.Pattern[str]) -> list[str]:
    if not (cell.startswith("[") and cell.endswith("]")):
        return delimiter.split(cell)
    # A Python or JSON list literal. TMDB's lists contain objects with a "name" key.
    if "{" in cell:
        literals = [_STRING_LITERAL.match(cell, key.end()) for key in _NAME_KEY.finditer(cell)]
    else:
        literals = list(_STRING_LITERAL.finditer(cell))
    names = [match[1] or match[2] or "" for match in literals if match]
    return names or delimiter.split(cell[1:-1])
