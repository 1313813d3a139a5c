"""The parameters of a load test. The CLI reads its defaults here, so the imports stay light."""

import math
from dataclasses import dataclass

from matinee_export.errors import InputError

MAX_CALL_COUNT = 20_000_000


@dataclass(frozen=True)
class LoadOptions:
    rate: float = 200.0  # Calls per second.
    seconds: float = 10.0
    writes: float = 0.0  # The fraction of calls that record feedback.
    timeout: float = 5.0
    concurrency: int = 256
    connections: int = 8

    def __post_init__(self) -> None:
        for name in ("rate", "seconds", "timeout", "concurrency", "connections"):
            if not 0 < (value := getattr(self, name)) < math.inf:
                raise InputError(f"{name} must be finite and above 0, got {value}")
        if not 0 <= self.writes <= 1:
            raise InputError(f"writes must be from 0 to 1, got {self.writes}")
        if not 1 <= self.rate * self.seconds <= MAX_CALL_COUNT:
            raise InputError(f"rate times seconds must be from 1 to {MAX_CALL_COUNT:,} calls")


@dataclass(frozen=True)
class Thresholds:
    """What each RPC must meet for a load test to pass. None is no limit."""

    max_p99_ms: float | None = None
    max_error_rate: float | None = None

    def __post_init__(self) -> None:
        if self.max_p99_ms is not None and not 0 < self.max_p99_ms < math.inf:
            raise InputError(f"--max-p99-ms must be finite and above 0, got {self.max_p99_ms}")
        if self.max_error_rate is not None and not 0 <= self.max_error_rate <= 1:
            raise InputError(f"--max-error-rate must be from 0 to 1, got {self.max_error_rate}")
