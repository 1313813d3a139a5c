"""Converting a history file to events on the movies of a catalog."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from matinee_export.data.events import EventTuple, select_effective_events
from matinee_export.data.movie import Movie
from matinee_export.data.rating_scale import RatingScale
from matinee_export.data.title_matching import TitleMatcher, TitleQuery
from matinee_export.data.titles import extract_title_names, format_title_with_year
from matinee_export.errors import InputError
from matinee_training.data.history_import.entry import FIVE_STARS, OFF_SCALE, HistoryEntry
from matinee_training.data.history_import.export_parser import read_export
from matinee_training.data.history_import.text_parser import parse_text_list
from matinee_training.data.tables.archives import decompress_file
from matinee_training.data.tables.column_mapping import NoHeaderError
from matinee_training.data.tables.file_set import Parts, open_file_set
from matinee_training.data.tables.text import open_text, transcode_to_utf8

# By priority: ratings.csv has the current rating, and diary.csv the rating at each watch.
_LETTERBOXD_FILES = ("ratings.csv", "diary.csv", "watched.csv")
_NUMERAL = re.compile(r"(?i)(?<= )([2-9]|[ivx]+)\b")
_NUMERALS = dict(zip("23456789", ("ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"), strict=True))
_NUMERALS |= {roman: arabic for arabic, roman in _NUMERALS.items()}


class ImportedEvent(NamedTuple):
    movie_id: str
    rating: float | None  # A fraction of the scale, or None for a watch.
    time: float  # Unix seconds, 0 if unknown.


class SkippedRow(NamedTuple):
    label: str
    reason: str

    def __str__(self) -> str:
        return f"{self.label}: {self.reason}"


@dataclass(frozen=True)
class ImportedHistory:
    events: list[ImportedEvent]  # One per movie.
    skipped_rows: list[SkippedRow]
    warnings: list[str]


def read_history(
    path: Path | str,
    movies: Sequence[Movie],
    scale: RatingScale | None = None,
    profile: str | None = None,
) -> ImportedHistory:
    """Match a history file to `movies`. `scale` is for bare numbers, not for exports or `8/10`."""
    with open_file_set(path) as files:
        names = [name for name in _LETTERBOXD_FILES if name in files.names] or files.names
        if len(names) != 1 and not set(names).intersection(_LETTERBOXD_FILES):
            raise InputError(f"{files.location} contains none of {', '.join(_LETTERBOXD_FILES)}")
        results = [_read_entries(files[name], scale or FIVE_STARS, profile) for name in names]
    if not any(entries for entries, _ in results):
        raise InputError(f"{files.location}: there are no movies in it")
    for entries, _ in results:
        # Beside many ratings such as 9 and 7, a 4 is not 4 of 5.
        errors = [entry for entry in entries if OFF_SCALE in entry.error]
        if len(errors) > max(1, sum(entry.rating is not None for entry in entries) / 4):
            raise InputError(f"{files.location}: {errors[0].label}: {errors[0].error}")

    resolver = _EntryResolver(movies)
    events: dict[str, ImportedEvent] = {}
    skipped_rows: dict[SkippedRow, None] = {}
    for entries, _ in reversed(results):
        file_events: list[EventTuple] = []
        for entry in sorted(entries, key=lambda entry: entry.time):
            event = resolver.resolve_entry(entry)
            if isinstance(event, str):
                skipped_rows[SkippedRow(entry.label, event)] = None
            else:
                file_events.append(("", *event))
        # Between files, priority takes the role of time.
        for _, movie_id, rating, time in select_effective_events(file_events):
            if rating is not None or movie_id not in events or events[movie_id].rating is None:
                events[movie_id] = ImportedEvent(movie_id, rating, time)
    warnings = [warning for _, file_warnings in results for warning in file_warnings]
    return ImportedHistory(
        list(events.values()), list(skipped_rows), [*warnings, *resolver.loose_matches]
    )


def _read_entries(
    parts: Parts, scale: RatingScale, profile: str | None
) -> tuple[list[HistoryEntry], list[str]]:
    try:
        return read_export(parts, scale, profile)
    except NoHeaderError:
        if len(parts.members) > 1 or "watchlist" in Path(parts.members[0]).name.lower():
            raise InputError(
                "it is not a list of watched movies; pass the ratings export"
            ) from None
    with (
        decompress_file(parts.fetch_file(parts.members[0])) as path,
        transcode_to_utf8(path) as (text_path, _),
        open_text(text_path) as file,
    ):
        return parse_text_list(file, scale), []


class _EntryResolver:
    """Finds an entry's movie by id, then by IMDb id, then by title."""

    def __init__(self, movies: Sequence[Movie]) -> None:
        self._by_id = {movie.movie_id: movie for movie in movies}
        self._by_imdb_id = {movie.imdb_id: movie for movie in movies if movie.imdb_id}
        self._matcher = TitleMatcher(movies)
        self.loose_matches: dict[str, None] = {}

    def resolve_entry(self, entry: HistoryEntry) -> ImportedEvent | str:
        """Return the entry's event, or the reason for skipping it."""
        if entry.error:
            return entry.error
        if movie := self._by_id.get(entry.movie_id) or self._by_imdb_id.get(entry.query.imdb_id):
            return ImportedEvent(movie.movie_id, entry.rating, entry.time)
        if entry.title_error:
            return entry.title_error
        matches = self._find_matches(entry.query)
        if alternatives := self._find_matches(query := TitleQuery(entry.alternative_title)):
            if not matches:
                return self.resolve_entry(HistoryEntry(entry.label, query))
            return f"could be {_join_titles(alternatives, ' or ')}; put a comma before a rating"
        if len(matches) == 1:
            names = {
                *extract_title_names(entry.query.title),
                *extract_title_names(entry.query.original_title),
            }
            is_same_year = entry.query.year in (None, matches[0].year)
            if names.isdisjoint(extract_title_names(matches[0].title)) or not is_same_year:
                self.loose_matches[f"{entry.label} is read as {_join_titles(matches, '')}"] = None
            return ImportedEvent(matches[0].movie_id, entry.rating, entry.time)
        if matches:
            return f"could be {_join_titles(matches, ' or ')}"
        suggestions = _join_titles(self._matcher.find_suggestions(entry.query), ", ")
        return "not in the catalog" + (suggestions and f", which has {suggestions}")

    def _find_matches(self, query: TitleQuery) -> list[Movie]:
        """Match the title as written, or else with a sequel's number in the other numerals."""
        title = _NUMERAL.sub(lambda match: _NUMERALS.get(match[0].lower(), match[0]), query.title)
        find_matches = self._matcher.find_matches
        return find_matches(query) or find_matches(query._replace(title=title))


def _join_titles(movies: Sequence[Movie], separator: str) -> str:
    return separator.join(format_title_with_year(movie.title, movie.year) for movie in movies[:4])
