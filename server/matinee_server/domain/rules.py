"""Editorial rules. The `.proto` files document each field."""

from typing import NamedTuple

from matinee_server.domain.filters import Filter
from matinee_server.domain.rows import Row


class Rule(NamedTuple):
    """Exactly one of `boost` and `pin_position` is set."""

    name: str
    filter: Filter
    boost: float | None = None
    pin_position: int | None = None
    rows: tuple[Row, ...] = ()
    start_time: float | None = None
    end_time: float | None = None
