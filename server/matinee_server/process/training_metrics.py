"""Exports the outcome of the latest training, which ends before Prometheus could scrape it."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import get_args

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from matinee_export.repository.model_repository import ModelRepository
from matinee_export.repository.training_record import (
    TrainingOutcome,
    TrainingRecord,
    read_training_record,
)

_POLL_SECONDS = 5.0


class TrainingCollector(Collector):
    """Polls on a thread of its own, so that an unreachable object store delays no scrape."""

    def __init__(self, models: str) -> None:
        self._record: TrainingRecord | None = None
        threading.Thread(target=self._poll_forever, args=(models,), daemon=True).start()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        outcomes = GaugeMetricFamily(
            "matinee_last_training_outcome",
            "1 for the outcome of the latest training, and 0 for the others.",
            labels=("outcome",),
        )
        end_time = GaugeMetricFamily(
            "matinee_last_training_timestamp_seconds", "When the latest training ended.", labels=()
        )
        if record := self._record:
            for outcome in get_args(TrainingOutcome.__value__):
                outcomes.add_metric((outcome,), outcome == record.outcome)
            end_time.add_metric((), record.end_time)
        yield from (outcomes, end_time)

    def _poll_forever(self, models: str) -> None:
        while True:
            with suppress(Exception):  # The workers log why the repository cannot be read.
                self._record = read_training_record(ModelRepository(models))
            time.sleep(_POLL_SECONDS)
