"""uvicorn's HTTP/1.1 protocol, with the limits on a request's headers that it lacks."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 64 << 10
HEADER_TIMEOUT_SECONDS = 30

_TOO_LARGE_RESPONSE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
    b"content-length: 0\r\nconnection: close\r\n\r\n"
)


class BoundedProtocol(HttpToolsProtocol):
    """Closes a connection whose headers do not end, before any key could have been checked."""

    _incomplete_bytes = 0  # Received since the parser last completed a part of a request.
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._reset_limits()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._incomplete_bytes += len(data)
        super().data_received(data)
        if self._incomplete_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.transport.write(_TOO_LARGE_RESPONSE)
            self.transport.close()
        elif self._incomplete_bytes and not self._timer:
            self._start_timer()

    def on_body(self, body: bytes) -> None:
        self._reset_limits()
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._reset_limits()
        super().on_message_complete()

    def _start_timer(self) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(HEADER_TIMEOUT_SECONDS, self.transport.close)

    def _reset_limits(self) -> None:
        self._incomplete_bytes = 0
        if self._timer:
            self._timer.cancel()
            self._timer = None
