"""Checks a call's API key before any of its messages is read."""

from collections.abc import Callable
from time import perf_counter

import grpc
from grpc_health.v1 import health

from matinee_server.api.dispatcher import Dispatcher
from matinee_server.api.errors import StatusError
from matinee_server.api.methods import Reply
from matinee_server.grpc.routing import RpcHandler, abort_call, get_authorization


class AuthInterceptor(grpc.ServerInterceptor):
    """Health needs no key, and every other RPC needs its scope."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], RpcHandler | None],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> RpcHandler | None:
        handler = continuation(handler_call_details)
        service, _, rpc = handler_call_details.method.lstrip("/").partition("/")
        if handler is None or service == health.SERVICE_NAME:
            return handler
        try:
            authorization = get_authorization(handler_call_details.invocation_metadata)
            self._dispatcher.authorize_call(rpc, authorization)
        except StatusError as error:
            status = error.status
            self._dispatcher.record_call(rpc, Reply(status), perf_counter())
            # As a stream, the call is rejected without waiting for its request.
            return grpc.stream_stream_rpc_method_handler(
                lambda _requests, context: abort_call(context, status)
            )
        return handler
