"""The results of each version and row, and the comparison of a trial's two versions."""

import time
from array import array
from collections.abc import Iterable
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.repository.model_repository import Pointer
from matinee_server.domain.events import IMPRESSION_RETENTION_SECONDS, Event
from matinee_server.domain.recommendation_ids import parse_recommendation_id
from matinee_server.domain.rows import Row
from matinee_server.results.attribution import Outcome, attribute_watches
from matinee_server.results.intervals import Estimate, estimate_difference, estimate_rate
from matinee_server.store.store import Store

_RECORD = np.dtype(
    [(name, float) for name in ("version", "row", "user", "time", "shown", "watched")]
)

type Verdict = Literal["inconclusive", "better", "worse"]


class RowResult(NamedTuple):
    version: str
    row: Row | None  # None is the total over all rows.
    users: int
    impressions: int
    watches: int
    rate: Estimate


class TrialResult(NamedTuple):
    live: str
    candidate: str
    difference: Estimate | None  # The candidate's rate minus the live one's, once both have one.

    @property
    def verdict(self) -> Verdict:
        _, low, high = self.difference or Estimate(0)
        if low is None or high is None or low <= 0 <= high:
            return "inconclusive"
        return "better" if low > 0 else "worse"


class Results(NamedTuple):
    rows: list[RowResult]
    trial: TrialResult | None


def compute_results(store: Store, pointer: Pointer) -> Results:
    """Scan the retained impressions, and the events of the same period."""
    with store.open_snapshot() as snapshot:
        start_time = time.time() - IMPRESSION_RETENTION_SECONDS
        rows = chain.from_iterable(snapshot.stream_event_batches(len(Event._fields)))
        events = map(Event._make, rows)
        outcomes = attribute_watches(
            (event for event in events if event.time >= start_time),
            chain.from_iterable(snapshot.stream_impression_batches()),
        )
        return summarize_outcomes(outcomes, pointer)


def summarize_outcomes(outcomes: Iterable[Outcome], pointer: Pointer) -> Results:
    versions: dict[str, int] = {}
    users: dict[str, int] = {}
    values = array("d")
    for user_id, list_id, shown_time, *counts in outcomes:
        if origin := parse_recommendation_id(list_id):
            version = versions.setdefault(origin[0], len(versions))
            values.extend(
                (version, origin[1], users.setdefault(user_id, len(users)), shown_time, *counts)
            )
    records = np.frombuffer(values, _RECORD)
    records_by_version = {name: records[records["version"] == i] for name, i in versions.items()}
    rows = []
    for name, own in sorted(records_by_version.items()):
        rows.append(_summarize_records(name, None, own))
        for row in map(int, np.unique(own["row"])):
            rows.append(_summarize_records(name, Row(row), own[own["row"] == row]))
    if not (pointer.live and pointer.candidate):
        return Results(rows, None)
    live, candidate = (
        records_by_version.get(n, records[:0]) for n in (pointer.live, pointer.candidate)
    )
    return Results(
        rows, TrialResult(pointer.live, pointer.candidate, _compare_arms(live, candidate))
    )


def _compare_arms(live: Array, candidate: Array) -> Estimate | None:
    """Compare concurrent impressions only: before the trial, the audience and the days differ."""
    if not (len(live) and len(candidate)):
        return None
    start_time = max(live["time"].min(), candidate["time"].min())
    arms = [arm[arm["time"] >= start_time] for arm in (candidate, live)]
    if not all(map(len, arms)):
        return None
    return estimate_difference(*(_summarize_records("", None, arm).rate for arm in arms))


def _summarize_records(version: str, row: Row | None, records: Array) -> RowResult:
    _, users = np.unique(records["user"], return_inverse=True)
    shown, watched = (np.bincount(users, records[name]) for name in ("shown", "watched"))
    rate = estimate_rate(watched, shown)
    return RowResult(version, row, len(shown), int(shown.sum()), int(watched.sum()), rate)
