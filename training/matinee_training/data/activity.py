"""Separates histories from activity: the Polars form of `matinee_export.data.activity`."""

import polars as pl

from matinee_export.data.activity import MIN_FINISHED_PROGRESS, MIN_REWATCH_GAP_SECONDS
from matinee_export.data.events import Action

_PAIR = pl.col("pair")
_TIME, _ACTION, _IS_RATED = pl.col("time"), pl.col("action"), pl.col("rating").is_not_null()
_IS_PARTIAL = (pl.col("progress") < MIN_FINISHED_PROGRESS).fill_null(False)
_IS_ACTIVITY = (_ACTION != Action.WATCH) | _IS_PARTIAL
_IS_COMPLETION = ~_IS_ACTIVITY & ~_IS_RATED


def split_activity(
    events: pl.DataFrame, pairs: pl.Series, repeated_pairs: pl.Series
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the rows of the pairs that have no activity, and the deciding rows of the others.

    `pairs` has a key for each row. Only the rows of `repeated_pairs` are grouped, which is slow.
    """
    action, progress = (pl.col(n) if n in events else pl.lit(None) for n in ("action", "progress"))
    rows = events.with_columns(
        pair=pairs, action=action.cast(pl.UInt8).fill_null(0), progress=progress.cast(pl.Float32)
    )
    is_repeated = pairs.is_in(repeated_pairs.implode())
    last_completion = pl.when(_IS_COMPLETION).then(_TIME).max()
    first_time = pl.when(_TIME > 0).then(_TIME).min()
    active_pairs = (
        rows.lazy()
        .filter(is_repeated)
        .group_by(_PAIR)
        .agg(has_activity=_IS_ACTIVITY.any(), span=last_completion - first_time)
        .filter(pl.col("has_activity") | (pl.col("span") >= MIN_REWATCH_GAP_SECONDS))
        .collect()["pair"]
    )
    is_active = rows.select(_IS_ACTIVITY | _PAIR.is_in(active_pairs.implode())).to_series()
    if not is_active.any():
        return events, rows.clear()
    # Of a pair's rows of one kind, only the first and the last can decide anything.
    kind = pl.struct(_PAIR, _ACTION, _IS_RATED, _IS_PARTIAL, _TIME > 0)
    ties = _ACTION, pl.col("rating"), pl.col("progress").fill_null(1)
    repeated = (
        rows.filter(is_active & is_repeated)
        .sort(_TIME, *(pl.when(_TIME > 0).then(value) for value in ties), maintain_order=True)
        .filter(kind.is_first_distinct() | kind.is_last_distinct())
    )
    return events.filter(~is_active), pl.concat([rows.filter(is_active & ~is_repeated), repeated])


def select_history_rows(activity: pl.DataFrame) -> pl.DataFrame:
    """Return the finished watches and the current ratings among `split_activity`'s rows."""
    opinions = activity.filter(_IS_RATED | (_ACTION == Action.CLEAR_OPINION))
    return pl.concat([opinions.filter(_PAIR.is_last_distinct()), activity.filter(_IS_COMPLETION)])
