"""An inverted index from genres, labels, tags, and title and tag words to movie indices."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import chain

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from matinee_export.data import titles
from matinee_export.data.arrays import Array, compute_offsets
from matinee_export.data.movie import Movie
from matinee_export.data.movie_validation import trim_name
from matinee_export.data.string_table import StringTable, serialize_strings

_MAX_CODE_POINT = "\U0010ffff"
_MAX_CACHED_TAGS = 16_384
_MAX_INSERTED_TERMS = 100  # With more new terms, one merging sort is faster than insertions.


def make_genre_term(genre: str) -> str:
    return f"genre:{trim_name(genre).casefold()}"


def make_label_term(label: str) -> str:
    return f"label:{trim_name(label)}"


def make_tag_term(tag: str) -> str:
    return f"tag:{trim_name(tag).casefold()}"


def make_tag_name_term(normalized_tag: str) -> str:
    return f"tagname:{titles.remove_spaces(normalized_tag)}"


def make_tag_word_term(normalized_word: str) -> str:
    return f"tagword:{normalized_word}"


def make_word_term(normalized_word: str) -> str:
    return f"word:{normalized_word}"


def make_name_term(normalized_name: str) -> str:
    return f"name:{titles.remove_spaces(normalized_name)}"


def extract_terms(movie: Movie) -> set[str]:
    names = titles.extract_title_names(movie.title)
    return {
        *map(make_genre_term, movie.genres),
        *map(make_label_term, movie.labels),
        *map(make_name_term, names),
        *map(make_name_term, map(titles.strip_article, names)),
        *map(make_word_term, titles.split_search_words(" ".join(names), overlapping=True)),
        *map(make_word_term, titles.extract_compounds(movie.title)),
        *chain.from_iterable(map(_extract_tag_terms, movie.tags)),
    }


@lru_cache(_MAX_CACHED_TAGS)
def _extract_tag_terms(tag: str) -> tuple[str, ...]:
    name = titles.normalize_title(tag)
    words = titles.split_search_words(name, overlapping=True)
    value = titles.normalize_title(tag.partition(":")[2]) or name  # As in "actor:Tom Hanks".
    names = map(make_tag_name_term, {name, value})
    return make_tag_term(tag), *names, *map(make_tag_word_term, words)


def build_inverted_index(movies: Iterable[Movie]) -> dict[str, Array]:
    """Return the arrays of an `InvertedIndex`."""
    postings = defaultdict(list)
    for index, movie in enumerate(movies):
        for term in extract_terms(movie):
            postings[term].append(index)
    terms = sorted(postings)
    return serialize_strings(terms) | {
        "starts": compute_offsets(len(postings[term]) for term in terms),
        "movies": np.fromiter(chain.from_iterable(postings[term] for term in terms), np.int32),
        "term_lengths": np.fromiter(map(len, terms), np.int16),
        "term_letters": np.fromiter(map(_compute_letter_set, terms), np.uint32),
    }


class InvertedIndex:
    """Sorted terms, each with a posting list of movie indices."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._terms = StringTable(arrays)
        self._offsets, self._postings = arrays["starts"], arrays["movies"]
        self._arrays = arrays
        # Versions before the addition of tag terms and `find_similar_terms` lack these arrays.
        self.is_current = "term_letters" in arrays

    def get_postings(self, term: str, match_prefix: bool = False) -> Array:
        """Return the indices of the movies that have `term`. An index may repeat."""
        start, stop = _find_term_range(self._terms, term, match_prefix)
        return self._postings[self._offsets[start] : self._offsets[stop]]

    def find_similar_terms(self, term: str, max_edits: int) -> dict[str, int]:
        """Return the terms of the same kind within `max_edits` of `term`, with their distances."""
        start, stop = _find_kind_range(self._terms, term)
        # An edit adds and removes at most one letter, which rules out nearly all terms at once.
        letters, query = self._arrays["term_letters"][start:stop], _compute_letter_set(term)
        difference = letters ^ np.uint32(query)
        rows = np.flatnonzero(np.bitwise_count(difference) <= 2 * max_edits)
        rows = rows[
            (np.bitwise_count(difference[rows] & letters[rows]) <= max_edits)
            & (np.bitwise_count(difference[rows] & ~letters[rows]) <= max_edits)
            & (np.abs(self._arrays["term_lengths"][start + rows] - len(term)) <= max_edits)
        ]
        return _select_similar(term, [self._terms[i] for i in (start + rows).tolist()], max_edits)


class MutableInvertedIndex:
    """An in-memory `InvertedIndex` whose movies can be added and replaced."""

    def __init__(self) -> None:
        self._terms: list[str] = []  # Sorted.
        self._postings: dict[str, set[int]] = {}

    def remove_movies(self, movies: Mapping[int, Movie]) -> None:
        """Remove movies, by index, exactly as they were added."""
        for index, movie in movies.items():
            for term in extract_terms(movie):
                self._postings[term].remove(index)
                if not self._postings[term]:
                    del self._postings[term], self._terms[bisect_left(self._terms, term)]

    def add_movies(self, movies: Mapping[int, Movie]) -> None:
        new_terms = []
        for index, movie in movies.items():
            for term in extract_terms(movie):
                if term not in self._postings:
                    self._postings[term] = set()
                    new_terms.append(term)
                self._postings[term].add(index)
        if len(new_terms) > _MAX_INSERTED_TERMS:
            self._terms = sorted(self._terms + new_terms)
        else:
            for term in new_terms:
                insort(self._terms, term)

    def get_postings(self, term: str, match_prefix: bool = False) -> Array:
        """Return the indices of the movies that have `term`. An index may repeat."""
        start, stop = _find_term_range(self._terms, term, match_prefix)
        postings = map(self._postings.__getitem__, self._terms[start:stop])
        return np.fromiter(chain.from_iterable(postings), np.int64)

    def find_similar_terms(self, term: str, max_edits: int) -> dict[str, int]:
        """Return the terms of the same kind within `max_edits` of `term`, with their distances."""
        start, stop = _find_kind_range(self._terms, term)
        return _select_similar(term, self._terms[start:stop], max_edits)


def _compute_letter_set(term: str) -> int:
    """Return a 32-bit set of the term's letters. Letters may share a bit."""
    return sum({1 << (ord(letter) % 32) for letter in term.partition(":")[2]})


def _select_similar(term: str, terms: list[str], max_edits: int) -> dict[str, int]:
    matches = process.extract(term, terms, scorer=OSA.distance, score_cutoff=max_edits, limit=None)
    return {match: int(distance) for match, distance, _ in matches}


def _find_kind_range(terms: StringTable | list[str], term: str) -> tuple[int, int]:
    return _find_term_range(terms, term[: term.index(":") + 1], is_prefix=True)


def _find_term_range(terms: StringTable | list[str], term: str, is_prefix: bool) -> tuple[int, int]:
    start = bisect_left(terms, term)
    return start, bisect_left(terms, term + (_MAX_CODE_POINT if is_prefix else "\0"), start)
