"""Matching free-text titles to catalog movies. A wrong match is worse than no match."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from matinee_export.data import titles
from matinee_export.data.movie import Movie
from matinee_export.data.titles import remove_spaces, strip_article

_SUBTITLE_DELIMITER = re.compile(r": | [-–] ")
_TRAILING_YEAR = re.compile(r"(.+) ((?:1[89]|20)\d\d)")


class TitleQuery(NamedTuple):
    title: str = ""
    year: int | None = None
    original_title: str = ""
    imdb_id: str = ""


class TitleMatcher:
    """An index of movies by normalized title. Queries do not modify it."""

    def __init__(self, movies: Iterable[Movie]) -> None:
        # The kinds of key: "title", "alias", "no_article", and "part" (either side of a colon).
        self._index: dict[tuple[str, str], list[Movie]] = defaultdict(list)
        for movie in movies:
            for position, name in enumerate(titles.extract_title_names(movie.title)):
                self._index["alias" if position else "title", remove_spaces(name)].append(movie)
                self._index["no_article", remove_spaces(strip_article(name))].append(movie)
            parts = _SUBTITLE_DELIMITER.split(movie.title)
            for part in (parts[0], parts[-1]) if len(parts) > 1 else ():
                for name in titles.extract_title_names(part)[:1]:
                    self._index["part", remove_spaces(strip_article(name))].append(movie)

    def find_matches(self, query: TitleQuery) -> list[Movie]:
        """Return the movies that match best. More than one means that the query is ambiguous."""
        for name, year in parse_query(query):
            for candidates in self._generate_candidates(name, year):
                matches = [
                    movie
                    for movie in candidates
                    if not query.imdb_id or movie.imdb_id in ("", query.imdb_id)
                ]
                if matches:
                    return list(dict.fromkeys(matches))
        return []

    def find_suggestions(self, query: TitleQuery) -> list[Movie]:
        """Return the movies that match if the year, the article and any subtitle are ignored."""
        names = (strip_article(name) for name, _ in parse_query(query))
        movies = (movie for name in names for movie in self._get_movies(name, "no_article", "part"))
        return list(dict.fromkeys(movies))

    def _generate_candidates(self, name: str, year: int | None) -> Iterator[list[Movie]]:
        """Yield groups by decreasing confidence. A partial title matches only with its year."""
        exact, short_name = self._get_movies(name, "title", "alias"), strip_article(name)
        if year is None:
            yield exact
            yield self._get_movies(name, "no_article")
            return
        for key, kind in ((name, "title"), (name, "alias"), (short_name, "no_article")):
            yield [movie for movie in self._get_movies(key, kind) if movie.year == year]
        # Sources differ on whether the festival premiere or the release determines the year.
        yield [movie for movie in exact if not movie.year or abs(movie.year - year) < 2]
        yield [movie for movie in self._get_movies(short_name, "part") if movie.year == year]

    def _get_movies(self, name: str, *kinds: str) -> list[Movie]:
        return [
            movie for kind in kinds for movie in self._index.get((kind, remove_spaces(name)), ())
        ]


def parse_query(query: TitleQuery) -> Iterator[tuple[str, int | None]]:
    """Yield (normalized title, year) pairs: "Heat 1995" is a title, or else a title and a year."""
    for title in (query.original_title, query.title):
        year = query.year or titles.split_year(title)[1]
        yield from ((name, year) for name in titles.extract_title_names(title)[:1])
        if year is None and (match := _TRAILING_YEAR.fullmatch(title)):
            yield from ((name, int(match[2])) for name in titles.extract_title_names(match[1])[:1])
