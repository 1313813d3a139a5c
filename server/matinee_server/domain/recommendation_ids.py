"""Recommendation ids. Each names its list's version and row, so serving a list writes nothing."""

import re
from random import getrandbits

from matinee_server.domain.rows import Row

_ID_PATTERN = re.compile(rf"(.+):({'|'.join(str(row.value) for row in Row)}):[0-9a-f]{{16}}")


def create_recommendation_id(version: str, row: Row) -> str:
    """Return `VERSION:ROW:NONCE`. Python reseeds the nonce's generator in a forked worker."""
    return f"{version}:{int(row)}:{getrandbits(64).to_bytes(8).hex()}"


def parse_recommendation_id(recommendation_id: str) -> tuple[str, Row] | None:
    """Return the version and the row, or None if the id has another format."""
    match = _ID_PATTERN.fullmatch(recommendation_id)
    return (match[1], Row(int(match[2]))) if match else None
