"""Errors that fail a single request."""

from matinee_export.errors import InputError


class RequestError(InputError):
    """The request field `field` has an invalid value."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field, self.description = field, problem


class NotFoundError(RequestError):
    """A request field refers to a resource that does not exist."""
