"""HTTP responses, and errors in the Connect protocol's format."""

import base64
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import orjson

from matinee.v1 import types_pb2
from matinee_server.api.errors import Code, Status

type Header = tuple[bytes, bytes]
type Headers = dict[bytes, bytes]  # Of a request, by lower-case name.
type Receive = Callable[[], Awaitable[Any]]  # ASGI's.

JSON_TYPE, PROTO_TYPE = b"application/json", b"application/proto"
HTTP_STATUSES = {
    Code.INVALID_ARGUMENT: 400,
    Code.FAILED_PRECONDITION: 400,
    Code.UNAUTHENTICATED: 401,
    Code.PERMISSION_DENIED: 403,
    Code.NOT_FOUND: 404,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.INTERNAL: 500,
    Code.UNIMPLEMENTED: 501,
    Code.UNAVAILABLE: 503,
    Code.DEADLINE_EXCEEDED: 504,
}


class Response(NamedTuple):
    status: int
    body: bytes
    headers: Sequence[Header]  # Without content-length.


def build_error_response(
    status: Status, http_status: int | None = None, headers: Sequence[Header] = ()
) -> Response:
    """`http_status` replaces the one that the protocol assigns to the status code."""
    document: dict[str, Any] = {"code": status.code.name.lower(), "message": status.message}
    if status.field:
        error = types_pb2.Error(code=status.code, field=status.field, message=status.message)
        value = base64.b64encode(error.SerializeToString()).decode().rstrip("=")
        detail = {"type": error.DESCRIPTOR.full_name, "value": value}
        document["details"] = [detail | {"debug": {"field": status.field}}]
    if status.code is Code.UNAUTHENTICATED:
        headers = [*headers, (b"www-authenticate", b"Bearer")]
    return Response(
        http_status or HTTP_STATUSES[status.code],
        orjson.dumps(document),
        [(b"content-type", JSON_TYPE), (b"x-content-type-options", b"nosniff"), *headers],
    )
