"""Metric definitions, and the recorder whose values a worker sends to the supervisor.

prometheus_client's multiprocess mode does not fit: it cannot remove a replaced version's series.
"""

import threading
from bisect import bisect_left
from collections.abc import Collection
from typing import NamedTuple


class Metric(NamedTuple):
    """A counter, or a histogram if it has buckets."""

    name: str
    help: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()


_LATENCY_BUCKETS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)

CALL_SECONDS = Metric(
    "matinee_call_seconds",
    "Time from a call's arrival to its outcome. Each request of a stream is a call.",
    ("rpc", "version", "code"),
    _LATENCY_BUCKETS,
)
STAGE_SECONDS = Metric(
    "matinee_stage_seconds", "Time spent in each stage of serving.", ("stage",), _LATENCY_BUCKETS
)
BATCH_SIZE = Metric(
    "matinee_batch_size", "List requests in a batch.", buckets=(1, 2, 4, 8, 16, 32, 64, 128)
)
LISTS = Metric("matinee_lists", "Lists served, personal or popular.", ("version", "basis"))
EMPTY_LISTS = Metric("matinee_empty_lists", "Lists served without any movie.", ("version", "row"))
EVENTS_STORED = Metric(
    "matinee_events_stored", "Feedback entries and impressions acknowledged.", ("kind",)
)
UNKNOWN_MOVIE_IDS = Metric(
    "matinee_unknown_movie_ids",
    "Ids in list requests (read) and in feedback (write) that are not in the catalog.",
    ("access",),
)
LOAD_FAILURES = Metric("matinee_load_failures", "Failed attempts to load a version.")
WORKER_RESTARTS = Metric("matinee_worker_restarts", "Workers that exited or hung.")
METRICS = (
    CALL_SECONDS,
    STAGE_SECONDS,
    BATCH_SIZE,
    LISTS,
    EMPTY_LISTS,
    EVENTS_STORED,
    UNKNOWN_MOVIE_IDS,
    LOAD_FAILURES,
    WORKER_RESTARTS,
)

# A metric's name, its label values, and its values: a counter's total, or a histogram's count in
# each bucket followed by its sum.
type Series = tuple[str, tuple[str, ...], list[float]]


class MetricsRecorder:
    """Thread-safe counters and histograms."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._values: dict[tuple[str, tuple[str, ...]], list[float]] = {}

    def increment(self, metric: Metric, labels: tuple[str, ...] = (), amount: int = 1) -> None:
        with self._lock:
            self._values.setdefault((metric.name, labels), [0])[0] += amount

    def observe(self, metric: Metric, labels: tuple[str, ...], value: float) -> None:
        key = metric.name, labels
        with self._lock:
            values = self._values.get(key)
            if values is None:
                values = self._values[key] = [0] * (len(metric.buckets) + 2)
            values[bisect_left(metric.buckets, value)] += 1
            values[-1] += value

    def collect_series(self, *, reset: bool = False) -> list[Series]:
        with self._lock:
            series = [(name, labels, [*values]) for (name, labels), values in self._values.items()]
            if reset:
                self._values.clear()
        return series

    def add_series(self, series: list[Series]) -> None:
        with self._lock:
            for name, labels, values in series:
                totals = self._values.setdefault((name, labels), [0] * len(values))
                for index, amount in enumerate(values):
                    totals[index] += amount

    def remove_series(self, label_values: Collection[str]) -> None:
        """Remove every series that has one of `label_values`."""
        with self._lock:
            for name, labels in [*self._values]:
                if any(value in label_values for value in labels):
                    del self._values[name, labels]
