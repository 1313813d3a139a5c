"""Validates the strings and repeated fields of request messages."""

from collections.abc import Sequence, Sized

from matinee_export.data.movie_validation import MAX_ID_BYTES
from matinee_server.domain.errors import RequestError
from matinee_server.store.validation import reject_nul

MAX_ENTRIES = 10_000


def check_string(value: str, field: str, max_bytes: int = MAX_ID_BYTES) -> str:
    if len(value.encode()) > max_bytes:
        raise RequestError(field, f"must be at most {max_bytes:,} bytes")
    reject_nul(field, value)
    return value


def check_id(value: str, field: str) -> str:
    if not value:
        raise RequestError(field, "is required")
    return check_string(value, field)


def check_strings(values: Sequence[str], field: str) -> tuple[str, ...]:
    check_length(values, field)
    return tuple([check_string(value, field) for value in values])


def check_ids(values: Sequence[str], field: str) -> tuple[str, ...]:
    check_length(values, field)
    return tuple([check_id(value, field) for value in values])


def check_length(entries: Sized, field: str, max_length: int = MAX_ENTRIES) -> None:
    if len(entries) > max_length:
        raise RequestError(field, f"must have at most {max_length:,} entries")


def prefix_field(parent: str, error: RequestError) -> RequestError:
    return RequestError(f"{parent}.{error.field}", error.description)
