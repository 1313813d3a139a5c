"""The health state of a worker, and of a server."""

from typing import NamedTuple


class HealthState(NamedTuple):
    # False while the worker knows that it lacks an acknowledged write. A store outage alone leaves
    # it true, since it would otherwise take every replica out of rotation at once.
    can_read: bool = False
    is_store_connected: bool = False  # If so, other replicas' writes arrive in time.
    can_write: bool = False


def combine_health(states: list[HealthState]) -> HealthState:
    """Return the health of a server, given that of its workers."""
    return HealthState(
        can_read=any(state.can_read for state in states),
        is_store_connected=any(state.is_store_connected for state in states),
        # Only a worker that has tried to write knows that the disk is full.
        can_write=bool(states) and all(state.can_write for state in states),
    )
