"""Search by title, person or tag, which forgives typing errors."""

from itertools import islice, product
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from matinee_export.data import titles
from matinee_export.data.arrays import Array, select_top_k
from matinee_export.data.inverted_index import (
    make_name_term,
    make_tag_name_term,
    make_tag_word_term,
    make_word_term,
)
from matinee_server.domain.errors import RequestError
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.eligibility import Eligibility

_MAX_QUERY_LENGTH = 500
_ROMAN_NUMERALS = "i ii iii iv v vi vii viii ix x"
_ROMAN_BY_DECIMAL = {str(n): numeral for n, numeral in enumerate(_ROMAN_NUMERALS.split(), 1)}
_OTHER_NUMERALS = _ROMAN_BY_DECIMAL | {roman: n for n, roman in _ROMAN_BY_DECIMAL.items()}
_ARTICLES = ("the", "a", "an")
# Shorter words are within that many edits of too many others.
_MIN_LENGTH_FOR_TRANSPOSITION, _MIN_LENGTH_FOR_ONE_EDIT, _MIN_LENGTH_FOR_TWO_EDITS = 3, 4, 8
# These bound the work of one query.
_MAX_CORRECTED_WORDS, _MAX_SPELLINGS, _MAX_PHRASES = 8, 16, 32

# A movie's relevance is its popularity, from 0 to 1, plus bonuses, less a penalty for each word.
_TITLE_BONUS, _TAG_BONUS, _YEAR_BONUS = 3.0, 1.0, 2.0
_PREFIX_PENALTY, _TAG_PENALTY, _EDIT_PENALTY = 1, 2, 4
_NO_MATCH = 255


class _Matches(NamedTuple):
    movies: Array
    relevance: Array
    has_whole_words: bool  # Whether some movie needed neither a prefix nor a correction.


def search_titles(catalog: Catalog, query: str, eligibility: Eligibility, length: int) -> list[int]:
    """Return the indices of movies in whose title or tags each word of `query` is a word's prefix.

    An exact title ranks first. Titles rank before tags, whole words before prefixes, and a match of
    a trailing year higher; popularity orders the rest. Typing errors are corrected only if no movie
    has all the words as typed. Of duplicates, only the best match is returned.
    """
    if len(query) > _MAX_QUERY_LENGTH:
        raise RequestError("query", f"must be at most {_MAX_QUERY_LENGTH} characters")
    if not (names := titles.extract_title_names(query)):
        raise RequestError("query", "must contain a letter or a digit")
    readings = [(names[0], titles.split_year(query)[1])]
    name, _, last_word = names[0].rpartition(" ")
    if name and len(last_word) == 4 and last_word.isdecimal():
        readings.append((name, int(last_word)))
    for corrects, (name, year) in product((False, True), readings):
        matches = _find_matches(catalog, name, year, eligibility, corrects)
        if 0 < len(matches.movies) < length and not (matches.has_whole_words or corrects):
            matches = _find_matches(catalog, name, year, eligibility, corrects=True)
        if len(matches.movies):
            return _select_best(catalog, matches.movies, matches.relevance, length)
    return []


def _find_matches(
    catalog: Catalog, name: str, year: int | None, eligibility: Eligibility, corrects: bool
) -> _Matches:
    all_words = dict.fromkeys(titles.split_search_words(name, overlapping=False))
    words = [word for word in all_words if word not in _ARTICLES] or list(all_words)
    corrected = words[:_MAX_CORRECTED_WORDS] if corrects else []
    spellings = {word: _find_spellings(catalog, word) for word in corrected}
    movies, penalties, is_whole = _match_words(catalog, words, spellings)

    # An exact title or tag matches however it is spaced, and its words' penalties do not apply.
    exact: list[tuple[Array, float]] = []
    for phrase, edit_count in _list_phrases(name, spellings):
        for term, bonus in (
            (make_name_term(phrase), _TITLE_BONUS),
            (make_tag_name_term(phrase), _TAG_BONUS - _TAG_PENALTY),
        ):
            exact.append((catalog.get_postings(term), bonus - _EDIT_PENALTY * edit_count))
    relevance = np.full(len(catalog), -np.inf, np.float32)
    relevance[movies] = -penalties
    for postings, value in exact:
        relevance[postings] = np.maximum(relevance[postings], value)
    has_whole_words = is_whole.any() or any(len(postings) for postings, _ in exact)
    movies = eligibility.filter_movies(np.flatnonzero(relevance > -np.inf))
    bonuses = _YEAR_BONUS * (catalog.years[movies] == (year or -1)) + catalog.popularity[movies]
    return _Matches(movies, relevance[movies] + bonuses, bool(has_whole_words))


def _match_words(
    catalog: Catalog, words: list[str], spellings: dict[str, dict[str, int]]
) -> tuple[Array, Array, Array]:
    """Return the movies that match every word, their penalties, and which match whole words."""
    movies, penalties, is_whole = np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, bool)
    for position, word in enumerate(sorted(words, key=len, reverse=True)):  # Selective ones first.
        # (penalty, term, whether a prefix matches)
        options = [
            (base + penalty, make_term(spelling), is_prefix)
            for base, make_term in ((0, make_word_term), (_TAG_PENALTY, make_tag_word_term))
            for spelling, penalty, is_prefix in (
                (word, 0, False),
                (word, _PREFIX_PENALTY, True),
                *(
                    (s, _EDIT_PENALTY * edits, False)
                    for s, edits in spellings.get(word, {}).items()
                ),
            )
        ]
        best = np.full(len(catalog), _NO_MATCH, np.uint8)
        for penalty, term, is_prefix in sorted(options, reverse=True):
            best[catalog.get_postings(term, is_prefix)] = penalty
        if position == 0:
            movies = np.flatnonzero(best != _NO_MATCH)
            penalties, is_whole = np.zeros(len(movies), np.int32), np.ones(len(movies), bool)
        kept = np.flatnonzero(best[movies] != _NO_MATCH)
        movies = movies[kept]
        word_penalties = best[movies]
        penalties = penalties[kept] + word_penalties
        is_whole = is_whole[kept] & ((word_penalties == 0) | (word_penalties == _TAG_PENALTY))
        if not len(movies):
            break
    return movies, penalties, is_whole


def _find_spellings(catalog: Catalog, word: str) -> dict[str, int]:
    """Return the catalog's words that `word` may be a misspelling of, with their edit counts."""
    if word in _OTHER_NUMERALS:  # A sequel's number is written either way.
        return {_OTHER_NUMERALS[word]: 1}
    if len(word) < _MIN_LENGTH_FOR_TRANSPOSITION or word.isdecimal():
        return {}
    max_edits = 1 if len(word) < _MIN_LENGTH_FOR_TWO_EDITS else 2
    similar = catalog.find_similar_terms(make_word_term(word), max_edits)
    similar |= catalog.find_similar_terms(make_tag_word_term(word), max_edits)
    ranked = sorted(
        similar, key=lambda term: (similar[term], -len(catalog.get_postings(term)), term)
    )
    spellings = {term.partition(":")[2]: similar[term] for term in ranked if similar[term]}
    if len(word) < _MIN_LENGTH_FOR_ONE_EDIT:
        spellings = {spelling: 1 for spelling in spellings if sorted(spelling) == sorted(word)}
    return dict(islice(spellings.items(), _MAX_SPELLINGS))


def _list_phrases(name: str, spellings: dict[str, dict[str, int]]) -> list[tuple[str, int]]:
    """Return `name` and its corrections with the fewest edits, with their edit counts."""
    phrases = [("", 0)]
    for word in name.split():
        options = {word: 0} | spellings.get(word, {})
        longer = [
            (f"{start} {s}", n + edits) for start, n in phrases for s, edits in options.items()
        ]
        phrases = sorted(longer, key=itemgetter(1))[:_MAX_PHRASES]
    return phrases


def _select_best(catalog: Catalog, movies: Array, relevance: Array, length: int) -> list[int]:
    if catalog.duplicates:
        preference = np.full(len(catalog), -np.inf)
        preference[movies] = relevance
        redundant = catalog.duplicates.find_redundant_movies(preference > -np.inf, preference)
        is_kept = ~np.isin(movies, redundant)
        movies, relevance = movies[is_kept], relevance[is_kept]
    top = select_top_k(relevance, length)
    return movies[top[np.lexsort((top, -relevance[top]))]].tolist()
