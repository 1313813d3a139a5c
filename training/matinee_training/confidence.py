"""Per-event training weights, from a data set's `confidence` column."""

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.errors import InputError

# The first limit holds however many rows are outliers, up to half; the second is tighter for a few.
_MAX_RATIO_TO_MEDIAN = 100
_MAX_RATIO_TO_99TH_PERCENTILE = 10


def normalize_confidences(confidences: Array) -> Array:
    """Clip outliers, which would shrink every other weight, and scale to a mean of 1.

    Returns float32 `[events]`: all ones if no confidence is positive.
    """
    if not confidences.any():
        return np.ones(len(confidences), np.float32)
    weights = confidences.astype(np.float64)  # A sum of large float32 values may overflow.
    median, percentile = np.quantile(weights[weights > 0], [0.5, 0.99], method="lower")
    limit = min(_MAX_RATIO_TO_MEDIAN * median, _MAX_RATIO_TO_99TH_PERCENTILE * percentile)
    weights = np.minimum(weights, limit)
    return (weights / weights.mean()).astype(np.float32)


def reject_confidences(confidences: Array | None, model_name: str) -> None:
    """Raise `InputError` if `confidences` differ, for a model that cannot apply them."""
    if confidences is not None and (confidences != confidences[:1]).any():
        raise InputError(
            f"{model_name} cannot use the confidence column; "
            "pass --confidence-column none, or use a model that can, such as biased-mf"
        )
