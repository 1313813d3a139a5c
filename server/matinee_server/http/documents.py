"""The resources that need no key: the console's built files and the OpenAPI document."""

import gzip
import mimetypes
import re
from functools import cached_property
from pathlib import Path

import xxhash

from matinee_server.http.responses import Headers, Response

_CONSOLE_DIRECTORY = Path(__file__).with_name("static")
_CONTENT_SECURITY_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; "
    b"connect-src 'self'; manifest-src 'self'; img-src * data: blob:; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_ACCEPTS_GZIP = re.compile(rb"(?:^|,)\s*gzip\s*(?:,|$|;\s*q=(?:1|0\.\d*[1-9]))")
_MIME_TYPES = mimetypes.MimeTypes()  # Without the machine's table, which may mistype JavaScript.


class Document:
    """An immutable resource, held in memory."""

    def __init__(self, name: str, content: bytes) -> None:
        self._content = content
        self._etag = f'W/"{xxhash.xxh3_64_hexdigest(content)}"'.encode()
        content_type = _MIME_TYPES.guess_file_type(name)[0] or "application/octet-stream"
        if content_type.startswith("text/"):
            content_type += "; charset=utf-8"
        # The bundler names each file under assets/ by a hash of its content.
        is_hashed = name.startswith("assets/")
        self._headers = [
            (b"content-type", content_type.encode()),
            (b"cache-control", b"max-age=31536000, immutable" if is_hashed else b"no-cache"),
            (b"etag", self._etag),
            (b"vary", b"accept-encoding, origin"),
            (b"content-security-policy", _CONTENT_SECURITY_POLICY),
            (b"x-content-type-options", b"nosniff"),
            (b"referrer-policy", b"same-origin"),  # A poster's host learns nothing of the page.
        ]

    def build_response(self, headers: Headers) -> Response:
        """The first response may compress the content, so call this off the event loop."""
        if self._etag in headers.get(b"if-none-match", b""):
            return Response(304, b"", self._headers)
        accepts_gzip = _ACCEPTS_GZIP.search(headers.get(b"accept-encoding", b""))
        if accepts_gzip and len(self._compressed) < len(self._content):
            return Response(200, self._compressed, [*self._headers, (b"content-encoding", b"gzip")])
        return Response(200, self._content, self._headers)

    @cached_property
    def _compressed(self) -> bytes:
        return gzip.compress(self._content)


def load_console(directory: Path = _CONSOLE_DIRECTORY) -> dict[str, Document]:
    """Return the console's files by URL path. No request's path ever reaches the file system."""
    documents = {}
    for path in filter(Path.is_file, directory.rglob("*")):
        name = path.relative_to(directory).as_posix()
        documents["/" if name == "index.html" else f"/{name}"] = Document(name, path.read_bytes())
    return documents
