"""Transport-independent RPC definitions: request type, handler and size limits."""

from collections.abc import Callable
from typing import Any, NamedTuple

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from matinee_server.api.errors import Code, Status, StatusError
from matinee_server.runtime.request_queue import Deadline

# Parsing holds the GIL, and can allocate 40 times the size of the message.
MAX_READ_REQUEST_BYTES = 1 << 20
MAX_WRITE_REQUEST_BYTES = 6 << 20  # Fits 10,000 entries of feedback with the longest ids.
MAX_CONCURRENT_WRITES = 128  # On each transport of a worker.
MAX_REPLY_BYTES = (4 << 20) - 16  # A stock client's limit, less a stream's enclosing message.
REPLY_TOO_LARGE = Status(
    Code.INVALID_ARGUMENT, "count: the reply would be over 4 MiB: ask for less", "count"
)


class Reply(NamedTuple):
    """A serialized response or an error status, and the model version that produced it."""

    outcome: bytes | Status
    version: str = ""


type UnaryHandler = Callable[[Any, Deadline], Reply]


class Method(NamedTuple):
    """A unary RPC. `handler` may raise any exception that `convert_to_status` converts."""

    service: str
    name: str
    request_type: type[Message]
    response_type: type[Message]
    handler: UnaryHandler
    is_write: bool
    takes_caller: bool = False  # If so, `handler` gets the `Caller` instead of the request.


def bind_methods(
    service: ServiceDescriptor, handlers: dict[str, UnaryHandler], is_write: bool = False
) -> list[Method]:
    """Pair every unary RPC of `service` with its handler. A missing handler raises KeyError."""
    return [
        Method(
            service.full_name,
            rpc.name,
            GetMessageClass(rpc.input_type),
            GetMessageClass(rpc.output_type),
            handlers[rpc.name],
            is_write,
        )
        for rpc in service.methods
        if not rpc.client_streaming
    ]


def get_max_request_bytes(is_write: bool) -> int:
    return MAX_WRITE_REQUEST_BYTES if is_write else MAX_READ_REQUEST_BYTES


def check_request_size(byte_count: int, is_write: bool) -> None:
    if byte_count > (max_bytes := get_max_request_bytes(is_write)):
        message = f"the request has {byte_count:,} bytes, and the limit is {max_bytes:,}"
        raise StatusError(Code.RESOURCE_EXHAUSTED, message)


def parse_request[Request: Message](
    request_type: type[Request], payload: bytes, is_write: bool = False
) -> Request:
    check_request_size(len(payload), is_write)
    try:
        return request_type.FromString(payload)
    except DecodeError:
        message = f"the request is not a valid {request_type.__name__}"
        raise StatusError(Code.INVALID_ARGUMENT, message) from None


def build_reply(response: Message | bytes, version: str) -> Reply:
    payload = response if isinstance(response, bytes) else response.SerializeToString()
    return Reply(payload if len(payload) <= MAX_REPLY_BYTES else REPLY_TOO_LARGE, version)
