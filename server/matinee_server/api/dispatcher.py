"""What both transports do around a handler: authorization, metrics and the audit log."""

import logging
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Any

from google.protobuf.message import Message

from matinee_server.api.api_keys import UNRESTRICTED_CALLER, ApiKeys, Caller
from matinee_server.api.errors import Code, Status, StatusError
from matinee_server.api.methods import Method, Reply
from matinee_server.observability.metrics import (
    CALL_SECONDS,
    EVENTS_STORED,
    UNKNOWN_MOVIE_IDS,
    MetricsRecorder,
)
from matinee_server.runtime.request_queue import Deadline

_MAX_LOGGED_TARGETS = 100

# The audited RPCs, and the log fields of a request. No field may identify a user.
_AUDIT_FIELDS: dict[str, Callable[[Any], dict[str, object]]] = {
    "DeleteFeedback": lambda _: {},
    "DeleteUser": lambda _: {},
    "ExportUser": lambda _: {},
    "MergeUsers": lambda _: {},
    "UpsertMovies": lambda request: _list_targets(movie.movie_id for movie in request.movies),
    "DeleteMovies": lambda request: _list_targets(request.movie_ids),
    "SetMoviesHidden": lambda request: (
        _list_targets(request.movie_ids) | {"hidden": request.hidden}
    ),
    "UpsertRules": lambda request: _list_targets(rule.name for rule in request.rules),
    "DeleteRules": lambda request: _list_targets(request.names),
}

_logger = logging.getLogger(__name__)


class Dispatcher:
    def __init__(
        self, methods: list[Method], keys: ApiKeys | None, metrics: MetricsRecorder
    ) -> None:
        self.methods = methods
        self.keys = keys
        self._metrics = metrics

    def authorize_call(self, rpc: str, authorization: str) -> Caller:
        return self.keys.authorize_call(rpc, authorization) if self.keys else UNRESTRICTED_CALLER

    def call_handler(
        self, method: Method, request: Message, deadline: Deadline, get_caller: Callable[[], Caller]
    ) -> Reply:
        """Run an authorized call on this thread. Only a few RPCs call `get_caller`."""
        if method.takes_caller:
            return method.handler(get_caller(), deadline)
        is_revealing = method.name == "SearchMovies" and getattr(request, "include_hidden", False)
        if is_revealing and "catalog" not in get_caller().scopes:
            message = "include_hidden: needs a key with the scope `catalog`"
            raise StatusError(Code.PERMISSION_DENIED, message, "include_hidden")
        reply = method.handler(request, deadline)
        if isinstance(reply.outcome, Status):
            return reply
        if get_fields := _AUDIT_FIELDS.get(method.name):
            fields = {"rpc": method.name, "key_name": get_caller().key_name or None}
            _logger.info("audit", extra=fields | get_fields(request))
        elif method.name in ("RecordFeedback", "RecordImpressions"):
            self._count_events(method.name, request, method.response_type.FromString(reply.outcome))
        return reply

    def record_call(self, rpc: str, reply: Reply, arrival_time: float) -> None:
        code = reply.outcome.code.name if isinstance(reply.outcome, Status) else "OK"
        labels = rpc, reply.version, code
        self._metrics.observe(CALL_SECONDS, labels, perf_counter() - arrival_time)

    def _count_events(self, rpc: str, request: Any, response: Any) -> None:
        if rpc == "RecordImpressions":
            self._metrics.increment(EVENTS_STORED, ("impression",), len(request.movie_ids))
        else:
            stored_count = len(request.feedback) - len(response.errors)
            self._metrics.increment(EVENTS_STORED, ("feedback",), stored_count)
            self._metrics.increment(UNKNOWN_MOVIE_IDS, ("write",), len(response.unknown_movie_ids))


def _list_targets(names: Iterable[str]) -> dict[str, object]:
    targets = [*names]
    return {"targets": targets[:_MAX_LOGGED_TARGETS], "target_count": len(targets)}
