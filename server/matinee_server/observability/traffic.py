"""The traffic of a whole server, which the supervisor sums and sends back to its workers."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel

from matinee_server.observability.metrics import CALL_SECONDS, Series


class WorkerSummary(NamedTuple):
    live_version: str
    candidate_version: str
    is_healthy: bool
    store_lag_seconds: float | None


class Traffic(BaseModel):
    start_time: float
    uptime_seconds: float
    calls: list[Series]  # Those of CALL_SECONDS, summed over versions: the labels are rpc and code.
    workers: list[WorkerSummary]


def select_calls(series: list[Series]) -> list[Series]:
    """Return the series of calls without their version, so that no rollout resets a total."""
    return [
        (name, (labels[0], labels[2]), values)
        for name, labels, values in series
        if name == CALL_SECONDS.name
    ]


def estimate_quantile(counts: Sequence[float], quantile: float) -> float:
    """Interpolate within a non-empty latency histogram, as `histogram_quantile` does."""
    rank, lower_bound = quantile * sum(counts), 0.0
    for count, upper_bound in zip(counts, CALL_SECONDS.buckets, strict=False):
        if rank <= count:
            return lower_bound + (upper_bound - lower_bound) * rank / count
        rank, lower_bound = rank - count, upper_bound
    return lower_bound
