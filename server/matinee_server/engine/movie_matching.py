"""Matches another site's titles and IMDb ids to the catalog, without scanning its titles."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from matinee_export.data import titles
from matinee_export.data.inverted_index import make_name_term, make_word_term
from matinee_export.data.movie import Movie
from matinee_export.data.string_table import compute_id_key
from matinee_export.data.title_matching import TitleMatcher, TitleQuery, parse_query
from matinee_server.engine.catalog import Catalog
from matinee_server.engine.steps import Steps

_MAX_CANDIDATES = 500  # A title that more movies share identifies none, and costs too much.
_MAX_UNFILTERED = 4  # Parsing this many titles costs less than intersecting postings.
_BUCKET_COUNT = 1 << 16


def match_movies(catalog: Catalog, queries: Sequence[TitleQuery]) -> Steps[list[list[Movie]]]:
    """Return the best matches of each query. More than one means that it is ambiguous."""
    by_imdb_id = _find_by_imdb_id(catalog, {query.imdb_id for query in queries} - {""})
    results = []
    for query in queries:
        yield
        matches = _load_movies(catalog, by_imdb_id.get(query.imdb_id, []))
        if not matches and len(indices := _find_candidates(catalog, query)) <= _MAX_CANDIDATES:
            matches = TitleMatcher(_load_movies(catalog, indices)).find_matches(query)
        # Ids that share an IMDb id are one movie, which the most popular stands for.
        distinct = {movie.imdb_id or movie: movie for movie in reversed(matches)}
        results.append(list(distinct.values()))
    return results


def _load_movies(catalog: Catalog, indices: list[int]) -> list[Movie]:
    """Return the movies that are neither deleted nor hidden, most popular first."""
    indices = sorted(indices, key=lambda index: -catalog.popularity[index])
    return [catalog[i] for i in indices if catalog.in_catalog[i] and not catalog.hidden[i]]


def _find_by_imdb_id(catalog: Catalog, imdb_ids: set[str]) -> dict[str, list[int]]:
    id_by_key = {compute_id_key(imdb_id): imdb_id for imdb_id in imdb_ids}
    # A table of the hashes' low bits is many times faster than `np.isin`, which sorts.
    buckets = np.zeros(_BUCKET_COUNT, bool)
    buckets[[key % _BUCKET_COUNT for key in id_by_key]] = True
    keys = catalog.imdb_keys
    indices = np.flatnonzero(buckets[keys.astype(np.uint16)] & (keys != 0))
    by_imdb_id = defaultdict(list)
    for index, key in zip(indices.tolist(), keys[indices].tolist(), strict=True):
        if key in id_by_key:
            by_imdb_id[id_by_key[key]].append(index)
    return by_imdb_id


def _find_candidates(catalog: Catalog, query: TitleQuery) -> list[int]:
    """Return every movie that `TitleMatcher` could match: by its name, or by words and year."""
    candidates: set[int] = set()
    for name, year in parse_query(query):
        short_name = titles.strip_article(name)
        for term in {make_name_term(name), make_name_term(short_name)}:
            candidates.update(catalog.get_postings(term).tolist())
        if year is not None:
            words = set(titles.split_search_words(short_name, overlapping=True))
            postings = [catalog.get_postings(make_word_term(word)) for word in words]
            rarest, *others = sorted(postings, key=len)
            movies = rarest[catalog.years[rarest] == year]
            for other in others:
                if len(movies) > _MAX_UNFILTERED:
                    movies = movies[np.isin(movies, other)]
            candidates.update(movies.tolist())
    return sorted(candidates)
