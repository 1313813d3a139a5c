"""Serves unary calls by the Connect protocol: https://connectrpc.com/docs/protocol.

A small Recommend stays on the event loop. Any other call takes a thread, as under gRPC, since its
handler may block and its messages may take long to convert.
"""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from matinee_server.api.api_keys import Caller
from matinee_server.api.dispatcher import Dispatcher
from matinee_server.api.errors import Code, Status, StatusError, convert_to_status
from matinee_server.api.methods import MAX_CONCURRENT_WRITES, Method, Reply, parse_request
from matinee_server.api.recommender_service import RecommenderService
from matinee_server.http.json_decoding import decode_json
from matinee_server.http.json_encoding import encode_json
from matinee_server.http.request_body import decompress_body, read_body
from matinee_server.http.responses import (
    JSON_TYPE,
    PROTO_TYPE,
    Headers,
    Receive,
    Response,
    build_error_response,
)
from matinee_server.runtime.async_scheduler import AsyncScheduler
from matinee_server.runtime.errors import DeadlineExceededError, OverloadedError
from matinee_server.runtime.request_queue import Deadline

if TYPE_CHECKING:
    from matinee_server.observability.tracing import Tracing

# Converting a larger message would block the event loop for over a millisecond.
_MAX_INLINE_BYTES = 16 << 10
_MAX_TIMEOUT_DIGITS = 10
_RESPONSE_HEADERS = {name: [(b"content-type", name)] for name in (JSON_TYPE, PROTO_TYPE)}
_UNSUPPORTED_TYPE = build_error_response(
    Status(Code.INVALID_ARGUMENT, "Content-Type: must be application/json or application/proto"),
    415,
    [(b"accept-post", JSON_TYPE + b", " + PROTO_TYPE)],
)


class _Call(NamedTuple):
    """An authorized call whose body has been read."""

    method: Method
    caller: Caller
    body: bytes
    encoding: bytes
    is_json: bool
    deadline_time: float


class ConnectHandler:
    def __init__(
        self,
        dispatcher: Dispatcher,
        recommender: RecommenderService,
        scheduler: AsyncScheduler,
        max_calls: int,
        tracing: Tracing | None,
    ) -> None:
        self.methods = {f"/{each.service}/{each.name}": each for each in dispatcher.methods}
        self._dispatcher = dispatcher
        self._recommender = recommender
        self._scheduler = scheduler
        self._tracing = tracing
        self._free_permits = {False: max_calls, True: MAX_CONCURRENT_WRITES}  # By `is_write`.
        self._executor = ThreadPoolExecutor(max_calls + MAX_CONCURRENT_WRITES, "http-call")

    async def handle_call(self, method: Method, headers: Headers, receive: Receive) -> Response:
        arrival_time = perf_counter()
        content_type = headers.get(b"content-type", b"")
        if content_type not in _RESPONSE_HEADERS:
            content_type = content_type.partition(b";")[0].strip().lower()
            if content_type not in _RESPONSE_HEADERS:  # So no form can post without a preflight.
                return _UNSUPPORTED_TYPE
        if tracing := self._tracing:
            span = tracing.start_connect_span(method.service, method.name, headers)
        try:
            authorization = headers.get(b"authorization", b"").decode("latin-1")
            caller = self._dispatcher.authorize_call(method.name, authorization)
            deadline_time = arrival_time + _parse_timeout(headers.get(b"connect-timeout-ms"))
            if not self._free_permits[method.is_write]:
                raise OverloadedError
            self._free_permits[method.is_write] -= 1
            try:
                body = await read_body(receive, headers, method.is_write)
                encoding = headers.get(b"content-encoding", b"identity")
                is_json = content_type == JSON_TYPE
                call = _Call(method, caller, body, encoding, is_json, deadline_time)
                reply = await self._try_call_on_loop(call)
                reply = reply or await self._call_on_thread(call, receive)
            finally:
                self._release_permit(method)
        except Exception as error:
            reply = Reply(convert_to_status(error))
        self._dispatcher.record_call(method.name, reply, arrival_time)
        outcome = reply.outcome
        if tracing:
            error_code = outcome.code.name.lower() if isinstance(outcome, Status) else None
            tracing.end_connect_span(span, error_code)
        if isinstance(outcome, Status):
            return build_error_response(outcome)
        return Response(200, outcome, _RESPONSE_HEADERS[content_type])

    async def _try_call_on_loop(self, call: _Call) -> Reply | None:
        """Return None for a call that needs a thread."""
        is_small = len(call.body) <= _MAX_INLINE_BYTES and call.encoding == b"identity"
        if call.method.name != "Recommend" or not is_small:
            return None
        function, argument, user_ids = self._recommender.prepare_recommend(_decode_request(call))
        deadline = Deadline(call.deadline_time)
        future = self._scheduler.try_submit_task(function, argument, deadline, user_ids)
        if future is None:
            return None
        reply = await future
        if call.is_json and len(reply.outcome) > _MAX_INLINE_BYTES:
            return await asyncio.wrap_future(self._executor.submit(_encode_reply, call, reply))
        return _encode_reply(call, reply)

    async def _call_on_thread(self, call: _Call, receive: Receive) -> Reply:
        # After the body, the only event is a disconnection, which stops a heavy call's work.
        disconnection = asyncio.ensure_future(receive())
        deadline = Deadline(call.deadline_time, lambda: not disconnection.done())

        def run_handler() -> Reply:
            try:
                request = _decode_request(call)
                reply = self._dispatcher.call_handler(
                    call.method, request, deadline, lambda: call.caller
                )
                return _encode_reply(call, reply)
            except Exception as error:
                return Reply(convert_to_status(error))

        timeout = deadline.time - perf_counter() if deadline.time < math.inf else None
        future = asyncio.wrap_future(self._executor.submit(run_handler))
        await asyncio.wait([future], timeout=timeout)
        disconnection.cancel()
        if future.done():
            return future.result()
        self._free_permits[call.method.is_write] -= 1  # The thread outlives its call's permit.
        future.add_done_callback(lambda _: self._release_permit(call.method))
        raise DeadlineExceededError

    def _release_permit(self, method: Method) -> None:
        self._free_permits[method.is_write] += 1


def _parse_timeout(milliseconds: bytes | None) -> float:
    if milliseconds is None:
        return math.inf
    if not milliseconds.isdigit() or len(milliseconds) > _MAX_TIMEOUT_DIGITS:
        message = f"Connect-Timeout-Ms: must be an integer of at most {_MAX_TIMEOUT_DIGITS} digits"
        raise StatusError(Code.INVALID_ARGUMENT, message)
    return int(milliseconds) / 1000


def _decode_request(call: _Call) -> Any:
    method = call.method
    payload = decompress_body(call.body, call.encoding, method.is_write)
    if call.is_json:
        return decode_json(method.request_type, payload)
    return parse_request(method.request_type, payload, method.is_write)


def _encode_reply(call: _Call, reply: Reply) -> Reply:
    if not call.is_json or isinstance(reply.outcome, Status):
        return reply
    return Reply(encode_json(call.method.response_type.FromString(reply.outcome)), reply.version)
