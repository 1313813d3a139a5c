"""Batch inference that writes a CSV or Parquet file."""

from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import polars as pl

from matinee.v1.recommender_pb2 import RecommendRequest
from matinee.v1.types_pb2 import ROW_BECAUSE_YOU_WATCHED, ROW_CONTINUE_WATCHING
from matinee_server.domain.requests import DEFAULT_COUNT, AsOf
from matinee_server.domain.results import MODEL_SOURCE, RankedList
from matinee_training.data.loader import DataSource, read_pairs
from matinee_training.data.output_file import check_output_is_not_input
from matinee_training.data.result_writer import open_result_writer
from matinee_workflows.inference.frames import build_prediction_frame
from matinee_workflows.inference.loaded_model import LoadedModel, open_model

_PAIRS_PER_BATCH = 500_000
_RECOMMENDATIONS_PER_BATCH = 50_000
_RECOMMENDATION_SCHEMA = pl.Schema(
    {"user_id": pl.String, "rank": pl.Int64, "movie_id": pl.String, "title": pl.String}
    | {"score": pl.Float32, "predicted_rating": pl.Float32}
)


@dataclass
class PairCounts:
    pairs: int = 0
    with_unknown_user: int = 0
    with_unknown_movie: int = 0


def predict(
    models: str | Path, pairs: DataSource, out: str | Path, store: str | None = None
) -> PairCounts:
    """Write a predicted rating for each (user, movie) row of `pairs` to `out`.

    An unknown user gets the non-personalized prediction, and an unknown movie gets null.
    """
    check_output_is_not_input(out, pairs)
    model = open_model(models, store)
    model.check_output_path(Path(out))
    model.load_candidate()  # Inside the writer's block, its OSError would be reported as a write's.
    pair_table, counts = read_pairs(pairs), PairCounts()
    with open_result_writer(Path(out)) as writer:
        for batch in pair_table.iter_slices(_PAIRS_PER_BATCH):
            result = model.predict_pairs(batch["user_id"].to_list(), batch["movie_id"].to_list())
            table = build_prediction_frame(batch, result)
            writer.write(table)
            counts.pairs += len(batch)
            counts.with_unknown_user += int((~result.personal).sum())
            counts.with_unknown_movie += table["predicted_rating"].null_count()
    return counts


def recommend_all(
    models: str | Path,
    out: str | Path,
    request: RecommendRequest | None = None,
    *,
    store: str | None = None,
    as_of: AsOf = "now",
) -> int:
    """Write every user's recommendations to `out`, and return the number of users.

    `request` supplies everything but the user. `as_of="last-event"` makes each list as of its
    user's last event, which is what a per-user split tests.
    """
    model, request = open_model(models, store), request or RecommendRequest()
    model.check_output_path(Path(out))
    user_ids = model.list_user_ids()
    batch_size = max(1, _RECOMMENDATIONS_PER_BATCH // (request.count or DEFAULT_COUNT))
    with open_result_writer(Path(out)) as writer:
        # Without users, one empty batch writes the header.
        for start in range(0, max(1, len(user_ids)), batch_size):
            batch = user_ids[start : start + batch_size]
            results = model.recommend_for_users(batch, request, as_of)
            rows = [
                (user_id, i + 1, movie.movie_id, movie.title or None, ranked.scores[i], rating)
                for user_id, (movies, ranked) in zip(batch, results, strict=True)
                for i, (movie, rating) in enumerate(zip_longest(movies, ranked.ratings or ()))
            ]
            table = pl.DataFrame(rows, _RECOMMENDATION_SCHEMA, orient="row")
            lists = [ranked for _, ranked in results]
            writer.write(table.with_columns(_build_row_columns(model, request, batch, lists)))
    return len(user_ids)


def write_audience(
    models: str | Path,
    movie_id: str,
    out: str | Path,
    count: int | None = None,
    *,
    store: str | None = None,
) -> int:
    """Write the `count` users, or all, most likely to want a movie, and return their number."""
    model = open_model(models, store)
    model.check_output_path(Path(out))
    user_ids, scores, ratings = model.find_audience(movie_id)
    table = pl.DataFrame(
        {
            "user_id": pl.Series(user_ids, dtype=pl.String),
            "rank": pl.int_range(1, len(user_ids) + 1, eager=True),
            "score": scores,
            "predicted_rating": pl.Series(ratings, nan_to_null=True),
        }
    )[:count]
    with open_result_writer(Path(out)) as writer:
        writer.write(table)
    return len(table)


def _build_row_columns(
    model: LoadedModel, request: RecommendRequest, user_ids: list[str], lists: list[RankedList]
) -> list[pl.Series]:
    """Return the columns that only some requests have."""
    columns = []
    if request.row == ROW_BECAUSE_YOU_WATCHED:
        anchor_ids = [
            anchor_id
            for user_id, ranked in zip(user_ids, lists, strict=True)
            if ranked.anchor is not None
            for anchor_id in [model.get_movie_id(user_id, ranked.anchor, request.model_version)]
            * len(ranked.movies)
        ]
        columns.append(pl.Series("anchor_movie_id", anchor_ids, pl.String))
    if request.row == ROW_CONTINUE_WATCHING:
        progress = [value for ranked in lists for value in ranked.progress or ()]
        columns.append(pl.Series("progress", progress, pl.Float32))
    if request.exploration:
        sources = [
            (ranked.sources or {}).get(position, MODEL_SOURCE)
            for ranked in lists
            for position in range(len(ranked.movies))
        ]
        columns.append(pl.Series("source", sources, pl.String))
    return columns
