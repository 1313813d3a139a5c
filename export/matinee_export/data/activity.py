"""What a user's events on one movie amount to, and their storage in a model version.

A *history* has a user's ratings and finished watches. It is what models train on and counters
count. Clicks, saves, dismissals, unfinished plays and rewatches are the user's *activity*.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from math import isnan
from typing import Any, NamedTuple, Self

import numpy as np

from matinee_export.data.arrays import Array
from matinee_export.data.events import Action

# The epsilon makes each threshold inclusive despite float32 rounding.
MIN_FINISHED_PROGRESS = 0.9 - 1e-6
MIN_INTERESTED_PROGRESS = 0.25 - 1e-6  # A play that stops earlier says nothing good.
MIN_REWATCH_GAP_SECONDS = 86_400  # Closer completions may be one viewing, reported twice.

type ActionTuple = tuple[Any, Any, float | None, float, int, float | None, *tuple[Any, ...]]
"""`(user, movie, rating, time, action, progress, ...)`. An unknown time is 0."""


class Slot(IntEnum):
    """A pair keeps one event in each slot, as a rule the latest. The values are stored."""

    COMPLETION = 0
    OPINION = 1
    PARTIAL_PLAY = 2
    CLICK = 3
    WATCHLIST = 4
    DISMISSAL = 5
    FIRST_COMPLETION = 6  # The earliest completion, if it is earlier than the latest.


_ACTION_SLOTS: dict[int, Slot] = {
    Action.CLICK: Slot.CLICK,
    Action.SAVE: Slot.WATCHLIST,
    Action.UNSAVE: Slot.WATCHLIST,
    Action.DISMISS: Slot.DISMISSAL,
    Action.CLEAR_OPINION: Slot.OPINION,
}


def get_slot(event: ActionTuple) -> Slot:
    if event[4]:
        return _ACTION_SLOTS[event[4]]
    if event[2] is not None:
        return Slot.OPINION
    return Slot.PARTIAL_PLAY if _is_partial(event) else Slot.COMPLETION


def affects_history(event: ActionTuple) -> bool:
    return get_slot(event) <= Slot.OPINION


def fill_slots[Event: ActionTuple](events: Iterable[Event]) -> dict[Slot, Event]:
    """Return the deciding events of one pair. Of those without a time, the last wins."""
    slots: dict[Slot, Event] = {}
    first = None
    for event in sorted(events, key=_get_precedence):
        slots[slot := get_slot(event)] = event
        if slot is Slot.COMPLETION and not first and event[3]:
            first = event
    if first and first[3] < slots[Slot.COMPLETION][3]:
        slots[Slot.FIRST_COMPLETION] = first
    return slots


class PairState[Event: ActionTuple](NamedTuple):
    """The meaning of a pair's slots. A field is None if it does not apply."""

    watch: Event | None  # The history's entry: the rating, or else the latest finished watch.
    watch_time: float  # The time of that, or of a later finished watch.
    is_rewatched: bool
    play: Event | None  # The unfinished play, unless a finished watch or a rating followed it.
    click: Event | None
    save: Event | None
    dismissal: Event | None

    @property
    def interest_time(self) -> float | None:
        """When the user last showed interest in a movie that they have not finished."""
        if self.watch or self.dismissal:
            return None
        signals = self.click, self.save, self.play
        if self.play and (self.play[5] or 0) < MIN_INTERESTED_PROGRESS:
            signals = None, self.save, None  # The click only led to the abandoned play.
        return max((event[3] for event in signals if event), default=None)


def resolve_pair[Event: ActionTuple](events: Iterable[Event]) -> PairState[Event]:
    slots = fill_slots(events)
    opinion, completion, play, click, listing, dismissal, first = (
        slots.get(slot) for slot in (Slot.OPINION, Slot.COMPLETION, *_LATER_SLOTS)
    )
    watch = opinion or completion
    # A rating that was taken back leaves a watch, at the time at which it was taken back.
    if opinion and opinion[2] is None and completion and completion[3] > opinion[3]:
        watch = completion
    # A rating that was given during a play does not finish it.
    plays = [event for event in (completion, opinion, play) if event and not event[4]]
    last_play = max(plays, key=lambda event: (event[3], not _is_partial(event)), default=None)
    return PairState(
        watch=watch,
        watch_time=max((event[3] for event in (watch, completion) if event), default=0),
        is_rewatched=bool(
            first and completion and completion[3] - first[3] >= MIN_REWATCH_GAP_SECONDS
        ),
        play=last_play if last_play and _is_partial(last_play) else None,
        click=click,
        save=listing if listing and listing[4] == Action.SAVE else None,
        dismissal=dismissal,
    )


_LATER_SLOTS = tuple(Slot)[Slot.PARTIAL_PLAY :]


def _is_partial(event: ActionTuple) -> bool:
    return event[5] is not None and event[5] < MIN_FINISHED_PROGRESS


def _get_precedence(event: ActionTuple) -> tuple[float, ...]:
    rating, time, action, progress = event[2:6]
    return (time, action, rating or 0, 1 if progress is None else progress) if time else (0,)


@dataclass(frozen=True)
class ActivityTable:
    """Every deciding event of the pairs that a history alone does not describe, grouped by user."""

    offsets: Array  # int64 [users + 1]
    movies: Array  # int32 [events]
    ratings: Array  # float32, NaN without a rating
    times: Array  # float64
    actions: Array  # uint8
    progress: Array  # float32, NaN if unset

    @classmethod
    def deserialize(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(*(arrays[name] for name in cls.__dataclass_fields__))

    def serialize(self) -> dict[str, Array]:
        return dict(vars(self))

    def list_users(self) -> Array:
        return np.flatnonzero(np.diff(self.offsets))

    def list_events(self, user: int) -> list[ActionTuple]:
        """Return a user's events, each with the user's and the movie's index."""
        span = slice(self.offsets[user], self.offsets[user + 1])
        columns = self.movies, self.ratings, self.times, self.actions, self.progress
        return [
            (
                user,
                movie,
                None if isnan(rating) else rating,
                time,
                action,
                None if isnan(progress) else progress,
            )
            for movie, rating, time, action, progress in zip(
                *(c[span].tolist() for c in columns), strict=True
            )
        ]
