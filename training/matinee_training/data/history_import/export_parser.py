"""Parsing a history table: a Letterboxd, IMDb, Trakt or Netflix export, or a table."""

from dataclasses import replace

import polars as pl

from matinee_export.data.rating_scale import RatingScale
from matinee_export.data.title_matching import TitleQuery
from matinee_export.data.titles import format_title_with_year
from matinee_export.errors import InputError
from matinee_training.data import fields
from matinee_training.data.actions import explain_non_watches
from matinee_training.data.history_import.entry import FIVE_STARS, HistoryEntry, parse_rating
from matinee_training.data.movies import read_imdb_ids, read_titles, read_years
from matinee_training.data.tables.column_mapping import Field
from matinee_training.data.tables.file_set import Parts
from matinee_training.data.tables.format_detection import read_table
from matinee_training.data.tables.table import Table
from matinee_training.data.times import read_times

_TEN_POINT_SCALE = RatingScale(1, 10)
# IMDb translates `Title Type`, so a type is not a movie unless it is a known word for one.
_MOVIE_TYPES = (
    r"(?i)movie|film|feature|pel[ií]cula|short|kurz|c(ou?|u)rt|v[ií]d[eé]o$|sp[eé][cz]ial"
)
_OTHER_TYPES = r"(?i)s[eé]rie|episod|game|podcast|^(tv)?.?show|season|^tv$"
_TITLE_ALIASES = ("title name movietitle filmtitle", "movie film", "originaltitle", "showtitle")
_ID_ALIASES = (fields.MOVIE.aliases[0], *fields.IMDB_ID.aliases)  # Sufficient without titles.
_FIELDS = (
    Field("title", (*_TITLE_ALIASES, *_ID_ALIASES), required=True),
    Field("original_title", ("originaltitle", "showtitle")),
    Field("movie_id", fields.MOVIE.aliases[:1]),
    Field("rating", ("yourrating myrating yourated", *fields.RATING.aliases[:1], "rating10")),
    Field("title_type", ("titletype", "type mediatype")),
    Field("letterboxd", ("letterboxduri",)),
    Field("user_id", (fields.USER.aliases[0], fields.USER.aliases[-1])),
    Field("position", ("position", "listedat")),
    replace(fields.TIME, default_index=None, option=""),
    *(replace(fields.YEAR, option=""), fields.IMDB_ID, *fields.NETFLIX_FIELDS),
)


def read_export(
    parts: Parts, scale: RatingScale, profile: str | None
) -> tuple[list[HistoryEntry], list[str]]:
    """Return the entries and warnings. `scale` applies unless the export format defines one."""
    table = _select_profile(read_table(parts, _FIELDS), profile)
    column_names = {name.lower() for name in table.mapping.columns.values()}
    if column_names & {"const", "title type", "rating10", "movie.ids.imdb"}:
        scale = _TEN_POINT_SCALE
    elif "letterboxd" in table:
        scale = FIVE_STARS
    is_watchlist = "watchlist" in table.name.lower() or ("position" in table and "imdb_id" in table)
    if is_watchlist and not table.get_strings("rating").count():
        raise InputError(
            f"{table.name} lists movies that are yet to be watched; pass the ratings export"
        )
    if "rating" not in table and "letterboxd" not in table:
        table = table.with_warnings(f"{table.name} has no rating column, so its rows are watches")

    (years, year_warnings), (times, time_warnings) = read_years(table), _read_optional_times(table)
    original_titles, movie_ids, ratings, types = (
        table.get_strings(column).fill_null("")
        for column in ("original_title", "movie_id", "rating", "title_type")
    )
    titles, imdb_ids = read_titles(table), read_imdb_ids(table)
    queries = map(TitleQuery, titles, years, original_titles, imdb_ids, strict=True)
    is_movie = types.str.contains(_MOVIE_TYPES) | ("title type" not in column_names)
    types = types.set(is_movie & ~types.str.contains(_OTHER_TYPES), "")
    errors = explain_non_watches(table if "extra" in table else table.drop_fields("duration"))
    errors = errors.set((ratings == "") & is_watchlist, "listed, but not rated").fill_null("")
    rows = zip(table.rows["line"], queries, movie_ids, ratings, times, types, errors, strict=True)
    entries = []
    for line, query, movie_id, rating, time, non_movie_type, row_error in rows:
        name = query.title or query.original_title or query.imdb_id or movie_id
        if not name and not rating:
            continue
        label = format_title_with_year(name, query.year) or f"{table.row_unit} {line}"
        query = query._replace(title="") if query.title == movie_id else query
        title_error = non_movie_type and f"not a movie ({non_movie_type})"
        entry = HistoryEntry(label, query, movie_id, None, time, row_error, title_error)
        try:
            entries.append(replace(entry, rating=parse_rating(rating, scale) if rating else None))
        except ValueError as error:
            entries.append(replace(entry, error=str(error)))
    return entries, [*table.warnings, *year_warnings, *time_warnings]


def _select_profile(table: Table, profile: str | None) -> Table:
    users = table.get_strings("user_id")
    names = users.drop_nulls().unique(maintain_order=True)
    if profile not in names if profile else len(names) > 1:
        listing = ", ".join(names[:10]) or "none"
        raise InputError(
            f"{table.name} has the profiles {listing}; select one with --history-profile"
        )
    return table.filter_rows(users == profile) if profile else table


def _read_optional_times(table: Table) -> tuple[pl.Series, list[str]]:
    """Dates only refine a history, so invalid ones cause a warning instead of an error."""
    try:
        return read_times(table), []
    except InputError as error:
        cause = str(error).rpartition(";")[0] or str(error)
        warning = f"{cause}; the dates are ignored unless written like 2024-01-31"
        return pl.zeros(len(table.rows), eager=True), [warning]
