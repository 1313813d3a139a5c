"""Ratings and movies under their string ids, and their conversion to a `Dataset`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl
import polars.selectors as cs

from matinee_export.data.activity import ActivityTable
from matinee_export.data.arrays import Array
from matinee_export.data.histories import Histories
from matinee_export.data.movie import Movie
from matinee_export.data.rating_scale import RatingScale
from matinee_export.errors import InputError
from matinee_training.data.activity import select_history_rows, split_activity
from matinee_training.data.dataset import Catalog, Dataset
from matinee_training.data.tables.ids import get_unique_ids

_BLOCK_SIZE = 1 << 16


@dataclass(frozen=True)
class RawDataset:
    """`events` may repeat a (user, movie) pair and refer to movies not in `movies`. Its columns:

    user_id, movie_id   Categorical, which takes a quarter of the memory, or String
    rating              Float32: a fraction of the scale, null for a watch
    time                Float64: seconds since 1970, 0 if unknown
    confidence          Float32, optional
    action, progress    UInt8 and Float32, optional and nullable
    """

    events: pl.DataFrame
    movies: list[Movie]
    scale: RatingScale | None


def deduplicate_events(events: pl.DataFrame) -> pl.DataFrame:
    """Drop the rows that later ones supersede."""
    plain, activity = _split_events(events)
    return pl.concat([plain, activity.select(plain.columns)]) if len(activity) else plain


def _split_events(events: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the effective event of each pair that has no activity, and the others' rows."""
    pairs, duplicates = _find_repeated_pairs(events)
    plain, activity = split_activity(events, pairs, duplicates)
    return _select_effective_events(plain, duplicates), activity


def _find_repeated_pairs(events: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
    """Return each row's pair, and the pairs that have several rows."""
    # Polars sorts in parallel, and in linear time if the input is sorted, as most files are.
    ordered = (pairs := pl.Series(_pack_pairs(events))).sort().to_numpy()
    return pairs, pl.Series(ordered[1:][ordered[1:] == ordered[:-1]])


def _select_effective_events(events: pl.DataFrame, duplicates: pl.Series) -> pl.DataFrame:
    """Keep each pair's effective event: the Polars form of `select_effective_events`."""
    if duplicates.is_empty():
        return events
    tie_breaker = pl.when(pl.col("time") != 0).then("rating").alias("tie_breaker")
    superseded = (
        events.lazy()
        .select("time", tie_breaker, rated=pl.col("rating").is_not_null(), pair=_pack_pairs(events))
        .with_row_index("row")
        .filter(pl.col("pair").is_in(duplicates.implode()))
        .sort("rated", "time", "tie_breaker", "row")
        .filter(~pl.col("pair").is_last_distinct())
        .collect()
    )
    is_retained = np.ones(len(events), bool)
    is_retained[superseded["row"].to_numpy()] = False
    return events.filter(is_retained)


def build_dataset(source: RawDataset) -> Dataset:
    """Index the ids in their sorted order, and group the events by user."""
    all_events = source.events.cast({cs.ends_with("_id"): pl.Categorical})
    events, activity = _split_events(all_events)
    if len(activity):
        watches = select_history_rows(activity).select(events.columns)
        events = pl.concat(
            [events, _select_effective_events(watches, _find_repeated_pairs(watches)[1])]
        )
    if events.is_empty() and len(activity):
        raise InputError(
            "the data has no rating and no finished watch to train on; to count every row as a "
            "watch, pass --action-column none --progress-column none"
        )
    movies_by_id = {movie.movie_id: movie for movie in source.movies}
    user_ids = sorted(get_unique_ids(all_events["user_id"]).to_list())
    movie_ids = sorted(movies_by_id.keys() | get_unique_ids(all_events["movie_id"]).to_list())
    movies = _to_indices(events["movie_id"], movie_ids)
    ratings, times = events["rating"].to_numpy(), events["time"].to_numpy()
    offsets, order = _group_by_user(_to_indices(events["user_id"], user_ids), len(user_ids))
    _sort_histories(order, offsets, times, movies)
    return Dataset(
        user_ids=user_ids,
        catalog=Catalog([movies_by_id.get(id_) or Movie(id_) for id_ in movie_ids]),
        histories=Histories(offsets, movies[order], ratings[order], times[order]),
        scale=source.scale,
        confidences=events["confidence"].to_numpy()[order] if "confidence" in events else None,
        activity=_build_activity_table(activity, user_ids, movie_ids) if len(activity) else None,
    )


def _build_activity_table(
    rows: pl.DataFrame, user_ids: list[str], movie_ids: list[str]
) -> ActivityTable:
    offsets, order = _group_by_user(_to_indices(rows["user_id"], user_ids), len(user_ids))
    columns = (rows[name].to_numpy()[order] for name in ("rating", "time", "action", "progress"))
    return ActivityTable(offsets, _to_indices(rows["movie_id"], movie_ids)[order], *columns)


def _pack_pairs(events: pl.DataFrame) -> Array:
    """Pack each row's user and movie codes into one uint64."""
    codes = events.select(pl.col("movie_id", "user_id").cast(pl.Categorical).to_physical())
    keys = np.empty((len(events), 2), np.uint32)
    start = 0
    for block in codes.iter_slices(_BLOCK_SIZE):
        for index, column in enumerate(block):
            keys[start : start + len(block), index] = column.to_numpy()
        start += len(block)
    return keys.view(np.uint64).reshape(-1)


def _to_indices(column: pl.Series, ids: Sequence[str]) -> Array:
    codes = pl.Series(ids, dtype=column.dtype).to_physical().to_numpy()
    index_of_code = np.zeros(codes.max(initial=0) + 1, np.int32)
    index_of_code[codes] = np.arange(len(codes))
    return index_of_code[column.to_physical().to_numpy()]


def _group_by_user(users: Array, user_count: int) -> tuple[Array, Array]:
    """Return CSR offsets and row indices by user. Sorting packed keys is faster than `argsort`."""
    keys = users.astype(np.int64)
    keys <<= 32
    keys |= np.arange(len(users), dtype=np.uint32)
    keys.sort()
    offsets = np.searchsorted(keys, np.arange(user_count + 1) << 32)
    keys &= 0xFFFF_FFFF
    return offsets, keys


def _sort_histories(order: Array, offsets: Array, times: Array, movies: Array) -> None:
    """Sort each user's rows in place, latest first, in blocks that fit an int64 key and cache."""
    starts = np.unique(np.searchsorted(offsets, np.arange(0, len(order), _BLOCK_SIZE)))
    for start, end in pairwise([*starts[starts < len(offsets) - 1], len(offsets) - 1]):
        rows = order[offsets[start] : offsets[end]]
        users = np.repeat(np.arange(end - start), np.diff(offsets[start : end + 1]))
        age_ranks = np.unique(-times[rows], return_inverse=True)[1]
        keys = (users, age_ranks, movies[rows])
        rows[:] = rows[np.argsort(np.ravel_multi_index(keys, [key.max() + 1 for key in keys]))]
