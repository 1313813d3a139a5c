"""Runs one worker's HTTP server: uvicorn, on a thread of its own."""

import socket
import ssl
import threading
from typing import Any

import uvicorn

from matinee_server.domain.settings import ServerSettings
from matinee_server.http.application import Application
from matinee_server.http.connect import ConnectHandler
from matinee_server.http.documents import Document, load_console
from matinee_server.http.openapi import build_openapi_document
from matinee_server.http.origins import OriginPolicy
from matinee_server.http.protocol import BoundedProtocol
from matinee_server.observability.health import HealthState
from matinee_server.runtime.certificates import CertificateFiles

# Over the 60 seconds after which load balancers close an idle connection, so that they close first.
_KEEP_ALIVE_SECONDS = 75
_LAME_DUCK_SECONDS = 1  # Responses close their connections, before the idle ones are closed.


class HttpServer:
    """Serves on `listener` as soon as it is constructed."""

    def __init__(
        self, listener: socket.socket, settings: ServerSettings, connect: ConnectHandler
    ) -> None:
        openapi = build_openapi_document(connect.methods, needs_key=settings.api_keys is not None)
        documents = load_console() | {"/openapi.json": Document("openapi.json", openapi)}
        self._application = Application(connect, documents, OriginPolicy(settings))
        context = _create_ssl_context(settings)
        config = uvicorn.Config(
            self._application,
            interface="asgi3",
            loop="uvloop",
            http=BoundedProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",  # Each malformed request would log a warning.
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ssl_context_factory=(lambda _config, _default: context) if context else None,
            limit_connection_max_age=settings.max_connection_age or None,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_lame_duck=min(_LAME_DUCK_SECONDS, settings.drain_seconds // 2),
            timeout_graceful_shutdown=settings.drain_seconds,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([listener],), name="http", daemon=True
        )
        self._thread.start()

    def publish_health(self, state: HealthState) -> None:
        """Raises if the server's thread has failed, so that the worker is replaced."""
        if not self._thread.is_alive():
            raise RuntimeError("the HTTP server's thread has exited")
        self._application.health = state

    def start_draining(self) -> None:
        self._application.health = HealthState()
        self._server.should_exit = True

    def wait_until_drained(self, timeout_seconds: float) -> None:
        self._thread.join(timeout_seconds)


def _create_ssl_context(settings: ServerSettings) -> ssl.SSLContext | None:
    """Return a context that rereads the certificate files for each new connection."""
    if not (settings.tls_cert and settings.tls_key):
        return None
    files = CertificateFiles(settings.tls_cert, settings.tls_key, settings.client_ca)

    def select_context(connection: Any, _server_name: str | None, _context: Any) -> None:
        files.reload_files()
        connection.context = files.ssl_context

    files.ssl_context.sni_callback = select_context  # Also called for a client that sends no SNI.
    return files.ssl_context
