"""A gRPC server that records its requests and responds through handlers that a test sets."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import grpc
from google.protobuf.message_factory import GetMessageClass

from matinee.v1 import admin_pb2, catalog_pb2, feedback_pb2, recommender_pb2

# The real server's request size limit and keepalive policy.
_SERVER_OPTIONS = [
    ("grpc.max_receive_message_length", 16 * 1024 * 1024),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    ("grpc.keepalive_permit_without_calls", True),
]
METHODS = {
    method.name: method
    for module in (recommender_pb2, feedback_pb2, catalog_pb2, admin_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


class ReceivedCall(NamedTuple):
    rpc: str
    request: Any
    metadata: dict[str, str]
    peer: str
    remaining_seconds: float


class FakeServer(grpc.GenericRpcHandler):
    """`answers[rpc](request, context)` returns the response; the default is an empty message."""

    def __init__(self):
        self.address = ""
        self.received_calls = []
        self.handlers = {}

    def get_requests(self, rpc):
        return [call.request for call in self.received_calls if call.rpc == rpc]

    def service(self, details):
        method = METHODS[details.method.rpartition("/")[2]]
        response_type = GetMessageClass(method.output_type)

        def handle_request(request, context):
            metadata = dict(context.invocation_metadata())
            self.received_calls.append(
                ReceivedCall(
                    method.name, request, metadata, context.peer(), context.time_remaining()
                )
            )
            return (
                self.handlers.get(method.name, lambda *_: None)(request, context) or response_type()
            )

        def handle_stream(requests, context):
            return (handle_request(request, context) for request in requests)

        codecs = GetMessageClass(method.input_type).FromString, response_type.SerializeToString
        if method.client_streaming:
            return grpc.stream_stream_rpc_method_handler(handle_stream, *codecs)
        return grpc.unary_unary_rpc_method_handler(handle_request, *codecs)


@contextmanager
def run_fake_server(credentials=None, host="127.0.0.1", port=0):
    fake = FakeServer()
    with ThreadPoolExecutor(8) as pool:
        server = grpc.server(pool, [fake], options=_SERVER_OPTIONS)
        if credentials:
            port = server.add_secure_port(f"{host}:{port}", credentials)
        else:
            port = server.add_insecure_port(f"{host}:{port}")
        fake.address = f"{host}:{port}"
        server.start()
        try:
            yield fake
        finally:
            server.stop(None).wait()
