"""Why the runtime did not run a task. The messages are written for callers."""


class DeadlineExceededError(Exception):
    def __init__(self) -> None:
        super().__init__("the deadline passed before the call was served")


class OverloadedError(Exception):
    def __init__(self) -> None:
        super().__init__("the server is overloaded: try again later")


class UnavailableError(Exception):
    """This worker cannot serve the call now, but a retry or another worker may."""
