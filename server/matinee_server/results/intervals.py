"""95% confidence intervals for rates whose trials are correlated within each user."""

from math import hypot, sqrt
from typing import NamedTuple

from matinee_export.data.arrays import Array

MIN_USER_COUNT = 30  # With fewer, the variance between users is too uncertain for an interval.
_Z = 1.959964


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None


def estimate_rate(successes: Array, trials: Array) -> Estimate:
    """Return the total rate of per-user counts, with a Wilson interval.

    The sample size is the effective one of Korn and Graubard (1998): that at which independent
    trials would have the variance that the jackknife finds between users. The delta method
    would understate it where a few users have most of the trials.
    """
    user_count, size = len(trials), float(trials.sum())
    rate = float(successes.sum()) / size
    if user_count < MIN_USER_COUNT:
        return Estimate(rate)
    deviations = (successes - rate * trials) / (size - trials)  # Of the rate without each user.
    variance = float(deviations @ deviations)
    # Student's quantile to first order, for as many equal users as the unequal ones are worth.
    z = _Z + (_Z**3 + _Z) / (4 * size**2 / float(trials @ trials))
    size = min(size, rate * (1 - rate) / variance) if variance else user_count
    center = (rate * size + z**2 / 2) / (size + z**2)
    margin = z * sqrt(rate * (1 - rate) * size + z**2 / 4) / (size + z**2)
    return Estimate(rate, max(0.0, center - margin), min(1.0, center + margin))


def estimate_difference(first: Estimate, second: Estimate) -> Estimate:
    """Return `first` minus `second`, two independent rates, by Newcombe's method (1998)."""
    difference = first.value - second.value
    if first.low is None or first.high is None or second.low is None or second.high is None:
        return Estimate(difference)
    return Estimate(
        difference,
        difference - hypot(first.value - first.low, second.high - second.value),
        difference + hypot(first.high - first.value, second.value - second.low),
    )
