"""Keeps other sites' pages out, by the Host and Origin headers that a browser sets.

Checking Origin stops cross-site requests. Checking Host stops DNS rebinding, in which another
site's name resolves to this server, and so makes its requests same-origin.
"""

import ipaddress
import re
from collections.abc import Sequence
from functools import lru_cache

from matinee_export.errors import InputError
from matinee_server.api.errors import Code, StatusError
from matinee_server.domain.settings import ServerSettings
from matinee_server.http.responses import Header

_HOST = r"\[[0-9a-f:.]+\]|[a-z0-9._-]+"
_AUTHORITY = re.compile(rf"({_HOST})(:\d{{1,5}})?")
_ORIGIN = re.compile(rf"[a-z][a-z0-9+.-]*://({_HOST})(:\d{{1,5}})?")
_DEFAULT_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")
_CACHE_SIZE = 256

PREFLIGHT_HEADERS = [
    (b"access-control-allow-methods", b"GET, POST"),
    (
        b"access-control-allow-headers",
        b"authorization, content-type, content-encoding, connect-protocol-version, "
        b"connect-timeout-ms, traceparent, tracestate, x-user-agent",
    ),
    (b"access-control-max-age", b"7200"),
]


class OriginPolicy:
    """Raises InputError if `settings` has an invalid host or origin."""

    def __init__(self, settings: ServerSettings) -> None:
        self._hosts = _split_list(settings.allowed_hosts)
        for host in self._hosts:
            if host == "*" and not (settings.api_keys or settings.client_ca):
                raise InputError("--allowed-hosts '*' needs --api-keys or --client-ca")
            if host != "*" and not re.fullmatch(_HOST, host):
                raise InputError(f"--allowed-hosts: expected a name without a port, got {host!r}")
        self._hosts |= {"localhost", settings.host.lower()}
        self._origins = {
            _DEFAULT_PORT.sub(r"\1\2", origin.removesuffix("/"))
            for origin in _split_list(settings.allowed_origins)
        }
        for origin in self._origins:
            if not _ORIGIN.fullmatch(origin):
                raise InputError(
                    f"--allowed-origins: expected SCHEME://HOST[:PORT], got {origin!r}"
                )
        self.check_request = lru_cache(_CACHE_SIZE)(self._check_request)

    def _check_request(self, host: bytes, origin: bytes | None) -> Sequence[Header]:
        """Return the CORS headers of the response, or raise PERMISSION_DENIED."""
        authority = host.decode("latin-1").lower()
        if not self._is_host_allowed(authority):
            message = "Host: this name is not one of the server's --allowed-hosts"
            raise StatusError(Code.PERMISSION_DENIED, message)
        if origin is None:
            return ()
        origin_text = origin.decode("latin-1").lower()
        if origin_text in self._origins:
            return [(b"access-control-allow-origin", origin), (b"vary", b"origin")]
        if origin_text in (f"http://{authority}", f"https://{authority}"):  # A proxy may add TLS.
            return ()
        message = "Origin: this site is not one of the server's --allowed-origins"
        raise StatusError(Code.PERMISSION_DENIED, message)

    def _is_host_allowed(self, authority: str) -> bool:
        if not (match := _AUTHORITY.fullmatch(authority)):
            return False
        try:
            ipaddress.ip_address(match[1].strip("[]"))  # An address cannot be rebound.
        except ValueError:
            return match[1].removesuffix(".") in self._hosts or "*" in self._hosts
        return True


def _split_list(text: str) -> set[str]:
    return {entry.strip().lower() for entry in text.split(",")} - {""}
