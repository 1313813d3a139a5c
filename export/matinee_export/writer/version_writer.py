"""The writer of a model version: a fitted model and the data that serving needs."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np

from matinee_export.data import counters
from matinee_export.data.arrays import Array
from matinee_export.data.histories import Histories
from matinee_export.data.inverted_index import build_inverted_index
from matinee_export.data.movie import Movie, serialize_movie
from matinee_export.data.movie_validation import trim_movie
from matinee_export.data.rating_scale import RatingScale
from matinee_export.data.string_table import compute_id_key, serialize_ids, serialize_strings
from matinee_export.data.vocabulary import Vocabulary
from matinee_export.format import paths
from matinee_export.format.manifest import (
    MANIFEST_FILE,
    Manifest,
    TrainingMetadata,
    compute_checksum,
)
from matinee_export.format.movie_columns import build_movie_columns
from matinee_export.format.paths import save_arrays
from matinee_export.inference.onnx_session import OnnxSession
from matinee_export.writer import onnx_export
from matinee_export.writer.index_tuning import tune_retrieval, tune_similarity
from matinee_export.writer.interface_checks import ExportError, check_movie_tables
from matinee_export.writer.model_interface import MovieTable, Recommender, encode_all_users
from matinee_export.writer.onnx_export import export_graph

_SAMPLE_SHAPES = ((3, 5), (1, 1), (2, 7), (33, 16))  # (batch size, candidates per user)
_MAX_BATCH_CANDIDATES = 8192
_RESERVED_ROW_FRACTION = 0.05
_LOG_WINDOW_MULTIPLE = 1.25  # The older events refill the largest window after deletions.


@dataclass(frozen=True)
class VersionContents:
    """The data of a version, apart from the model."""

    user_ids: Sequence[str]
    histories: Histories
    movies: Sequence[Movie]
    vocabulary: Vocabulary
    popularity: Array
    scale: RatingScale | None
    training: TrainingMetadata


def write_version(
    model: Recommender, contents: VersionContents, name: str, path: Path, accelerate: bool = True
) -> Manifest:
    """Write a version into the directory `path`, and return its manifest, which covers every file.

    `accelerate=False` skips the IVF and head indexes: a faster export, but slower searches.
    """
    check_movie_tables(model, len(contents.movies))
    events = contents.histories
    # Append the default user, whose history is empty.
    histories = replace(events, offsets=np.append(events.offsets, len(events)))
    states, queries = (tensor.cpu().numpy() for tensor in encode_all_users(model, histories))
    if not (np.isfinite(states).all() and np.isfinite(queries).all()):
        raise ExportError("encode_users returned a value that is not finite")
    model = model.cpu().eval()
    _write_tables(model, path)
    save_arrays(path / paths.USER_IDS, serialize_ids(contents.user_ids))
    save_arrays(path / paths.USER_HISTORIES, histories.serialize())
    save_arrays(path / paths.USER_ENCODINGS, {"states": states, "queries": queries})
    _write_movies(contents, path)
    counter_windows = model.counter_windows
    if not counter_windows and events.times.any():  # For the row of trending movies.
        counter_windows = counters.choose_window_sizes(len(events))
    if counter_windows:
        _write_counters(contents, counter_windows, path)
    scorer = _write_graphs(model, contents, histories, states, path)

    def score_movies(user: int, movies: Array) -> Array:
        inputs = _make_user_inputs(histories, states, np.array([user]))
        batches = np.split(movies, range(_MAX_BATCH_CANDIDATES, len(movies), _MAX_BATCH_CANDIDATES))
        scores = [scorer.run(inputs | {"candidates": batch[None]})[0][0] for batch in batches]
        return np.concatenate(scores)

    retrieval, indexes = tune_retrieval(model, histories, queries, score_movies, accelerate)
    vectors = model.similarity_vectors.rows.numpy()
    similarity, indexes[paths.SIMILARITY_TABLE] = tune_similarity(vectors, events, accelerate)
    save_arrays(path / paths.INDEXES, {key: index.serialize() for key, index in indexes.items()})

    files = sorted(file for file in path.rglob("*") if file.is_file())
    manifest = Manifest(
        name=name,
        created=datetime.now(UTC),
        training=contents.training,
        scale=contents.scale,
        user_count=len(contents.user_ids),
        movie_count=len(contents.movies),
        event_count=len(events),
        personalized=model.personalized,
        predicts_ratings="rating" in scorer.output_names,
        predicts_stddev="rating_stddev" in scorer.output_names,
        retrieval=retrieval,
        similarity=similarity,
        counter_windows=counter_windows,
        neighbor_count=model.neighbor_count,
        has_niche_query=model.has_niche_query,
        checksums={file.relative_to(path).as_posix(): compute_checksum(file) for file in files},
    )
    (path / MANIFEST_FILE).write_bytes(manifest.serialize())
    return manifest


def _write_tables(model: Recommender, path: Path) -> None:
    for name, table in onnx_export.collect_tables(model).items():
        rows = table.rows.numpy()
        if not np.isfinite(rows).all():
            raise ExportError(f"table {name} is not finite")
        if isinstance(table, MovieTable):
            # Reserve rows, so that adding a movie does not make every worker copy the table.
            reserved = np.zeros_like(rows[: int(len(rows) * _RESERVED_ROW_FRACTION)])
            save_arrays(path / paths.MOVIE_TABLES, {name: np.concatenate([rows, reserved])})
        else:
            save_arrays(path / paths.TABLES, {name: rows})


def _write_movies(contents: VersionContents, path: Path) -> None:
    movies = [trim_movie(movie) for movie in contents.movies]
    statistics = build_movie_columns(movies) | {
        "watch_counts": np.bincount(contents.histories.movies, minlength=len(movies)),
        "popularity": contents.popularity,
        "by_popularity": np.argsort(-contents.popularity, kind="stable"),
    }
    save_arrays(path / paths.MOVIE_IDS, serialize_ids([movie.movie_id for movie in movies]))
    save_arrays(path / paths.MOVIE_RECORDS, serialize_strings(map(serialize_movie, movies)))
    save_arrays(path / paths.MOVIE_INVERTED_INDEX, build_inverted_index(movies))
    save_arrays(path / paths.MOVIE_STATISTICS, statistics)
    (path / paths.VOCABULARY).write_text(json.dumps(list(contents.vocabulary.tokens)))


def _write_counters(contents: VersionContents, window_sizes: Sequence[int], path: Path) -> None:
    user_keys = counters.compute_user_keys(contents.user_ids)
    movie_keys = np.fromiter((compute_id_key(m.movie_id) for m in contents.movies), np.uint64)
    log, _ = counters.build_event_log(contents.histories, user_keys, movie_keys)
    row_count = len(movie_keys) + int(len(movie_keys) * _RESERVED_ROW_FRACTION)
    arrays = {
        "log": log[-int(_LOG_WINDOW_MULTIPLE * window_sizes[-1]) :],
        "table": counters.count_windows(log, window_sizes, row_count),
        "user_keys": np.sort(user_keys),  # To find the user of a tombstone.
        "user_order": np.argsort(user_keys, kind="stable").astype(np.int32),
    }
    save_arrays(path / paths.COUNTERS, arrays)


def _write_graphs(
    model: Recommender, contents: VersionContents, histories: Histories, states: Array, path: Path
) -> OnnxSession:
    """Export the graphs, and return a session of the score graph."""
    rng = np.random.default_rng(0)
    default_user = histories.user_count - 1
    movie_samples, user_samples, score_samples = [], [], []
    for rows, columns in _SAMPLE_SHAPES:
        candidates = rng.integers(len(contents.movies), size=(rows, columns))
        movies = [contents.movies[index] for index in candidates[:, 0].tolist()]
        movie_samples.append(contents.vocabulary.encode(movies).pad_rows(np.arange(rows)))
        # The batch of one is the default user, whose history is all padding.
        users = rng.integers(default_user, size=rows) if rows > 1 else np.array([default_user])
        user_samples.append({"users": users, **histories.pad_rows(users)})
        user_inputs = _make_user_inputs(histories, states, users)
        score_samples.append(user_inputs | {"candidates": candidates})
    export_graph(model, onnx_export.run_movie_encoder, movie_samples, path / paths.MOVIE_GRAPH)
    export_graph(model, onnx_export.run_user_encoder, user_samples, path / paths.USER_GRAPH)
    run_scorer = partial(onnx_export.run_scorer, scale=contents.scale)
    if model.counter_windows:
        stored = paths.map_arrays(path / paths.COUNTERS)
        clock_time, live_samples = counters.get_clock_time(stored["log"]), []
        for sample in score_samples:
            live_inputs = counters.build_live_inputs(
                stored["table"], clock_time, sample["candidates"], sample["history_times"][:, 0]
            )
            live_samples.append(sample | live_inputs)
        export_graph(model, run_scorer, live_samples, path / paths.LIVE_SCORE_GRAPH)
    return export_graph(model, run_scorer, score_samples, path / paths.SCORE_GRAPH)


def _make_user_inputs(histories: Histories, states: Array, users: Array) -> dict[str, Array]:
    now = np.array([time.time()])
    return {"state": states[users], "now": now, "users": users, **histories.pad_rows(users)}
