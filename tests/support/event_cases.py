"""Cases of event precedence and deletion, for every implementation of `data/events.py`."""

from typing import NamedTuple
from unittest.mock import patch

import pytest

from matinee_server.domain.errors import RequestError
from matinee_server.domain.events import Event


class Deletion(NamedTuple):
    user_id: str
    movie_id: str | None  # None deletes the user.
    time: float  # The server's clock.


class Rejected(NamedTuple):
    """A write that the store must reject."""

    event: Event


class ServerTimed(NamedTuple):
    """A write without `event_time`."""

    event: Event


def apply_write(store, write):
    """Return the changes of the write's commit, or None if it is rejected."""
    match write:
        case Deletion(user_id, movie_id, time):
            with patch("matinee_server.store.mutations.get_current_time", return_value=time):
                if movie_id is None:
                    return store.delete_user(user_id)
                return store.delete_feedback(user_id, movie_id)
        case Rejected(event):
            with pytest.raises(RequestError, match=r"feedback\[0\]\.event_time"):
                store.record_events([event])
            return None
        case ServerTimed(event):
            return store.record_events([event], server_timed_indices={0})
    return store.record_events([write])


def make_event(rating, time, user_id="u", movie_id="m"):
    return Event(user_id, movie_id, rating, time)


def make_cases(*cases):
    return [pytest.param(writes, set(expected), id=name) for name, writes, expected in cases]


LOW, HIGH, WATCH = make_event(0.0, 20), make_event(1.0, 10), make_event(None, 30)
TIED, EARLY_WATCH = make_event(0.5, 20), make_event(None, 5)
OTHER_MOVIE, OTHER_USER = make_event(1.0, 10, movie_id="n"), make_event(1.0, 10, user_id="v")
DELETE_USER, DELETE_PAIR = Deletion("u", None, 25), Deletion("u", "m", 25)
# The clock of these deletions is behind the time of every event but EARLY_WATCH.
EARLY_DELETE_USER, EARLY_DELETE_PAIR = Deletion("u", None, 7), Deletion("u", "m", 7)

# Each case has writes in order of arrival, and the expected effective events.
UNDELETED_CASES = make_cases(
    ("later rating", [HIGH, LOW], [LOW]),
    ("later rating arrives first", [LOW, HIGH], [LOW]),
    ("later watch", [WATCH, EARLY_WATCH], [WATCH]),
    ("rating outranks later watch", [HIGH, WATCH], [HIGH]),
    ("tie, higher rating last", [LOW, TIED], [TIED]),
    ("tie, higher rating first", [TIED, LOW], [TIED]),
)
EVENT_CASES = UNDELETED_CASES + make_cases(
    ("pair deletion", [LOW, OTHER_MOVIE, DELETE_PAIR, Rejected(LOW)], [OTHER_MOVIE]),
    ("user deletion", [LOW, OTHER_MOVIE, OTHER_USER, DELETE_USER], [OTHER_USER]),
    ("event at the deletion time", [Deletion("u", "m", 20), Rejected(LOW)], []),
    ("watch after deletion", [LOW, DELETE_USER, WATCH, Rejected(LOW)], [WATCH]),
    ("future event of a pair", [LOW, EARLY_DELETE_PAIR, Rejected(LOW)], []),
    ("future events of a user", [LOW, WATCH, OTHER_MOVIE, EARLY_DELETE_USER, Rejected(WATCH)], []),
    ("superseded future event", [HIGH, LOW, EARLY_DELETE_USER, Rejected(HIGH)], []),
    ("new event before a deleted one", [LOW, EARLY_DELETE_USER, OTHER_MOVIE], [OTHER_MOVIE]),
    ("server time before a deleted event", [LOW, EARLY_DELETE_USER, ServerTimed(HIGH)], [HIGH]),
    ("server time before the deletion", [LOW, DELETE_PAIR, ServerTimed(HIGH)], [HIGH]),
    ("earlier second deletion", [DELETE_PAIR, EARLY_DELETE_USER, Rejected(LOW)], []),
    ("earlier repeated deletion", [DELETE_USER, WATCH, EARLY_DELETE_USER, Rejected(LOW)], []),
    ("simultaneous repeated deletion", [DELETE_PAIR, ServerTimed(LOW), DELETE_PAIR], []),
)
