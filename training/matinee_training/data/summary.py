"""A summary of how the input was parsed, for the user to verify."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl

from matinee_export.data.events import Action
from matinee_export.data.movie import Movie
from matinee_export.data.rating_scale import RatingScale
from matinee_export.data.titles import format_title_with_year, normalize_title, split_year
from matinee_training.data.raw_dataset import RawDataset
from matinee_training.data.tables.column_mapping import ColumnMapping
from matinee_training.data.tables.ids import get_unique_ids


@dataclass(frozen=True)
class Summary:
    """Counts are after deduplication. The field names are the keys of `data inspect --json`."""

    columns: dict[str, str]  # The input's column name for each mapped field.
    ignored_columns: list[str]
    movie_columns: dict[str, str]  # The same two, of the movies file.
    ignored_movie_columns: list[str]
    scale: RatingScale | None
    ratings: int
    watches: int
    users: int
    movies: int  # Those with at least one event.
    mean_rating: float | None
    repeats_dropped: int
    undated: int
    first_date: str | None
    last_date: str | None
    movies_described: int
    movies_without_title: int
    warnings: list[str]
    other_actions: dict[str, int]  # The number of clicks, saves and so on.

    def to_rows(self) -> list[tuple[str, str]]:
        """Return everything but the warnings as (label, value) rows."""
        counts = {
            "ratings": self.ratings,
            "watches without a rating": self.watches,
            **{f"{action} events": count for action, count in self.other_actions.items()},
            "users": self.users,
            "movies rated or watched": self.movies,
            "of those, without a title": self.movies_without_title,
            "movies described": self.movies_described,
            "repeats dropped": self.repeats_dropped,
            "rows without a time": self.undated,
        }
        ignored = ", ".join(self.ignored_movie_columns)
        return [
            *((f"{field} column", name) for field, name in self.columns.items()),
            ("ignored columns", ", ".join(self.ignored_columns) or "none"),
            *((f"movies: {field} column", name) for field, name in self.movie_columns.items()),
            *[("movies: ignored columns", ignored)] * bool(ignored),
            ("scale", str(self.scale or "none")),
            ("mean rating", "none" if self.mean_rating is None else f"{self.mean_rating:.2f}"),
            ("dates", f"{self.first_date} to {self.last_date}" if self.first_date else "none"),
            *((name, f"{count:,}") for name, count in counts.items()),
        ]

    def __str__(self) -> str:
        counts = {f"ratings ({self.scale})": self.ratings, "watches": self.watches}
        counts |= {f"{action} events": count for action, count in self.other_actions.items()}
        events = [f"{count:,} {noun}" for noun, count in counts.items() if count]
        parts = [f"Read {' and '.join(events)} of {self.movies:,} movies by {self.users:,} users"]
        if self.repeats_dropped:
            parts.append(f"repeats dropped: {self.repeats_dropped:,}")
        if self.movies_without_title:
            parts.append(f"movies without a title: {self.movies_without_title:,}")
        parts.append("columns: " + ", ".join(self.columns.values()))
        if self.ignored_columns:
            parts.append("ignored: " + ", ".join(self.ignored_columns[:8]))
        return "\n".join(["; ".join(parts), *(f"warning: {text}" for text in self.warnings)])


def build_summary(
    source: RawDataset,
    mapping: ColumnMapping,
    movie_mapping: ColumnMapping | None,
    row_count: int,
    warnings: list[str],
) -> Summary:
    events, scale = source.events, source.scale
    movie_ids = get_unique_ids(events["movie_id"]).to_list()
    titled_ids = {movie.movie_id for movie in source.movies if movie.title}
    if source.movies and {movie.movie_id for movie in source.movies}.isdisjoint(movie_ids):
        warnings = [
            *warnings,
            f"no rated movie is in the movies file: the ratings have ids like {movie_ids[0]!r}, "
            f"and the movies like {source.movies[0].movie_id!r}",
        ]
    times = events["time"]
    undated_count = int((times == 0).sum())
    timestamps = times.filter(times > 0) if undated_count else times
    mean = events["rating"].mean()
    action_counts = events.get_column("action", default=pl.Series([0])).drop_nulls().value_counts()
    actions = {Action(code).name.lower(): n for code, n in sorted(action_counts.rows()) if code}
    return Summary(
        columns=mapping.columns,
        ignored_columns=mapping.ignored_columns,
        movie_columns=movie_mapping.columns if movie_mapping else {},
        ignored_movie_columns=movie_mapping.ignored_columns if movie_mapping else [],
        scale=scale,
        ratings=events["rating"].count(),
        watches=events["rating"].null_count() - sum(actions.values()),
        other_actions=actions,
        users=len(get_unique_ids(events["user_id"])),
        movies=len(movie_ids),
        mean_rating=round(scale.to_rating(mean), 6) if scale and isinstance(mean, float) else None,
        repeats_dropped=row_count - len(events),
        undated=undated_count,
        first_date=_format_date(timestamps.min()),
        last_date=_format_date(timestamps.max()),
        movies_described=len(source.movies),
        movies_without_title=len(movie_ids) - len(titled_ids.intersection(movie_ids)),
        warnings=[*warnings, *_build_shared_title_warnings(source.movies)],
    )


def _build_shared_title_warnings(movies: list[Movie]) -> list[str]:
    """Name the movies that share a title and year. Ids that share an IMDb id are one movie."""
    by_title: dict[tuple[str, int | None], list[Movie]] = defaultdict(list)
    for movie in movies:
        by_title[normalize_title(split_year(movie.title)[0]), movie.year].append(movie)
    duplicates = [
        f"{format_title_with_year(group[0].title, year)!r} "
        f"(ids {', '.join(m.movie_id for m in group[:5])})"
        for (title, year), group in by_title.items()
        if title and len({movie.imdb_id or (movie.movie_id,) for movie in group}) > 1
    ]
    if not duplicates:
        return []
    others = f" and {len(duplicates) - 10:,} more" if len(duplicates) > 10 else ""
    listing = ", ".join(duplicates[:10]) + others
    return [f"ids that share a title and year, but no imdb_id, are separate movies: {listing}"]


def _format_date(seconds: object) -> str | None:
    if not isinstance(seconds, float):
        return None
    return datetime.fromtimestamp(seconds, UTC).date().isoformat()
