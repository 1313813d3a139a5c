"""The stored paths of a model version, and the I/O of its directories of arrays."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np

from matinee_export.data.arrays import Array

MOVIE_GRAPH = "graphs/movie.onnx"
USER_GRAPH = "graphs/user.onnx"
SCORE_GRAPH = "graphs/score.onnx"
LIVE_SCORE_GRAPH = "graphs/live-score.onnx"  # Only with live counters.
VOCABULARY = "vocabulary.json"
MOVIES_FILE_DIGESTS = "movies/file-digests.json"  # Absent if training read no movies file.

# Each of these is a directory of .npy files.
COUNTERS = "counters"
INDEXES = "faiss"
TABLES = "tables"
MOVIE_TABLES = "movie-tables"
USER_IDS = "users/ids"
USER_HISTORIES = "users/histories"
USER_ENCODINGS = "users/encodings"
USER_ACTIVITY = "users/activity"  # These two are absent if no user has any activity.
USER_ACTIVITY_ENCODINGS = "users/activity-encodings"
MOVIE_IDS = "movies/ids"
MOVIE_RECORDS = "movies/records"
MOVIE_INVERTED_INDEX = "movies/postings"
MOVIE_STATISTICS = "movies/facts"

# The two movie tables that every model has.
RETRIEVAL_TABLE = "retrieval_vectors"
SIMILARITY_TABLE = "likeness_vectors"

# The optional first tier of the retrieval index. Each table above names its own index.
HEAD_INDEX = "shortlist"

# The movie graph has an output for each movie table, named by this prefix and the table.
NEW_ROWS_PREFIX = "new."


def save_arrays(directory: Path, arrays: Mapping[str, Array]) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        np.save(directory / f"{name}.npy", array, allow_pickle=False)


def map_arrays(directory: Path, mode: Literal["r", "c"] = "r") -> dict[str, Array]:
    """Memory-map a directory's arrays, by file stem. Mode `c` is copy-on-write."""
    return {file.stem: np.asarray(np.load(file, mode)) for file in sorted(directory.glob("*.npy"))}
