"""Converts exceptions to the statuses that callers see."""

import logging
from enum import IntEnum
from typing import NamedTuple

from matinee_server.domain.errors import NotFoundError, RequestError
from matinee_server.runtime.errors import DeadlineExceededError, OverloadedError, UnavailableError
from matinee_server.store import StoreUnavailableError

_logger = logging.getLogger(__name__)


class Code(IntEnum):
    """The values of google.rpc.Code that the API uses. A transport maps them to its own."""

    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    UNAUTHENTICATED = 16


class Status(NamedTuple):
    """Why a request failed, and which of its fields is at fault, if any."""

    code: Code
    message: str
    field: str = ""


class StatusError(Exception):
    """Fails a call with a given status."""

    def __init__(self, code: Code, message: str, field: str = "") -> None:
        self.status = Status(code, message, field)


def convert_to_status(error: Exception) -> Status:
    """Only messages that were written for callers leave the server; others are logged."""
    match error:
        case StatusError():
            return error.status
        case NotFoundError():
            return Status(Code.NOT_FOUND, str(error), error.field)
        case RequestError():
            return Status(Code.INVALID_ARGUMENT, str(error), error.field)
        case DeadlineExceededError():
            return Status(Code.DEADLINE_EXCEEDED, str(error))
        case OverloadedError():
            return Status(Code.RESOURCE_EXHAUSTED, str(error))
        case UnavailableError():
            return Status(Code.UNAVAILABLE, str(error))
        case StoreUnavailableError():
            _logger.warning("a write failed", extra={"reason": str(error)})
            return Status(Code.UNAVAILABLE, "the feedback store cannot be written to")
    _logger.error("a request failed", exc_info=error)
    return Status(Code.INTERNAL, "the server failed: its log has the cause")
