"""Parsing the rating column: numbers on any scale, thumbs, or no ratings."""

from typing import cast

import polars as pl

from matinee_export.data.rating_scale import THUMB_DOWN, THUMB_UP, RatingScale
from matinee_export.errors import InputError
from matinee_training.data.options import ReadOptions
from matinee_training.data.tables.table import Table

_THUMBS = {
    **dict.fromkeys(("up", "like", "liked", "yes", "y", "true", "👍"), THUMB_UP),
    **dict.fromkeys(("down", "dislike", "disliked", "no", "n", "false", "👎"), THUMB_DOWN),
}
_COMMON_SCALES = [RatingScale(*ends) for ends in ((0, 5), (0, 10), (-10, 10), (0, 20), (0, 100))]
_COMMON_MAXIMUMS = (1, 5, 10, 20, 100)
_MAX_OUTLIER_FRACTION = 0.01
_MIN_SAMPLE_SIZE = 30  # Among fewer ratings of 1 to 5, a single 9 may be intended.
_MIN_TIMESTAMP = 1e7
_MAX_ZERO_FRACTION = 0.2


def read_ratings(
    table: Table, options: ReadOptions
) -> tuple[pl.Series, RatingScale | None, list[str]]:
    """Return the ratings as fractions of their scale (null for a watch), the scale and warnings."""
    scale = options.scale or options.live_scale
    watches = pl.repeat(None, len(table.rows), dtype=pl.Float32, eager=True)
    if "rating" not in table:
        return watches, scale, []
    if (thumbs := _read_thumbs(table)) is not None:
        if thumbs.drop_nulls().n_unique() > 1:
            return thumbs, scale or RatingScale(0, 1), []
        return watches, scale, []

    ratings = table.get_numbers("rating").cast(pl.Float32)
    if options.unrated is not None:
        ratings = ratings.set((ratings == options.unrated).fill_null(False), None)
    if not ratings.count():
        return watches, scale, []
    if not options.scale and _get_range(ratings).low > _MIN_TIMESTAMP:
        hint = "pass --rating-column none, and this column as --time-column"
        table.reject_cells("rating", ratings.is_not_null(), f"looks like a time; {hint}")
    table.reject_cells("rating", ratings.is_infinite(), "is too large for a rating")
    ratings, warnings = _remove_unrated_marker(table, ratings, scale)
    if options.scale or _get_range(ratings).span:
        ratings, outlier_warnings = _remove_outliers(table, ratings, options)
        warnings += outlier_warnings
    observed = _get_range(ratings)
    if not (options.scale or observed.span):
        warnings.append(f"every rating is {observed.low:g}, so they are read as watches")
        return watches, scale, warnings
    if not scale:
        scale = observed
        if scale.high not in _COMMON_MAXIMUMS or scale.low not in (0, 0.5, 1, -scale.high):
            warnings.append(f"ratings range from {scale}; if the scale is wider, pass --scale")
    query = ratings.to_frame().lazy().select(((pl.first() - scale.low) / scale.span).clip(0, 1))
    return query.collect(engine="streaming").to_series(), scale, warnings


def _read_thumbs(table: Table) -> pl.Series | None:
    """Return the column as fractions if most of its values are thumbs."""
    if table.rows["rating"].dtype.is_numeric():
        return None
    text = table.get_strings("rating")
    decoration = r"thumbs?|[\s_\x{fe0f}\x{1f3fb}-\x{1f3ff}-]"  # With the emoji modifiers.
    words = text.str.to_lowercase().str.replace_all(decoration, "")
    thumbs = words.replace_strict(_THUMBS, default=None, return_dtype=pl.Float32)
    if 2 * thumbs.count() <= text.count():
        return None
    table.reject_cells("rating", thumbs.is_null() & text.is_not_null(), "is not a thumb up or down")
    return thumbs


def _get_range(ratings: pl.Series) -> RatingScale:
    """Return the minimum and maximum, rounded to remove the float32 error of a value like 0.1."""
    low, high = (float(f"{cast(float, end):.7g}") for end in (ratings.min(), ratings.max()))
    return RatingScale(low, high)


def _remove_unrated_marker(
    table: Table, ratings: pl.Series, scale: RatingScale | None
) -> tuple[pl.Series, list[str]]:
    """Set to null a value that can only mean "not rated". Reject zeros that may mean it."""
    observed = _get_range(ratings)
    for marker in {observed.low, observed.high} & {-999, -99, -9, -1, 0, 99, 999}:
        if not observed.span or (scale and marker in scale):
            continue
        is_marker = (ratings == marker).fill_null(False)
        others = _get_range(ratings.filter(~is_marker))
        if marker and others.high >= 4 and (others.low >= 0 if marker < 0 else others.high <= 10):
            problem = 'is off the scale, so it means "not rated" and is read as a watch'
            return ratings.set(is_marker, None), table.build_warnings("rating", is_marker, problem)
        count, expected_count = int(is_marker.sum()), int((ratings == others.low).sum())
        limit = max(2, 2 * expected_count, _MAX_ZERO_FRACTION * ratings.count())
        if marker == observed.low == 0 and others.high >= 3 and others.span and count > limit:
            raise InputError(
                f"{table.name}: {count:,} of {ratings.count():,} ratings are 0; if that means "
                f'"not rated", pass --unrated 0, and otherwise --scale 0:{others.high:g}'
            )
    return ratings, []


def _remove_outliers(
    table: Table, ratings: pl.Series, options: ReadOptions
) -> tuple[pl.Series, list[str]]:
    """Set to null the few ratings outside the known scale, or else the narrowest common one."""
    count, scale = ratings.count(), options.scale or options.live_scale
    hint = "" if options.scale else "; if it is correct, pass --scale"
    common_scales = _COMMON_SCALES if count >= _MIN_SAMPLE_SIZE else _COMMON_SCALES[2:]
    for bounds in [scale] if scale else common_scales:
        is_outlier = ~ratings.is_between(bounds.low, bounds.high).fill_null(True)
        if not (outlier_count := int(is_outlier.sum())):
            break
        if outlier_count <= max(1, _MAX_OUTLIER_FRACTION * count) and 3 * outlier_count < count:
            problem = f"is off the scale, and is read as a watch{hint}"
            warnings = table.build_warnings("rating", is_outlier, problem)
            return ratings.set(is_outlier, None), warnings
        if scale:
            origin = "--scale" if options.scale else "live version's scale"
            problem = f"is off the {origin} of {scale}, like {outlier_count:,} of {count:,} ratings"
            table.reject_cells("rating", is_outlier, problem + hint)
    return ratings, []
