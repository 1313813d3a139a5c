"""Merges the feedback store's events, deletions and movies into the training data."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import polars as pl

from matinee_export.data.events import hash_id
from matinee_export.data.rating_scale import DEFAULT_SCALE
from matinee_export.format.manifest import StoreCheckpoint
from matinee_server.domain.events import Merge, Tombstone
from matinee_training.data.raw_dataset import RawDataset
from matinee_workflows.training.catalog_merge import merge_movies
from matinee_workflows.training.movies_file import MoviesFile

if TYPE_CHECKING:
    from matinee_server.store.store import Store

_ID_SCHEMA = pl.Schema({"user_id": pl.Categorical(), "movie_id": pl.Categorical()})
EVENT_SCHEMA = pl.Schema(
    {
        **_ID_SCHEMA,
        "rating": pl.Float32(),
        "time": pl.Float64(),
        "action": pl.UInt8(),
        "progress": pl.Float32(),
    }
)


def merge_store(
    dataset: RawDataset, store: Store, movies_file: MoviesFile | None = None
) -> tuple[RawDataset, StoreCheckpoint]:
    """Return the merged data and its checkpoint. The server applies all later revisions."""
    with store.open_snapshot() as snapshot:
        tombstones = snapshot.read_tombstones()
        merges = snapshot.read_merges()
        stored_movies = (movies_file or MoviesFile()).read_overrides(snapshot)
        token = snapshot.read_token(snapshot.revision)
        batches = [
            pl.DataFrame(list(zip(*rows, strict=True)), EVENT_SCHEMA, orient="col")
            for rows in snapshot.stream_event_batches(len(EVENT_SCHEMA))
        ]
    stored_events = pl.concat([EVENT_SCHEMA.to_frame(), *batches], rechunk=True)
    file_events = dataset.events.cast(_ID_SCHEMA)
    merged_events = _reassign_merged_events(file_events, merges)
    file_events = _drop_deleted_events(file_events, tombstones)  # Each source has a tombstone.
    events = pl.concat([file_events, merged_events, stored_events], how="diagonal")
    if "confidence" in events.columns:
        events = events.with_columns(pl.col("confidence").fill_null(1))
    scale = dataset.scale or (DEFAULT_SCALE if events["rating"].is_not_null().any() else None)
    merged = RawDataset(events, merge_movies(dataset, stored_movies, stored_events), scale)
    return merged, StoreCheckpoint(store_id=store.id, revision=snapshot.revision, token=token)


def _reassign_merged_events(events: pl.DataFrame, merges: Sequence[Merge]) -> pl.DataFrame:
    """Return the file's rows of merged users, as rows of their targets."""
    if not merges:
        return events.clear()
    merge_by_hash = {merge.source_hash: merge for merge in merges}
    sources = {
        user_id: merge
        for user_id in events["user_id"].unique()
        if (merge := merge_by_hash.get(hash_id(user_id)))
    }
    rows = events.filter(pl.col("user_id").cast(pl.String).is_in(list(sources)))
    is_kept = [
        hash_id(movie_id) not in sources[user_id].deleted_movie_hashes
        for user_id, movie_id in rows.select("user_id", "movie_id").iter_rows()
    ]
    rows = rows.filter(pl.Series(is_kept, dtype=pl.Boolean))
    target_ids = [sources[user_id].target_user_id for user_id in rows["user_id"]]
    return rows.with_columns(user_id=pl.Series(target_ids, dtype=pl.Categorical))


def _drop_deleted_events(events: pl.DataFrame, tombstones: Sequence[Tombstone]) -> pl.DataFrame:
    """Drop the file's rows of deleted users and pairs, whatever their times, which may be wrong."""
    if not tombstones:
        return events
    user_by_hash = {hash_id(user_id): user_id for user_id in events["user_id"].unique()}
    movie_by_hash = {hash_id(movie_id): movie_id for movie_id in events["movie_id"].unique()}
    matching = [tombstone for tombstone in tombstones if tombstone.user_hash in user_by_hash]
    users = [(user_by_hash[user],) for user, movie, _ in matching if movie is None]
    pairs = [
        (user_by_hash[user], movie_by_hash[movie])
        for user, movie, _ in matching
        if movie and movie in movie_by_hash
    ]
    remaining = events.lazy()
    for keys, rows in ((["user_id"], users), (["user_id", "movie_id"], pairs)):
        deletions = pl.LazyFrame(rows, dict.fromkeys(keys, pl.Categorical), orient="row")
        remaining = remaining.join(deletions, on=keys, how="anti", maintain_order="left")
    return remaining.collect()
