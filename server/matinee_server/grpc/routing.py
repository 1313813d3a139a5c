"""Exposes the API's methods as gRPC handlers."""

import threading
from collections.abc import Iterable
from functools import partial
from time import perf_counter
from typing import Any, Never

import grpc

from matinee_server.api.api_keys import Caller
from matinee_server.api.dispatcher import Dispatcher
from matinee_server.api.errors import Status, convert_to_status
from matinee_server.api.methods import MAX_CONCURRENT_WRITES, Method, Reply, parse_request
from matinee_server.grpc.executor import CallExecutor
from matinee_server.runtime.errors import OverloadedError
from matinee_server.runtime.request_queue import Deadline

_OVERLOADED = Reply(convert_to_status(OverloadedError()))

type RpcHandler = grpc.RpcMethodHandler[Any, Any]


class Router(grpc.GenericRpcHandler):
    """Finds each call's handler. Handlers take and return bytes, so gRPC parses nothing."""

    def __init__(self, dispatcher: Dispatcher, executor: CallExecutor) -> None:
        self._dispatcher = dispatcher
        self._executor = executor
        self._write_limit = threading.Semaphore(MAX_CONCURRENT_WRITES)
        self.handlers: dict[str, RpcHandler] = {
            f"/{method.service}/{method.name}": grpc.unary_unary_rpc_method_handler(
                partial(self._handle_unary_call, method)
            )
            for method in dispatcher.methods
        }

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> RpcHandler | None:
        handler = self.handlers.get(path := handler_call_details.method)
        if handler and self._executor.is_full:  # No handler sees a call that gRPC rejects.
            self._dispatcher.record_call(path.rpartition("/")[2], _OVERLOADED, perf_counter())
        return handler

    def _handle_unary_call(
        self, method: Method, payload: bytes, context: grpc.ServicerContext
    ) -> bytes:
        arrival_time = perf_counter()
        deadline = Deadline(arrival_time + context.time_remaining(), context.is_active)

        def get_caller() -> Caller:
            authorization = get_authorization(context.invocation_metadata())
            return self._dispatcher.authorize_call(method.name, authorization)

        try:
            request = parse_request(method.request_type, payload, method.is_write)
            if method.is_write:
                with self._executor.switch_limit(self._write_limit):
                    reply = self._dispatcher.call_handler(method, request, deadline, get_caller)
            else:
                reply = self._dispatcher.call_handler(method, request, deadline, get_caller)
        except Exception as error:
            reply = Reply(convert_to_status(error))
        if not method.is_write:
            self._executor.record_time_remaining(deadline.time - perf_counter())
        self._dispatcher.record_call(method.name, reply, arrival_time)
        if isinstance(reply.outcome, Status):
            abort_call(context, reply.outcome)
        return reply.outcome


def get_authorization(metadata: Iterable[Any]) -> str:
    return str(dict(metadata).get("authorization", ""))


def abort_call(context: grpc.ServicerContext, status: Status) -> Never:
    context.abort(grpc.StatusCode[status.code.name], status.message)
