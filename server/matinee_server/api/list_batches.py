"""Serves batches of list requests on the engine thread, for Recommend, streams and batches."""

from collections import defaultdict
from collections.abc import Sequence
from time import perf_counter
from typing import NamedTuple

from matinee_server.api.errors import convert_to_status
from matinee_server.api.list_encoder import get_list_encoder
from matinee_server.api.methods import Reply, build_reply
from matinee_server.domain.errors import NotFoundError
from matinee_server.domain.requests import ListRequest
from matinee_server.domain.results import RankedList
from matinee_server.domain.rows import Row
from matinee_server.engine.engine import Engine
from matinee_server.engine.steps import Steps
from matinee_server.observability.metrics import (
    BATCH_SIZE,
    EMPTY_LISTS,
    LISTS,
    STAGE_SECONDS,
    UNKNOWN_MOVIE_IDS,
    MetricsRecorder,
)
from matinee_server.runtime.scheduler import estimate_batch_size
from matinee_server.runtime.served_versions import ServedVersion, ServedVersions


class ListCall(NamedTuple):
    request: ListRequest
    model_version: str  # Empty unless the caller names one.


class ListBatcher:
    def __init__(self, metrics: MetricsRecorder) -> None:
        self._metrics = metrics
        self._slice_size = 1  # Estimated from the latest slice.

    def serve_lists(
        self,
        versions: ServedVersions,
        calls: Sequence[ListCall],
        distinct: bool = False,
        is_batch: bool = False,
    ) -> Steps[list[Reply]]:
        """Return a serialized RecommendResponse for each call. Each call fails independently.

        Without `is_batch`, the calls are of different callers, and none affects another's anchor.
        """
        replies: dict[int, Reply] = {}
        requests_by_version: defaultdict[ServedVersion, dict[int, ListRequest]] = defaultdict(dict)
        for index, (request, model_version) in enumerate(calls):
            try:
                version = versions.select_version(request.user_id, model_version)
                requests_by_version[version][index] = request
            except NotFoundError as error:
                replies[index] = Reply(convert_to_status(error))
        for version, requests in requests_by_version.items():
            start_time = perf_counter()
            own_requests = [*requests.values()]
            if is_batch:
                own_requests = yield from version.engine.assign_anchors_in_steps(own_requests)
            results = yield from _rank_isolating_errors(version.engine, own_requests, distinct)
            ranked_time = perf_counter()
            encoded = self._encode_results(version, own_requests, results)
            replies.update(zip(requests, encoded, strict=True))
            self._metrics.observe(BATCH_SIZE, (), len(requests))
            self._metrics.observe(STAGE_SECONDS, ("engine",), ranked_time - start_time)
            self._metrics.observe(STAGE_SECONDS, ("encode",), perf_counter() - ranked_time)
        return [replies[index] for index in range(len(calls))]

    def serve_lists_in_slices(
        self, versions: ServedVersions, calls: Sequence[ListCall], distinct: bool
    ) -> Steps[list[Reply]]:
        """Like `serve_lists`, for any number of calls: yield after each time slice."""
        groups = _group_dependent_requests([call.request for call in calls], distinct)[::-1]
        replies: dict[int, Reply] = {}
        while groups:
            indices: list[int] = []
            while groups and len(indices) < self._slice_size:
                indices += groups.pop()
            start_time = perf_counter()
            served = yield from self.serve_lists(
                versions, [calls[i] for i in indices], distinct, is_batch=True
            )
            replies.update(zip(indices, served, strict=True))
            self._slice_size = estimate_batch_size(len(indices), perf_counter() - start_time)
            yield
        return [replies[index] for index in range(len(calls))]

    def _encode_results(
        self,
        version: ServedVersion,
        requests: list[ListRequest],
        results: Sequence[RankedList | Exception],
    ) -> list[Reply]:
        encoder, replies = get_list_encoder(version.engine), []
        list_counts = {"personal": 0, "popular": 0}
        for request, result in zip(requests, results, strict=True):
            try:
                if isinstance(result, Exception):
                    raise result
                replies.append(build_reply(encoder.encode_response(result, request), version.name))
                list_counts["personal" if result.personal else "popular"] += 1
                if not result.movies:
                    self._metrics.increment(EMPTY_LISTS, (version.name, request.row.name.lower()))
                if unknown_ids := result.unknown_movie_ids:
                    self._metrics.increment(UNKNOWN_MOVIE_IDS, ("read",), len(unknown_ids))
            except Exception as error:
                replies.append(Reply(convert_to_status(error), version.name))
        for basis, list_count in list_counts.items():
            self._metrics.increment(LISTS, (version.name, basis), list_count)
        return replies


def _rank_isolating_errors(
    engine: Engine, requests: list[ListRequest], distinct: bool
) -> Steps[Sequence[RankedList | Exception]]:
    """After an internal error, retry in groups, so that only the request that caused it fails."""
    try:
        return (yield from engine.recommend_in_steps(requests, distinct))
    except Exception as error:
        groups = _group_dependent_requests(requests, distinct)
        if len(groups) == 1:
            return [error] * len(requests)
    results: dict[int, RankedList | Exception] = {}
    for group in groups:
        ranked = yield from _rank_isolating_errors(engine, [requests[i] for i in group], distinct)
        results.update(zip(group, ranked, strict=True))
    return [results[index] for index in range(len(requests))]


def _group_dependent_requests(requests: Sequence[ListRequest], distinct: bool) -> list[list[int]]:
    """Group the indices of requests that must be ranked together: one user's dependent rows."""
    groups: defaultdict[str | int, list[int]] = defaultdict(list)
    for index, request in enumerate(requests):
        is_dependent = distinct or request.row is Row.BECAUSE_YOU_WATCHED
        groups[request.user_id if is_dependent else index].append(index)
    return [*groups.values()]
