"""The ASGI application: checks a request's origin, and routes it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import orjson

from matinee_server.api.errors import Code, Status, StatusError
from matinee_server.http.connect import ConnectHandler
from matinee_server.http.documents import Document
from matinee_server.http.origins import PREFLIGHT_HEADERS, OriginPolicy
from matinee_server.http.responses import (
    JSON_TYPE,
    Header,
    Headers,
    Receive,
    Response,
    build_error_response,
)
from matinee_server.observability.health import HealthState

HEALTH_PATH = "/healthz"

_UNKNOWN_PATH = build_error_response(
    Status(Code.UNIMPLEMENTED, "there is no such path: /openapi.json lists the RPCs"), 404
)


class Application:
    def __init__(
        self, connect: ConnectHandler, documents: dict[str, Document], origins: OriginPolicy
    ) -> None:
        self.health = HealthState()
        self._connect = connect
        self._documents = documents
        self._origins = origins

    async def __call__(
        self, scope: dict[str, Any], receive: Receive, send: Callable[[Any], Awaitable[None]]
    ) -> None:
        headers: Headers = dict(scope["headers"])
        path, http_method = scope["path"], scope["method"]
        cors_headers: Sequence[Header] = ()
        try:
            if path != HEALTH_PATH:  # A load balancer's probe may send any Host.
                host, origin = headers.get(b"host", b""), headers.get(b"origin")
                cors_headers = self._origins.check_request(host, origin)
        except StatusError as error:
            response = build_error_response(error.status)
        else:
            if http_method == "POST" and (method := self._connect.methods.get(path)):
                response = await self._connect.handle_call(method, headers, receive)
            else:
                response = await self._handle_other_request(http_method, path, headers)
        status, body, own_headers = response
        all_headers = [*own_headers, *cors_headers]
        if status not in (204, 304):
            all_headers.append((b"content-length", b"%d" % len(body)))
        await send({"type": "http.response.start", "status": status, "headers": all_headers})
        await send({"type": "http.response.body", "body": body})

    async def _handle_other_request(
        self, http_method: str, path: str, headers: Headers
    ) -> Response:
        is_rpc = path in self._connect.methods
        if not (is_rpc or path in self._documents or path == HEALTH_PATH):
            return _UNKNOWN_PATH
        allowed = "OPTIONS, POST" if is_rpc else "GET, HEAD, OPTIONS"
        allow_header = b"allow", allowed.encode()
        if http_method == "OPTIONS":
            return Response(204, b"", [allow_header, *PREFLIGHT_HEADERS])
        if is_rpc or http_method not in ("GET", "HEAD"):
            status = Status(Code.UNIMPLEMENTED, f"the HTTP method must be one of {allowed}")
            return build_error_response(status, 405, [allow_header])
        if path != HEALTH_PATH:
            return await asyncio.to_thread(self._documents[path].build_response, headers)
        return Response(
            200 if self.health.can_read else 503,
            orjson.dumps({"status": "SERVING" if self.health.can_read else "NOT_SERVING"}),
            [(b"content-type", JSON_TYPE), (b"cache-control", b"no-store")],
        )
