"""Serves Prometheus metrics, summed over the workers."""

import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from itertools import accumulate, product
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, MetricsHandler
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric as MetricFamily
from prometheus_client.registry import Collector

from matinee.v1 import admin_pb2, catalog_pb2, feedback_pb2, recommender_pb2
from matinee_server.domain.rows import Row
from matinee_server.observability.metrics import (
    CALL_SECONDS,
    EMPTY_LISTS,
    EVENTS_STORED,
    LISTS,
    METRICS,
    UNKNOWN_MOVIE_IDS,
    Metric,
    MetricsRecorder,
)
from matinee_server.process.ipc_messages import WorkerStatus
from matinee_server.process.ports import Address, create_listener

_SERIES_RETENTION_SECONDS = 600  # Lets a replaced version's last increments be scraped.
_RPC_NAMES = [
    rpc.name
    for module in (recommender_pb2, feedback_pb2, catalog_pb2, admin_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for rpc in service.methods
]
_SERVER_ERROR_CODES = ("DEADLINE_EXCEEDED", "INTERNAL", "RESOURCE_EXHAUSTED", "UNAVAILABLE")

type _ValuesByLabels = dict[tuple[str, ...], list[float]]


def start_metrics_server(collectors: list[Collector], address: Address) -> Address:
    class Handler(MetricsHandler):
        registry = CollectorRegistry()

        def do_GET(self) -> None:
            if urlsplit(self.path).path == "/metrics":
                super().do_GET()
            else:  # A probe of /healthz must not pass on a page of metrics.
                self.send_error(HTTPStatus.NOT_FOUND)

    for collector in collectors:
        Handler.registry.register(collector)
    server = ThreadingHTTPServer(address, Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listener = create_listener(address)
    threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
    return address._replace(port=listener.getsockname()[1])


class WorkerMetricsCollector(Collector):
    def __init__(
        self, metrics: MetricsRecorder, get_statuses: Callable[[], list[WorkerStatus]]
    ) -> None:
        self._metrics = metrics
        self._get_statuses = get_statuses
        self._last_served_times: dict[str, float] = {}

    def collect(self) -> Iterator[MetricFamily]:
        statuses = self._get_statuses()
        create_times = {
            (version.name, role): version.create_time
            for status in statuses
            for role, version in (("live", status.live), ("candidate", status.candidate))
            if version
        }
        versions = [name for name, _role in create_times]
        self._expire_series(versions)
        series = self._metrics.collect_series()
        for metric in METRICS:
            zeros = [0.0] * (len(metric.buckets) + 2 if metric.buckets else 1)
            values = dict.fromkeys(_list_initial_labels(metric, versions), zeros)
            values |= {labels: counts for name, labels, counts in series if name == metric.name}
            yield _build_family(metric, values)
        yield GaugeMetricFamily("matinee_workers", "Workers that are serving.", len(statuses))
        yield GaugeMetricFamily(
            "matinee_store_up",
            "Whether every worker has read from the store recently.",
            bool(statuses) and all(status.is_store_connected for status in statuses),
        )
        lag = GaugeMetricFamily(
            "matinee_store_lag_seconds",
            "The longest time since a worker last read the store's changes.",
            labels=(),
        )
        if lags := [each.store_lag_seconds for each in statuses if each.store_lag_seconds]:
            lag.add_metric((), max(lags))
        yield lag
        ages = GaugeMetricFamily(
            "matinee_model_age_seconds",
            "Time since a version that is being served was trained.",
            labels=("version", "role"),
        )
        for labels, create_time in create_times.items():
            ages.add_metric(labels, time.time() - create_time)
        yield ages

    def _expire_series(self, served_versions: list[str]) -> None:
        now, times = time.monotonic(), self._last_served_times
        for name, labels, _values in self._metrics.collect_series():
            if name == LISTS.name:  # A version may have come and gone between two scrapes.
                times.setdefault(labels[0], now)
        times |= dict.fromkeys(served_versions, now)
        expired = [name for name, last in times.items() if now - last > _SERIES_RETENTION_SECONDS]
        self._metrics.remove_series(expired)
        for name in expired:
            times.pop(name, None)


def _list_initial_labels(metric: Metric, versions: list[str]) -> list[tuple[str, ...]]:
    """List the series that start at 0, since `rate` misses the event that creates a series."""
    if metric is LISTS:
        return [*product(versions, ("personal", "popular"))]
    if metric is EMPTY_LISTS:
        return [*product(versions, (row.name.lower() for row in Row))]
    if metric is EVENTS_STORED:
        return [("feedback",), ("impression",)]
    if metric is UNKNOWN_MOVIE_IDS:
        return [("read",), ("write",)]
    if metric is CALL_SECONDS:
        return [
            *product(_RPC_NAMES, versions, ("OK", "INTERNAL")),
            *product(_RPC_NAMES, [""], _SERVER_ERROR_CODES),
        ]
    return [] if metric.labels else [()]


def _build_family(metric: Metric, values: _ValuesByLabels) -> MetricFamily:
    if not metric.buckets:
        counter = CounterMetricFamily(metric.name, metric.help, labels=metric.labels)
        for labels, (total,) in values.items():
            counter.add_metric(labels, total)
        return counter
    histogram = HistogramMetricFamily(metric.name, metric.help, labels=metric.labels)
    bounds = [*(str(float(bound)) for bound in metric.buckets), "+Inf"]
    for labels, (*counts, total) in values.items():
        histogram.add_metric(labels, [*zip(bounds, accumulate(counts), strict=True)], total)
    return histogram
