"""Converting a table of ratings or other events to the frame of `RawDataset.events`."""

import time

import polars as pl

from matinee_export.data.events import Action
from matinee_export.data.rating_scale import THUMB_DOWN, RatingScale
from matinee_export.errors import InputError
from matinee_training.data.actions import explain_non_watches, read_actions, read_progress
from matinee_training.data.options import ReadOptions
from matinee_training.data.ratings import read_ratings
from matinee_training.data.tables.column_mapping import normalize_name
from matinee_training.data.tables.table import Table
from matinee_training.data.times import read_times

_MAX_CLOCK_SKEW_SECONDS = 86_400
_ID_LIST = r"^\[?\d+([,;| ]+\d+)+\]?$"
_REVIEW_COLUMNS = {"text", "review", "reviewtext", "reviewbody"}
_FLAG = r"(?i)^(-?[01](\.0*)?|true|false)$"


def select_events(table: Table, options: ReadOptions) -> Table:
    """Drop the rows and columns that are not events, and reject a table of unclear meaning."""
    columns = table.mapping.columns
    has_overrides = options.user_column or options.movie_column or options.rating_column
    if "column 5" in table.mapping.ignored_columns and not (has_overrides or options.time_column):
        raise InputError(
            f"{table.name} has {len(table.mapping.names)} columns and no header; expected one row "
            "per rating: add a header, or pass --user-column, --movie-column, --rating-column"
        )
    movie_ids = table.rows["movie_id"].head(100).cast(pl.String)
    if not options.movie_column and movie_ids.str.contains(_ID_LIST).sum() > len(movie_ids) / 2:
        problem = "seems to be a list of movies; expected one row per (user, movie) pair"
        table.reject_cells("movie_id", movie_ids.str.contains(_ID_LIST), problem)
    if "extra" in table:
        is_watch = explain_non_watches(table).is_null()
        problem = "is skipped: trailers, episodes and plays under 5 minutes are not watches"
        table = table.with_warnings(*table.build_warnings("movie_id", ~is_watch, problem))
        table = table.filter_rows(is_watch)
    if "action" in table:
        table = read_actions(table, options)
    elif options.event_types:
        raise InputError(f"--event-types: select the column of {table.name} with --action-column")
    if table.rows.is_empty():
        raise InputError(f"{table.name}: there are no ratings in it; expected one row per rating")
    is_implicit = "rating" not in table and options.rating_column is None
    if is_implicit and "label" in table and _is_flag(table, "label"):
        raise InputError(
            f"{table.name}: column {columns['label']!r} may be a rating, or mark rows that never "
            f"happened; pass --rating-column {columns['label'].partition(':')[0]}, or remove "
            "those rows and pass --rating-column none"
        )
    has_reviews = not _REVIEW_COLUMNS.isdisjoint(map(normalize_name, table.mapping.names))
    if has_reviews and normalize_name(columns.get("title", "")) == "title":
        # In Amazon's reviews, `title` is the review's headline, so it varies within a movie.
        titles = table.rows.select("movie_id", title=table.get_strings("title")).drop_nulls()
        if titles.n_unique() > titles["movie_id"].n_unique():
            table = table.drop_fields("title")
    has_movies = "title" in table or "genres" in table
    table = table.drop_fields("label", "duration", *() if has_movies else ("year",))
    if is_implicit and table.mapping.ignored_columns and "action" not in table:
        return table.with_warnings(
            f"{table.name} has no rating column, so its rows are read as watches; "
            "if it has one, select it with --rating-column"
        )
    return table


def parse_events(
    table: Table, options: ReadOptions
) -> tuple[pl.DataFrame, RatingScale | None, list[str]]:
    """Return the events, their scale and the warnings."""
    ratings, scale, warnings = read_ratings(table, options)
    # Likes without any other opinion say no more than watches.
    if "thumb" in table and (scale or (table.rows["thumb"] == THUMB_DOWN).any()):
        ratings, scale = ratings.fill_null(table.rows["thumb"]), scale or RatingScale(0, 1)
    times = read_times(table, options.date_format)
    is_1970 = times.is_between(0, 365 * 86_400, closed="none")
    if table.mapping.columns.get("time") == "column 4" and not options.time_column:
        problem = "looks like a rating, and column 3 is empty; pass --rating-column 4"
        is_shifted = is_1970 & ratings.is_null() & (times <= 100)
        table.reject_cells("time", is_shifted, f"{problem} or --time-column 4")
    warnings += table.build_warnings("time", is_1970, "is in 1970; if not, pass --time-column none")
    is_future = times > time.time() + _MAX_CLOCK_SKEW_SECONDS
    warnings += table.build_warnings("time", is_future, "is in the future, so overrides feedback")
    events = table.rows.select("user_id", "movie_id", rating=ratings, time=times)
    if "confidence" in table:
        weights = table.get_numbers("confidence").cast(pl.Float32)
        table.reject_cells("confidence", (weights < 0) | weights.is_infinite(), "is not a weight")
        if not (weights.fill_null(1) > 0).any():
            table.reject_cells("confidence", weights == 0, "is the weight of every row")
        events = events.with_columns(confidence=weights.fill_null(1))
    if "progress" in table:
        progress, progress_warnings = read_progress(table)
        events, warnings = events.with_columns(progress=progress), warnings + progress_warnings
    if "action" in table:
        events = events.with_columns(table.rows["action"])
    elif "watchlist" in table.name.lower() and not options.action_column and not ratings.count():
        events = events.with_columns(action=pl.lit(Action.SAVE.value, pl.UInt8))
        warnings.append(f"{table.name} is read as saves; for watches, pass --action-column none")
    return events, scale, warnings


def _is_flag(table: Table, column: str) -> bool:
    values = table.rows[column].unique().drop_nulls()
    return not values.dtype.is_nested() and values.cast(pl.String).str.contains(_FLAG).all()
