"""Telling database URLs from file URLs, and keeping their secrets out of messages."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

import fsspec

from matinee_export.errors import InputError

# The password extends to the last @, because users omit percent-encoding. Path() collapses "//".
_PASSWORD = re.compile(r"(:/+[^:/]*:)(.*)@", re.DOTALL)
_PARAMETERS = re.compile(r"(?<=:/)([^?]*)\?(.*=.*)", re.DOTALL)


def is_database_url(source: object) -> bool:
    scheme = re.match(r"([\w+]+)://", source) if isinstance(source, str) else None
    return scheme is not None and scheme[1] not in fsspec.available_protocols()


def redact_url(url: str) -> str:
    """Remove the password, and the query parameters, which may hold one or a signature."""
    return _PARAMETERS.sub(r"\1", _PASSWORD.sub(r"\1***@", url))


@contextmanager
def translate_url_errors(url: str) -> Iterator[None]:
    """Convert the errors of drivers, which have no common base class, and may quote `url`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = getattr(error, "orig", None) or error  # SQLAlchemy wraps the driver's error.
        message = str(cause).strip().partition("\n")[0] or type(cause).__name__
        secrets = [
            part for match in _PASSWORD.findall(url) for part in re.split("[@/:?#]", match[1])
        ]
        secrets += re.findall(r"[?&;][^=]*=([^&;]+)", url)
        for secret in sorted({*secrets, *map(unquote, secrets)} - {""}, key=len, reverse=True):
            message = re.sub(re.escape(secret), "***", message, flags=re.IGNORECASE)
        raise InputError(f"{redact_url(url)} cannot be read: {redact_url(message)}") from None
