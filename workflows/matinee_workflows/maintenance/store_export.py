"""Writing the store's feedback as a table that `train` reads."""

from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple

import polars as pl

from matinee_export.data.events import Action
from matinee_export.data.rating_scale import DEFAULT_SCALE, RatingScale
from matinee_export.errors import InputError
from matinee_export.repository.model_repository import ModelRepository
from matinee_server.store import open_store
from matinee_training.data.result_writer import open_result_writer

_ROWS_PER_FRAME = 50_000  # Trades memory against the number of appends to the file.
_EVENT_SCHEMA = pl.Schema(
    {
        "user_id": pl.String(),
        "movie_id": pl.String(),
        "rating": pl.Float64(),
        "time": pl.Float64(),
        "action": pl.Int8(),
        "progress": pl.Float32(),
        "recommendation_id": pl.String(),
        "is_thumb": pl.Boolean(),
    }
)


class StoreExport(NamedTuple):
    row_count: int
    scale: RatingScale  # Of the `rating` column.


def export_store(
    repository: ModelRepository, output_path: Path, store_url: str | None = None
) -> StoreExport:
    """Write one snapshot of the stored events as CSV or Parquet, in bounded memory.

    Ratings and thumbs are written on the scale of the live version.
    """
    scale = repository.read_manifest(repository.get_live_version()).scale or DEFAULT_SCALE
    if (store := open_store(repository, store_url, create=False)) is None:
        raise InputError(f"{repository} has no feedback store: pass its URL with --store")
    row_count = 0
    with store, store.open_snapshot() as snapshot, open_result_writer(output_path) as writer:
        writer.write(
            _format_events(_EVENT_SCHEMA.to_frame(), scale)
        )  # The header, if no row follows.
        rows = map(tuple, chain.from_iterable(snapshot.stream_event_batches(len(_EVENT_SCHEMA))))
        for batch in batched(rows, _ROWS_PER_FRAME, strict=False):
            writer.write(_format_events(pl.DataFrame(batch, _EVENT_SCHEMA, orient="row"), scale))
            row_count += len(batch)
    return StoreExport(row_count, scale)


def _format_events(events: pl.DataFrame, scale: RatingScale) -> pl.DataFrame:
    action_names = {action.value: action.name.lower() for action in Action}
    microseconds = (pl.col("time").replace(0, None) * 1e6).round().cast(pl.Int64)
    return events.select(
        "user_id",
        "movie_id",
        (pl.col("rating") * scale.span + scale.low).round(6),
        microseconds.cast(pl.Datetime("us", "UTC")).alias("timestamp"),
        "progress",
        pl.col("action").replace_strict(action_names, return_dtype=pl.String),
        pl.col("recommendation_id").replace("", None),
    )
