"""The reader of a model version."""

import json
from functools import cached_property
from pathlib import Path

from matinee_export.data.activity import ActivityTable
from matinee_export.data.arrays import Array
from matinee_export.data.histories import Histories
from matinee_export.data.inverted_index import InvertedIndex, build_inverted_index
from matinee_export.data.movie import Movie, deserialize_movie
from matinee_export.data.movie_validation import trim_movie
from matinee_export.data.string_table import IdTable, StringTable
from matinee_export.data.vocabulary import Vocabulary
from matinee_export.format import paths
from matinee_export.format.manifest import verify_version
from matinee_export.format.movie_columns import build_movie_columns
from matinee_export.format.paths import map_arrays
from matinee_export.inference.ann_index import AnnIndex
from matinee_export.inference.tiered_index import TieredIndex


class ModelVersion:
    """A verified model version. Its arrays are memory-mapped, so processes share one copy.

    All files are mapped eagerly, so that pruning the directory does not affect a reader.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = verify_version(path)
        self.vocabulary = Vocabulary(json.loads((path / paths.VOCABULARY).read_bytes()))
        self.tables = map_arrays(path / paths.TABLES)
        self.counters = map_arrays(path / paths.COUNTERS)  # Empty without live counters.
        self._indexes = map_arrays(path / paths.INDEXES)

        self.user_ids = IdTable(map_arrays(path / paths.USER_IDS))
        # Histories and encodings have an extra last row: the default user, with no history.
        self.histories = Histories.deserialize(map_arrays(path / paths.USER_HISTORIES))
        encodings = map_arrays(path / paths.USER_ENCODINGS)
        self.user_states, self.user_queries = encodings["states"], encodings["queries"]
        activity = map_arrays(path / paths.USER_ACTIVITY)
        self.activity = ActivityTable.deserialize(activity) if activity else None
        self.activity_encodings = map_arrays(path / paths.USER_ACTIVITY_ENCODINGS)

        self.movie_ids = IdTable(map_arrays(path / paths.MOVIE_IDS))
        self._records = StringTable(map_arrays(path / paths.MOVIE_RECORDS))
        statistics = map_arrays(path / paths.MOVIE_STATISTICS)
        postings = map_arrays(path / paths.MOVIE_INVERTED_INDEX)
        self._is_legacy_format = self.manifest.format_version < 3
        if self._is_legacy_format:  # Its movies are untrimmed, and it lacks terms and columns.
            movies = [self.get_movie(index) for index in range(len(self.movie_ids))]
            statistics |= build_movie_columns(movies)
            postings = build_inverted_index(movies)
        self.inverted_index = InvertedIndex(postings)
        self.years, self.watch_counts = statistics["years"], statistics["watch_counts"]
        self.imdb_keys, self.in_catalog = statistics["imdb_keys"], statistics["in_catalog"]
        self.popularity, self.popularity_order = (
            statistics["popularity"],
            statistics["by_popularity"],
        )
        movie_tables = map_arrays(path / paths.MOVIE_TABLES)
        self.similarity_vectors = movie_tables[paths.SIMILARITY_TABLE][: len(self.movie_ids)]
        start, width = self.manifest.neighbor_count, self.similarity_vectors.shape[1]
        # The columns of a user's state that hold `Recommender.has_niche_query`'s vector.
        self.niche_columns = slice(start, start + width) if self.manifest.has_niche_query else None

    def map_writable_movie_tables(self) -> dict[str, Array]:
        """Map the movie tables copy-on-write, including the rows reserved for new movies."""
        return map_arrays(self.path / paths.MOVIE_TABLES, "c")

    def map_writable_counters(self) -> Array:
        """Map the table of live counters copy-on-write."""
        return map_arrays(self.path / paths.COUNTERS, "c")["table"]

    def get_movie(self, index: int) -> Movie:
        movie = deserialize_movie(self.movie_ids[index], self._records[index])
        return trim_movie(movie) if self._is_legacy_format else movie

    @cached_property
    def retrieval_index(self) -> AnnIndex:
        return AnnIndex(self._indexes[paths.RETRIEVAL_TABLE])

    @cached_property
    def tiered_index(self) -> TieredIndex:
        return TieredIndex(AnnIndex(self._indexes[paths.HEAD_INDEX]), self.retrieval_index)

    @cached_property
    def similarity_index(self) -> AnnIndex:
        return AnnIndex(self._indexes[paths.SIMILARITY_TABLE])
