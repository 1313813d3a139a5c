"""API keys, and the scope that each RPC requires on either transport."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from matinee_export.errors import InputError
from matinee_server.api.errors import Code, StatusError

SCOPES = ("read", "events", "catalog", "privacy")

_RPCS_BY_SCOPE = {
    None: ("GetAccess",),
    "read": (
        *("Recommend", "BatchRecommend", "StreamRecommend", "PredictRatings", "FindSimilarMovies"),
        *("SearchMovies", "MatchMovies", "GetUserProfile", "GetModel"),
        *("GetMovies", "ListRules"),
        *("ListVersions", "GetTraffic", "GetMovieTrend", "GetResults", "ServerReflectionInfo"),
    ),
    "events": ("RecordFeedback", "RecordImpressions", "DeleteFeedback"),
    "catalog": (
        *("UpsertMovies", "SetMoviesHidden", "DeleteMovies", "UpsertRules", "DeleteRules"),
        "ListMovies",  # It reveals hidden and unreleased movies.
    ),
    "privacy": ("DeleteUser", "ExportUser", "MergeUsers"),  # A merge erases its source user.
}
# None needs no key. No key may call an RPC that is missing.
REQUIRED_SCOPES = {rpc: scope for scope, rpcs in _RPCS_BY_SCOPE.items() for rpc in rpcs}

_KEY_LINE = re.compile(rb"\s*([a-z,]+)\s+([!-~]+)(?:\s+name=([\w.@-]{1,64}))?\s*")


class Caller(NamedTuple):
    """The name and the scopes of a call's API key."""

    key_name: str
    scopes: frozenset[str]


UNRESTRICTED_CALLER = Caller("", frozenset(SCOPES))  # On a server without keys.
_ANONYMOUS_CALLER = Caller("", frozenset())


class ApiKeys:
    """The keys of a file with `SCOPES KEY [name=NAME]` on each line."""

    def __init__(self, path: Path) -> None:
        self._callers: dict[bytes, Caller] = {}
        lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
        for line_number, line in enumerate(lines, start=1):
            if not line.strip() or line.lstrip().startswith(b"#"):
                continue
            match = _KEY_LINE.fullmatch(line)
            scopes = set(match[1].decode().split(",")) if match else set()
            if not match or not scopes <= {*SCOPES, "write"}:
                raise InputError(
                    f"{path}, line {line_number}: expected `SCOPES KEY [name=NAME]`, where SCOPES "
                    "is `read`, `write`, or a comma-separated list of events, catalog and privacy"
                )
            self._callers[_hash_key(match[2])] = Caller(
                match[3].decode() if match[3] else f"line {line_number}",
                frozenset(SCOPES if "write" in scopes else {"read", *scopes}),
            )
        if not self._callers:
            raise InputError(f"{path} contains no API key")

    def authorize_call(self, rpc: str, authorization: str) -> Caller:
        """Return who sent the `authorization` header, or raise if they may not call `rpc`."""
        if rpc not in REQUIRED_SCOPES:
            raise StatusError(Code.PERMISSION_DENIED, f"authorization: no scope includes {rpc}")
        scope = REQUIRED_SCOPES[rpc]
        if scope is None and not authorization:
            return _ANONYMOUS_CALLER
        scheme, _, key = authorization.partition(" ")
        caller = self._callers.get(_hash_key(key.encode())) if scheme.lower() == "bearer" else None
        if caller is None:
            message = "authorization: send `Bearer KEY` with a valid key"
            raise StatusError(Code.UNAUTHENTICATED, message)
        if scope and scope not in caller.scopes:
            message = f"authorization: {rpc} needs a key with the scope `{scope}`"
            raise StatusError(Code.PERMISSION_DENIED, message)
        return caller


def _hash_key(key: bytes) -> bytes:
    """Keys are looked up by digest, so the time of a lookup reveals nothing about them."""
    return hashlib.sha256(key).digest()
