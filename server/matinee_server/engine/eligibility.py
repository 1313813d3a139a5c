"""The eligibility stage: the only code that interprets a `Filter`."""

from collections.abc import Hashable, Sequence
from operator import itemgetter
from sys import getsizeof
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from matinee_export.data.arrays import Array
from matinee_export.data.inverted_index import make_genre_term, make_label_term, make_tag_term
from matinee_export.inference.ann_index import MovieSelector
from matinee_server.domain.errors import RequestError
from matinee_server.domain.filters import Filter
from matinee_server.engine.catalog import Catalog

_CACHE_BYTES = 32 << 20
_ENTRY_OVERHEAD_BYTES = 64 << 10  # Covers `indices`, heads and FAISS objects; allows 512 entries.
_MIN_HEAD_LENGTH = 2048


class EligibleSet(MovieSelector):
    """A snapshot of the visible movies that match a filter's conditions on metadata."""

    def __init__(self, allowed: Array) -> None:
        super().__init__(allowed)
        self.size = int(np.count_nonzero(allowed))
        self.inverse_selectivity = len(allowed) / max(1, self.size)
        # Exact search of a small set costs little more than the index spends skipping the rest.
        max_exact_size = max(256, min(2048, len(allowed) // 2)) + len(allowed) // 100
        self.indices = np.flatnonzero(allowed) if self.size <= max_exact_size else None
        self._heads: dict[str, Array] = {}

    def get_head(self, name: str, ranking: Array, length: int) -> Array:
        """Return the set's first `length` movies in `ranking`, an order of the whole catalog.

        They are cached under `name`, so that a rare filter does not scan the catalog again.
        """
        head = self._heads.get(name)
        if head is None or len(head) < min(length, self.size):
            ranking = ranking[ranking < len(self.allowed)]  # Without movies added since.
            head = ranking[self.allowed[ranking]][: max(length, _MIN_HEAD_LENGTH)].astype(np.int64)
            self._heads[name] = head
        return head[:length]

    def list_first(self, name: str, ranking: Array, excluded: Array, count: int) -> Array:
        """Like `get_head`, but without the `excluded` movies."""
        head = self.get_head(name, ranking, count + len(excluded))
        return self.filter_movies(head, excluded)[:count]

    def list_movies(self, excluded: Array) -> Array:
        """Return the indices of all movies in the set that are not in `excluded`."""
        if self.indices is None:
            return self.call_with_excluded(excluded, np.flatnonzero, self.allowed)
        return self.filter_movies(self.indices, excluded)

    def filter_movies(self, movies: Array, excluded: Array) -> Array:
        """Return those of `movies` that are in the set and not in `excluded`, in order."""
        return movies[self.call_with_excluded(excluded, self.allowed.take, movies)]


class Eligibility(NamedTuple):
    """The movies that one list may contain."""

    movies: EligibleSet  # Shared between requests.
    excluded: Array  # int64 movie indices.
    allowlist: Array | None = None  # Distinct movie indices, which replace retrieval.
    min_rating: float | None = None  # Applied after scoring.
    unknown_movie_ids: Sequence[str] = ()

    def filter_movies(self, movies: Array) -> Array:
        """Return those of `movies` that meet every condition except `min_rating`."""
        if self.allowlist is not None:
            movies = movies[np.isin(movies, self.allowlist)]
        return self.movies.filter_movies(movies, self.excluded)


class FilterResolver:
    """Resolves filters against the catalog, and caches the eligible sets of recent ones."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.clear_cache()

    def clear_cache(self) -> None:
        """Discard the cached sets, which any catalog change invalidates."""
        self._visible = self._build_eligible_set(Filter(), deduplicate=True)
        # A value is a set and its entry's size in bytes. Even a huge catalog gets several entries.
        max_bytes = _CACHE_BYTES + 4 * len(self._catalog)
        self._cache = LRUCache[Hashable, tuple[EligibleSet, int]](max_bytes, itemgetter(1))

    def resolve_filter(
        self, movie_filter: Filter | None, excluded: Array, deduplicate: bool = True
    ) -> Eligibility:
        """Combine `movie_filter` with the `excluded` movie indices. Raises `RequestError`.

        Excluding a movie excludes its duplicates. With `deduplicate`, of the duplicates that pass
        the filter only the most popular is eligible.
        """
        duplicates = self._catalog.duplicates
        if movie_filter is None and not duplicates:
            return Eligibility(self._visible, excluded)
        movie_filter = movie_filter or Filter()
        allowlist, unknown_ids = None, list[str]()
        if movie_filter.movie_ids:
            indices, unknown_ids = self._catalog.resolve_ids(movie_filter.movie_ids)
            allowlist = np.unique(indices)
        if movie_filter.exclude_movie_ids:
            indices, unknown_excluded = self._catalog.resolve_ids(movie_filter.exclude_movie_ids)
            excluded = np.concatenate([excluded, indices])
            unknown_ids += unknown_excluded
        eligible = self._get_eligible_set(movie_filter, deduplicate and allowlist is None)
        if duplicates:
            excluded = duplicates.add_duplicates(excluded)
            if deduplicate and allowlist is not None:
                allowlist = duplicates.remove_redundant_movies(
                    allowlist[eligible.allowed[allowlist]]
                )
        min_rating = movie_filter.min_predicted_rating
        return Eligibility(eligible, excluded, allowlist, min_rating, unknown_ids)

    def resolve_search_filter(
        self, movie_filter: Filter | None, excluded: Array, include_hidden: bool
    ) -> Eligibility:
        """Like `resolve_filter`, but keep duplicates, and optionally every movie of the catalog."""
        eligibility = self.resolve_filter(movie_filter, excluded, deduplicate=False)
        if eligibility.min_rating is not None:
            raise RequestError("filter.min_predicted_rating", "a search predicts no rating")
        if not include_hidden:
            return eligibility
        eligible = self._get_eligible_set(movie_filter or Filter(), False, include_hidden=True)
        return eligibility._replace(movies=eligible)

    def exclude_movies(self, eligibility: Eligibility, movies: Array) -> Eligibility:
        if duplicates := self._catalog.duplicates:
            movies = duplicates.add_duplicates(movies)
        return eligibility._replace(excluded=np.concatenate([eligibility.excluded, movies]))

    def restrict_to_movies(
        self, eligibility: Eligibility, movie_filter: Filter | None, movies: Array
    ) -> Eligibility:
        """Narrow the `eligibility` of `movie_filter` to the distinct `movies`."""
        allowlist, eligible = np.sort(movies), eligibility.movies
        if eligibility.allowlist is not None:
            allowlist = np.intersect1d(allowlist, eligibility.allowlist, assume_unique=True)
        elif duplicates := self._catalog.duplicates:  # The user's id stands for the movie.
            eligible = self._get_eligible_set(movie_filter or Filter(), deduplicate=False)
            allowlist = duplicates.remove_redundant_movies(allowlist[eligible.allowed[allowlist]])
        return eligibility._replace(movies=eligible, allowlist=allowlist)

    def list_matching_movies(self, movie_filter: Filter) -> Array:
        """Return the sorted visible movies that match, and the duplicates of its `movie_ids`."""
        eligible, excluded, allowlist, *_ = self.resolve_filter(
            movie_filter, np.empty(0, np.int64), deduplicate=False
        )
        if allowlist is None:
            return eligible.list_movies(excluded)
        allowlist = np.unique(self._catalog.duplicates.add_duplicates(allowlist))
        return eligible.filter_movies(allowlist, excluded)

    def resolve_reason_mask(self, movie_filter: Filter | None) -> Array:
        """Return a mask of the possible reasons and anchors: those passing genres and labels."""
        movie_filter = movie_filter or Filter()
        key = movie_filter._replace(min_year=None, max_year=None, tags=())
        return self._get_eligible_set(key, deduplicate=False).allowed

    def _build_eligible_set(
        self, key: Filter, deduplicate: bool, include_hidden: bool = False
    ) -> EligibleSet:
        catalog = self._catalog
        allowed = _build_mask(
            catalog, key, catalog.in_catalog if include_hidden else catalog.visible
        )
        if deduplicate and catalog.duplicates:
            allowed[catalog.duplicates.find_redundant_movies(allowed)] = False
        return EligibleSet(allowed)

    def _get_eligible_set(
        self, movie_filter: Filter, deduplicate: bool, include_hidden: bool = False
    ) -> EligibleSet:
        # The key has only the fields that `_build_mask` reads.
        key = movie_filter._replace(
            movie_ids=(), exclude_movie_ids=(), min_predicted_rating=None, include_watched=False
        )
        cache_key = key, deduplicate and bool(self._catalog.duplicates), include_hidden
        try:
            return self._cache[cache_key][0]
        except KeyError:
            eligible = self._build_eligible_set(key, deduplicate, include_hidden)
        names = [name for field in key if isinstance(field, tuple) for name in field]
        key_bytes = sum(map(getsizeof, [names, *names]))
        entry_bytes = key_bytes + eligible.allowed.nbytes + _ENTRY_OVERHEAD_BYTES
        if entry_bytes <= self._cache.maxsize:
            self._cache[cache_key] = eligible, entry_bytes
        return eligible


def _build_mask(catalog: Catalog, movie_filter: Filter, base_mask: Array) -> Array:
    """Return the part of `base_mask` that matches the filter's conditions on metadata."""
    allowed = base_mask.copy()
    if movie_filter.genres:
        mask = catalog.match_terms(set(map(make_genre_term, movie_filter.genres)))
        if not (mask.any() or catalog.match_terms([make_genre_term("")], prefix=True).any()):
            raise RequestError("filter.genres", "no movie in the catalog has a genre")
        allowed &= mask
    if movie_filter.any_labels:
        allowed &= catalog.match_terms(set(map(make_label_term, movie_filter.any_labels)))
    if movie_filter.tags:
        allowed &= catalog.match_terms(set(map(make_tag_term, movie_filter.tags)))
    for kind, names, make_term in (
        ("genre", movie_filter.exclude_genres, make_genre_term),
        ("label", movie_filter.exclude_labels, make_label_term),
    ):
        for term, name in {make_term(name): name for name in names}.items():
            if not len(movies := catalog.get_postings(term)):  # A misspelling must not fail open.
                raise RequestError(f"filter.exclude_{kind}s", f"no movie has the {kind} {name!r}")
            allowed[movies] = False
    for label in set(movie_filter.labels):
        allowed &= catalog.match_terms([make_label_term(label)])
        if not allowed.any():
            break
    for field, year, compare in (
        ("filter.min_year", movie_filter.min_year, np.greater_equal),
        ("filter.max_year", movie_filter.max_year, np.less_equal),
    ):
        if year is not None:
            if not catalog.years.any():
                raise RequestError(field, "no movie in the catalog has a year")
            allowed &= (catalog.years != 0) & compare(catalog.years, year)
    return allowed
