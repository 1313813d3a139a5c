"""The arrays that a model version derives from its movies' metadata."""

from collections.abc import Sequence

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.data.movie import Movie
from matinee_export.data.string_table import compute_id_key

TIME_FIELDS = ("available_from", "available_until", "added_time")


def build_movie_columns(movies: Sequence[Movie]) -> dict[str, Array]:
    """Return arrays `[movies]`, by their stored names."""
    return {
        "years": np.array([movie.year or 0 for movie in movies], np.int32),
        "imdb_keys": np.fromiter(map(compute_imdb_key, movies), np.uint64),
        "in_catalog": np.array([movie.in_catalog for movie in movies], bool),
        **build_time_columns(movies),
    }


def build_time_columns(movies: Sequence[Movie]) -> dict[str, Array]:
    """Return the arrays of Unix times, NaN where unset. A version may lack them."""
    return {
        field: np.array([getattr(movie, field) for movie in movies], np.float64)
        for field in TIME_FIELDS
    }


def compute_imdb_key(movie: Movie) -> int:
    """Return the 64-bit hash of `imdb_id`, which duplicates share, or 0 if it is empty."""
    return compute_id_key(movie.imdb_id) if movie.imdb_id else 0
