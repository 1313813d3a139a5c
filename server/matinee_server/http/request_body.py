"""Reads a request's body, within limits on its size and on the time that it takes."""

import asyncio
import zlib

from matinee_server.api.errors import Code, StatusError
from matinee_server.api.methods import check_request_size, get_max_request_bytes
from matinee_server.http.responses import Headers, Receive

_BODY_TIMEOUT_SECONDS = 30
_GZIP_WINDOW_BITS = 31


async def read_body(receive: Receive, headers: Headers, is_write: bool) -> bytes:
    """Return the body as it was sent. An oversized one is refused before it is buffered."""
    check_request_size(int(headers.get(b"content-length", 0)), is_write)
    event = await receive()
    if event.get("more_body") is False:
        return event["body"]
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_TIMEOUT_SECONDS):
            while event["type"] == "http.request":
                body += event["body"]
                check_request_size(len(body), is_write)
                if not event["more_body"]:
                    return bytes(body)
                event = await receive()
    except TimeoutError:
        message = f"the request's body did not arrive in {_BODY_TIMEOUT_SECONDS} seconds"
        raise StatusError(Code.DEADLINE_EXCEEDED, message) from None
    raise StatusError(Code.INVALID_ARGUMENT, "the connection closed during the request's body")


def decompress_body(body: bytes, encoding: bytes, is_write: bool) -> bytes:
    if encoding == b"identity":
        return body
    if encoding != b"gzip":
        raise StatusError(Code.UNIMPLEMENTED, "Content-Encoding: must be gzip or identity")
    max_bytes, decompressor = get_max_request_bytes(is_write), zlib.decompressobj(_GZIP_WINDOW_BITS)
    try:
        content = decompressor.decompress(body, max_bytes + 1)
    except zlib.error:
        content = b""
    if len(content) > max_bytes:
        message = f"the decompressed request is over the limit of {max_bytes:,} bytes"
        raise StatusError(Code.RESOURCE_EXHAUSTED, message)
    if not decompressor.eof or decompressor.unused_data:
        raise StatusError(Code.INVALID_ARGUMENT, "the request is not valid gzip")
    return content
